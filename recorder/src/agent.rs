//! Runs a program with the kernel backends' agents inside it, and serves each agent that connects.

use std::hash::{BuildHasher, RandomState};
use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::backends::{cuda, opencl};
use crate::crashes::{self, Crashes};
use crate::wire::{Connection, HOST_VARIABLE, Hello, SOCKET_VARIABLE};
use crate::{BackendChoice, Error, Exit, Session, resuming};

/// Serves one agent until its process ends. Closing the connection at once leaves the process unrecorded.
fn serve(session: &Session, crashes: &Crashes, mut connection: Connection, hello: &Hello) {
    let _span = tracing::info_span!("agent", backend = ?hello.backend, pid = hello.pid).entered();
    tracing::info!("connected");
    if hello.backend == resuming::SERVICE {
        let served = resuming::serve(session, &mut connection);
        let _ = connection.0.shutdown(std::net::Shutdown::Both);
        return tracing::info!(?served, "detached");
    }
    let served = session.sink(hello.pid).and_then(|sink| match (sink, hello.backend.as_str()) {
        (Some(sink), "cuda") => cuda::serve(session, &sink, &mut connection, hello.pid),
        (Some(sink), "opencl") => {
            opencl::serve(session, &sink, &mut connection, hello.pid, &*crashes.notes_of(hello.pid)?)
        }
        (Some(_), crashes::SERVICE) => {
            connection.send(&crashes.notes_of(hello.pid)?.path_for_watcher()).map_err(Error::system("answer an agent"))
        }
        _ => Ok(()),
    });
    tracing::info!(?served, "disconnected");
    let _ = connection.0.shutdown(std::net::Shutdown::Both);
    if let Err(error) = served {
        session.say(format!("{error}. The program runs on unrecorded"));
    }
}

/// Serves the agents that connect until the program `has_ended`.
fn serve_all(session: &Session, crashes: &Crashes, listener: &UnixListener, has_ended: &AtomicBool) {
    thread::scope(|scope| {
        let mut served: Vec<(u32, UnixStream, thread::ScopedJoinHandle<()>)> = Vec::new();
        while !has_ended.load(Ordering::Relaxed) {
            match listener.accept() {
                Ok((stream, _)) => {
                    if let Some(mut connection) = Connection::private(stream)
                        && let (Ok(hello), Ok(copy)) = (connection.receive::<Hello>(), connection.0.try_clone())
                    {
                        let pid = hello.pid;
                        served.push((pid, copy, scope.spawn(move || serve(session, crashes, connection, &hello))));
                    }
                }
                Err(error) => {
                    if error.kind() != ErrorKind::WouldBlock {
                        session.say(format!("cannot accept an agent: {error}"));
                    }
                    thread::sleep(Session::POLL);
                }
            }
        }
        if session.stop_requested().is_some() {
            for (pid, ..) in served.iter().filter(|(.., thread)| !thread.is_finished()) {
                let _ = kill(Pid::from_raw(*pid as i32), Signal::SIGKILL);
            }
        }
        // A process that outlives the program runs on unrecorded. What it has sent is still read.
        served.iter().for_each(|(_, stream, _)| drop(stream.shutdown(std::net::Shutdown::Read)));
    });
}

/// Gives the user's command the agents, and has `run` see it to its end.
pub fn record(
    session: &Session,
    backend: BackendChoice,
    run: impl FnOnce(Command) -> Result<Exit, Error>,
) -> Result<Exit, Error> {
    let socket = format!("gtrace-{}-{:x}", std::process::id(), RandomState::new().hash_one(()));
    let listener = SocketAddr::from_abstract_name(&socket).and_then(|address| UnixListener::bind_addr(&address));
    let listener = listener.map_err(Error::system("open the agents' socket"))?;
    listener.set_nonblocking(true).map_err(Error::system("open the agents' socket"))?;
    let mut command = session.command();
    command.env(SOCKET_VARIABLE, &socket);
    if session.options.host {
        command.env(HOST_VARIABLE, "1");
    }
    crashes::inject(&mut command)?;
    if backend != BackendChoice::OpenCl {
        cuda::inject(&mut command)?;
    }
    if backend != BackendChoice::Cuda {
        opencl::inject(session, &mut command)?;
    }
    tracing::debug!(environment = ?Vec::from_iter(command.get_envs().map(|(name, _)| name)), "setting variables");
    let (crashes, has_ended) = (Crashes::default(), AtomicBool::new(false));
    let exit = thread::scope(|scope| {
        scope.spawn(|| serve_all(session, &crashes, &listener, &has_ended));
        let exit = run(command);
        has_ended.store(true, Ordering::Relaxed);
        exit
    })?;
    // The program may have ended by itself just after the event that `--until` names.
    let exit = session.stop_requested().filter(|stop| *stop == Exit::Until).unwrap_or(exit);
    crashes.report(session, exit);
    Ok(exit)
}
