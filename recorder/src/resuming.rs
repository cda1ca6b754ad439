//! `gtrace attach` for a process that `record --paused` started. That recording goes on for as long as the attachment lasts.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::{Mutex, MutexGuard};

use crate::memory_file::{memory_file, path_of};
use crate::wire::{Connection, Hello, SOCKET_VARIABLE};
use crate::{Error, Exit, Session};

/// What `gtrace attach` gives as its backend, where an agent names its own.
pub const SERVICE: &str = "attach";

#[derive(Default)]
struct State {
    count: u32,
    /// One byte, which is 1 while the count is not 0. An agent that asks about no launch reads it to know when to scan.
    flag: Option<File>,
}

/// The attachments to one recording. They resume all its processes.
#[derive(Default)]
pub struct Attachments(Mutex<State>);

impl State {
    fn publish(&self) -> io::Result<()> {
        self.flag.iter().try_for_each(|flag| flag.write_all_at(&[u8::from(self.count > 0)], 0))
    }
}

impl Attachments {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no holder panics")
    }

    pub fn exist(&self) -> bool {
        self.lock().count > 0
    }

    /// The path by which an agent opens the flag.
    pub fn flag_path(&self) -> io::Result<String> {
        let mut state = self.lock();
        let flag = state.flag.take().map_or_else(memory_file, Ok)?;
        let path = path_of(state.flag.insert(flag).as_raw_fd());
        state.publish().map(|()| path)
    }

    fn change(&self, by: i32) -> io::Result<()> {
        let mut state = self.lock();
        state.count = state.count.saturating_add_signed(by);
        state.publish()
    }
}

/// Tells `gtrace attach` whether the recording is paused and, if it is, resumes it until the connection ends.
pub fn serve(session: &Session, connection: &mut Connection) -> io::Result<()> {
    if !session.options.paused {
        return connection.send(&false);
    }
    session.attachments.change(1)?;
    let _ = connection.send(&true).and_then(|()| connection.0.read(&mut [0]));
    session.attachments.change(-1)
}

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot attach to {0}: gtrace is recording it already. To choose the time, start it with `gtrace record --paused`"
)]
struct NotPaused(u32);

/// A connection to the gtrace that started a process, if one did and is still running.
pub fn recorder_of(pid: u32) -> Option<Connection> {
    let (environment, start) = (std::fs::read(format!("/proc/{pid}/environ")).ok()?, format!("{SOCKET_VARIABLE}="));
    let name = environment.split(|byte| *byte == 0).find_map(|entry| entry.strip_prefix(start.as_bytes()))?;
    Connection::private(UnixStream::connect_addr(&SocketAddr::from_abstract_name(name).ok()?).ok()?)
}

/// Resumes a process's recording until that ends, or the session says to let go.
pub fn resume(session: &Session, pid: u32, mut recorder: Connection) -> Result<Exit, Error> {
    let failed = || Error::system("talk to the gtrace that started the process");
    recorder.send(&Hello { backend: SERVICE.to_owned(), pid }).map_err(failed())?;
    if !recorder.receive::<bool>().map_err(failed())? {
        return Err(Error::Backend(Box::new(NotPaused(pid))));
    }
    session.say(format!(
        "attached to {pid}. Its launches go into the trace of `gtrace record --paused`, by that command's options. \
        Ctrl-C pauses the recording again"
    ));
    recorder.0.set_read_timeout(Some(Session::POLL)).map_err(failed())?;
    let is_quiet = |error: io::Error| matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted);
    while !session.wants_detach() && recorder.0.read(&mut [0]).is_err_and(is_quiet) {}
    Ok(Exit::Detached)
}
