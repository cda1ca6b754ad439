//! What the page shows after each action: the position, the stack, the breakpoints and the variables.

use gtrace_commands::Interpreter;
use gtrace_engine::notation;
use gtrace_engine::overview::{LaneTable, VariableRow};
use gtrace_engine::session::{Breakpoint, CodeLocation, Frame, Trigger};
use gtrace_engine::{Session, Style};
use serde_json::{Value as Json, json};

use crate::Result;

/// The most frames that are listed.
const MAX_FRAMES: usize = 200;

/// The variables at this moment and at the one before the last move, which tells what that move changed.
#[derive(Default)]
pub struct Locals {
    now: LaneTable,
    before: LaneTable,
}

impl Locals {
    fn refresh(&mut self, session: &Session, style: Style) -> Result<Vec<Json>> {
        let left = std::mem::replace(&mut self.now, session.lane_table(style)?);
        if left.moment != self.now.moment {
            self.before = left;
        }
        let row = |(index, row): (usize, &VariableRow)| {
            let cell = |(&lane, text)| {
                let changed = self.now.has_changed(&self.before, index, lane);
                json!({ "lane": lane, "text": text, "changed": changed, "missing": row.is_missing(lane) })
            };
            json!({ "name": row.name, "large": row.large, "common": row.is_common, "cells": row.cells.iter().map(cell).collect::<Json>() })
        };
        Ok(self.now.rows.iter().enumerate().map(row).collect())
    }
}

fn place(line: Option<(&str, u32)>, address: u64) -> Json {
    let (path, line) = line.unzip();
    json!({ "path": path, "line": line, "address": format!("{address:#x}") })
}

fn place_of(frame: &Frame) -> Json {
    place(frame.file().zip(frame.line().map(|line| line.line)), frame.instruction().address)
}

fn breakpoint(breakpoint: &Breakpoint) -> Json {
    let what = match &breakpoint.trigger {
        Trigger::Code(spec, _) => spec.to_string(),
        Trigger::Watch(watch) => format!("watch {}", watch.text),
    };
    let place_of = |at: &CodeLocation| place(at.line.as_ref().map(|(path, line)| (path.as_str(), *line)), at.address);
    json!({
        "number": breakpoint.number,
        "what": what,
        "condition": breakpoint.condition.as_ref().map(ToString::to_string),
        "enabled": breakpoint.enabled,
        "hits": breakpoint.hits,
        "places": breakpoint.locations().iter().map(place_of).collect::<Json>(),
    })
}

pub fn state(interpreter: &Interpreter, locals: &mut Locals) -> Result<Json> {
    let session = &interpreter.session;
    let (frame, focus) = (session.frame()?, session.focus());
    let (launch, warp) = (frame.launch(), session.warp(focus.warp)?);
    let others = warp.places.iter().map(|(_, lanes)| Ok(place_of(&warp.frame(lanes.lowest().unwrap_or(0))?)));
    let tensors = session.trace().operands.get(&launch.number).map_or(&[][..], |operands| &operands.tensors);
    Ok(json!({
        "position": session.position()?,
        "launch": launch.number,
        "thread": notation::thread(focus, launch),
        "coordinates": (!launch.native).then(|| notation::coordinates(focus, launch)),
        "lane": focus.lane,
        "lanes": launch.lanes_of(focus.warp.index).lanes().collect::<Json>(),
        "active": warp.active().lanes().collect::<Json>(),
        "frame": frame.level(),
        "function": notation::function_name(frame.function()),
        "stack": session.backtrace(focus, 0..MAX_FRAMES)?,
        "place": place_of(&frame),
        "others": others.collect::<Result<Json>>()?,
        "breakpoints": session.breakpoints().map(breakpoint).collect::<Json>(),
        "locals": locals.refresh(session, interpreter.style())?,
        "tensors": tensors.iter().map(|tensor| tensor.name.as_str()).collect::<Json>(),
    }))
}
