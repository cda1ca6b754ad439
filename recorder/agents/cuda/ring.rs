//! The program's end of the memory that the device shares with the recorder.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Mutex;

use crate::c_library::{POLLRDHUP, await_events, map_shared};
use crate::driver::{Status, driver};
use crate::protocol::{HOST_CONTROL_BYTES, RINGS_OFFSET, Reply};
use crate::wire::Connection;

/// Where each ring is mapped in this process. None is ever unmapped.
static RINGS: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// Maps a file of the recorder's for the current context. Gives its address in this process and on the device.
pub fn map(path: &str) -> Result<(usize, u64), Status> {
    const OPERATING_SYSTEM: Status = Status(304);
    let (portable_and_mapped, mut on_device) = (3, 0u64);
    let file = std::fs::File::options().read(true).write(true).open(path).map_err(|_| OPERATING_SYSTEM)?;
    let size = file.metadata().map_err(|_| OPERATING_SYSTEM)?.len() as usize;
    let host = map_shared(file.as_fd(), size, 0).map_err(|_| OPERATING_SYSTEM)?;
    driver!(cuMemHostRegister_v2(host, size, portable_and_mapped))?;
    driver!(cuMemHostGetDevicePointer_v2(&raw mut on_device, host, 0))?;
    Ok((host, on_device))
}

/// Maps a ring and allocates its counters.
pub fn make(path: &str, device_bytes: u64, reply: &mut Reply) -> Result<(), Status> {
    let (host, on_device) = map(path)?;
    RINGS.lock().into_iter().for_each(|mut rings| rings.push(host));
    (reply.numbers[0], reply.numbers[2]) = (on_device, host as u64);
    driver!(cuMemAlloc_v2(&raw mut reply.numbers[1], device_bytes))
}

/// Starts a thread that tells the device to stop logging if the recorder dies. So the device needs no short timeout,
/// which could not tell a dead recorder from a busy machine.
pub fn watch_recorder(connection: &Connection) -> io::Result<()> {
    const HEARTBEAT_OFFSET: usize = 4;
    let socket = connection.0.as_raw_fd();
    let stop_logging = move || {
        await_events(socket, POLLRDHUP);
        for ring in RINGS.lock().iter().flat_map(|rings| rings.iter()) {
            for control in (0..RINGS_OFFSET).step_by(HOST_CONTROL_BYTES) {
                // SAFETY: the word is in the mapping, and aligned.
                unsafe { ((ring + control + HEARTBEAT_OFFSET) as *mut u32).write_volatile(0) };
            }
        }
    };
    std::thread::Builder::new().name("gtrace".to_owned()).spawn(stop_logging).map(drop)
}
