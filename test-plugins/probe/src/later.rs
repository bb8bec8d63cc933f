//! The steps that use what SDKs after 0.16 add. The table is declared here by hand, as such an SDK
//! would declare it.

use std::ffi::c_void;
use std::mem::transmute;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use rpi_plugin_sdk::{FreeStringFn, PluginApi, StbString, StbStringRef};
use serde_json::Value;

use crate::memory::free;
use crate::register::{answer, json_callback, read, script_at, with_input};
use crate::steps::{Scene, lend};

type JsonFn = extern "C" fn(StbStringRef, *mut StbString, *mut c_void) -> i32;
type OAuthFn = extern "C" fn(StbStringRef, *const Control, *mut StbString, *mut c_void) -> i32;
type Register = extern "C" fn(JsonFn, FreeStringFn, *mut c_void) -> i32;
type RegisterNamed = extern "C" fn(StbStringRef, JsonFn, FreeStringFn, *mut c_void) -> i32;
type Subscribe = extern "C" fn(u32, extern "C" fn(Event, *mut c_void) -> i32, *mut c_void) -> i32;

#[repr(C)]
struct Table {
    base: PluginApi,
    oauth: extern "C" fn(StbStringRef, OAuthFn, FreeStringFn, *mut c_void) -> i32,
    tool_result: Register,
    autocomplete: Register,
    completions: RegisterNamed,
    suggester: RegisterNamed,
}

#[repr(C)]
struct Control {
    struct_size: u32,
    is_cancelled: extern "C" fn(*mut c_void) -> i32,
    user_data: *mut c_void,
}

/// An event with a `data` payload, whose tag may be one that SDK 0.16 lacks.
#[repr(C)]
struct Event {
    tag: u32,
    data: StbStringRef,
    _rest: [usize; 5],
}

const _: () = assert!(size_of::<Event>() == size_of::<rpi_plugin_sdk::StablePluginEvent>());

/// Each step is `[step, name, script]`, and some ignore the name. It gives the status, which is -1
/// on a host whose table is too short.
pub(crate) fn step(scene: &Scene, kind: &str, step: &Value) -> i32 {
    if (crate::host().struct_size as usize) < size_of::<Table>() {
        return -1;
    }
    // SAFETY: these steps run during registration, and the table is long enough.
    let table = unsafe { &*crate::TABLE.load(Ordering::SeqCst).cast::<Table>() };
    let name_bytes = scene.bytes(&step[1]);
    let name = lend(&name_bytes);
    let script = Box::into_raw(Box::new(step[2].clone())).cast();
    match kind {
        "cancellable_oauth" => (table.oauth)(name, oauth, free, script),
        "transform" => (table.tool_result)(json_callback, free, script),
        "autocomplete" => (table.autocomplete)(json_callback, free, script),
        "completions" => (table.completions)(name, json_callback, free, script),
        "suggester" => (table.suggester)(name, json_callback, free, script),
        // Its name is the tag's number.
        "later_handler" => {
            let slot = table.base.register_event_handler.unwrap() as *const ();
            // SAFETY: the types differ only in how they declare the tag and the event.
            let subscribe = unsafe { transmute::<*const (), Subscribe>(slot) };
            subscribe(step[1].as_u64().unwrap() as u32, handler, script)
        }
        _ => panic!("unknown step {step}"),
    }
}

/// It plays its script. If the request says "slow", it then waits until it is cancelled.
extern "C" fn oauth(
    request: StbStringRef,
    control: *const Control,
    out: *mut StbString,
    script: *mut c_void,
) -> i32 {
    // SAFETY: the host lends it for the call.
    let (request, control) = (read(request), unsafe { &*control });
    assert_eq!(control.struct_size as usize, size_of::<Control>());
    let status = answer(with_input(request.clone()), script_at(script), out);
    while request.contains("slow") && (control.is_cancelled)(control.user_data) == 0 {
        thread::sleep(Duration::from_millis(1));
    }
    status
}

/// The input is the tag's number, a space, and the data.
extern "C" fn handler(event: Event, script: *mut c_void) -> i32 {
    let input = format!("{} {}", event.tag, read(event.data));
    with_input(input).play(script_at(script)).status
}
