//! `info threads`.

use std::collections::HashMap;

use gtrace_engine::notation::{self, Ink};
use gtrace_engine::session::{Alike, Stage, Threads, without};
use gtrace_engine::timeline::{Life, WarpId};
use gtrace_format::model::LaneMask;

use crate::arguments::{ThreadId, split_word};
use crate::{Console, Error, Interpreter, Result, render};

impl Interpreter {
    /// The warps of the trace that an id names: at least one.
    pub(super) fn named_lives(&self, id: &ThreadId) -> Result<Vec<Life>> {
        let timeline = self.session.timeline();
        if let Some(warp) = id.single() {
            self.recorded(warp.launch)?;
            return Ok(vec![timeline.life(warp)?]);
        }
        let mut lives = Vec::new();
        for (launch, _) in timeline.launches().filter(|(launch, _)| id.threads.launches.contains(&launch.number)) {
            lives.extend(timeline.lives(launch.number)?.iter().filter(|life| id.names(life.warp())));
        }
        if lives.is_empty() { Err(Error::NoThread(render::threads(&id.threads))) } else { Ok(lives) }
    }

    /// The warps that are running now, in order.
    pub(super) fn running_lives(&self) -> Result<Vec<Life>> {
        let timeline = self.session.timeline();
        let life = |warp: WarpId| {
            let lives = timeline.lives(warp.launch)?;
            Ok(lives[lives.partition_point(|life| life.warp() < warp)])
        };
        self.session.running()?.into_iter().map(life).collect()
    }
}

/// In a list with more rows than this, warps that stand alike share a row even if they are not neighbours.
const SHORT_LIST: usize = 48;

/// A function's name, without its template arguments if they would fill the screen.
fn brief(name: &str) -> String {
    const LONGEST: usize = 80;
    if name.len() <= LONGEST { notation::function_name(name).to_owned() } else { without(name, '<', '>') }
}

/// The first cells of a row for some lanes of each of these warps.
fn who(it: &Interpreter, group: &[Alike], mask: LaneMask) -> Vec<String> {
    const MOST_IDS: usize = 3;
    let (first, launch) = (&group[0], &it.session.trace().launches[&group[0].launch]);
    let id = |alike: &Alike| {
        let lanes = if launch.native { LaneMask::ALL } else { mask };
        render::threads(&Threads { launches: alike.launch..=alike.launch, warps: alike.warps.clone(), lanes })
    };
    let ids = group.iter().take(MOST_IDS).map(id).chain((group.len() > MOST_IDS).then(|| "...".to_owned()));
    let focused = mask.lowest().is_some_and(|lane| first.first().lane(lane) == it.session.focus());
    let mut cells = vec![if focused { "*" } else { "" }.to_owned(), ids.collect::<Vec<_>>().join(" ")];
    cells.extend((!launch.native || launch.is_host()).then(|| match group {
        _ if launch.is_host() => "host".to_owned(),
        [only] => render::blocks(launch, &(launch.block_of(*only.warps.start())..=launch.block_of(*only.warps.end()))),
        _ => format!("({} warps)", group.iter().map(Alike::count).sum::<u64>()),
    }));
    cells
}

/// The rows of warps that stand alike: one for each place at which lanes of `wanted` stand, and one for the focused lane.
fn rows(it: &Interpreter, group: &[Alike], wanted: LaneMask, out: &Console) -> Result<Vec<Vec<String>>> {
    let (first, focus) = (&group[0], it.session.focus());
    let focused = if first.first() == focus.warp { LaneMask::of(focus.lane) } else { LaneMask::NONE };
    let row = |mask: LaneMask, state: String| [who(it, group, mask), vec![state]].concat();
    let Stage::Running(places) = &first.stage else {
        let all = it.session.trace().launches[&first.launch].lanes_of(first.first().index);
        return Ok(vec![row(if !focused.is_empty() { focused } else { all }, format!("({})", first.stage.name()))]);
    };
    let (warp, mut rows) = (it.session.warp(first.first())?, Vec::new());
    for (nth, &(_, mask)) in places.iter().enumerate() {
        for mask in
            [mask & focused, mask & !focused].map(|mask| mask & wanted).into_iter().filter(|mask| !mask.is_empty())
        {
            let frame = warp.frame(mask.lowest().unwrap_or(0))?;
            let state = if frame.launch().is_host() {
                it.describe(&frame.own(), out)
            } else if group.len() == 1 && first.count() == 1 && mask.count() == 1 {
                it.describe(&frame, out)
            } else {
                let own = frame.own();
                format!("{} at {}", out.paint(Ink::Function, brief(own.function())), render::place(&own, out))
            };
            rows.push(row(mask, if nth > 0 { state + " (inactive)" } else { state }));
        }
    }
    Ok(rows)
}

/// The warps of a list that share rows.
fn groups(it: &Interpreter, lives: &[Life]) -> Result<Vec<Vec<Alike>>> {
    let (survey, mut groups, mut index) = (it.session.survey(lives)?, Vec::<Vec<Alike>>::new(), HashMap::new());
    let long = survey.len() > SHORT_LIST;
    for alike in survey {
        let joins =
            long && alike.first() != it.session.focus().warp && !it.session.trace().launches[&alike.launch].native;
        let at = if joins {
            *index.entry((alike.launch, alike.stage.clone())).or_insert(groups.len())
        } else {
            groups.len()
        };
        match groups.get_mut(at) {
            Some(group) => group.push(alike),
            None => groups.push(vec![alike]),
        }
    }
    Ok(groups)
}

pub fn list(it: &mut Interpreter, mut text: &str, out: &mut Console) -> Result<()> {
    while let ("-s" | "-stopped" | "-gid", rest) = split_word(text) {
        text = rest;
    }
    let (ids, rest) = ThreadId::parse_list(text, it.session.focus().warp)?;
    if !rest.is_empty() {
        return Err(Error::ThreadId(rest.to_owned()));
    }
    let mut listed = Vec::new();
    if ids.is_empty() {
        listed.extend(groups(it, &it.running_lives()?)?.into_iter().map(|group| (group, LaneMask::ALL)));
    }
    for id in &ids {
        listed.extend(groups(it, &it.named_lives(id)?)?.into_iter().map(|group| (group, id.threads.lanes)));
    }
    let launch = it.session.innermost()?.launch().clone();
    let header: &[&str] =
        if launch.native && !launch.is_host() { &["", "Id", "Frame"] } else { &["", "Id", "Block", "Frame"] };
    let mut table = Vec::new();
    for (group, wanted) in &listed {
        if table.len() <= it.settings.max_rows {
            table.extend(rows(it, group, *wanted, out)?);
        }
    }
    it.show_rows(header, table.into_iter().map(Ok), out)?;

    let lives = it.session.timeline().lives(launch.number)?;
    let idle: Vec<_> = lives.iter().filter(|life| !it.session.is_running(life)).collect();
    if ids.is_empty() && !idle.is_empty() {
        let waiting = idle.iter().filter(|life| it.session.moment() < life.start).count();
        let (ended, number) = (idle.len() - waiting, launch.number);
        writeln!(
            out,
            "Not running now: {ended} ended, {waiting} not started. \"info threads {number}.*\" lists them."
        )?;
    }
    Ok(())
}
