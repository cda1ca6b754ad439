//! `dump`: values and memory as files.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use gtrace_engine::values::Expression;
use gtrace_engine::{KnownBytes, MemoryAddress};
use gtrace_format::container::MAGIC;

use crate::arguments::{required, split_word};
use crate::table::{CommandGroup, Completion::Expression as Symbols, command};
use crate::{Console, Error, Interpreter, Result};

#[rustfmt::skip]
pub const GROUP: CommandGroup = CommandGroup { name: "export", title: "Values as files", commands: &[
    command("dump", "", |_, _, _| Err(Error::Required("numpy, binary, memory or value")), "Write a value or memory to a file."),
    command("dump numpy", "[-lanes] FILE EXPRESSION", numpy,
        "Write an array, a tensor or the lanes of a value as a `.npy` file.\n\
         A number in a kernel gives an element for each lane of the warp, and -lanes adds that axis to an array. bfloat16\n\
         and fp8 become float32. If the trace lacks any element, the file holds records of `_data` and `_mask`, which\n\
         `numpy.ma.fromflex` turns into a masked array.\n  \
         dump numpy out.npy Out[0, :, 16:32]\n  \
         dump numpy sums.npy sum").completes(Symbols),
    command("dump binary", "", |_, _, _| Err(Error::Required("memory or value")), "Write the bytes of a value or of memory to a file."),
    command("dump binary memory", "FILE START END", memory,
        "Write the memory from START up to END. The trace must know every byte.\n  \
         dump binary memory a.bin &a[0] &a[n]").completes(Symbols),
    command("dump binary value", "[-lanes] FILE EXPRESSION", value,
        "Write the bytes of a value, or with -lanes those of one lane after another. The trace must know every byte.")
        .completes(Symbols),
    command("dump memory", "FILE START END", memory, "The same as `dump binary memory`.").completes(Symbols),
    command("dump value", "[-lanes] FILE EXPRESSION", value, "The same as `dump binary value`.").completes(Symbols),
]};

/// `[-lanes] FILE EXPRESSION`.
struct Request<'a> {
    wants_lanes: bool,
    path: PathBuf,
    expression: &'a str,
}

impl<'a> Request<'a> {
    fn parse(text: &'a str) -> Result<Self> {
        let (first, rest) = split_word(text);
        let wants_lanes = first == "-lanes";
        let (path, expression) = file_name(if wants_lanes { rest } else { text })?;
        Ok(Self { wants_lanes, path, expression: required(expression, "a file and an expression")? })
    }
}

/// The file that `text` starts with, in quotes if it has a space, and the rest. As in gdb, `~/` is the home folder.
fn file_name(text: &str) -> Result<(PathBuf, &str)> {
    let (name, rest) = match required(text, "a file")?.split_at_checked(1) {
        Some((quote @ ("\"" | "'"), rest)) => {
            rest.split_once(quote).ok_or_else(|| Error::invalid(text, "a name in quotes"))?
        }
        _ => split_word(text),
    };
    let in_home = name.strip_prefix("~/").and_then(|name| Some(std::env::home_dir()?.join(name)));
    Ok((in_home.unwrap_or_else(|| name.into()), rest.trim()))
}

fn is_trace(path: &Path) -> bool {
    let mut head = vec![0; MAGIC.len()];
    let mut has_magic = || File::open(path).and_then(|mut file| file.read_exact(&mut head)).is_ok() && head == MAGIC;
    path.is_file() && (has_magic() || path.to_string_lossy().ends_with(".gt.gz"))
}

fn write(path: PathBuf, contents: &[u8]) -> Result<()> {
    if is_trace(&path) {
        return Err(Error::ReplacesTrace(path));
    }
    std::fs::write(&path, contents).map_err(|source| Error::File { path, source })
}

/// Raw bytes cannot say that one of them is unknown, so all must be known.
fn write_bytes(path: PathBuf, read: &KnownBytes) -> Result<()> {
    let Some(first) = read.known.iter().position(|is_known| !is_known) else { return write(path, &read.bytes) };
    let unknown = read.known.iter().filter(|is_known| !**is_known).count();
    Err(Error::UnknownBytes { unknown, total: read.known.len(), first })
}

fn numpy(it: &mut Interpreter, text: &str, out: &mut Console) -> Result<()> {
    let (Request { wants_lanes, path, expression }, frame) = (Request::parse(text)?, it.session.frame()?);
    let ty = Expression::parse(expression)?.object(&frame)?.ty().clone();
    // A scalar of a kernel with tiles belongs to the whole block.
    let is_of_lane = !ty.is_composite() && !frame.launch().native && frame.program().tiles.is_none();
    let array = if wants_lanes || is_of_lane {
        it.session.read_array_of_lanes(expression)?
    } else {
        it.session.read_array(frame.handle(), expression)?
    };
    write(path, &array.to_npy())?;
    if let unknown @ 1.. = array.unknown_count() {
        writeln!(
            out,
            "The trace has no value for {unknown} of the {} elements. Read the file with numpy.ma.fromflex(numpy.load(FILE)).",
            array.unknown.len()
        )?;
    }
    Ok(())
}

fn value(it: &mut Interpreter, text: &str, _: &mut Console) -> Result<()> {
    let Request { wants_lanes, path, expression } = Request::parse(text)?;
    let read = if wants_lanes {
        it.session.read_bytes_of_lanes(expression)?
    } else {
        it.session.read_bytes(it.session.frame()?.handle(), expression)?
    };
    write_bytes(path, &read)
}

fn memory(it: &mut Interpreter, text: &str, _: &mut Console) -> Result<()> {
    let (path, bounds) = file_name(text)?;
    let (start, end) = split_word(required(bounds, "a start address")?);
    let end = required(end, "an end address")?;
    let ((space, address), (_, end)) = (it.evaluate(start)?.as_address()?, it.evaluate(end)?.as_address()?);
    let length = end.checked_sub(address).filter(|length| *length > 0).ok_or(Error::EmptyRange)?;
    write_bytes(path, &it.session.read_memory(it.session.frame()?.handle(), MemoryAddress { space, address }, length)?)
}
