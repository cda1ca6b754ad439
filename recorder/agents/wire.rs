//! Messages between an agent and the recorder, over a Unix socket. Both sides compile this file.
//!
//! Agents are built with the standard library alone, so a message is a length and then plain fields.
#![allow(dead_code, reason = "each side uses its own half")]

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

/// The environment variable that holds the name of the recorder's socket. That is abstract, so that no file outlives a kill.
pub const SOCKET_VARIABLE: &str = "GTRACE_SOCKET";
/// The environment variable that turns the log on.
pub const LOG_VARIABLE: &str = "GTRACE_LOG";
/// The environment variable that says that the host's threads are recorded too.
pub const HOST_VARIABLE: &str = "GTRACE_HOST";
/// How long [`Connection::expect_soon`] spins.
const SPIN: Duration = Duration::from_micros(500);

/// Whether the recorder must have heard of all that a call did by the time that the call returns.
pub fn is_host_recorded() -> bool {
    static IS_RECORDED: LazyLock<bool> = LazyLock::new(|| std::env::var_os(HOST_VARIABLE).is_some());
    *IS_RECORDED
}

/// Something that can be sent.
pub trait Field: Sized {
    /// Appends the value.
    fn put(&self, out: &mut Vec<u8>);

    /// Takes a value from the front of `input`.
    fn take(input: &mut &[u8]) -> Option<Self>;

    /// Appends each of a list.
    fn put_all(items: &[Self], out: &mut Vec<u8>) {
        items.iter().for_each(|item| item.put(out));
    }

    /// Takes `count` values.
    fn take_all(count: usize, input: &mut &[u8]) -> Option<Vec<Self>> {
        let mut items = Vec::with_capacity(count.min(input.len()));
        for _ in 0..count {
            items.push(Self::take(input)?);
        }
        Some(items)
    }
}

impl Field for u8 {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(*self);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        input.split_off_first().copied()
    }

    fn put_all(items: &[Self], out: &mut Vec<u8>) {
        out.extend_from_slice(items);
    }

    fn take_all(count: usize, input: &mut &[u8]) -> Option<Vec<Self>> {
        input.split_off(..count).map(<[u8]>::to_vec)
    }
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Field for $number {
            fn put(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_le_bytes());
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                Some(Self::from_le_bytes(input.split_off(..size_of::<Self>())?.try_into().ok()?))
            }
        }
    )*};
}
numbers!(u32, i32, u64);

impl Field for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        Some(u8::take(input)? != 0)
    }
}

impl<T: Field> Field for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        T::put_all(self, out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        T::take_all(u64::take(input)? as usize, input)
    }
}

impl<T: Field, const N: usize> Field for [T; N] {
    fn put(&self, out: &mut Vec<u8>) {
        T::put_all(self, out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        T::take_all(N, input)?.try_into().ok()
    }
}

impl Field for String {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        out.extend_from_slice(self.as_bytes());
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        Self::from_utf8(Vec::take(input)?).ok()
    }
}

impl<T: Field> Field for Arc<T> {
    fn put(&self, out: &mut Vec<u8>) {
        T::put(self, out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        T::take(input).map(Self::new)
    }
}

impl<T: Field> Field for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        self.iter().for_each(|value| value.put(out));
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        if bool::take(input)? { T::take(input).map(Some) } else { Some(None) }
    }
}

impl<A: Field, B: Field> Field for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        Some((A::take(input)?, B::take(input)?))
    }
}

/// Declares structs, and enums whose variants have named fields, that are [`Field`]s. `Field` must be in scope.
macro_rules! messages {
    () => {};
    ($(#[$meta:meta])* pub struct $name:ident { $($(#[$doc:meta])* pub $field:ident: $ty:ty,)* } $($rest:tt)*) => {
        $(#[$meta])*
        pub struct $name { $($(#[$doc])* pub $field: $ty,)* }

        impl Field for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $(self.$field.put(out);)*
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: Field::take(input)?,)* })
            }
        }
        messages!($($rest)*);
    };
    ($(#[$meta:meta])* pub enum $name:ident {
        $($(#[$doc:meta])* $variant:ident { $($(#[$field_doc:meta])* $field:ident: $ty:ty),* $(,)? },)*
    } $($rest:tt)*) => {
        $(#[$meta])*
        #[allow(clippy::large_enum_variant, reason = "a message lives only until it is sent or served")]
        pub enum $name { $($(#[$doc])* $variant { $($(#[$field_doc])* $field: $ty,)* },)* }

        impl $name {
            /// The name of the variant, for the log.
            #[allow(dead_code, reason = "only the recorder logs")]
            pub fn name(&self) -> &'static str {
                match self { $(Self::$variant { .. } => stringify!($variant),)* }
            }
        }

        impl Field for $name {
            fn put(&self, out: &mut Vec<u8>) {
                enum Tag { $($variant,)* }
                match self {
                    $(Self::$variant { $($field,)* } => {
                        out.push(Tag::$variant as u8);
                        $($field.put(out);)*
                    })*
                }
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                enum Tag { $($variant,)* }
                let tag = u8::take(input)?;
                $(if tag == Tag::$variant as u8 {
                    return Some(Self::$variant { $($field: Field::take(input)?,)* });
                })*
                None
            }
        }
        messages!($($rest)*);
    };
}
#[allow(unused_imports, reason = "not every user of this file declares messages")]
pub(crate) use messages;

messages! {
    /// The first message on a connection.
    pub struct Hello {
        /// The backend that the agent belongs to.
        pub backend: String,
        /// The process that it runs in.
        pub pid: u32,
    }
}

/// Appends a message as it is sent.
pub fn frame(message: &impl Field, out: &mut Vec<u8>) {
    0u64.put(out);
    let start = out.len();
    message.put(out);
    let length = (out.len() - start) as u64;
    out[start - 8..start].copy_from_slice(&length.to_le_bytes());
}

/// One end of a connection.
pub struct Connection(pub UnixStream);

impl Connection {
    /// The connection, if its other end belongs to the same user. An abstract socket has no permissions of its own.
    #[allow(unsafe_code)]
    pub fn private(stream: UnixStream) -> Option<Self> {
        unsafe extern "C" {
            fn getsockopt(socket: i32, level: i32, name: i32, value: *mut [u32; 3], length: *mut u32) -> i32;
            safe fn geteuid() -> u32;
        }
        let (socket_level, peer_credentials, mut credentials, mut length) = (1, 17, [u32::MAX; 3], 12);
        // SAFETY: the option is a process, a user and a group id, for which there is room.
        unsafe {
            getsockopt(stream.as_raw_fd(), socket_level, peer_credentials, &raw mut credentials, &raw mut length)
        };
        (credentials[1] == geteuid()).then_some(Self(stream))
    }

    /// Connects an agent to the recorder, if this process runs under one.
    pub fn to_recorder(backend: &str) -> Option<Self> {
        let name = std::env::var(SOCKET_VARIABLE).ok()?;
        let connect = || {
            let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(&name)?)?;
            let mut connection = Self::private(stream).ok_or(io::ErrorKind::PermissionDenied)?;
            connection.send(&Hello { backend: backend.to_owned(), pid: std::process::id() }).map(|()| connection)
        };
        // With no connection, the agent cannot reach the recorder's log.
        let log = |error: &io::Error| {
            if std::env::var_os(LOG_VARIABLE).is_some() {
                let _ =
                    writeln!(io::stderr(), "gtrace: the {backend} agent cannot reach the recorder at {name}: {error}");
            }
        };
        connect().inspect_err(log).ok()
    }

    /// Sends one message.
    pub fn send(&mut self, message: &impl Field) -> io::Result<()> {
        let mut bytes = Vec::new();
        frame(message, &mut bytes);
        self.0.write_all(&bytes)
    }

    /// Spins for a moment, or until there is something to read. Waking a thread takes far longer than a quick answer.
    #[allow(unsafe_code)]
    pub fn expect_soon(&self) {
        unsafe extern "C" {
            fn recv(socket: i32, place: *mut u8, length: usize, flags: i32) -> isize;
        }
        let (start, peek_at_once, mut byte) = (Instant::now(), 0x42, 0);
        // SAFETY: there is room for the one byte.
        while unsafe { recv(self.0.as_raw_fd(), &raw mut byte, 1, peek_at_once) } < 0 && start.elapsed() < SPIN {
            std::thread::yield_now();
        }
    }

    pub fn receive<T: Field>(&mut self) -> io::Result<T> {
        receive(&mut self.0)
    }
}

/// Waits for one message. The other side's end shows as an error.
pub fn receive<T: Field>(input: &mut impl Read) -> io::Result<T> {
    let (mut length, mut bytes) = ([0; 8], Vec::with_capacity(1024));
    input.read_exact(&mut length)?;
    input.take(u64::from_le_bytes(length)).read_to_end(&mut bytes)?;
    T::take(&mut &bytes[..]).ok_or(io::ErrorKind::InvalidData.into())
}
