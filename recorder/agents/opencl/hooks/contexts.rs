//! Hooks that count the program's references to each context, so that the agent's objects do not keep one alive.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::api::Handle;
use crate::recorder::lock;
use crate::{station, writes};

static REFERENCES: Mutex<BTreeMap<Handle, usize>> = Mutex::new(BTreeMap::new());

/// Whether the program has yet to release a context.
pub fn is_held(context: Handle) -> bool {
    lock(&REFERENCES).contains_key(&context)
}

fn retained(context: Handle) {
    *lock(&REFERENCES).entry(context).or_default() += 1;
}

fn releasing(context: Handle) {
    let mut references = lock(&REFERENCES);
    match references.get_mut(&context) {
        Some(count @ 2..) => *count -= 1,
        _ => {
            references.remove(&context);
            drop(references);
            station::close_all(context);
            writes::release_all(context);
        }
    }
}

after! { after:
    clCreateContext(properties: Handle, count: u32, devices: Handle, notify: Handle, data: Handle, error: *mut i32) -> Handle,
        context => retained(context);
    clCreateContextFromType(properties: Handle, kind: u64, notify: Handle, data: Handle, error: *mut i32) -> Handle,
        context => retained(context);
    clRetainContext(context: Handle) -> i32, _ => retained(context);
}

around! { around:
    clReleaseContext(context: Handle) -> i32,
        |real| {
            releasing(context);
            real(context)
        };
}
