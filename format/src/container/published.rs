//! A trace's file once it has its name. Another program may then write over it, so a spare copy with no name is kept.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

/// How much of the file's start is compared, to notice other data of the same length.
const COMPARED_BYTES: usize = 64;

pub(super) struct PublishedFile {
    pub file: File,
    /// How many bytes have been written to it, and the first of those.
    length: u64,
    start: Vec<u8>,
    /// It is given up when the disk has no room for both files.
    spare: Option<File>,
}

fn start_of(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; COMPARED_BYTES];
    let length = file.read_at(&mut bytes, 0).unwrap_or(0);
    bytes.truncate(length);
    bytes
}

fn copy_start(mut from: &File, length: u64, mut to: &File) -> io::Result<()> {
    from.rewind()?;
    io::copy(&mut from.take(length), &mut to).map(drop)
}

impl PublishedFile {
    /// Takes a file that has been filled, and that no other program has seen yet. It must stand at its end.
    pub fn new(mut file: File) -> Self {
        let length = file.stream_position().unwrap_or(0);
        let start = if length > 0 { start_of(&file) } else { Vec::new() };
        Self { file, length, start, spare: None }
    }

    /// Makes the spare copy in a folder, if there is room.
    pub fn add_spare(&mut self, folder: &Path) -> io::Result<()> {
        let filled = |spare: File| copy_start(&self.file, self.length, &spare).map(|()| spare);
        self.spare = tempfile::tempfile_in(folder).and_then(filled).ok();
        self.file.seek(io::SeekFrom::End(0)).map(drop)
    }

    /// Whether the file holds just what has been written to it here.
    pub fn is_intact(&self) -> bool {
        self.file.metadata().is_ok_and(|found| found.len() == self.length)
            && start_of(&self.file).starts_with(&self.start)
    }

    /// Copies all that has been written, whatever has become of the file.
    pub fn copy_to(&self, new: &File) -> io::Result<()> {
        let lost =
            || io::Error::other("another program has written over the trace, and the disk had no room for a copy");
        let source = self.spare.as_ref().or(Some(&self.file).filter(|_| self.is_intact())).ok_or_else(lost)?;
        copy_start(source, self.length, new)
    }

    pub fn append(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let written = match self.file.write(bytes) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => bytes.split_off(..count).expect("no more is written than is given"),
                Err(error) if error.kind() == io::ErrorKind::Interrupted || self.spare.take().is_some() => continue,
                Err(error) => return Err(error),
            };
            self.length += written.len() as u64;
            self.spare.take_if(|spare| spare.write_all(written).is_err());
        }
        Ok(())
    }
}
