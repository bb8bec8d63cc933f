use std::sync::Arc;

use rpi_ext_actions::{ActionClock, UiDialogMailbox};
use rpi_ext_registry::seam::Event;
use rpi_ext_registry::watch::{NoAnswer, TimedCall};
use rpi_ext_registry::{PluginSet, RegisteredHandler};
use rpi_plugin_sdk::{EVENT_HANDLER_ABORT, EVENT_HANDLER_CONTINUE, EventTag};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::log::Entry;
use crate::translate;

/// Asks the `ToolCall` handlers whether a tool may run. `Some(reason)` blocks it.
///
/// This fails closed: anything but a 0 from each handler blocks, be it an error, a crash, a
/// time-out, cancellation or a stale session. A block also cancels the call's dialogs.
pub async fn dispatch_tool_call_event(
    session: &PluginSet,
    tool_call_id: &str,
    tool_name: &str,
    params: &Value,
    signal: &CancellationToken,
    dialogs: &UiDialogMailbox,
) -> Option<String> {
    dialogs.begin_tool_call(tool_call_id);
    let snapshot = session.snapshot()?;
    let if_stale = || {
        let reason = || format!("tool `{tool_name}` approval session is stale; retry after reload");
        (!snapshot.is_active()).then(reason)
    };
    let handlers = snapshot.handlers_for(EventTag::ToolCall);
    if handlers.is_empty() || !snapshot.is_active() {
        return if_stale();
    }
    let event = Arc::new(Event {
        tag: EventTag::ToolCall,
        payload: translate::tool_call(tool_call_id, tool_name, params),
    });
    for handler in handlers.iter().filter(|handler| handler.runs_here()) {
        let entry = Entry::start(event.tag, handler);
        let refusal = tokio::select! {
            biased;
            () = signal.cancelled() => {
                Some(("Cancelled", format!("tool `{tool_name}` approval cancelled")))
            }
            refusal = ask(handler, &event, tool_name) => refusal,
        };
        match &refusal {
            Some((result, reason)) => entry.end(result, Some(reason)),
            None => entry.end("Continue", None),
        }
        if let Some(reason) = refusal.map(|(_, reason)| reason).or_else(if_stale) {
            dialogs.cancel_tool_call(tool_call_id);
            return Some(reason);
        }
    }
    None
}

/// A refusal is its result in the event log, and the reason that the model is given.
async fn ask(
    handler: &RegisteredHandler,
    event: &Arc<Event>,
    tool: &str,
) -> Option<(&'static str, String)> {
    let plugin = handler.site().plugin();
    let (name, limit) = (plugin.name(), plugin.limits().approval);
    let call = TimedCall::handler(handler, event, None, ActionClock::default());
    let (result, how) = match call.wait(limit).await {
        Ok(Ok(EVENT_HANDLER_CONTINUE)) => return None,
        Ok(Ok(EVENT_HANDLER_ABORT)) => {
            return Some(("Abort", format!("extension `{name}` blocked tool `{tool}`")));
        }
        Ok(Ok(status)) => ("Error", format!("failed: rc={status}")),
        Ok(Err(error)) => ("Error", format!("failed: it {}", error.fault)),
        Err(NoAnswer::TimedOut) => ("Timeout", "timed out".into()),
        Err(NoAnswer::Panicked) => ("Panic", "panicked".into()),
    };
    Some((
        result,
        format!("extension `{name}` tool `{tool}` approval {how}"),
    ))
}
