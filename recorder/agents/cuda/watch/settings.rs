//! What the recorder wants watched, and the way to tell it what was seen.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, OnceLock};

use crate::protocol::watch::{WatchNotice, WatchSettings};
use crate::protocol::{Notice, Order};
use crate::{link, orders};

static IS_PROFILING: AtomicBool = AtomicBool::new(false);
static SETTINGS: OnceLock<WatchSettings> = OnceLock::new();

/// Asks the recorder for the settings, unless that has been done. The link must not be locked.
pub fn fetch() {
    SETTINGS.get_or_init(|| match link::lock().map(|mut link| orders::ask(&mut link, &Notice::Starting {}, None)) {
        Some(Order::Watch { settings }) => settings,
        _ => WatchSettings::default(),
    });
}

/// The settings. Nothing is watched until they have been fetched.
pub fn get() -> &'static WatchSettings {
    static NONE: LazyLock<WatchSettings> = LazyLock::new(WatchSettings::default);
    SETTINGS.get().unwrap_or(&NONE)
}

fn is_attached() -> bool {
    static FLAG: LazyLock<Option<File>> = LazyLock::new(|| File::open(get().attachment_flag.as_ref()?).ok());
    let mut byte = [0];
    FLAG.as_ref().is_some_and(|flag| flag.read_exact_at(&mut byte, 0).is_ok()) && byte == [1]
}

/// Whether tensors are to be scanned now.
pub fn is_scanning() -> bool {
    let is_resumed = || IS_PROFILING.load(Ordering::Relaxed) || super::spans::is_open() || is_attached();
    get().scans && (!get().starts_paused || is_resumed())
}

pub fn set_profiling(is_on: bool) {
    IS_PROFILING.store(is_on, Ordering::Relaxed);
    tell(WatchNotice::Profiling { is_on });
}

pub fn tell(notice: WatchNotice) {
    link::tell(&Notice::Watched { notice });
}

/// Tells the user something.
pub fn remark(text: impl Into<String>) {
    tell(WatchNotice::Remark { text: text.into() });
}
