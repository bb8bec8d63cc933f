//! The benchmarks' plugin: a polled tool, a wake tool, a provider and handlers of messages.
//! `BENCH_HANDLERS` says how many handlers hear each message and update.
//!
//! It parses no JSON, so that the time is the host's. A call's id, or the model's, is the order:
//! `WHAT NUMBER`.

mod provider;
mod tool;

use std::ffi::c_void;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use rpi_plugin_sdk::callbacks::free_string;
use rpi_plugin_sdk::{
    EVENT_HANDLER_CONTINUE, EventTag, PluginApi, StablePluginEvent, StableToolSchema, StbString,
    StbStringRef, export_plugin,
};

static HOST: OnceLock<PluginApi> = OnceLock::new();
static UPDATE_BYTES: AtomicUsize = AtomicUsize::new(0);

export_plugin!(|api| register(HOST.get_or_init(|| *api)).unwrap_or(1));

fn register(api: &PluginApi) -> Option<i32> {
    use tool::{cancel, destroy, execute, poll, set_waker};

    // With an address in each name, copies of this library do not clash.
    let name = |what| format!("{what}_{:p}", &HOST);
    let schema = |what| StableToolSchema {
        name: StbString::from_string(name(what)),
        description: StbString::from_string("Obeys the id of its call".into()),
        parameters: StbString::from_string(r#"{"type":"object"}"#.into()),
    };
    let (polled, wake, id) = (schema("polled"), schema("wake"), name("provider"));
    let [id, url, style] = [&id, "", "bench"].map(StbStringRef::from_str);
    let (free, none) = (free_string, ptr::null_mut());
    let handlers = std::env::var("BENCH_HANDLERS").map_or(Some(1), |n| n.parse().ok())?;
    let subscribe = api.register_event_handler?;
    let tags =
        std::iter::repeat_n([EventTag::MessageUpdate, EventTag::MessageEnd], handlers).flatten();
    Some(
        api.register_tool?(&polled, execute, poll, cancel, destroy, free)
            | api.register_tool_with_wake?(&wake, execute, poll, cancel, destroy, free, set_waker)
            | api.register_streaming_provider?(id, url, style, provider::stream, free, none)
            | tags.fold(0, |status, tag| status | subscribe(tag, on_message, none)),
    )
}

extern "C" fn on_message(event: StablePluginEvent, _: *mut c_void) -> i32 {
    // SAFETY: both events carry a message.
    let bytes = unsafe { event.payload.message.message.len };
    UPDATE_BYTES.fetch_add(bytes, Ordering::Relaxed);
    EVENT_HANDLER_CONTINUE
}

fn order(text: &str) -> (&str, usize) {
    let (what, number) = text.split_once(' ').unwrap_or((text, ""));
    (what, number.parse().unwrap_or(0))
}
