//! Writes a trace to a file. An existing file is replaced only if it is empty or holds a trace, and only once the new
//! trace has something in it. If another program takes the name, the trace goes on under another.

use std::ffi::OsStr;
use std::fs::{File, Metadata, TryLockError};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::NamedTempFile;

use super::published::PublishedFile;
use super::wrapping;
use crate::Result;

/// As many links as Linux follows.
const MAX_LINKS: usize = 40;

enum OutputState {
    Waiting(Vec<u8>),
    Published(PublishedFile),
}

/// Tells a file from another, and from itself once it has been written to or emptied.
#[derive(Clone, Copy, PartialEq)]
struct FileVersion {
    inode: u64,
    modified: (i64, i64),
}

impl FileVersion {
    fn of(metadata: &Metadata) -> Self {
        Self { inode: metadata.ino(), modified: (metadata.mtime(), metadata.mtime_nsec()) }
    }
}

/// Holds what is written in memory until [`publish`](Self::publish), and from then on writes through to the file.
///
/// The file is private to its owner, and gzipped if its name ends in `.gz`.
pub struct Output {
    path: PathBuf,
    /// Where the links from `path` lead; `None` for a pipe or a device, which is written to and never replaced.
    destination: Option<PathBuf>,
    /// The file that had the name at first. Any other empty file may be one that a program is about to fill.
    found: Option<FileVersion>,
    is_displaced: bool,
    gzip: bool,
    /// Compresses what is written after publishing.
    encoder: Option<GzEncoder<Vec<u8>>>,
    state: OutputState,
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The end of a chain of symbolic links, which need not exist.
fn follow_links(path: &Path) -> PathBuf {
    let chain = std::iter::successors(Some(path.to_owned()), |link| Some(folder_of(link).join(link.read_link().ok()?)));
    chain.take(MAX_LINKS + 1).last().expect("the chain starts with the path")
}

/// `trace.gt` as `trace.2.gt`.
fn with_suffix(path: &Path, suffix: u32) -> PathBuf {
    let name = path.file_name().unwrap_or_default().as_bytes();
    let (stem, extension) = name.split_at(name.windows(3).rposition(|part| part == b".gt").unwrap_or(name.len()));
    path.with_file_name(OsStr::from_bytes(&[stem, format!(".{suffix}").as_bytes(), extension].concat()))
}

/// Refuses to replace anything but an empty file or a trace, and a file that may not be written.
fn require_replaceable(path: &Path) -> io::Result<()> {
    let metadata = path.symlink_metadata()?;
    if !metadata.is_file() || metadata.len() > 0 && wrapping::contents(File::open(path)?).is_err() {
        let message = "it exists and is not a trace. Give -o another name, or remove the file";
        return Err(io::Error::new(io::ErrorKind::AlreadyExists, message));
    }
    File::options().append(true).open(path).map(drop)
}

/// Whether there is a file at `path` that may not be replaced. `found` is the only empty one that may.
fn is_foreign(path: &Path, found: Option<FileVersion>) -> bool {
    let is_new_and_empty = |file: &Metadata| file.len() == 0 && Some(FileVersion::of(file)) != found;
    path.symlink_metadata().is_ok_and(|file| is_new_and_empty(&file) || require_replaceable(path).is_err())
}

/// Locks the file at `path`, making it if need be. `None` if a live writer has it.
fn claim(path: &Path) -> io::Result<Option<File>> {
    let old = File::options().append(true).create(true).mode(0o600).open(path)?;
    // A file system with no locks cannot keep two writers apart, which is no reason to write nothing.
    let is_taken = matches!(old.try_lock(), Err(TryLockError::WouldBlock)) || !is_at(&old, path);
    Ok((!is_taken).then_some(old))
}

fn is_at(file: &File, path: &Path) -> bool {
    matches!((file.metadata(), path.metadata()), (Ok(open), Ok(named)) if open.ino() == named.ino())
}

impl Output {
    /// Checks that a trace could be written at `path` with no other file lost, and touches nothing there.
    pub fn new(path: &Path) -> io::Result<Self> {
        let found = path.metadata().ok().map(|file| FileVersion::of(&file));
        let output = Self::at(path, found)?;
        if let Some(destination) = output.destination.as_ref().filter(|_| found.is_some()) {
            require_replaceable(destination)?;
        }
        Ok(output)
    }

    /// An output for the program that has started since this one was made. A file that may not be replaced is no
    /// error here, and gives the trace another name.
    pub fn later(&self, path: &Path) -> io::Result<Self> {
        Self::at(path, self.found)
    }

    fn at(path: &Path, found: Option<FileVersion>) -> io::Result<Self> {
        let kind = match path.metadata() {
            Ok(metadata) => Some(metadata.file_type()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        if kind.is_some_and(|kind| kind.is_dir()) || path.as_os_str().as_bytes().ends_with(b"/") {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        let is_stream = kind.is_some_and(|kind| kind.is_fifo() || kind.is_char_device());
        let destination = (!is_stream).then(|| follow_links(path));
        if let Some(destination) = &destination {
            tempfile::tempfile_in(folder_of(destination))?;
        }
        let gzip = path.extension().is_some_and(|extension| extension == "gz");
        let state = OutputState::Waiting(Vec::new());
        Ok(Self { path: path.to_owned(), destination, found, is_displaced: false, gzip, encoder: None, state })
    }

    /// The file's name. It gets a suffix if the one that was asked for has been taken meanwhile.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether it has a suffix since another program wrote, replaced or removed the file that was asked for.
    pub fn is_displaced(&self) -> bool {
        self.is_displaced
    }

    /// Whether the file exists yet.
    pub fn is_published(&self) -> bool {
        !matches!(self.state, OutputState::Waiting(_))
    }

    /// The folder that the file goes in; `None` for a pipe or a device.
    pub fn folder(&self) -> Option<&Path> {
        self.destination.as_deref().map(folder_of)
    }

    /// Whether it is a pipe or a device, where what has been written cannot be replaced.
    pub fn is_stream(&self) -> bool {
        self.destination.is_none()
    }

    /// Replaces the file with what has been written so far, if that has not been done.
    pub fn publish(&mut self) -> Result<()> {
        let OutputState::Waiting(waiting) = &self.state else { return Ok(()) };
        let waiting = waiting.clone();
        self.replace(|out| Ok(out.write_all(&waiting)?))?;
        self.encoder = self.gzip.then(|| GzEncoder::new(Vec::new(), Compression::fast()));
        Ok(self.add_spare()?)
    }

    fn add_spare(&mut self) -> io::Result<()> {
        match (&mut self.state, &self.destination) {
            (OutputState::Published(own), Some(destination)) => own.add_spare(folder_of(destination)),
            _ => Ok(()),
        }
    }

    /// Replaces the file with all that `write` writes, or leaves it as it was. This takes the place of writing to
    /// the output and publishing it, and may be done many times.
    pub fn replace(&mut self, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let gzip = self.gzip;
        let fill = |mut file: &File| {
            if !gzip {
                return write(&mut file);
            }
            let mut encoder = GzEncoder::new(file, Compression::fast());
            write(&mut encoder)?;
            Ok(encoder.try_finish()?)
        };
        let Some(folder) = self.living_folder() else {
            let file = File::options().write(true).open(&self.path)?;
            fill(&file)?;
            self.state = OutputState::Published(PublishedFile::new(file));
            return Ok(());
        };
        let new = NamedTempFile::with_prefix_in(".gtrace", folder)?;
        fill(new.as_file())?;
        Ok(self.install(new)?)
    }

    /// The file's folder or, if that has been removed, the nearest one above it.
    fn living_folder(&self) -> Option<&Path> {
        Some(self.folder()?.ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new(".")))
    }

    /// Whether another program has written over the published file, or has taken its name away.
    fn has_lost_file(&self) -> bool {
        match (&self.state, &self.destination) {
            (OutputState::Published(own), Some(destination)) => !is_at(&own.file, destination) || !own.is_intact(),
            _ => false,
        }
    }

    /// Moves a file that has been filled into place, locked.
    fn install(&mut self, new: NamedTempFile) -> io::Result<()> {
        let (file, temporary) = new.into_parts();
        let _ = file.try_lock();
        let published = PublishedFile::new(file);
        let asked = self.destination.clone().expect("a stream is never replaced");
        let is_lost = self.has_lost_file();
        let (mut destination, mut _old) = (asked.clone(), None);
        if is_lost || !self.is_published() {
            self.is_displaced |= is_lost || is_foreign(&asked, self.found);
            let base = temporary.with_file_name(asked.file_name().unwrap_or_default());
            let mut names = (!is_lost).then_some(asked.clone()).into_iter().chain((2..).map(|n| with_suffix(&base, n)));
            while _old.is_none() {
                destination = names.find(|name| !is_foreign(name, self.found)).expect("the names do not end");
                _old = claim(&destination)?;
            }
        }
        temporary.persist(&destination)?;
        if destination != asked {
            let here = std::env::current_dir().unwrap_or_default();
            self.path = destination.strip_prefix(here).unwrap_or(&destination).to_owned();
        }
        (self.destination, self.state) = (Some(destination), OutputState::Published(published));
        Ok(())
    }

    /// Moves the trace to a file of its own, if it has lost the one that it had.
    fn regain_file(&mut self) -> io::Result<()> {
        let OutputState::Published(own) = &self.state else { return Ok(()) };
        if !self.has_lost_file() {
            return Ok(());
        }
        let new = NamedTempFile::with_prefix_in(".gtrace", self.living_folder().expect("a stream is never lost"))?;
        own.copy_to(new.as_file())?;
        self.install(new)?;
        self.add_spare()
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.regain_file()?;
        match &mut self.state {
            OutputState::Waiting(waiting) => waiting.write_all(bytes),
            OutputState::Published(own) => own.append(bytes),
        }
    }

    /// Has the encoder, if there is one, do something. Then writes what that has given.
    fn encode(&mut self, action: impl FnOnce(&mut GzEncoder<Vec<u8>>) -> io::Result<()>) -> io::Result<()> {
        let Some(encoder) = &mut self.encoder else { return self.regain_file() };
        action(encoder)?;
        let encoded = std::mem::take(encoder.get_mut());
        self.append(&encoded)
    }

    /// Ends a published file. It stays locked against other writers until this is dropped.
    pub fn close(&mut self) -> Result<()> {
        Ok(self.encode(GzEncoder::try_finish)?)
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.encoder.is_some() { self.encode(|encoder| encoder.write_all(bytes)) } else { self.append(bytes) }?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.encode(GzEncoder::flush)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Writes a trace to `runs/result`, and interferes with that file in the middle. Gives the folder.
    fn disturbed(interfere: impl FnOnce(&Path), moved_to: &str) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("runs/result");
        fs::create_dir(folder_of(&path)).unwrap();
        let mut output = Output::new(&path).unwrap();
        output.write_all(b"the start").unwrap();
        output.publish().unwrap();
        output.write_all(b" of a trace").unwrap();
        interfere(&path);
        output.write_all(b", and more").unwrap();
        output.close().unwrap();
        assert!(output.is_displaced() && output.path() == folder.path().join(moved_to));
        assert_eq!(fs::read_to_string(output.path()).unwrap(), "the start of a trace, and more");
        folder
    }

    #[test]
    fn what_another_program_writes_over_a_published_file_is_kept_and_so_is_the_trace() {
        for text in ["precious", "just as many letters"] {
            let folder = disturbed(|path| fs::write(path, text).unwrap(), "runs/result.2");
            assert_eq!(fs::read_to_string(folder.path().join("runs/result")).unwrap(), text);
        }
    }

    #[test]
    fn a_trace_outlives_its_name_and_its_folder() {
        disturbed(|path| fs::remove_file(path).unwrap(), "runs/result.2");
        disturbed(|path| fs::remove_dir_all(folder_of(path)).unwrap(), "result.2");
    }

    #[test]
    fn an_empty_file_that_a_program_has_just_made_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("result");
        let first = Output::new(&path).unwrap();
        let mut own = File::create(&path).unwrap();
        first.later(&path).unwrap().publish().unwrap();
        own.write_all(b"precious").unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "precious");
    }
}
