//! The table of breakpoints and watchpoints.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use gtrace_format::model::{LaneMask, LaunchNumber, Space, Step, WarpIndex};

use super::watch::WatchedValue;
use super::{CodeLocation, Error, Result, Session, Spec, code};
use crate::timeline::{Direction, WarpId};
use crate::values::{Context, Expression, Home, Value};

/// Some lanes of some warps of some launches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Threads {
    /// The launches.
    pub launches: RangeInclusive<LaunchNumber>,
    /// The warps of each, from 0.
    pub warps: RangeInclusive<WarpIndex>,
    /// The lanes of each.
    pub lanes: LaneMask,
}

impl Threads {
    /// The lanes of a warp that a list names. An empty list names all.
    pub(super) fn lanes_of(list: &[Self], warp: WarpId) -> LaneMask {
        let named = list.iter().filter(|set| set.launches.contains(&warp.launch) && set.warps.contains(&warp.index));
        named.fold(if list.is_empty() { LaneMask::ALL } else { LaneMask::NONE }, |lanes, set| lanes | set.lanes)
    }
}

/// What a watchpoint stops for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchKind {
    /// `watch`: a change of value.
    Write,
    /// `rwatch`: a load.
    Read,
    /// `awatch`: a load or a store.
    Access,
}

/// Whether a watchpoint follows its expression, or the memory that the expression names as the watchpoint is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchScope {
    /// The expression, for as long as its frame lives. This is gdb's `watch`.
    Expression,
    /// The memory, in every thread and launch. This is gdb's `watch -location`.
    Location,
    /// For a front end in which the user only points at a value. A lane's own variable is watched while it lives.
    /// A member, an element or shared memory is watched as memory, since any thread may write it.
    Inferred,
}

impl WatchKind {
    /// The kinds of watchpoint that can be set on a value. A constant has none.
    pub fn possible_for(value: &Value) -> &'static [Self] {
        let is_in_register = value.homes.iter().any(|home| matches!(home, Home::Slot { .. }));
        if value.address().is_some() {
            &[Self::Write, Self::Read, Self::Access]
        } else if is_in_register || value.absence().is_some() {
            &[Self::Write]
        } else {
            &[]
        }
    }
}

/// What a watchpoint watches.
#[derive(Clone)]
pub struct Watch {
    /// What it stops for.
    pub kind: WatchKind,
    /// The expression as the user typed it.
    pub text: String,
    /// Whether it was set with `-location`.
    pub by_location: bool,
    pub(super) subject: WatchedValue,
}

/// Where a breakpoint stops.
#[derive(Clone)]
pub enum Trigger {
    /// At these locations, which the spec stands for.
    Code(Spec, Vec<CodeLocation>),
    /// At an access.
    Watch(Box<Watch>),
}

/// A breakpoint or a watchpoint.
#[derive(Clone)]
pub struct Breakpoint {
    /// Its number, from 1.
    pub number: u32,
    /// Where it stops.
    pub trigger: Trigger,
    /// Whether it stops at all.
    pub enabled: bool,
    /// Whether its first stop deletes it.
    pub temporary: bool,
    /// After how many more stops it is disabled.
    pub stops_left: Option<u64>,
    /// The lanes that it stops; all, if the list is empty.
    pub threads: Vec<Threads>,
    /// It stops only lanes in which this is true. [`Session::set_condition`] checks one and sets it.
    pub condition: Option<Expression>,
    /// How many more hits to pass over.
    pub ignore: u64,
    /// If it is not 0, what `ignore` becomes as a run starts.
    pub ignore_in_each_run: u64,
    /// Whether its hits never stop, and are kept for [`Session::take_logged`].
    pub is_logpoint: bool,
    /// How often it has been hit, in either direction. A warp's arrival is one hit.
    pub hits: u64,
    /// What a front end should run when it stops.
    pub commands: Vec<String>,
}

impl Breakpoint {
    /// Its locations; none for a watchpoint.
    pub fn locations(&self) -> &[CodeLocation] {
        if let Trigger::Code(_, locations) = &self.trigger { locations } else { &[] }
    }
}

#[derive(Default)]
pub(super) struct Breakpoints {
    pub table: BTreeMap<u32, Breakpoint>,
    made: u32,
}

impl Breakpoints {
    pub fn enabled(&self) -> impl Iterator<Item = &Breakpoint> {
        self.table.values().filter(|breakpoint| breakpoint.enabled)
    }

    /// Whether the user has shown an interest in a source file by asking to stop in it.
    pub fn any_in(&self, path: &str) -> bool {
        self.enabled().flat_map(Breakpoint::locations).any(|at| at.line.as_ref().is_some_and(|(file, _)| file == path))
    }
}

/// What may be said of a breakpoint as it is set.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// As [`Breakpoint::temporary`].
    pub temporary: bool,
    /// As [`Breakpoint::threads`].
    pub threads: Vec<Threads>,
    /// As [`Breakpoint::condition`].
    pub condition: Option<Expression>,
}

impl Session {
    /// The breakpoints and watchpoints, by number.
    pub fn breakpoints(&self) -> impl Iterator<Item = &Breakpoint> {
        self.breakpoints.table.values()
    }

    /// One of them.
    pub fn breakpoint(&self, number: u32) -> Result<&Breakpoint> {
        self.breakpoints.table.get(&number).ok_or(Error::NoBreakpoint(number))
    }

    /// One of them, to enable, ignore or give commands.
    pub fn breakpoint_mut(&mut self, number: u32) -> Result<&mut Breakpoint> {
        self.forget_hits();
        self.breakpoints.table.get_mut(&number).ok_or(Error::NoBreakpoint(number))
    }

    /// Counts every breakpoint's hits afresh, as a new run does.
    pub fn reset_hits(&mut self) {
        for breakpoint in self.breakpoints.table.values_mut() {
            breakpoint.hits = 0;
            if breakpoint.ignore_in_each_run > 0 {
                breakpoint.ignore = breakpoint.ignore_in_each_run;
            }
        }
    }

    /// Deletes one.
    pub fn delete(&mut self, number: u32) -> Result<Breakpoint> {
        self.forget_hits();
        self.breakpoints.table.remove(&number).ok_or(Error::NoBreakpoint(number))
    }

    /// Sets a breakpoint. It has a location in every program that the spec fits.
    pub fn add_breakpoint(&mut self, spec: &Spec, options: Options) -> Result<&Breakpoint> {
        self.add(Trigger::Code(spec.clone(), self.locations(spec)?), options)
    }

    /// Sets a breakpoint on code that the trace does not hold, for [`replace_trace`](Self::replace_trace) to find, or so
    /// that later breakpoints get the numbers that a script expects.
    pub fn add_pending_breakpoint(&mut self, spec: &Spec, options: Options) -> Result<&Breakpoint> {
        self.add(Trigger::Code(spec.clone(), Vec::new()), options)
    }

    /// For each recorded kernel, by its linkage name, the warp that runs first in each of its launches. A breakpoint on
    /// the kernel for those warps stops once in each launch.
    pub fn first_warps_by_kernel(&self) -> Result<BTreeMap<String, Vec<Threads>>> {
        let mut kernels = BTreeMap::<_, Vec<_>>::new();
        for (launch, program) in self.timeline.launches() {
            let first = self.timeline.extremity(Some(launch.number), Direction::Backward)?.warp;
            let places = self.timeline.stream(first)?.places(Step::START)?;
            let entry = program.instruction(places.first().map_or_else(Default::default, |(at, _)| *at));
            let threads = Threads {
                launches: first.launch..=first.launch,
                warps: first.index..=first.index,
                lanes: LaneMask::ALL,
            };
            kernels.entry(program.functions[entry.function.index()].linkage_name.clone()).or_default().push(threads);
        }
        Ok(kernels)
    }

    /// Sets a watchpoint on an expression of the selected frame.
    pub fn add_watchpoint(
        &mut self,
        expression: &Expression,
        kind: WatchKind,
        scope: WatchScope,
        options: Options,
    ) -> Result<&Breakpoint> {
        let by_location = match scope {
            WatchScope::Expression => false,
            WatchScope::Location => true,
            WatchScope::Inferred => {
                let address = expression.evaluate(&self.frame()?)?.address();
                address.is_some_and(|(space, _)| space == Space::Shared || !expression.is_name())
            }
        };
        let subject = WatchedValue::new(self, expression, kind, by_location)?;
        self.add(Trigger::Watch(Box::new(Watch { kind, text: expression.to_string(), by_location, subject })), options)
    }

    fn add(&mut self, trigger: Trigger, Options { temporary, threads, condition }: Options) -> Result<&Breakpoint> {
        condition.iter().try_for_each(|condition| self.check_condition(&trigger, condition))?;
        self.forget_hits();
        self.breakpoints.made += 1;
        let (number, commands) = (self.breakpoints.made, Vec::new());
        let breakpoint = Breakpoint {
            number,
            trigger,
            enabled: true,
            temporary,
            stops_left: None,
            threads,
            condition,
            ignore: 0,
            ignore_in_each_run: 0,
            is_logpoint: false,
            hits: 0,
            commands,
        };
        Ok(self.breakpoints.table.entry(number).or_insert(breakpoint))
    }

    /// Gives a breakpoint a condition, or none. Its locations at which the condition means nothing never stop.
    pub fn set_condition(&mut self, number: u32, condition: Option<Expression>) -> Result<()> {
        condition
            .iter()
            .try_for_each(|condition| self.check_condition(&self.breakpoint(number)?.trigger, condition))?;
        self.breakpoint_mut(number)?.condition = condition;
        Ok(())
    }

    /// Refuses a condition that means nothing wherever it would be tested.
    pub(super) fn check_condition(&self, trigger: &Trigger, condition: &Expression) -> Result<()> {
        let Trigger::Code(_, locations) = trigger else {
            return Ok(condition.bind(crate::values::Target::context(&self.frame()?)).map(drop)?);
        };
        let bound = locations.iter().filter_map(|location| {
            let (launch, _) = self.timeline.launches().find(|(launch, _)| launch.program == Some(location.program))?;
            Some(condition.bind(self.context_at(launch, location)).map(drop))
        });
        Ok(bound.reduce(|first, next| first.or_else(|error| next.map_err(|_| error))).unwrap_or(Ok(()))?)
    }

    /// What names mean at a location, in a launch of its program.
    pub(super) fn context_at<'a>(
        &'a self,
        launch: &'a gtrace_format::model::Launch,
        location: &CodeLocation,
    ) -> Context<'a> {
        let program = &self.code(launch).program;
        let scope = code::levels(program, location.instruction).nth(location.unentered).and_then(|level| level.scope);
        let tensors = self.trace().tensors_of(launch.number);
        Context {
            program,
            launch,
            tensors,
            instruction: Some(location.instruction),
            scope,
            sources: &self.trace().sources,
            convenience: &self.convenience,
        }
    }
}
