//! Finds the launches that made a NaN or an infinity, or first passed one on, and says what each of them did.

use std::fmt;

use gtrace_format::Trace;
use gtrace_format::model::{Anomaly, Cause, Digest, Launch, LaunchNumber, Occurrences, Subject};
use rustc_hash::FxHashSet;

use super::pointers::element_of_argument;
use super::tensors::{counted_anomalies, indices, output_digests};
use super::{launch_title, operation_name};
use crate::analysis::Line;

/// NaNs or infinities that the user should hear of. It prints as a sentence whose subject is the operation.
#[derive(Clone, Copy)]
pub struct AnomalyEvent<'a> {
    trace: &'a Trace,
    /// The launch that wrote them.
    pub launch: &'a Launch,
    digest: &'a Digest,
    /// How many they are, and where.
    pub found: &'a Occurrences,
}

/// Where each group of NaNs or infinities came from that a launch, or the operation that it is part of, wrote.
pub(in crate::analysis) fn causes(
    trace: &Trace,
    launch: LaunchNumber,
    anomaly: Anomaly,
) -> impl Iterator<Item = Cause> {
    output_digests(trace, launch).filter_map(move |digest| Some(digest.occurrences(anomaly)?.cause))
}

/// Whether values with this cause are harmless, or descend from an event that the trace holds.
pub(in crate::analysis) fn is_explained(trace: &Trace, cause: Cause) -> bool {
    match cause {
        Cause::Inherited(ancestor) => output_digests(trace, ancestor).any(|digest| !digest.anomalies.is_empty()),
        _ => !cause.is_event(),
    }
}

/// The events of one kind, at most one for each launch, in the order of the launches.
///
/// If the trace lacks the launch that made some values, as a slice may, the first launch that inherits them is the event.
pub fn anomaly_events(trace: &Trace, anomaly: Anomaly) -> impl Iterator<Item = AnomalyEvent<'_>> {
    anomaly_events_except(trace, anomaly, |_, _| false)
}

/// The same, without the values that `is_excused` picks.
pub(in crate::analysis) fn anomaly_events_except(
    trace: &Trace,
    anomaly: Anomaly,
    is_excused: impl Fn(&Digest, &Occurrences) -> bool,
) -> impl Iterator<Item = AnomalyEvent<'_>> {
    let mut lost_ancestors = FxHashSet::default();
    trace.digests.chunk_by(|one, next| one.launch == next.launch).filter_map(move |digests| {
        let outputs = digests.iter().filter(|digest| !matches!(digest.subject, Subject::Input(_)));
        let mut all = outputs.filter_map(|digest| Some((digest, digest.occurrences(anomaly)?)));
        let (digest, found) = all.find(|(digest, found)| match found.cause {
            cause if is_explained(trace, cause) || is_excused(digest, found) => false,
            Cause::Inherited(ancestor) => lost_ancestors.insert(ancestor),
            _ => true,
        })?;
        Some(AnomalyEvent { trace, launch: trace.launches.get(&digest.launch)?, digest, found })
    })
}

/// The event at which `--until` ended the program.
pub fn trigger_event(trace: &Trace) -> Option<AnomalyEvent<'_>> {
    let trigger = trace.trigger?;
    let launch = trace.launches.get(&trigger.launch)?;
    let events = output_digests(trace, trigger.launch)
        .filter_map(|digest| Some(AnomalyEvent { trace, launch, digest, found: digest.occurrences(trigger.anomaly)? }));
    events.min_by_key(|event| event.found.address != trigger.address)
}

impl AnomalyEvent<'_> {
    /// `2 NaNs in Out (float32[8]), the first at [5]`.
    fn what_and_where(&self) -> String {
        let Occurrences { count, address, scalar, .. } = *self.found;
        let (values, at) = (counted_anomalies(self.found), if count == 1 { "at" } else { "the first at" });
        let holder = || self.trace.tensors_of(self.launch.number).iter().find(|it| it.indices_of(address).is_some());
        match self.trace.tensor_of(self.digest).or_else(holder) {
            Some(tensor) if tensor.dimensions.is_empty() => format!("{values} in {} ({tensor})", tensor.name),
            Some(tensor) => format!("{values} in {} ({tensor}), {at} {}", tensor.name, indices(tensor, address)),
            None => {
                let element = scalar.and_then(|scalar| element_of_argument(self.trace, self.launch, address, scalar));
                format!("{values}, {at} {}", element.unwrap_or_else(|| format!("{address:#x}")))
            }
        }
    }
}

impl fmt::Display for AnomalyEvent<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (operation, values) = (operation_name(self.launch), self.what_and_where());
        let title = |number| self.trace.launches.get(&number).map_or(format!("launch {number}"), |it| launch_title(it));
        match self.found.cause {
            Cause::Made => write!(out, "{operation} makes {values}"),
            Cause::FirstSeen => write!(out, "{operation} is the first to write {values}; it made or read such a value"),
            Cause::Used { input, writer } => {
                let tensor = self.trace.tensors_of(self.digest.launch).get(input as usize);
                let input = tensor.map_or("an input".to_owned(), |tensor| format!("{} ({tensor})", tensor.name));
                let source = match writer {
                    Some(writer) => format!("that {} put in {input}", title(writer)),
                    None => format!("in {input}, whose writer is not known"),
                };
                write!(out, "{operation} computes with the {} {source}, and writes {values}", self.found.anomaly.noun())
            }
            Cause::Inherited(ancestor) => write!(out, "{operation} passes on {values}, from {}", title(ancestor)),
            Cause::Moved | Cause::Leftover | Cause::Expected => write!(out, "{operation} writes {values}"),
        }
    }
}

/// The launch at which `--until` ended the program, or else that of the first NaN, and a sentence that says so.
pub fn leading_anomaly(trace: &Trace) -> Option<(&Launch, String)> {
    let place = |launch: &Launch| match launch.own_line() {
        Some(frame) => format!("at {}, in launch {}", Line::from(frame), launch.number),
        None => format!("in launch {}", launch.number),
    };
    let fusion = |launch: &Launch| super::fusion_note(launch).map(|note| format!("; {note}")).unwrap_or_default();
    let Some(trigger) = trace.trigger else {
        let event = anomaly_events(trace, Anomaly::Nan).next()?;
        return Some((
            event.launch,
            format!("the first NaN is {}: {event}{}", place(event.launch), fusion(event.launch)),
        ));
    };
    let (launch, noun) = (trace.launches.get(&trigger.launch)?, trigger.anomaly.noun());
    let bare = || format!("{} writes the {noun} at {:#x}", operation_name(launch), trigger.address);
    let what = trigger_event(trace).map_or_else(bare, |event| event.to_string());
    Some((launch, format!("--until ended the program {}: {what}{}", place(launch), fusion(launch))))
}
