//! `help`, `apropos` and the reference page, all from the table of commands.

use gtrace_engine::notation::Ink;

use super::commands::GROUPS;
use super::error::{Error, Result};
use super::table::{self, Command};
use super::{Console, Interpreter, arguments};

/// Help that is about no one command: its word, its title and its text.
const TOPICS: &[(&str, &str, &str)] = &[
    (
        "gpu",
        "Threads, warps and lanes",
        "A thread id is `LAUNCH.WARP:LANE`. Launches count from 1 in the order that the program made them, warps from 1\n\
         in grid order, and lanes from 0. A CPU thread is `1.N`. A part that you leave out is that of the focus.\n  \
         thread 2.5:3\n  \
         thread :7\n  \
         thread apply 1.*:0-3 print i\n  \
         cuda block 1 thread (5,0,0)\n  \
         workitem 69\n\
         Stepping follows the focused lane and never changes focus. The other threads move to where they were then.\n\
         A breakpoint stops once for a warp, lists the lanes that meet its condition, and focuses the first.",
    ),
    (
        "expressions",
        "Expressions",
        "Expressions are C, with C++ names, members of `this`, lambda captures, `VALUE@COUNT` and `{TYPE} ADDRESS`.\n\
         In Fortran they take `a(i,j)`, `a(2:5,:)`, `p%x`, `.and.` and `size(a)`, and in Rust `pair.0`.\n\
         A cast may name an address space: `@global`, `@shared`, `@local` or `@parameter`.\n\
         `a[i]` works on SYCL accessors, `std::array` and `std::vector`, and `a[i]` and `a[i,j]` on Numba arrays.\n\
         A launch's tensors have their names. Arrays, tensors and pointers take numpy's `a[i, j]` and `a[2:8:2, -1]`.\n\
         half, bfloat16 (or `bf16`) and fp8 are numbers. `$`, `$$` and `$N` are the value history, and `$NAME` is a register or\n\
         a convenience variable. The functions are `$_isnan`, `$_isinf`, `$_isvoid`, `$_streq` and `$_strlen`.\n  \
         print tile[threadIdx.y][0]@4\n  \
         print *(@shared float *) 0x40\n  \
         print *(float *) $_arg0@8\n\
         A variable with no value yet is `<not yet assigned>`, one that the compiler removed is `<optimized out>`, and\n\
         memory that the trace does not hold is `<unavailable>`.",
    ),
    (
        "lineinfo",
        "Kernels with no variables",
        "Optimised kernels (`nvcc -lineinfo`) have lines but no variables; `nvcc -G` keeps the variables.\n\
         Breakpoints, stepping, watchpoints on memory and `origin` work all the same. Conditions can use the ids, the\n\
         arguments `$_arg0`, `$_arg1` and so on, and the registers that `info values` names.\n  \
         break k.cu:12 if blockIdx.x == 1 && threadIdx.x == 5\n  \
         info values\n  \
         watch -l ((float *) $_arg2)[68]\n\
         A breakpoint stops in each copy of a line that the compiler has unrolled or duplicated.",
    ),
    (
        "ids",
        "Ids of the focused lane",
        "These work in every kernel, with or without debug info: `threadIdx`, `blockIdx`, `blockDim`, `gridDim`,\n\
         `warpSize`, `$pc`, `$_inferior` (the launch), `$_thread` (the warp), `$_simd_lane`, `$_simd_width`,\n\
         `$_thread_workgroup`, `$_workitem_global_id`, `$_workitem_local_id`, `$_workitem_global_size` and\n\
         `$_workitem_local_size`. `$_arg0`, `$_arg1` and so on are the kernel's arguments.\n  \
         break k.cu:12 if blockIdx.x == 1 && threadIdx.x == 5\n  \
         break k.cl:12 if $_workitem_global_id[0] == 69",
    ),
];

fn usage(command: &Command) -> String {
    format!("{} {}", command.name, command.arguments).trim_end().to_owned()
}

fn list<'a>(commands: impl Iterator<Item = &'a Command>, out: &mut Console) -> Result<()> {
    let rows: Vec<_> = commands.map(|each| vec![out.paint(Ink::Title, each.name), each.summary().into()]).collect();
    Ok(out.table(&rows)?)
}

/// Lists the commands that start with the words of `family`.
pub(super) fn family(family: &str, out: &mut Console) -> Result<()> {
    list(table::children(family), out)
}

fn overview(out: &mut Console) -> Result<()> {
    writeln!(out, "gtrace replays a recording, forwards and backwards. Its commands are gdb's.\n")?;
    let groups = GROUPS.iter().map(|group| (group.name, group.title));
    let topics = groups.chain(TOPICS.iter().map(|(name, title, _)| (*name, *title)));
    let rows: Vec<_> =
        topics.map(|(name, title)| vec![out.paint(Ink::Title, format!("help {name}")), title.into()]).collect();
    out.table(&rows)?;
    Ok(writeln!(
        out,
        "\n\"help COMMAND\" describes a command, \"help all\" lists them all, and \"apropos WORD\" searches."
    )?)
}

pub(super) fn help(_: &mut Interpreter, words: &str, out: &mut Console) -> Result<()> {
    match words {
        "" => overview(out),
        "all" => list(table::all(), out),
        _ if let Some(group) = GROUPS.iter().find(|group| group.name == words) => list(group.commands.iter(), out),
        _ if let Some((.., text)) = TOPICS.iter().find(|(name, ..)| *name == words) => Ok(writeln!(out, "{text}")?),
        _ => {
            let (command, _) = table::find(words)?;
            writeln!(out, "{}", out.paint(Ink::Title, usage(command)))?;
            if !command.aliases.is_empty() {
                writeln!(out, "Also: {}", command.aliases.join(", "))?;
            }
            writeln!(out, "{}", command.help)?;
            family(command.name, out)
        }
    }
}

pub(super) fn apropos(_: &mut Interpreter, pattern: &str, out: &mut Console) -> Result<()> {
    if pattern.is_empty() {
        return Err(Error::Required("a regular expression"));
    }
    let pattern = arguments::pattern(&format!("(?i){pattern}"))?;
    list(table::all().filter(|command| pattern.is_match(command.name) || pattern.is_match(command.help)), out)
}

pub(super) fn topic_names() -> impl Iterator<Item = &'static str> {
    GROUPS.iter().map(|group| group.name).chain(TOPICS.iter().map(|(name, ..)| *name))
}

/// Help text as Markdown, with its examples in code blocks.
fn markdown(help: &str) -> String {
    let lines: Vec<_> = help.lines().collect();
    let paragraphs = lines.chunk_by(|a, b| a.starts_with("  ") == b.starts_with("  ")).map(|lines| {
        match lines.iter().map(|line| line.strip_prefix("  ")).collect::<Option<Vec<_>>>() {
            Some(examples) => format!("```\n{}\n```\n", examples.join("\n")),
            None => lines.join("\n") + "\n",
        }
    });
    paragraphs.collect::<Vec<_>>().join("\n")
}

/// The text of `docs/commands.md`.
pub fn reference() -> String {
    let mut page = "# Commands of `gtrace replay`\n\n\
        This page is the prompt's own help: `gtrace replay --reference > docs/commands.md` writes it.\n\
        Any prefix that names one command works. [Replaying](replaying.md) shows the commands at work.\n"
        .to_owned();
    for (_, title, text) in TOPICS {
        page += &format!("\n## {title}\n\n{}", markdown(text));
    }
    for group in GROUPS {
        page += &format!("\n## {}\n", group.title);
        for command in group.commands {
            page += &format!("\n### `{}`\n\n", usage(command));
            if !command.aliases.is_empty() {
                page += &format!("Also `{}`. ", command.aliases.join("`, `"));
            }
            page += &markdown(command.help);
        }
    }
    page
}
