//! Enqueues the program's own kernels, and keeps the log told of which are running, so that a fault finds its launch.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::Ordering;

use crate::api::{self, COMPLETE, Handle, RUNNING, SUCCESS};
use crate::link::{RecorderLink, lock};
use crate::protocol::UnseenWrite;
use crate::{layout, writes};

struct Launches {
    unfinished: BTreeSet<u32>,
    running: BTreeSet<u32>,
}

fn update(change: impl FnOnce(&mut Launches)) {
    static LAUNCHES: Mutex<Launches> = Mutex::new(Launches { unfinished: BTreeSet::new(), running: BTreeSet::new() });
    let Some(recorder) = RecorderLink::get() else { return };
    let mut launches = lock(&LAUNCHES);
    change(&mut launches);
    for (word, set) in [(layout::FIRST_UNFINISHED, &launches.unfinished), (layout::FIRST_RUNNING, &launches.running)] {
        recorder.word(word).store(set.first().copied().unwrap_or(0), Ordering::Release);
    }
}

extern "C" fn started(_: Handle, _: i32, number: usize) {
    update(|launches| launches.running.extend(launches.unfinished.get(&(number as u32))));
}

extern "C" fn finished(_: Handle, _: i32, number: usize) {
    update(|launches| {
        launches.unfinished.remove(&(number as u32));
        launches.running.remove(&(number as u32));
    });
}

/// Does something that runs a kernel for a launch with no logging, and waits for that kernel.
pub fn while_running<T>(number: u32, run: impl FnOnce() -> T) -> T {
    update(|launches| _ = launches.running.insert(number));
    let result = run();
    finished(0, SUCCESS, number as usize);
    result
}

/// Follows the kernel of a launch that is already in its queue, by its event, which the caller holds.
pub fn follow(number: u32, done: Handle) {
    update(|launches| launches.unfinished.extend((number != 0).then_some(number)));
    // SAFETY: the caller holds the event.
    unsafe {
        api::SetEventCallback(done, RUNNING, started, number as usize);
        if api::SetEventCallback(done, COMPLETE, finished, number as usize) != SUCCESS {
            finished(0, SUCCESS, number as usize);
        }
    }
}

/// Enqueues a command by `own`, which takes a place for its event. `number` is that of its launch, if it is one.
pub fn enqueue(
    number: Option<u32>,
    write: UnseenWrite,
    event: Option<&mut Handle>,
    own: impl Fn(*mut Handle) -> i32,
) -> i32 {
    update(|launches| launches.unfinished.extend(number));
    let (mut done, number) = (0, number.unwrap_or(0) as usize);
    let status = own(&mut done);
    if status != SUCCESS {
        finished(0, status, number);
        return status;
    }
    follow(number as u32, done);
    // SAFETY: the call has made the event, which is released here unless the program asked for it.
    unsafe {
        writes::watch(0, Some(&done), write);
        match event {
            Some(event) => *event = done,
            None => _ = api::ReleaseEvent(done),
        }
    }
    SUCCESS
}
