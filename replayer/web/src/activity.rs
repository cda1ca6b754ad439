//! The picture of the focused warp's lanes over time.

use gtrace_engine::Session;
use gtrace_engine::overview::LaneActivity;
use serde_json::{Value as Json, json};

use crate::Result;

/// For each lane, the percentage that it executes of each of `columns` parts of about `span` steps around the present.
/// Each percentage is a character, counted from the space, since so many numbers are slow to write and to parse.
pub fn activity(session: &Session, span: u64, columns: u64) -> Result<Json> {
    let stream = session.timeline().stream(session.focus().warp)?;
    let (start, end, now) = (stream.start()?.step, stream.end()?.step, stream.step_at(session.moment())?);
    let span = span.min(end.since(start)).max(1);
    let first = now.saturating_sub(span / 2).min(end.saturating_sub(span)).max(start);
    let (window, columns) = (first..first + span, columns.clamp(1, span));
    let activity = LaneActivity::of(&stream, &window, columns)?;
    let shares = |lane: usize| -> String {
        let percentage = |column| (100.0 * activity.share(column, lane..lane + 1)).ceil() as u8;
        (0..columns as usize).map(|column| char::from(b' ' + percentage(column))).collect()
    };
    let lanes: Json = (0..usize::from(stream.launch().width)).map(shares).collect();
    Ok(json!({ "first": window.start, "end": window.end, "now": now, "lanes": lanes }))
}
