//! Asks plugins whether a tool call may run.

use std::sync::Arc;

use parking_lot::Mutex;
use rpi_ext_actions::{ActionClock, UiDialogMailbox};
use rpi_ext_registry::seam::{Event, PatchSink};
use rpi_ext_registry::watch::TimedCall;
use rpi_ext_registry::{PluginSet, RegisteredHandler};
use rpi_plugin_sdk::EventTag;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::log::Entry;
use crate::outcome::{HandlerOutcome, May};
use crate::translate;

/// A handler's own reason for a veto is truncated to this length.
const MAX_REASON_CHARS: usize = 2000;

/// Asks the `ToolCall` handlers whether a tool may run. `Some(reason)` blocks it.
///
/// This fails closed: the call is blocked unless every handler returns 0. An error, a crash, a
/// time-out, cancellation and stale plugins all block it. A block also cancels the call's dialogs.
pub async fn dispatch_tool_call_event(
    session: &PluginSet,
    tool_call_id: &str,
    tool_name: &str,
    params: &Value,
    signal: &CancellationToken,
    dialogs: &UiDialogMailbox,
) -> Option<String> {
    dialogs.begin_tool_call(tool_call_id);
    if let Some(reason) = session.tool_block_reason() {
        return Some(reason);
    }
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
        let entry = Entry::start(handler);
        let (outcome, reason) = tokio::select! {
            biased;
            () = signal.cancelled() => (HandlerOutcome::Cancelled, String::new()),
            answer = ask(handler, &event) => answer,
        };
        let plugin = handler.site().plugin().name();
        let refusal = reason_to_block(&outcome, plugin, tool_name, &reason);
        entry.end_with(&outcome, refusal.as_deref());
        if let Some(reason) = refusal
            .or_else(if_stale)
            .or_else(|| session.tool_block_reason())
        {
            dialogs.cancel_tool_call(tool_call_id);
            return Some(reason);
        }
    }
    None
}

/// Gives the handler's outcome, and the last `{"reason"}` that it sent through `dispatch_event`.
async fn ask(handler: &RegisteredHandler, event: &Arc<Event>) -> (HandlerOutcome, String) {
    let reason = Arc::new(Mutex::new(String::new()));
    let sent = Arc::clone(&reason);
    let sink: PatchSink = Arc::new(move |json| {
        let message: Value = serde_json::from_str(json).unwrap_or_default();
        let Some(text) = message["reason"].as_str() else {
            return 1;
        };
        *sent.lock() = format!("{:.MAX_REASON_CHARS$}", text.trim());
        0
    });
    let limit = handler.site().plugin().limits().approval;
    let call = TimedCall::handler(handler, event, Some(sink), ActionClock::default());
    let outcome = HandlerOutcome::of(call.wait(limit).await, limit, May::Veto);
    (outcome, std::mem::take(&mut reason.lock()))
}

/// The text that the model is given, unless `outcome` lets the call go on.
fn reason_to_block(
    outcome: &HandlerOutcome,
    plugin: &str,
    tool: &str,
    reason: &str,
) -> Option<String> {
    use HandlerOutcome::*;
    let failure = |how: &str| format!("extension `{plugin}` tool `{tool}` approval {how}");
    Some(match outcome {
        Continued => return None,
        Vetoed if reason.is_empty() => format!("extension `{plugin}` blocked tool `{tool}`"),
        Vetoed => format!("extension `{plugin}` blocked tool `{tool}`: {reason}"),
        Cancelled => format!("tool `{tool}` approval cancelled"),
        Status(status) => failure(&format!("failed: rc={status}")),
        Failed(error) => failure(&format!("failed: it {}", error.fault)),
        TimedOut(_) => failure("timed out"),
        Panicked => failure("panicked"),
        Claimed | OtherPlatform | Overdue => failure("failed"),
    })
}
