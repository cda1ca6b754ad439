//! The notes in which twins count the NaNs and infinities that they store. Each context has one set.
//!
//! A launch has a note to itself until it is known to have ended. The device copies what it finds to the host by itself,
//! so nothing waits for it, and a launch that finds nothing writes nothing.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use gtrace_format::model::{Anomaly, Scalar};

use super::agent::{Agent, Refusal};
use super::layout::{KEY_BLOCK_BITS, NOTE_BYTES, NOTE_HOST, NOTE_WAITING, NOTED_SCALARS};
use super::protocol::{Order, RINGS_OFFSET};
use crate::memory_file::{memory_file, path_of};

const NOTES: usize = 1 << 15;

/// The NaNs or the infinities that a launch stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Finding {
    pub anomaly: Anomaly,
    pub count: u64,
    /// The lowest address of one, and its type.
    pub address: u64,
    pub scalar: Scalar,
    /// The lowest block that stored one.
    pub block: u64,
    /// The low bits of the number of the block that stored the one at `address`.
    block_bits: u64,
}

impl Finding {
    fn read(anomaly: Anomaly, [count, key, block]: [u64; 3]) -> Option<Self> {
        let (place, block_bits) = (!key >> KEY_BLOCK_BITS, !key % (1 << KEY_BLOCK_BITS));
        let (address, scalar) = (place >> 2 << 1, NOTED_SCALARS[place as usize % 4]);
        (count > 0 && key != 0 && block != 0).then_some(Self {
            anomaly,
            count,
            address,
            scalar,
            block: !block,
            block_bits,
        })
    }

    /// Some of a grid's blocks, among which is the one that stored to `address`.
    pub fn suspects(&self, blocks: u64) -> Vec<u64> {
        if self.block % (1 << KEY_BLOCK_BITS) == self.block_bits {
            return vec![self.block];
        }
        (self.block_bits..blocks).step_by(1 << KEY_BLOCK_BITS).filter(|block| *block > self.block).collect()
    }
}

pub struct Notes {
    /// The host's copies. They follow the words that the agent clears in every mapped file if the recorder dies.
    file: File,
    /// The address of the notes in device memory.
    on_device: u64,
    /// The address of the host's copies in the program.
    in_program: u64,
    /// The addresses of those that no launch has.
    free: Vec<u64>,
}

impl Notes {
    /// Makes the notes of the agent's current context.
    pub fn new(agent: &mut Agent) -> Result<Self, Refusal> {
        let (file, device_bytes) = (memory_file()?, (NOTES * NOTE_BYTES) as u64);
        file.set_len(RINGS_OFFSET as u64 + device_bytes)?;
        let [mapped, on_device, in_program, ..] =
            agent.order(&Order::Ring { path: path_of(file.as_raw_fd()), device_bytes })?.numbers;
        let mut bytes = vec![0; NOTES * NOTE_BYTES];
        for (index, note) in bytes.chunks_mut(NOTE_BYTES).enumerate() {
            note[NOTE_HOST..].copy_from_slice(&(mapped + (RINGS_OFFSET + index * NOTE_BYTES) as u64).to_le_bytes());
        }
        agent.order(&Order::Write { address: on_device, bytes })?;
        let free = (1..NOTES).rev().map(|index| on_device + (index * NOTE_BYTES) as u64).collect();
        Ok(Self { file, on_device, in_program: in_program + RINGS_OFFSET as u64, free })
    }

    /// The address of a note that no launch has.
    pub fn take(&mut self) -> Option<u64> {
        self.free.pop()
    }

    /// The address of the note of the launches that need none or could get none. Nobody reads it.
    pub fn unread(&self) -> u64 {
        self.on_device
    }

    /// The address in the program, and the length, of bytes that are zeros until the launch with a note finds something.
    pub fn findings_in_program(&self, address: u64) -> (u64, u64) {
        (self.in_program + address - self.on_device, NOTE_WAITING as u64)
    }

    /// Takes back the note of a launch that has ended, and gives what the launch found.
    pub fn release(&mut self, address: u64) -> Vec<Finding> {
        let (mut bytes, offset) = ([0; NOTE_WAITING], RINGS_OFFSET as u64 + address - self.on_device);
        let is_clear = self.file.read_exact_at(&mut bytes, offset).is_ok() && bytes == [0; NOTE_WAITING];
        if is_clear || self.file.write_all_at(&[0; NOTE_WAITING], offset).is_ok() {
            self.free.push(address);
        }
        let words: Vec<_> = bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
        let kinds = [Anomaly::Nan, Anomaly::Infinity].into_iter().zip(words.as_chunks().0);
        kinds.filter_map(|(anomaly, words)| Finding::read(anomaly, *words)).collect()
    }
}
