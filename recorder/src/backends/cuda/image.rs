//! Finds the PTX of the code that the driver runs, in what a program hands it: a fat binary, a cubin, or PTX itself.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use object::{Object, ObjectSection};

use super::agent::{Agent, Refusal};
use super::fatbin::{self, Choices};
use super::ptxas::{self, Options};
use super::recover;
use crate::isa::ptx;

const WRAPPER_MAGIC: u64 = 0x4662_43b1;
const ELF_MAGIC: u64 = 0x464c_457f;
/// Cubins past this size come from libraries, not from a compiler in the program.
pub const MAX_CUBIN_BYTES: u64 = 64 << 20;
const PAGE_BYTES: u64 = 4096;

/// Reads the program's memory.
pub type Read<'a> = &'a mut dyn FnMut(u64, u64) -> Result<Vec<u8>, Refusal>;

/// What the driver goes by when it picks code from a fat binary.
#[derive(Clone, Copy)]
pub struct Chooser {
    /// The device's compute capability times ten.
    pub architecture: u32,
    /// Whether `CUDA_FORCE_PTX_JIT` is set.
    pub ignores_cubins: bool,
}

/// What an image holds for one kind of device.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    /// Its modules of PTX: more than one if it was linked from several.
    pub ptx: Vec<String>,
    /// If it is a bare cubin, the [`fingerprint`] by which its PTX may be found elsewhere.
    pub fingerprint: Option<u64>,
    /// Its machine code, if that keeps its PTX.
    pub cubin: Option<Rc<[u8]>>,
    /// The machine code that the driver runs, unless no PTX can be had for it.
    pub running: Option<Rc<[u8]>>,
    /// The options that ptxas had for each of its modules; none if it does not say.
    pub options: Vec<Options>,
    /// Whether the driver compiles it, and so follows the options of the call that loads it.
    pub is_compiled_at_load: bool,
}

/// The one module of PTX that stands for an image. Compiled with no options, it rounds as the image's code does.
pub struct Settled {
    pub ptx: String,
    /// The machine code that the driver runs; `None` if the driver compiles the PTX.
    pub cubin: Option<Rc<[u8]>>,
    pub bypasses_cache: bool,
    /// Whether ptxas fused sums in some of the image's modules and not in others, so that no twin can follow.
    pub is_mixed: bool,
}

/// The little-endian number at an offset; 0 past the end.
pub fn field(bytes: &[u8], offset: usize, size: usize) -> u64 {
    bytes
        .get(offset..offset + size)
        .map_or(0, |field| field.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte)))
}

/// PTX as text, without the zeros that end or pad it.
pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned()
}

/// The length of an ELF file, which ends with one of its two tables.
fn elf_size(header: &[u8]) -> u64 {
    let table =
        |offset, entry| field(header, offset, 8).saturating_add(field(header, entry, 2) * field(header, entry + 2, 2));
    table(32, 54).max(table(40, 58))
}

/// Tells cubins apart.
pub fn fingerprint(cubin: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    cubin[..cubin.len().min(elf_size(cubin) as usize)].hash(&mut hasher);
    hasher.finish()
}

/// The architecture of the PTX that a cubin was made from, if it says.
fn virtual_architecture(cubin: &[u8]) -> Option<u64> {
    let (abi_version, flags) = (field(cubin, 8, 1), field(cubin, 48, 4));
    if abi_version < 8 {
        return Some(flags >> 16 & 0xff);
    }
    let elf = object::File::parse(cubin).ok()?;
    Some(field(elf.section_by_name(".note.nv.cuinfo")?.data().ok()?, 26, 2))
}

/// The instructions of PTX, without their layout and comments.
fn instructions(ptx: &str) -> impl Iterator<Item = String> {
    let lines = ptx.split(['\n', '\0']).filter_map(|line| line.split("//").next()).map(str::trim);
    let statements = lines.filter(|line| line.ends_with(';') && !line.starts_with('.'));
    statements.map(|line| line.split_whitespace().collect())
}

/// The code that the driver takes from a fat binary: machine code if any fits, and else PTX.
fn fatbin(read: Read, address: u64, chooser: Chooser) -> Result<Image, Refusal> {
    let (choices, mut image) = (Choices::read(read, address, chooser.architecture)?, Image::default());
    let entry = match choices.cubins.first().filter(|_| !chooser.ignores_cubins) {
        Some(entry) => {
            let cubin = entry.contents(read)?;
            let architecture = cubin.as_deref().and_then(virtual_architecture);
            image = cubin.map(Image::of_cubin).unwrap_or_default();
            choices.ptx_behind(entry, architecture)
        }
        None => {
            image.is_compiled_at_load = true;
            choices.ptx.first()
        }
    };
    let Some((entry, ptx)) = entry.zip(entry.map(|entry| entry.contents(read)).transpose()?.flatten()) else {
        return Ok(image);
    };
    // The entry has exact lines, where the cubin's own copy has none. But the cubin's copy is what was compiled.
    let ptx = text(&ptx);
    let is_same = |cubin: &Rc<[u8]>| recover::kept(cubin).into_iter().flat_map(instructions).eq(instructions(&ptx));
    if image.cubin.as_ref().is_none_or(is_same) {
        if image.options.is_empty() {
            image.options.push(Options::parse(&entry.options(read)?));
        }
        (image.ptx, image.cubin) = (vec![ptx], None);
    }
    Ok(image)
}

/// A C string, read a page at a time, since the page after its end may not be mapped.
fn c_string(read: Read, address: u64) -> Result<String, Refusal> {
    let mut bytes = Vec::new();
    loop {
        let at = address + bytes.len() as u64;
        let page = read(at, PAGE_BYTES - at % PAGE_BYTES)?;
        bytes.extend(page.iter().take_while(|byte| **byte != 0));
        if page.contains(&0) {
            return Ok(text(&bytes));
        }
    }
}

impl Image {
    fn of_cubin(cubin: Vec<u8>) -> Self {
        let (options, running) = (Options::stated_in(&cubin), Some(Rc::<[u8]>::from(cubin)));
        let cubin = running.clone().filter(|cubin| !recover::kept(cubin).is_empty());
        Self { options, cubin, running, ..Self::default() }
    }

    /// Lets go of the machine code of a fat binary that has no PTX. Libraries load a great deal of that.
    pub fn trimmed(mut self) -> Self {
        self.running.take_if(|_| self.ptx.is_empty() && self.cubin.is_none() && self.fingerprint.is_none());
        self
    }

    /// Reads the image at an address.
    pub fn at(read: Read, address: u64, chooser: Chooser) -> Result<Self, Refusal> {
        match field(&read(address, 4)?, 0, 4) {
            fatbin::MAGIC => fatbin(read, address, chooser),
            WRAPPER_MAGIC => {
                // Version 2 is linked device code, and lists the fat binaries that it was linked from.
                let wrapper = read(address, 24)?;
                let (mut image, mut list) = (fatbin(read, field(&wrapper, 8, 8), chooser)?, field(&wrapper, 16, 8));
                while field(&wrapper, 4, 4) == 2
                    && image.cubin.is_none()
                    && list != 0
                    && let part @ 1.. = field(&read(list, 8)?, 0, 8)
                {
                    let part = fatbin(read, part, chooser)?;
                    if !part.ptx.is_empty() {
                        image.options.extend(part.options);
                    }
                    image.ptx.extend(part.ptx);
                    list += 8;
                }
                Ok(image)
            }
            ELF_MAGIC => {
                let size = Some(elf_size(&read(address, 64)?)).filter(|size| *size <= MAX_CUBIN_BYTES);
                let Some(cubin) = size.map(|size| read(address, size)).transpose()? else { return Ok(Self::default()) };
                Ok(Self { fingerprint: Some(fingerprint(&cubin)), ..Self::of_cubin(cubin) })
            }
            _ => Ok(Self { ptx: vec![c_string(read, address)?], is_compiled_at_load: true, ..Self::default() }),
        }
    }

    /// Whether its code calls through pointers. That takes less work to learn than [`settle`](Self::settle).
    pub fn calls_indirectly(&self) -> bool {
        let kept = self.cubin.iter().flat_map(|cubin| recover::kept(cubin));
        self.ptx.iter().map(String::as_str).chain(kept).any(super::lower::calls_indirectly)
    }

    /// Makes one module of its PTX, taking that from the machine code if there is no other.
    pub fn settle(self) -> Option<Settled> {
        let ptx = match self.ptx.len() {
            0 => recover::recover(self.cubin.as_ref()?)?,
            1 => self.ptx.into_iter().next()?,
            _ => ptx::link(&self.ptx, true),
        };
        let bypasses_cache = self.options.iter().any(|options| options.bypasses_cache);
        let unfused = self.options.iter().filter(|options| options.unfused).count();
        let is_debug = ptx.lines().find(|line| line.starts_with(".target")).is_some_and(|line| line.contains("debug"));
        let (ptx, is_mixed) = match unfused {
            // A twin of a debug build fuses nothing.
            _ if is_debug => (ptx, false),
            0 if !self.options.is_empty() => (ptx, false),
            1.. if unfused == self.options.len() => (ptxas::with_rounding(&ptx, true), false),
            // The options are not known, or they differ. The machine code shows what came of them.
            _ if self.cubin.as_deref().is_some_and(recover::fuses_nothing) => {
                (ptxas::with_rounding(&ptx, unfused > 0), false)
            }
            _ => (ptx, unfused > 0),
        };
        Some(Settled { ptx, cubin: self.running, bypasses_cache, is_mixed })
    }
}

/// The PTX that Triton keeps beside the cubin with this fingerprint, in its cache or in that of torch.compile.
pub fn triton_ptx(agent: &mut Agent, kernel: &str, cubin: u64) -> Option<String> {
    let folders = |folder: &Path| std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let home = agent.environment("TRITON_HOME").or_else(|| agent.environment("HOME"));
    let mut caches: Vec<PathBuf> = agent.environment("TRITON_CACHE_DIR").into_iter().map(PathBuf::from).collect();
    caches.extend(home.map(|home| Path::new(&home).join(".triton/cache")));
    caches.extend(
        agent.environment("TORCHINDUCTOR_CACHE_DIR").iter().flat_map(|cache| folders(&Path::new(cache).join("triton"))),
    );
    let mut entries = caches.iter().flat_map(|cache| folders(cache));
    let entry = entries.find(|entry| {
        std::fs::read(entry.join(format!("{kernel}.cubin"))).is_ok_and(|bytes| fingerprint(&bytes) == cubin)
    })?;
    std::fs::read(entry.join(format!("{kernel}.ptx"))).ok().as_deref().map(text)
}
