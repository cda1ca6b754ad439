//! Paths as the text that a trace holds, and back. A byte that is not UTF-8 becomes an octal escape, as gdb shows it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// `bytes` as text from which [`on_disk`] can recover them: Latin-1's `café` is `caf\351`.
pub fn text(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text += chunk.valid();
        text.extend(chunk.invalid().iter().map(|byte| format!("\\{byte:03o}")));
    }
    text
}

/// [`text`] for a path.
pub fn text_of(path: &Path) -> String {
    text(path.as_os_str().as_bytes())
}

/// The file that a path's [`text`] names. This also undoes the `\012` that `/proc/PID/maps` has for a newline.
pub fn on_disk(text: impl AsRef<Path>) -> PathBuf {
    let text = text.as_ref();
    let (mut rest, mut bytes) = (text.as_os_str().as_bytes(), Vec::new());
    if !rest.contains(&b'\\') || text.exists() {
        return text.to_owned();
    }
    while let Some(byte) = rest.split_off_first() {
        bytes.push(match (byte, rest) {
            (b'\\', [high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', after @ ..]) => {
                rest = after;
                (high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0')
            }
            _ => *byte,
        });
    }
    OsStr::from_bytes(&bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_survives_being_text() {
        let bytes = b"/absent/caf\xe9/\xc3\xa9 a\\b\xff.c";
        assert_eq!(text(bytes), r"/absent/caf\351/é a\b\377.c");
        assert_eq!(on_disk(text(bytes)).as_os_str().as_bytes(), bytes);
    }
}
