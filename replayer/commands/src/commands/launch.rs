//! `info launch`: all that a trace says of one launch, at any level. It needs no recorded thread.

use gtrace_engine::analysis::queues::{Command, Neighbours};
use gtrace_engine::analysis::watched::{
    PointerPlace, TensorSummary, argument_bytes, fused_lines, leading_anomaly, pointers_in,
};
use gtrace_engine::analysis::{Line, Shown};
use gtrace_engine::notation::{self, Ink};
use gtrace_format::Trace;
use gtrace_format::model::{Argument, Endpoint, Launch, LaunchNumber, Scalar, TensorUse};

use super::launches::state;
use crate::{Console, Error, Interpreter, Result};

/// The most words of an aggregate that are shown.
const SHOWN_WORDS: usize = 32;
/// The most commands in each list of a launch's neighbours.
const SHOWN_COMMANDS: usize = 8;

impl Interpreter {
    /// The launch that is meant when none is named: the focused one or, with no recorded thread, the one that went wrong.
    pub fn implied_launch(&self) -> LaunchNumber {
        if !self.session.timeline().is_empty() {
            return self.session.focus().warp.launch;
        }
        let trace = self.session.trace();
        let faulted = trace.launch_ends.values().find(|end| end.fault.is_some()).map(|end| end.launch);
        let first = || trace.launches.keys().next().copied();
        faulted.or_else(|| Some(leading_anomaly(trace)?.0.number)).or_else(first).unwrap_or(LaunchNumber::FIRST)
    }
}

fn show_facts(launch: &Launch, out: &mut Console) -> Result<()> {
    let separator = if launch.device.is_empty() { "" } else { ", on " };
    writeln!(out, "Backend: {}{separator}{}", launch.backend.name(), launch.device)?;
    if let Some(frame) = launch.own_line() {
        writeln!(out, "Source: {}", out.paint(Ink::File, Line::from(frame)))?;
    }
    let stream = launch.queue.map(|queue| queue.0.to_string()).unwrap_or_default();
    let fused = fused_lines(launch).join(", ");
    let facts =
        [("Operation", &*launch.operation), ("Fused from", &fused), ("Label", &launch.label), ("Stream", &stream)];
    for (name, text) in facts.into_iter().filter(|(_, text)| !text.is_empty()) {
        writeln!(out, "{name}: {text}")?;
    }
    if launch.native {
        return Ok(());
    }
    write!(out, "Grid {}, block {}", notation::triple(launch.grid), notation::triple(launch.block))?;
    if launch.cluster != [0; 3] {
        write!(out, ", cluster {}", notation::triple(launch.cluster))?;
    }
    if let Some(bytes) = launch.shared_bytes {
        write!(out, ", {bytes} bytes of shared memory")?;
    }
    Ok(writeln!(out)?)
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte))
}

/// An argument's value. One whose type is not known shows in hexadecimal, as does a likely address.
fn argument_text(launch: &Launch, argument: &Argument) -> String {
    let bytes = argument_bytes(launch, argument);
    match (argument.scalar, bytes.len()) {
        (_, 0) => "<not kept>".to_owned(),
        (Some(scalar @ (Scalar::Unsigned(64) | Scalar::Signed(64))), 8) => match little_endian(bytes) {
            bits if bits >> 32 == 0 || scalar == Scalar::Signed(64) && (bits as i64) < 0 => (bits as i64).to_string(),
            bits => format!("{bits:#x}"),
        },
        (Some(scalar), ..=8) => Shown { bits: little_endian(bytes), scalar }.to_string(),
        (_, ..=8) => format!("{:#x}", little_endian(bytes)),
        (_, size) => {
            let words = bytes.chunks(if size.is_multiple_of(4) { 4 } else { 1 });
            let rest = if words.len() > SHOWN_WORDS { "..." } else { "" };
            let words: Vec<_> = words.take(SHOWN_WORDS).map(|word| format!("{:#x}", little_endian(word))).collect();
            format!("{{{}{rest}}}", words.join(", "))
        }
    }
}

fn show_arguments(trace: &Trace, launch: &Launch, out: &mut Console) -> Result<()> {
    if !launch.arguments.is_empty() {
        writeln!(out, "Arguments:")?;
    }
    for (index, argument) in launch.arguments.iter().enumerate() {
        let name = out.paint(Ink::Variable, format_args!("$_arg{index}"));
        write!(out, "  {name} = {}", argument_text(launch, argument))?;
        for (offset, pointer) in pointers_in(launch, argument) {
            let places: Vec<_> =
                PointerPlace::all(trace, launch.number, pointer).iter().map(ToString::to_string).collect();
            match argument.size {
                _ if places.is_empty() => {}
                8 => write!(out, " ({})", places.join("; "))?,
                _ => write!(out, "\n    at byte {offset}: {pointer:#x} ({})", places.join("; "))?,
            }
        }
        writeln!(out)?;
    }
    Ok(())
}

fn show_tensors(trace: &Trace, launch: &Launch, out: &mut Console) -> Result<()> {
    let summaries = TensorSummary::all(trace, launch.number);
    if !summaries.is_empty() {
        writeln!(out, "Tensors:")?;
    }
    for TensorSummary { tensor, before, after } in summaries {
        let values = match (before, after) {
            (Some(before), Some(after)) => format!(", {before}; afterwards {after}"),
            (None, Some(after)) if tensor.usage != TensorUse::Output => format!(", afterwards {after}"),
            (before, after) => before.or(after).map(|values| format!(", {values}")).unwrap_or_default(),
        };
        writeln!(out, "  {} = {tensor}{values}", out.paint(Ink::Variable, &tensor.name))?;
    }
    if let Some(values) = TensorSummary::of_stores(trace, launch.number) {
        writeln!(out, "Stored: {values}")?;
    }
    Ok(())
}

/// Shows what a launch waits for, the copies just before it, and the work that nothing orders with it.
fn show_neighbours(trace: &Trace, launch: &Launch, out: &mut Console) -> Result<()> {
    let Neighbours { awaited, transfers, unordered } = Neighbours::of(trace, launch.number);
    let transfers = transfers.into_iter().map(Command::Transfer).collect();
    let address = |(Endpoint::Host(address) | Endpoint::Device(address))| format!("{address:#x}");
    for (heading, commands) in [("Waits for", awaited), ("Comes after", transfers), ("Not ordered with", unordered)] {
        if !commands.is_empty() {
            writeln!(out, "{heading}:")?;
        }
        for command in commands.iter().take(SHOWN_COMMANDS) {
            write!(out, "  {}", command.title())?;
            if let Command::Transfer(transfer) = command {
                let from = transfer.from.map(|from| format!(" from {}", address(from))).unwrap_or_default();
                write!(out, ":{from} to {}", address(transfer.to))?;
            }
            writeln!(out)?;
        }
        if commands.len() > SHOWN_COMMANDS {
            writeln!(out, "  and {} more", commands.len() - SHOWN_COMMANDS)?;
        }
    }
    Ok(())
}

/// Shows the host's stack with the user's own frames first. Each frame keeps its level.
fn show_backtrace(launch: &Launch, out: &mut Console) -> Result<()> {
    if !launch.host_backtrace.is_empty() {
        writeln!(out, "Host backtrace:")?;
    }
    let mut frames: Vec<_> = launch.host_backtrace.iter().enumerate().collect();
    frames.sort_by_key(|(_, frame)| !frame.is_own);
    for (level, frame) in frames {
        let (function, file) = (notation::function_name(&frame.function), out.paint(Ink::File, &frame.file));
        let place = if frame.line == 0 { format!("from {file}") } else { format!("at {file}:{}", frame.line) };
        writeln!(out, "  #{level:<2} {} {place}", out.paint(Ink::Function, function))?;
    }
    Ok(())
}

pub fn describe(it: &mut Interpreter, text: &str, out: &mut Console) -> Result<()> {
    let number = if text.is_empty() { it.implied_launch() } else { LaunchNumber(it.number(text)?) };
    let trace = it.session.trace();
    let launch = trace.launches.get(&number).ok_or(Error::NoLaunch(number))?;
    writeln!(out, "Launch {number}: {}, {}", out.paint(Ink::Function, &launch.kernel), state(it, launch))?;
    show_facts(launch, out)?;
    show_arguments(trace, launch, out)?;
    show_tensors(trace, launch, out)?;
    show_neighbours(trace, launch, out)?;
    show_backtrace(launch, out)
}
