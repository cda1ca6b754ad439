//! The recorder's end of the conversation with an agent that is waiting for orders.

use std::ffi::OsStr;
use std::io::{self, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gtrace_format::model::Dim3;

use super::protocol::{Container, Order, Reply, Stream};
use crate::wire::{self, Connection, Field};

/// For this long after an order, the agent is likely to ask again at any moment.
const CONVERSATION: Duration = Duration::from_millis(2);

/// An order that could not be carried out.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the driver answered {error}{}{}", if log.is_empty() { "" } else { ": " }, log.trim_end())]
    Driver { error: String, log: String },
    #[error("the program went away")]
    Gone(#[from] std::io::Error),
}

/// The device of the agent's current context.
#[derive(Clone, Debug, Default)]
pub struct Device {
    pub name: Arc<str>,
    /// The compute capability times ten.
    pub architecture: u32,
    pub multiprocessors: u64,
}

/// The driver that a process has loaded.
pub struct Driver {
    pub file: PathBuf,
    /// The compute capabilities times ten of its devices, without repeats.
    pub architectures: Vec<u32>,
    /// Whether `CUDA_FORCE_PTX_JIT` is set. The driver reads it once, as it starts.
    pub ignores_cubins: bool,
}

/// A kernel, as the driver has compiled it.
pub struct Function {
    pub handle: u64,
    pub static_shared: u32,
    pub local_bytes: u64,
    pub registers: u32,
    /// The architecture of the PTX that it came from.
    pub ptx_architecture: u32,
    /// The size of cluster that it requires; zeros if none.
    pub cluster: Dim3,
}

pub struct Agent<'a> {
    connection: &'a mut Connection,
    /// A job sends several notices for each launch, and the agent waits while they are not read.
    input: BufReader<UnixStream>,
    last_order: Instant,
}

impl<'a> Agent<'a> {
    pub fn new(connection: &'a mut Connection) -> io::Result<Self> {
        Ok(Self {
            input: BufReader::with_capacity(1 << 20, connection.0.try_clone()?),
            connection,
            last_order: Instant::now(),
        })
    }

    pub fn receive<T: Field>(&mut self) -> io::Result<T> {
        if self.input.buffer().is_empty() && self.last_order.elapsed() < CONVERSATION {
            self.connection.expect_soon();
        }
        wire::receive(&mut self.input)
    }

    pub fn send(&mut self, order: &Order) -> io::Result<()> {
        self.last_order = Instant::now();
        self.connection.send(order)
    }

    pub fn order(&mut self, order: &Order) -> Result<Reply, Refusal> {
        self.send(order)?;
        let reply: Reply = self.receive()?;
        if reply.error.is_empty() {
            return Ok(reply);
        }
        let (error, log) = (reply.error, String::from_utf8_lossy(&reply.bytes).into_owned());
        tracing::debug!(order = order.name(), ?error, ?log, "the agent could not carry out an order");
        Err(Refusal::Driver { error, log })
    }

    /// Bytes of the program's memory.
    pub fn read(&mut self, address: u64, length: u64) -> Result<Vec<u8>, Refusal> {
        Ok(self.order(&Order::Read { address, length })?.bytes)
    }

    /// An environment variable of the program, as it is now.
    pub fn environment(&mut self, name: &str) -> Option<String> {
        String::from_utf8(self.order(&Order::Environment { name: name.to_owned() }).ok()?.bytes).ok()
    }

    pub fn device(&mut self) -> Result<Device, Refusal> {
        let Reply { numbers: [architecture, multiprocessors, ..], bytes, .. } = self.order(&Order::Device {})?;
        Ok(Device { name: String::from_utf8_lossy(&bytes).into(), architecture: architecture as u32, multiprocessors })
    }

    pub fn driver(&mut self) -> Result<Driver, Refusal> {
        let reply = self.order(&Order::Devices {})?;
        let (devices, file) = reply.bytes.split_at_checked(reply.numbers[0] as usize).unwrap_or_default();
        let mut architectures: Vec<u32> = devices.iter().map(|architecture| (*architecture).into()).collect();
        architectures.sort_unstable();
        architectures.dedup();
        let ignores_cubins = self.environment("CUDA_FORCE_PTX_JIT").as_deref() == Some("1");
        Ok(Driver { file: OsStr::from_bytes(file).into(), architectures, ignores_cubins })
    }

    /// A kernel, which the driver loads if it has not yet.
    pub fn function(&mut self, container: Container, name: &str) -> Result<Function, Refusal> {
        let [handle, static_shared, local_bytes, registers, ptx_architecture, cluster @ ..] =
            self.order(&Order::Function { container, name: name.to_owned() })?.numbers;
        Ok(Function {
            handle,
            static_shared: static_shared as u32,
            local_bytes,
            registers: registers as u32,
            ptx_architecture: ptx_architecture as u32,
            cluster: cluster.map(|length| length as u32),
        })
    }

    /// Whether a stream that has not been destroyed is known to have no work left.
    pub fn is_idle(&mut self, stream: Stream) -> bool {
        self.order(&Order::IsIdle { stream }).is_ok_and(|reply| reply.numbers[0] == 1)
    }

    pub fn is_host_memory(&mut self, address: u64) -> bool {
        self.order(&Order::IsHostMemory { address }).is_ok_and(|reply| reply.numbers[0] == 1)
    }

    /// The address and size of a variable, if the driver can find it.
    pub fn variable(&mut self, container: Container, name: &str) -> Option<(u64, u64)> {
        let Reply { numbers: [address, size, ..], .. } =
            self.order(&Order::Variable { container, name: name.to_owned() }).ok()?;
        Some((address, size))
    }
}
