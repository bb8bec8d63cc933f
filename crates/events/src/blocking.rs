//! Delivers events for callers that block until the handlers have returned.

use std::sync::Arc;

use parking_lot::Mutex;
use rpi_ext_actions::ActionClock;
use rpi_ext_registry::seam::{Event, PatchSink, Payload};
use rpi_ext_registry::watch::TimedCall;
use rpi_ext_registry::{RegisteredHandler, RegistrySnapshot};
use rpi_plugin_sdk::{EVENT_HANDLER_ERROR, EventTag};
use tokio_util::sync::CancellationToken;

use crate::log::Entry;
use crate::outcome::{HandlerOutcome, May};

/// Gives an event with no content to all its handlers, unless the snapshot is stale.
///
/// It returns whether the event has any handler.
pub fn dispatch_empty_event(snapshot: &RegistrySnapshot, tag: EventTag) -> bool {
    notify(snapshot, tag, || Payload::Empty)
}

/// Like [`dispatch_empty_event`], with the JSON text `data`.
pub fn dispatch_data_event(snapshot: &RegistrySnapshot, tag: EventTag, data: &str) -> bool {
    notify(snapshot, tag, || Payload::Json(data.to_owned()))
}

/// Like [`dispatch_data_event`], but returns whether a handler claimed the event. A claim does not
/// keep the event from later handlers.
///
/// These events are keystrokes, so they are not written to the event log.
pub fn dispatch_data_event_claiming(
    snapshot: &RegistrySnapshot,
    tag: EventTag,
    data: &str,
) -> bool {
    let mut is_claimed = false;
    let payload = || Payload::Json(data.to_owned());
    for_each_handler(snapshot, tag, payload, |handler, event| {
        is_claimed |= call(handler, event, None, None) == HandlerOutcome::Claimed;
    });
    is_claimed
}

/// Like [`dispatch_data_event`], and collects the patches that the handlers send back through
/// `dispatch_event`, in handler order.
///
/// `data` is called only if there are handlers. A patch that `parse` refuses gets a nonzero status
/// and a warning. Once `cancelled` has fired, a slow handler is not waited for.
pub fn dispatch_for_patches<P: Send + 'static>(
    snapshot: &RegistrySnapshot,
    tag: EventTag,
    data: impl FnOnce() -> String,
    parse: fn(&str) -> Result<P, String>,
    cancelled: &CancellationToken,
) -> Vec<P> {
    let mut patches = Vec::new();
    let payload = || Payload::Json(data());
    for_each_handler(snapshot, tag, payload, |handler, event| {
        let received = Arc::new(Mutex::new(Vec::new()));
        let inbox = Arc::clone(&received);
        let reporter = handler.site().plugin().reporter().clone();
        let sink = move |json: &str| match parse(json) {
            Ok(patch) => {
                inbox.lock().push(patch);
                0
            }
            Err(why) => {
                let what = format!("sent a bad {tag:?} patch, which is ignored: {why}");
                reporter.warn(&what);
                EVENT_HANDLER_ERROR
            }
        };
        let entry = Entry::start(handler);
        entry.end(&call(handler, event, Some(Arc::new(sink)), Some(cancelled)));
        patches.append(&mut received.lock());
    });
    patches
}

fn notify(snapshot: &RegistrySnapshot, tag: EventTag, payload: impl FnOnce() -> Payload) -> bool {
    for_each_handler(snapshot, tag, payload, |handler, event| {
        let entry = Entry::start(handler);
        entry.end(&call(handler, event, None, None));
    });
    !snapshot.handlers_for(tag).is_empty()
}

fn for_each_handler(
    snapshot: &RegistrySnapshot,
    tag: EventTag,
    payload: impl FnOnce() -> Payload,
    mut each: impl FnMut(&RegisteredHandler, &Arc<Event>),
) {
    let handlers = snapshot.handlers_for(tag);
    if snapshot.is_active() && !handlers.is_empty() {
        let payload = payload();
        let event = Arc::new(Event { tag, payload });
        handlers.iter().for_each(|handler| each(handler, &event));
    }
}

fn call(
    handler: &RegisteredHandler,
    event: &Arc<Event>,
    patches: Option<PatchSink>,
    cancelled: Option<&CancellationToken>,
) -> HandlerOutcome {
    HandlerOutcome::if_skipped(handler).unwrap_or_else(|| {
        let limit = handler.site().plugin().handler_limit();
        let call = TimedCall::handler(handler, event, patches, ActionClock::for_blocked_caller());
        HandlerOutcome::of(call.optional(cancelled).block(limit), limit, May::Claim)
    })
}
