//! Keeps nvdisasm's listings on disk, since to get one is most of the work of rewriting a kernel. A self-test that has
//! passed is kept too.

use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

/// The file for what one build of a program makes of some input. It has a checksum, so a damaged one is not used.
pub struct CachedLines(PathBuf);

/// The folder of the files, if the user has a folder for caches.
pub fn folder() -> Option<PathBuf> {
    let absolute = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")))?.join("gtrace/sass"))
}

/// What tells one build of a program or a library from another.
pub fn build_of(path: &Path) -> Option<String> {
    let file = path.metadata().ok()?;
    Some(format!("{} {} {}\n", path.display(), file.len(), file.mtime()))
}

impl CachedLines {
    pub fn of(folder: &Path, program: &Path, input: &[u8]) -> Option<Self> {
        Some(Self(folder.join(format!("{:x}", md5::compute([build_of(program)?.as_bytes(), input].concat())))))
    }

    pub fn read(&self) -> Option<Vec<String>> {
        let bytes = zstd::decode_all(std::fs::File::open(&self.0).ok()?).ok()?;
        Some(String::from_utf8(bytes).ok()?.lines().map(str::to_owned).collect())
    }

    pub fn write(&self, texts: &[String]) -> std::io::Result<()> {
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(self.0.with_file_name(""))?;
        let mut encoder = zstd::Encoder::new(std::fs::File::create(&self.0)?, 0)?;
        encoder.include_checksum(true)?;
        encoder.write_all(texts.join("\n").as_bytes())?;
        encoder.finish().map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_serves_only_its_own_code_and_only_while_it_is_whole() {
        let (folder, program) = (tempfile::tempdir().unwrap(), std::env::current_exe().unwrap());
        let cached = |code| CachedLines::of(&folder.path().join("sass"), &program, code).unwrap();
        let texts = ["MOV R0, R1", "EXIT"].map(str::to_owned).to_vec();
        cached(b"one").write(&texts).unwrap();
        assert_eq!((cached(b"one").read(), cached(b"two").read()), (Some(texts), None));
        let mut bytes = std::fs::read(cached(b"one").0).unwrap();
        *bytes.iter_mut().rfind(|byte| **byte == b'R').unwrap() = b'P';
        std::fs::write(cached(b"one").0, bytes).unwrap();
        assert_eq!(cached(b"one").read(), None);
    }
}
