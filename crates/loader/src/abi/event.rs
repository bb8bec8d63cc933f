//! Event handlers, and the patches that they send back through `dispatch_event`.

use std::cell::RefCell;
use std::ffi::c_void;
use std::mem::MaybeUninit;

use rpi_ext_registry::seam::{Event, EventHandler, Fault, PatchSink, Payload};
use rpi_plugin_sdk::{EventTag, StablePluginEvent, StbStringRef, guard_or};
use tokio_util::sync::CancellationToken;

use super::Opaque;
use super::strings::{exact, lend};

/// An event as plain bytes. Copying a typed event would not keep the zeros in its padding.
type RawEvent = MaybeUninit<StablePluginEvent>;

pub(super) type HandlerFn = extern "C" fn(RawEvent, *mut c_void) -> i32;

thread_local! {
    /// Where patches go while this thread is in a handler whose event takes patches.
    static PATCHABLE: RefCell<Option<(EventTag, PatchSink)>> = const { RefCell::new(None) };
}

pub(super) struct Handler {
    /// The number that the plugin subscribed to, which `EventTag` may not have.
    pub(super) tag: u32,
    pub(super) call: HandlerFn,
    pub(super) data: Opaque,
}

impl EventHandler for Handler {
    fn handle(
        &self,
        event: &Event,
        patches: Option<PatchSink>,
        _: &CancellationToken,
    ) -> Result<i32, Fault> {
        let outer = PATCHABLE.replace(patches.map(|sink| (event.tag, sink)));
        let status = (self.call)(lend_event(self.tag, event), self.data.0);
        PATCHABLE.set(outer);
        Ok(status)
    }
}

/// Builds the C form of `event`, which borrows its strings.
///
/// Unused bytes are zero, so a plugin that reads the wrong variant finds empty strings.
fn lend_event(tag: u32, event: &Event) -> RawEvent {
    let mut raw = RawEvent::zeroed();
    // SAFETY: zero is a valid tag, and any bytes are a valid union.
    let payload = &mut unsafe { raw.assume_init_mut() }.payload;
    match &event.payload {
        Payload::Empty => {}
        Payload::Json(json) => payload.data.data = lend(json),
        Payload::ToolCall { id, name, params } => {
            payload.tool_call.tool_call_id = lend(id);
            payload.tool_call.tool_name = lend(name);
            payload.tool_call.params = lend(params);
        }
        Payload::ToolResult {
            id,
            name,
            result,
            is_error,
        } => {
            payload.tool_result.tool_call_id = lend(id);
            payload.tool_result.tool_name = lend(name);
            payload.tool_result.result = lend(result);
            payload.tool_result.is_error = u8::from(*is_error);
        }
    }
    // SAFETY: the field is a `u32` inside `raw`, which is never read as an `EventTag` again.
    unsafe { (&raw mut (*raw.as_mut_ptr()).tag).cast::<u32>().write(tag) };
    raw
}

/// Takes a patch for the event that this thread is handling. Any other event is ignored.
pub(super) extern "C" fn dispatch_event(event: RawEvent, _: *mut c_void) -> i32 {
    let event = event.as_ptr();
    // SAFETY: every event has a tag. It is read as a number, which may be any.
    let tag = unsafe { (&raw const (*event).tag).cast::<u32>().read() };
    let patchable = PATCHABLE.try_with(|current| current.borrow().clone());
    let Some((_, sink)) = patchable
        .ok()
        .flatten()
        .filter(|(open, _)| *open as u32 == tag)
    else {
        // Other hosts always return 0, so this tells a guard that its reason can go this way.
        return (tag == EventTag::ToolCall as u32).into();
    };
    // SAFETY: events with the patchable tags carry `data`, which the plugin lends for this call.
    let patch = unsafe {
        let data = (*event).payload.data.data;
        exact(StbStringRef {
            ptr: data.ptr,
            len: data.len,
        })
    };
    // If the patch is unreadable, pass the error text instead. That is not JSON, so the sink
    // rejects it and warns.
    guard_or(1, || sink(patch.as_deref().unwrap_or_else(|why| why)))
}
