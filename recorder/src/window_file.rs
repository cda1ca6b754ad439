//! The file of a `--last` window, which is written whole: from time to time in case gtrace is killed, and at the end.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use gtrace_format::container::Output;
use gtrace_format::{Error, Result, Writer};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::statvfs::statvfs;

use crate::Written;
use crate::recent::Recent;

/// The bytes that saving a window may write in a second, on average.
const SAVED_BYTES_PER_SECOND: f64 = (4 << 20) as f64;
/// The pause between saves is this fraction of the run so far, up to [`LONGEST_PAUSE`], which spares a shared disk.
const PAUSE_DIVISOR: u32 = 16;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A save takes at most this fraction of the disk's free room, which the program may need.
const ROOM_DIVISOR: u64 = 2;

pub struct WindowFile {
    output: Output,
    started: Instant,
    next_save: Instant,
    /// The window's [`Recent::version`] at the last save.
    saved_version: u64,
    /// The size of the window that is in the file.
    saved_bytes: u64,
}

fn lacks_room(error: &Error) -> bool {
    let kinds = [ErrorKind::StorageFull, ErrorKind::QuotaExceeded, ErrorKind::FileTooLarge];
    matches!(error, Error::Io(error) if kinds.contains(&error.kind()))
}

/// The size of a file that holds as little of a window as it can.
fn smallest_size(window: &Recent) -> u64 {
    let mut window = window.clone();
    while window.shrink(0) {}
    let size = Writer::new(std::io::sink())
        .and_then(|mut writer| window.write(&mut writer).and_then(|()| writer.finish()).map(|()| writer.written()));
    size.unwrap_or(u64::MAX)
}

impl WindowFile {
    pub fn new(output: Output) -> Self {
        Self { output, started: Instant::now(), next_save: Instant::now(), saved_version: 0, saved_bytes: 0 }
    }

    /// The largest file that the disk and `ulimit -f` allow at present.
    pub fn room(&self) -> u64 {
        let Some(folder) = self.output.folder() else { return u64::MAX };
        // Some network file systems state no size at all.
        let disk = statvfs(folder).ok().filter(|disk| disk.blocks() > 0);
        let free = disk.map_or(u64::MAX, |disk| disk.blocks_available().saturating_mul(disk.fragment_size()));
        getrlimit(Resource::RLIMIT_FSIZE).map_or(free, |(soft, _)| free.min(soft))
    }

    /// Replaces the file with a window, or leaves it as it was. `bytes` becomes the size of the frames that fitted.
    fn write(&mut self, window: &Recent, bytes: &mut u64) -> Result<()> {
        self.output.replace(|out| {
            let mut writer = Writer::new(out)?;
            let result = window.write(&mut writer).and_then(|()| writer.finish());
            *bytes = writer.written();
            result
        })
    }

    /// Whether it is time to [`save`](Self::save) the window.
    pub fn is_due(&self, window: &Recent) -> bool {
        let is_news = window.version() != self.saved_version && window.has_frames();
        is_news && !self.output.is_stream() && Instant::now() >= self.next_save
    }

    /// Writes the window of a program that is still running, or as much of its end as there is room for. If
    /// that fails, the file keeps an earlier window.
    pub fn save(&mut self, mut window: Recent) {
        let (room, mut bytes) = (self.room() / ROOM_DIVISOR, 0);
        while window.frame_bytes() > room && window.shrink(room) {}
        if window.frame_bytes() <= room && self.write(&window, &mut bytes).is_ok() {
            self.saved_bytes = bytes;
        }
        let for_size = Duration::from_secs_f64(bytes as f64 / SAVED_BYTES_PER_SECOND);
        let for_age = (self.started.elapsed() / PAUSE_DIVISOR).min(LONGEST_PAUSE);
        (self.next_save, self.saved_version) = (Instant::now() + for_size.max(for_age), window.version());
    }

    /// Writes the last window, and says how that went in `written`. A disk that lacks room gets the window's end.
    pub fn finish(&mut self, mut window: Recent, written: &mut Written) {
        written.failure = loop {
            let error = match self.write(&window, &mut written.bytes) {
                Err(error) if lacks_room(&error) && !self.output.is_stream() => error,
                result => break result.err(),
            };
            // An earlier window gives up its room, provided that the end of this one will then fit.
            let earlier = std::mem::take(&mut self.saved_bytes);
            if earlier > 0
                && smallest_size(&window) <= earlier.max(written.bytes)
                && self.output.replace(|_| Ok(())).is_ok()
            {
                continue;
            }
            if !window.shrink(written.bytes) {
                break Some(error);
            }
            written.shortened = true;
        };
        (written.recorded, written.lane_instructions) = window.totals();
        written.is_displaced = self.output.is_displaced();
        written.path = written.failure.is_none().then(|| self.output.path().to_owned());
    }
}
