use std::sync::Arc;

use rpi_ext_actions::ActionClock;
use rpi_ext_registry::seam::{Event, Payload};
use rpi_ext_registry::watch::{NoAnswer, TimedCall};
use rpi_ext_registry::{PluginKeepalive, RegistrySnapshot};
use rpi_plugin_sdk::{EVENT_HANDLER_ABORT, EventTag};

use crate::log::{self, Entry};

/// A plugin has refused a step of the session's life.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("extension `{plugin}` vetoed {tag:?}")]
#[non_exhaustive]
pub struct Veto {
    /// Its name.
    pub plugin: String,
    /// The event that it refused.
    pub tag: EventTag,
}

/// Gives a lifecycle event to its handlers until one vetoes it. Failures and time-outs go on.
///
/// Each handler may take as long as its plugin's [`Limits`](rpi_ext_registry::Limits) allow.
pub async fn find_veto(snapshot: &RegistrySnapshot, tag: EventTag) -> Option<Veto> {
    let event = Arc::new(Event {
        tag,
        payload: Payload::Empty,
    });
    for handler in snapshot.handlers_for(tag) {
        if !snapshot.is_active() || log::skips(tag, handler) {
            continue;
        }
        let plugin = handler.site().plugin();
        let limit = match tag {
            EventTag::BeforeTuiStart => plugin.limits().before_tui_start,
            EventTag::SessionShutdown => plugin.limits().session_shutdown,
            _ => plugin.handler_limit(),
        };
        let entry = Entry::start(tag, handler);
        match TimedCall::handler(handler, &event, None, ActionClock::default())
            .wait(limit)
            .await
        {
            Ok(Ok(EVENT_HANDLER_ABORT)) => {
                entry.end("Abort", None);
                let plugin = plugin.name().to_owned();
                return Some(Veto { plugin, tag });
            }
            Ok(outcome) => entry.returned(&outcome),
            Err(NoAnswer::TimedOut) => entry.timed_out(limit),
            Err(NoAnswer::Panicked) => entry.end("Panic", None),
        }
    }
    None
}

/// [`find_veto`] as `rpi` calls it, with the veto as text.
pub async fn dispatch_lifecycle_event(
    snapshot: &RegistrySnapshot,
    tag: EventTag,
    _keepalive: Arc<PluginKeepalive>,
) -> Option<String> {
    find_veto(snapshot, tag).await.map(|veto| veto.to_string())
}
