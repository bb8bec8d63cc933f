//! What a child run or a side question has produced so far.

use std::collections::VecDeque;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use rpi_agent::{AgentEmitter, AgentEvent};
use rpi_ai::AssistantMessageEvent;
use tokio_util::sync::CancellationToken;

use crate::session::RunOutcome;

/// Past this many unread deltas, new text is added to the last one.
const MAX_UNREAD_DELTAS: usize = 8192;

/// The emitter of a run beside the main conversation. It keeps the text and counts the turns.
pub(in crate::session) struct Progress {
    /// Stops the run.
    pub(in crate::session) signal: CancellationToken,
    pub(in crate::session) state: Mutex<ProgressState>,
    max_bytes: usize,
}

#[derive(Default)]
pub(in crate::session) struct ProgressState {
    pub(in crate::session) deltas: VecDeque<String>,
    pub(in crate::session) turns: u64,
    pub(in crate::session) outcome: Option<RunOutcome>,
    bytes: usize,
}

impl Progress {
    pub(in crate::session) fn new(signal: CancellationToken, max_bytes: usize) -> Self {
        Self {
            signal,
            state: Mutex::default(),
            max_bytes,
        }
    }

    /// Records how the run ended, unless it has ended before, and stops it.
    pub(in crate::session) fn end(&self, outcome: RunOutcome) {
        let outcome = match outcome {
            RunOutcome::Completed(text) if text.len() > self.max_bytes => self.too_long(),
            outcome => outcome,
        };
        self.state.lock().outcome.get_or_insert(outcome);
        self.signal.cancel();
    }

    fn too_long(&self) -> RunOutcome {
        RunOutcome::Failed(format!(
            "the answer is longer than {} bytes",
            self.max_bytes
        ))
    }
}

impl AgentEmitter for Progress {
    fn emit(&self, event: AgentEvent) -> BoxFuture<'static, ()> {
        self.try_emit(event);
        Box::pin(async {})
    }

    fn try_emit(&self, event: AgentEvent) {
        let mut state = self.state.lock();
        match event {
            _ if state.outcome.is_some() => {}
            AgentEvent::TurnEnd { .. } => state.turns += 1,
            AgentEvent::MessageUpdate {
                assistant_message_event: AssistantMessageEvent::TextDelta { delta, .. },
                ..
            } => {
                state.bytes += delta.len();
                if state.bytes > self.max_bytes {
                    drop(state);
                    return self.end(self.too_long());
                }
                match state.deltas.len() < MAX_UNREAD_DELTAS {
                    true => state.deltas.push_back(delta),
                    false => state.deltas[MAX_UNREAD_DELTAS - 1].push_str(&delta),
                }
            }
            _ => {}
        }
    }
}
