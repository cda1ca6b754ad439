//! The file of a `--last` window, which is written whole: from time to time in case gtrace is killed, and at the end.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use gtrace_format::container::Output;
use gtrace_format::{Error, Result, Writer};

use crate::Written;
use crate::recent::Recent;

/// The bytes that saving a window may write in a second, on average.
const SAVED_BYTES_PER_SECOND: f64 = (4 << 20) as f64;
/// The pause between saves is this fraction of the run so far, up to [`LONGEST_PAUSE`], which spares a shared disk.
const PAUSE_DIVISOR: u32 = 16;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct WindowFile {
    output: Output,
    started: Instant,
    next_save: Instant,
    /// The window's [`Recent::version`] at the last save.
    saved_version: u64,
}

fn lacks_room(error: &Error) -> bool {
    let kinds = [ErrorKind::StorageFull, ErrorKind::QuotaExceeded, ErrorKind::FileTooLarge];
    matches!(error, Error::Io(error) if kinds.contains(&error.kind()))
}

impl WindowFile {
    pub fn new(output: Output) -> Self {
        Self { output, started: Instant::now(), next_save: Instant::now(), saved_version: 0 }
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

    /// Writes the window of a program that is still running. If that fails, the file keeps an earlier window.
    pub fn save(&mut self, window: &Recent) {
        let mut bytes = 0;
        let _ = self.write(window, &mut bytes);
        let for_size = Duration::from_secs_f64(bytes as f64 / SAVED_BYTES_PER_SECOND);
        let for_age = (self.started.elapsed() / PAUSE_DIVISOR).min(LONGEST_PAUSE);
        (self.next_save, self.saved_version) = (Instant::now() + for_size.max(for_age), window.version());
    }

    /// Writes the last window, and says how that went in `written`. A disk that lacks room gets the window's end.
    pub fn finish(&mut self, mut window: Recent, written: &mut Written) {
        let mut holds_earlier_window = self.output.is_published();
        written.failure = loop {
            let error = match self.write(&window, &mut written.bytes) {
                Err(error) if lacks_room(&error) && !self.output.is_stream() => error,
                result => break result.err(),
            };
            if std::mem::take(&mut holds_earlier_window) && self.output.replace(|_| Ok(())).is_ok() {
                // The room that the earlier window took may be enough.
                continue;
            }
            if !window.shrink(written.bytes) {
                break Some(error);
            }
            written.shortened = true;
        };
        (written.recorded, written.lane_instructions) = window.totals();
        written.path = written.failure.is_none().then(|| self.output.path().to_owned());
    }
}
