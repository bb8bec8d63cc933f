//! Events that the caller blocks on.

use std::sync::Arc;

use parking_lot::Mutex;
use rpi_ext_actions::ActionClock;
use rpi_ext_registry::seam::{Event, PatchSink, Payload};
use rpi_ext_registry::watch::{NoAnswer, TimedCall};
use rpi_ext_registry::{RegisteredHandler, RegistrySnapshot};
use rpi_plugin_sdk::{EVENT_HANDLER_CLAIMED, EVENT_HANDLER_ERROR, EventTag};

use crate::log::{self, Entry};

/// Gives an event with no content to all its handlers, unless the snapshot is stale.
///
/// Tells whether it has any.
pub fn dispatch_empty_event(snapshot: &RegistrySnapshot, tag: EventTag) -> bool {
    observe(snapshot, tag, || Payload::Empty)
}

/// Like [`dispatch_empty_event`], with the JSON text `data`.
pub fn dispatch_data_event(snapshot: &RegistrySnapshot, tag: EventTag, data: &str) -> bool {
    observe(snapshot, tag, || Payload::Json(data.to_owned()))
}

/// Like [`dispatch_data_event`], but tells whether a handler claimed the event. All run anyway.
///
/// These are keystrokes, so they stay out of the event log.
pub fn dispatch_data_event_claiming(
    snapshot: &RegistrySnapshot,
    tag: EventTag,
    data: &str,
) -> bool {
    let mut claimed = false;
    for_each_handler(
        snapshot,
        tag,
        || Payload::Json(data.to_owned()),
        |handler, event| {
            if handler.runs_here() && !handler.site().is_overdue() {
                let call =
                    TimedCall::handler(handler, event, None, ActionClock::for_blocked_caller());
                let answer = call.block(handler.site().plugin().handler_limit());
                claimed |= answer == Ok(Ok(EVENT_HANDLER_CLAIMED));
            }
        },
    );
    claimed
}

/// Like [`dispatch_data_event`], and collects what the handlers send back through
/// `dispatch_event`, in handler order.
///
/// `data` is called only if there are handlers. What `parse` refuses gets a nonzero status and a
/// warning.
pub fn dispatch_for_patches<P: Send + 'static>(
    snapshot: &RegistrySnapshot,
    tag: EventTag,
    data: impl FnOnce() -> String,
    parse: fn(&str) -> Result<P, String>,
) -> Vec<P> {
    let mut patches = Vec::new();
    for_each_handler(
        snapshot,
        tag,
        || Payload::Json(data()),
        |handler, event| {
            let received = Arc::new(Mutex::new(Vec::new()));
            let (inbox, reporter) = (
                Arc::clone(&received),
                handler.site().plugin().reporter().clone(),
            );
            let sink = move |json: &str| match parse(json) {
                Ok(patch) => {
                    inbox.lock().push(patch);
                    0
                }
                Err(why) => {
                    reporter.warn(&format!(
                        "sent a bad {tag:?} patch, which is ignored: {why}"
                    ));
                    EVENT_HANDLER_ERROR
                }
            };
            deliver(handler, event, Some(Arc::new(sink)));
            patches.append(&mut received.lock());
        },
    );
    patches
}

fn observe(snapshot: &RegistrySnapshot, tag: EventTag, payload: impl FnOnce() -> Payload) -> bool {
    for_each_handler(snapshot, tag, payload, |handler, event| {
        deliver(handler, event, None)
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
        let event = Arc::new(Event {
            tag,
            payload: payload(),
        });
        handlers.iter().for_each(|handler| each(handler, &event));
    }
}

fn deliver(handler: &RegisteredHandler, event: &Arc<Event>, patches: Option<PatchSink>) {
    if log::skips(event.tag, handler) {
        return;
    }
    let (entry, limit) = (
        Entry::start(event.tag, handler),
        handler.site().plugin().handler_limit(),
    );
    match TimedCall::handler(handler, event, patches, ActionClock::for_blocked_caller())
        .block(limit)
    {
        Ok(outcome) => entry.returned(&outcome),
        Err(NoAnswer::TimedOut) => entry.timed_out(limit),
        Err(NoAnswer::Panicked) => entry.end("Panic", None),
    }
}
