//! Tells by its first bytes what a file is, and takes a trace out of gzip.

use std::fs::File;
use std::io::{self, Read, Seek};

use flate2::read::MultiGzDecoder;

use super::frame::MAGIC;
use crate::error::{Error, Result, at_most};

const GZIP: &[u8] = b"\x1f\x8b";
/// A download or an attachment may gzip a `.gt.gz` once more.
const MAX_GZIP_LAYERS: usize = 2;
/// The most that gzip may have shrunk a trace by. Its frames are compressed already.
const MAX_GZIP_RATIO: u64 = 64;
/// Enough of a file to hold every signature.
const HEAD_BYTES: u64 = 512;

const WEB_PAGE: &str = "a web page. Download the file itself, and not the page that shows it";

/// What people bring in place of a trace: the offset of a signature, the signature, and the words for the user.
const OTHER_KINDS: &[(usize, &[u8], &str)] = &[
    (0, b"PK\x03\x04", "a zip archive. Unpack it with `unzip`"),
    (0, b"PK\x05\x06", "an empty zip archive"),
    (257, b"ustar", "a tar archive. Unpack it with `tar -xf`"),
    (0, b"7z\xbc\xaf\x27\x1c", "a 7-Zip archive. Unpack it with `7z x`"),
    (0, b"\x28\xb5\x2f\xfd", "compressed with zstd. Unpack it with `unzstd`"),
    (0, b"\xfd7zXZ\0", "compressed with xz. Unpack it with `unxz`"),
    (0, b"BZh", "compressed with bzip2. Unpack it with `bunzip2`"),
    (0, GZIP, "compressed with gzip. Unpack it with `gunzip`"),
    (0, b"version https://git-lfs.", "a Git LFS pointer. Fetch the file with `git lfs pull`"),
    (0, b"/annex/objects/", "a git-annex pointer. Fetch the file with `git annex get`"),
    (0, b"<!doctype html", WEB_PAGE),
    (0, b"<html", WEB_PAGE),
    (0, b"\x7fELF", "a program or a core dump. `gtrace record PROGRAM` makes a trace"),
    (0, b"\x89GTRACE", "a trace that was copied as text, which changed its bytes. Copy it again as binary"),
];

/// Refuses a file that does not start as a trace does, and names what it is instead.
pub(super) fn require_trace(head: &[u8]) -> Result<()> {
    if head.is_empty() {
        return Err(Error::Empty);
    }
    if MAGIC.starts_with(&head[..head.len().min(MAGIC.len())]) {
        return Ok(());
    }
    let has_signature = |(offset, signature, _): &&(usize, &[u8], &str)| {
        let start = if *offset == 0 { head.trim_ascii_start() } else { head.get(*offset..).unwrap_or_default() };
        start.get(..signature.len()).is_some_and(|bytes| bytes.eq_ignore_ascii_case(signature))
    };
    Err(OTHER_KINDS.iter().find(has_signature).map_or(Error::NotATrace, |(.., words)| Error::OtherKind(words)))
}

/// Copies to the end of `from`. A gzip stream that is cut off gives what it has, as a cut trace does.
fn copy_available(mut from: impl Read, to: &mut impl io::Write) -> io::Result<()> {
    match io::copy(&mut from, to) {
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
        _ => Ok(()),
    }
}

fn head_of(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    copy_available(reader.take(HEAD_BYTES), &mut head).map(|()| head)
}

/// The bytes of the trace in a file, and whether they come through gzip. Anything else is refused.
fn contents(file: &File) -> Result<(Box<dyn Read + '_>, bool)> {
    let (mut reader, mut layers): (Box<dyn Read>, _) = (Box::new(file), 0);
    loop {
        let head = head_of(&mut reader)?;
        let is_gzip = head.starts_with(GZIP) && layers < MAX_GZIP_LAYERS;
        if !is_gzip {
            require_trace(&head)?;
            return Ok((Box::new(io::Cursor::new(head).chain(reader)), layers > 0));
        }
        reader = Box::new(MultiGzDecoder::new(io::Cursor::new(head).chain(reader)));
        layers += 1;
    }
}

/// Whether a file holds a trace, be that gzipped, cut off or damaged.
pub(super) fn holds_trace(file: &File) -> bool {
    contents(file).is_ok()
}

/// A regular file with the bytes that come from a pipe or a device.
fn spooled(mut stream: File) -> Result<File> {
    let head = head_of(&mut stream)?;
    if !head.starts_with(GZIP) {
        require_trace(&head)?;
    }
    let mut file = tempfile::tempfile()?;
    io::copy(&mut head.chain(stream), &mut file)?;
    file.rewind()?;
    Ok(file)
}

/// A regular file that holds the same trace as `file`, without gzip.
pub(super) fn unwrapped(file: File) -> Result<File> {
    let file = if file.metadata()?.is_file() { file } else { spooled(file)? };
    let (reader, is_gzipped) = contents(&file)?;
    if !is_gzipped {
        drop(reader);
        return Ok(file);
    }
    let (mut plain, limit) = (tempfile::tempfile()?, file.metadata()?.len() * MAX_GZIP_RATIO);
    copy_available(reader.take(limit + 1), &mut plain)?;
    at_most("size without gzip", plain.metadata()?.len(), limit).map(|()| plain)
}
