//! One event on its way to its handlers.

use rpi_agent::tool_execution_scope::{BackgroundToolGuard, track_background_tool};
use rpi_ext_registry::seam::{Event, Payload};
use rpi_ext_registry::{EventKind, ExitDelay};
use rpi_plugin_sdk::EventTag;
use tracing::Span;

/// An event that has at least one handler.
pub(super) struct Delivery {
    pub(super) kind: EventKind,
    pub(super) event: Event,
    /// The span in which the event was emitted.
    pub(super) caller: Span,
    pub(super) exit_delay: Option<ExitDelay>,
    /// This keeps the `ToolExecutionScope` in which the event was emitted busy.
    pub(super) scope_guard: Option<BackgroundToolGuard>,
}

impl Delivery {
    /// This must be called in the task that emits, because it reads task-local values.
    pub(super) fn new(kind: EventKind, payload: Payload) -> Self {
        let tag = kind.tag();
        Self {
            kind,
            event: Event { tag, payload },
            caller: Span::current(),
            exit_delay: None,
            scope_guard: track_background_tool(),
        }
    }

    pub(super) fn bytes(&self) -> usize {
        match &self.event.payload {
            Payload::Empty => 0,
            Payload::Json(json)
            | Payload::ToolCall { params: json, .. }
            | Payload::ToolResult { result: json, .. } => json.len(),
        }
    }
}

pub(super) fn is_update(kind: EventKind) -> bool {
    use EventTag::{MessageUpdate, ToolExecutionUpdate};
    matches!(kind, EventKind::Tag(MessageUpdate | ToolExecutionUpdate))
}
