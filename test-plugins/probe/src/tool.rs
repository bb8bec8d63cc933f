//! The probe's tools. A call's arguments hold its scripts, all optional:
//!
//! - `execute`, `set_waker`, `cancel`, `destroy`. A nonzero status from `execute` is a null handle.
//! - `polls`: one for each poll; the last repeats. The status is the result's tag, at first pending.
//! - `trace: true` notes the name of each call.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::mem::{MaybeUninit, transmute};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use rpi_plugin_sdk::callbacks::OwnedString;
use rpi_plugin_sdk::{
    FreeStringFn, PluginApi, StableToolSchema, StbString, StbStringRef, StepHandle, StepResult,
    ToolPartialCb, ToolPollFn, ToolWakeCb,
};
use serde_json::Value;

use crate::journal::{note, violation};
use crate::memory::free;
use crate::steps::Scene;

type LenientPoll =
    extern "C" fn(StepHandle, Option<ToolPartialCb>, *mut c_void) -> MaybeUninit<StepResult>;

struct Call {
    scripts: Value,
    scene: Scene,
    polls: usize,
    is_cancelled: bool,
}

static CALLS: Mutex<BTreeMap<usize, Arc<Mutex<Call>>>> = Mutex::new(BTreeMap::new());
static NEXT: AtomicUsize = AtomicUsize::new(1);

pub(crate) fn open_calls() -> usize {
    CALLS.lock().unwrap().len()
}

pub(crate) fn register(api: &PluginApi, schema: *const StableToolSchema, wakes: bool) -> i32 {
    // SAFETY: the types differ only in what they promise of the result.
    let poll = unsafe { transmute::<LenientPoll, ToolPollFn>(poll) };
    match wakes {
        true => api.register_tool_with_wake.unwrap()(
            schema, execute, poll, cancel, destroy, free, set_waker,
        ),
        false => api.register_tool.unwrap()(schema, execute, poll, cancel, destroy, free),
    }
}

impl Call {
    fn play(&mut self, name: &str, script: Value) -> Scene {
        if self.scripts["trace"] == true {
            note(name);
        }
        let played = self.scene.clone().play(&script);
        self.scene.last.clone_from(&played.last);
        played
    }

    fn play_own(&mut self, name: &str) -> Scene {
        self.play(name, self.scripts[name].clone())
    }
}

fn with_call<R>(handle: StepHandle, name: &str, work: impl FnOnce(&mut Call) -> R) -> Option<R> {
    let call = CALLS.lock().unwrap().get(&handle.addr()).cloned();
    match call.as_deref().map(Mutex::try_lock) {
        Some(Ok(mut call)) => return Some(work(&mut call)),
        Some(Err(_)) => violation(&format!("{name} overlaps another call")),
        None => violation(&format!("{name} follows destroy")),
    }
    None
}

extern "C" fn execute(
    _: StbStringRef,
    arguments: StbString,
    free: Option<FreeStringFn>,
) -> StepHandle {
    // SAFETY: the host gives the arguments up, with their deallocator.
    let input = unsafe { OwnedString::from_raw(arguments, free) }.to_string_lossy();
    let mut call = Call {
        scripts: serde_json::from_str(&input).unwrap(),
        scene: Scene {
            input,
            ..Scene::default()
        },
        polls: 0,
        is_cancelled: false,
    };
    if call.play_own("execute").status != 0 {
        return std::ptr::null_mut();
    }
    let handle = NEXT.fetch_add(1, Ordering::Relaxed);
    CALLS
        .lock()
        .unwrap()
        .insert(handle, Arc::new(Mutex::new(call)));
    handle as StepHandle
}

extern "C" fn set_waker(handle: StepHandle, wake: Option<ToolWakeCb>, data: *mut c_void) {
    with_call(handle, "set_waker", |call| {
        call.scene.waker = wake.map(|wake| (wake, data as usize));
        call.play_own(if wake.is_some() {
            "set_waker"
        } else {
            "clear_waker"
        });
    });
}

extern "C" fn poll(
    handle: StepHandle,
    partial: Option<ToolPartialCb>,
    data: *mut c_void,
) -> MaybeUninit<StepResult> {
    let played = with_call(handle, "poll", |call| {
        if call.is_cancelled {
            violation("poll follows cancel");
        }
        let polls = call.scripts["polls"]
            .as_array()
            .map_or(&[][..], Vec::as_slice);
        let script = polls
            .get(call.polls)
            .or(polls.last())
            .cloned()
            .unwrap_or_default();
        call.scene.partial = partial.map(|partial| (partial, data as usize));
        call.scene.round = call.polls as u64;
        call.polls += 1;
        call.play("poll", script)
    });
    let mut scene = played.unwrap_or_default();
    let mut result = MaybeUninit::new(StepResult::pending(scene.take_output()));
    // SAFETY: the tag comes first, and `MaybeUninit` may hold any number there.
    unsafe { result.as_mut_ptr().cast::<i32>().write(scene.status) };
    result
}

extern "C" fn cancel(handle: StepHandle) {
    with_call(handle, "cancel", |call| {
        if std::mem::replace(&mut call.is_cancelled, true) {
            violation("cancelled twice");
        }
        call.play_own("cancel");
    });
}

extern "C" fn destroy(handle: StepHandle) {
    with_call(handle, "destroy", |call| {
        if call.scene.waker.is_some() {
            violation("destroyed with its waker in place");
        }
        CALLS.lock().unwrap().remove(&handle.addr());
        call.play_own("destroy");
    });
}
