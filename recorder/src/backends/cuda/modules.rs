//! The modules that the program has loaded, and the PTX of each.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::agent::{Agent, Refusal};
use super::facts::Facts;
use super::fusion::Unproven;
use super::image::{self, Image, Settled};
use super::lower::{self, Unsupported};
use super::machine::Unrewritable;
use super::sources::Given;
use crate::as_built::AsBuilt;
use crate::isa::ptx::{Function, Module};

/// Why a kernel is not recorded.
#[derive(Debug, thiserror::Error)]
pub enum Skip {
    #[error("it has no PTX for this device")]
    NoPtx,
    #[error("it has no line info")]
    NoLines,
    #[error("it is part of one of NVIDIA's libraries, whose code gtrace leaves alone")]
    Nvidia,
    #[error("the driver runs code made from other PTX than gtrace found, for compute_{0}")]
    OtherPtx(u32),
    #[error("parts of its module were built with fused multiply-adds and parts without, which no twin can follow")]
    MixedRounding,
    #[error(transparent)]
    Unsupported(#[from] Unsupported),
    #[error(transparent)]
    Unproven(#[from] Unproven),
    #[error(transparent)]
    Unrewritable(#[from] Unrewritable),
    #[error("its twin did not load: {0}")]
    Refused(#[from] Refusal),
    #[error("it may wait for other blocks, and its twin needs more than its {0} registers, so fewer would run at once")]
    Crowded(u32),
    #[error("loading its twin would wait for earlier work, which may itself be waiting for this launch or the host")]
    Busy,
    #[error("{0}")]
    Obstacle(String),
}

impl Skip {
    /// What the user can do about it.
    pub fn mend(&self) -> &'static str {
        match self {
            Self::NoPtx => {
                "Build it with -G or -lineinfo, which keep its PTX, or name it with --kernel to record its machine code"
            }
            Self::NoLines => {
                "Build it with -G for variables or -lineinfo for lines, or name it with --kernel to record its assembly"
            }
            Self::Unproven(Unproven::OtherMachineCode) => "Build it with -lineinfo, whose line table shows that",
            Self::Unrewritable(Unrewritable::NoDisassembler) => {
                "Put the CUDA toolkit's on PATH, or run `pip install nvidia-cuda-nvdisasm`"
            }
            Self::Unrewritable(Unrewritable::Disassembler(_)) => {
                "Put that of CUDA 12 or later first on PATH; `pip install nvidia-cuda-nvdisasm` has one"
            }
            Self::Unrewritable(Unrewritable::SelfTest(_)) => {
                "If the device was in use, run `gtrace doctor` once while it is free. Otherwise build it with -G or -lineinfo"
            }
            Self::Unrewritable(Unrewritable::NoCubin) => "Record its PTX, without --machine-code",
            Self::Unrewritable(_) => {
                "Build it with -G or -lineinfo to record its PTX, or single-step it with `gtrace record --backend debugger`"
            }
            Self::Nvidia | Self::Obstacle(_) => "It runs as it is",
            Self::Busy => "A later launch of it is recorded once the device is idle",
            Self::Refused(_) => "`gtrace record --backend debugger` can record its machine code",
            _ => "`gtrace record --machine-code` or `--backend debugger` can record its machine code",
        }
    }

    /// Whether every other launch of the kernel will go unrecorded too.
    pub fn is_final(&self) -> bool {
        !matches!(self, Self::Refused(_) | Self::Busy | Self::Obstacle(_))
    }
}

/// A module's PTX for one kind of device.
pub struct Readable {
    pub settled: Settled,
    /// The name and the facts of each of its kernels.
    pub kernels: Vec<(String, Facts)>,
    /// Where the parameters of each of its kernels start.
    pub parameter_offsets: FxHashMap<String, Vec<u32>>,
}

impl Readable {
    fn of(image: Image) -> Result<Self, Skip> {
        let settled = image.settle().ok_or(Skip::NoPtx)?;
        let module = Module::parse(&settled.ptx).map_err(Unsupported::from)?;
        let (kernels, functions) = (Facts::of_kernels(&module, settled.bypasses_cache), module.functions.iter());
        let offsets = |kernel: &Function| (kernel.name.to_owned(), lower::parameter_offsets(&kernel.parameters));
        let parameter_offsets = functions.filter(|function| function.kernel).map(offsets).collect();
        Ok(Self { settled, kernels, parameter_offsets })
    }

    pub fn facts(&self, kernel: &str) -> Option<Facts> {
        self.kernels.iter().find(|(name, _)| name == kernel).map(|(_, facts)| *facts)
    }
}

/// A module or a library of the program.
#[derive(Default)]
pub struct Loaded {
    /// What it holds for each architecture, until that is first needed.
    pub images: FxHashMap<u32, Image>,
    /// The cubin that the driver runs on each architecture, if the options may ask for a twin of that.
    pub machine_code: FxHashMap<u32, Rc<[u8]>>,
    readable: FxHashMap<u32, Result<Rc<Readable>, Rc<Skip>>>,
    /// The sources that it may have been compiled from.
    pub given: Given,
    pub as_built: AsBuilt,
    /// Whether the twins were loaded with it.
    pub beside: bool,
    pub is_nvidias: bool,
}

impl Loaded {
    /// One that NVIDIA's libraries loaded, and that gtrace does not read.
    pub fn of_nvidia() -> Self {
        Self { is_nvidias: true, ..Self::default() }
    }

    pub fn already_read(&self, architecture: u32) -> Option<&Readable> {
        self.readable.get(&architecture)?.as_deref().ok()
    }

    /// Its PTX for an architecture. Triton's is found by the name of a kernel.
    pub fn read(&mut self, agent: &mut Agent, architecture: u32, kernel: &str) -> Result<Rc<Readable>, Rc<Skip>> {
        if self.is_nvidias {
            return Err(Skip::Nvidia.into());
        }
        let read = || {
            let mut image = self.images.remove(&architecture).unwrap_or_default();
            if let Some(cubin) = image.fingerprint.filter(|_| image.ptx.is_empty()) {
                image.ptx.extend(image::triton_ptx(agent, kernel, cubin));
            }
            Readable::of(image).map(Rc::new).map_err(Rc::new)
        };
        self.readable.entry(architecture).or_insert_with(read).clone()
    }
}
