//! Delivers events for async callers, including the steps of a session that a plugin may veto.

use std::sync::Arc;

use rpi_ext_actions::ActionClock;
use rpi_ext_registry::seam::{Event, Payload};
use rpi_ext_registry::watch::TimedCall;
use rpi_ext_registry::{PluginKeepalive, RegistrySnapshot};
use rpi_plugin_sdk::EventTag;

use crate::log::Entry;
use crate::outcome::{HandlerOutcome, May};

/// A plugin has refused a lifecycle event, such as the start of the session.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.describe())]
#[non_exhaustive]
pub struct Veto {
    /// The plugin's name. It is empty if the host itself refused.
    pub plugin: String,
    /// The event that it refused.
    pub tag: EventTag,
}

impl Veto {
    /// The refusal of a host that is asked to start after it has been shut down.
    pub fn host_has_shut_down() -> Self {
        Self {
            plugin: String::new(),
            tag: EventTag::SessionStart,
        }
    }

    fn describe(&self) -> String {
        match self.plugin.as_str() {
            "" => "the host has been shut down; load a new one".into(),
            plugin => format!("extension `{plugin}` vetoed {:?}", self.tag),
        }
    }
}

/// Gives a lifecycle event to its handlers until one vetoes it. A handler that fails or
/// runs out of time is passed over.
///
/// Each handler may take as long as its plugin's [`Limits`](rpi_ext_config::Limits) allow.
pub async fn find_veto(snapshot: &RegistrySnapshot, tag: EventTag) -> Option<Veto> {
    deliver(snapshot, tag, Payload::Empty, May::Veto).await
}

/// Gives an event to all its handlers, without blocking a thread. Dropping the future abandons the
/// handler that is running, and the later ones do not get the event.
pub async fn notify_handlers(snapshot: &RegistrySnapshot, tag: EventTag, payload: Payload) {
    deliver(snapshot, tag, payload, May::Claim).await;
}

async fn deliver(
    snapshot: &RegistrySnapshot,
    tag: EventTag,
    payload: Payload,
    may: May,
) -> Option<Veto> {
    let event = Arc::new(Event { tag, payload });
    let handlers = snapshot.handlers_for(tag).iter();
    for handler in handlers.take_while(|_| snapshot.is_active()) {
        let plugin = handler.site().plugin();
        let limit = match tag {
            EventTag::BeforeTuiStart => plugin.limits().before_tui_start,
            EventTag::SessionShutdown => plugin.limits().session_shutdown,
            _ => plugin.handler_limit(),
        };
        let entry = Entry::start(handler);
        let outcome = match HandlerOutcome::if_skipped(handler) {
            Some(skipped) => skipped,
            None => {
                let call = TimedCall::handler(handler, &event, None, ActionClock::default());
                HandlerOutcome::of(call.optional(None).wait(limit).await, limit, may)
            }
        };
        entry.end(&outcome);
        if outcome == HandlerOutcome::Vetoed {
            let plugin = plugin.name().to_owned();
            return Some(Veto { plugin, tag });
        }
    }
    None
}

/// This is [`find_veto`] in the form that `rpi` calls, with the veto as text.
pub async fn dispatch_lifecycle_event(
    snapshot: &RegistrySnapshot,
    tag: EventTag,
    _keepalive: Arc<PluginKeepalive>,
) -> Option<String> {
    find_veto(snapshot, tag).await.map(|veto| veto.to_string())
}
