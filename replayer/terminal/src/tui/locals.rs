//! The pane of locals: a row for each variable and a column for each lane, with what the last move changed marked.

use gtrace_commands::Interpreter;
use gtrace_engine::notation::Ink;
use gtrace_engine::overview::{LaneTable, VariableRow};
use gtrace_engine::session::Result;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::paint::{self, BOLD, CHANGED, FAINT, FOCUS, PLAIN, Pen, REVERSED};

const MAX_NAME: usize = 20;
const MIN_COLUMN: usize = 3;
const MAX_COLUMN: usize = 14;

/// Whether one value across the pane says more than columns would.
fn spans(row: &VariableRow, column: usize) -> bool {
    let Some(first) = row.cells.values().next() else { return false };
    row.large || row.is_common || (first.chars().count() > column && row.cells.values().all(|cell| cell == first))
}

#[derive(Default)]
pub struct Locals {
    /// The first row that shows.
    pub top: usize,
    now: LaneTable,
    before: LaneTable,
}

impl Locals {
    fn changed(&self, index: usize, lane: usize) -> bool {
        self.now.has_changed(&self.before, index, lane)
    }

    /// Takes the values of this moment, and scrolls to the first that a move has changed.
    fn refresh(&mut self, table: LaneTable, lane: usize, height: usize) {
        let left = std::mem::replace(&mut self.now, table);
        if left.function != self.now.function {
            self.top = 0;
        }
        if left.moment != self.now.moment {
            self.before = left;
            if let Some(first) = (0..self.now.rows.len()).find(|index| self.changed(*index, lane)) {
                self.top = self.top.clamp((first + 1).saturating_sub(height), first);
            }
        }
        self.top = self.top.min(self.now.rows.len().saturating_sub(height));
    }

    pub fn draw(&mut self, interpreter: &Interpreter, buffer: &mut Buffer, area: Rect, chosen: bool) -> Result<()> {
        let (frame, body) = (interpreter.session.frame()?, paint::body(area));
        let (focus, height) = (frame.lane(), usize::from(body.height));
        self.refresh(interpreter.session.lane_table(interpreter.style())?, focus.lane, height);
        let (rows, active) = (&self.now.rows, interpreter.session.warp(focus.warp)?.active());

        let hidden = rows.len().saturating_sub(height);
        let title = if hidden > 0 { format!("Locals +{hidden}") } else { "Locals".to_owned() };
        let names = rows.iter().map(|row| row.name.chars().count().min(MAX_NAME)).fold(title.len() + 2, usize::max);
        let room = usize::from(area.width).saturating_sub(names + 1);
        let varying = rows.iter().filter(|row| !spans(row, MIN_COLUMN)).flat_map(|row| row.cells.values());
        let column = varying.map(|cell| cell.chars().count().min(MAX_COLUMN)).fold(MIN_COLUMN, usize::max);
        let page = (room / (column + 1)).max(1);
        let shown: Vec<_> = frame.launch().lanes_of(focus.warp.index).lanes().collect();
        let shown = shown.chunks(page).nth(focus.lane / page).unwrap_or_default();

        let mut pen = Pen::title(buffer, area, &title, chosen);
        if !frame.launch().native {
            pen.put(" ".repeat(pen.room().saturating_sub(room)), PLAIN);
            for lane in shown {
                let style = if active.has(*lane) { BOLD } else { FAINT };
                let style = if *lane == focus.lane { FOCUS.patch(REVERSED) } else { style };
                pen.put(" ", PLAIN).put(format!("{:>column$}", format!(":{lane}")), style);
            }
            pen.put(" ", PLAIN);
        }
        pen.end_title();

        for (line, (index, row)) in rows.iter().enumerate().skip(self.top).take(height).enumerate() {
            let mut pen = Pen::new(buffer, body, line);
            pen.put(format!(" {:names$}", paint::cut(&row.name, names)), paint::inked(Ink::Variable));
            let style = |lane: usize| match lane {
                _ if self.changed(index, lane) => CHANGED,
                _ if row.is_missing(lane) => FAINT,
                _ if lane == focus.lane => BOLD,
                _ if active.has(lane) => PLAIN,
                _ => FAINT,
            };
            if frame.launch().native || spans(row, column) {
                let text = row.cells.get(&focus.lane).map_or("", String::as_str);
                pen.put(" ", PLAIN).put(paint::cut(text, room.saturating_sub(1)), style(focus.lane));
                let whose = if row.large { format!("  in lane {}", focus.lane) } else { "  in each lane".to_owned() };
                pen.put_whole(&[(if frame.launch().native || row.is_common { "" } else { &whose }, FAINT)]);
                continue;
            }
            for lane in shown {
                let text = paint::cut(row.cells.get(lane).map_or("", String::as_str), column);
                pen.put(" ".repeat(1 + column - text.chars().count()), PLAIN).put(text, style(*lane));
            }
        }
        if rows.is_empty() {
            Pen::new(buffer, body, 0).put(" No variables here.", FAINT);
        }
        Ok(())
    }
}
