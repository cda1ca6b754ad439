//! Tells the agent what the arguments of XLA's thunks are, and remembers the rest of what XLA says of them.

use std::sync::Arc;

use gtrace_format::model::HostFrame;
use gtrace_format::platform::is_own_host_file;

use crate::backends::cuda::protocol::watch::{NumberKind, TensorView, Thunk, ThunkText, Usage};
use crate::frameworks::causes::Manner;
use crate::frameworks::likeliest_first;
use crate::frameworks::xla::{Instruction, Shape};
use crate::source_files::Disk;

/// What the launches of a thunk have in common.
struct Known {
    manner: Manner,
    fused_lines: Arc<[HostFrame]>,
    was_launched: bool,
}

#[derive(Default)]
pub struct Thunks(Vec<Known>);

/// The kind and the size of an element. The size is 0 for a type that is packed or unknown.
fn number(element: &str) -> (NumberKind, u8) {
    let bytes = element.get(1..).and_then(|bits| bits.parse::<u8>().ok()).map(|bits| bits / 8);
    match (element, element.chars().next().zip(bytes)) {
        ("pred", _) => (NumberKind::Bool {}, 1),
        ("bf16", _) => (NumberKind::Bfloat16 {}, 2),
        ("f8e4m3fn", _) => (NumberKind::Float8E4M3 {}, 1),
        ("f8e5m2", _) => (NumberKind::Float8E5M2 {}, 1),
        (_, Some(('s', bytes))) => (NumberKind::Signed {}, bytes),
        (_, Some(('u', bytes))) => (NumberKind::Unsigned {}, bytes),
        (_, Some(('f', bytes))) => (NumberKind::Float {}, bytes),
        (_, Some(('c', bytes))) => (NumberKind::Complex {}, bytes),
        _ => (NumberKind::Other {}, 0),
    }
}

fn views(shapes: Vec<Shape>, noun: &str, usage: Usage) -> Vec<TensorView> {
    let view = |(index, Shape { element, dimensions })| {
        let (kind, element_bytes) = number(element);
        let name = format!("{noun} {index}");
        TensorView { name, kind, element_bytes, address: 0, dimensions, storage: (0, 0), usage }
    };
    shapes.into_iter().enumerate().map(view).collect()
}

impl Thunks {
    /// Reads a thunk's annotation; `None` if that is not as expected.
    pub fn add(&mut self, text: &ThunkText) -> Option<Thunk> {
        let [hlo, locations, called, ..] = &text.own[..] else { return None };
        let instruction = Instruction::parse(hlo)?;
        // A module's strings are its title, its name and, after a newline, the frames that all its stacks have.
        let program = text.module.iter().find(|text| !text.contains([':', '\n'])).cloned();
        let common = text.module.iter().find(|text| text.starts_with('\n')).map_or("", String::as_str);
        let operations = instruction.operations(common, locations).into_iter();
        let lines = operations.filter_map(|it| it.own_line(|file| is_own_host_file(file, &Disk))).collect();
        let [operands, results] = instruction.arguments(called).unwrap_or_default();
        let arguments = [views(operands, "argument", Usage::Input {}), views(results, "result", Usage::Output {})];
        let id = self.0.len() as u32;
        self.0.push(Known {
            manner: instruction.manner(called),
            fused_lines: likeliest_first(lines),
            was_launched: false,
        });
        Some(Thunk { id, name: instruction.name().to_owned(), program, arguments: arguments.concat() })
    }

    pub fn manner(&self, id: u32) -> Option<Manner> {
        Some(self.0.get(id as usize)?.manner)
    }

    /// The user's lines behind a thunk, which is being launched with this stack.
    ///
    /// JAX compiles a function for its first call, and reuses it for calls from other lines. So the lines of that call go.
    pub fn fused_lines(&mut self, id: u32, backtrace: &[HostFrame]) -> Option<Arc<[HostFrame]>> {
        let known = self.0.get_mut(id as usize)?;
        if !std::mem::replace(&mut known.was_launched, true) {
            let is_call = |line: &HostFrame| backtrace.iter().any(|it| (&it.file, it.line) == (&line.file, line.line));
            known.fused_lines = known.fused_lines.iter().filter(|line| !is_call(line)).cloned().collect();
        }
        Some(known.fused_lines.clone())
    }
}
