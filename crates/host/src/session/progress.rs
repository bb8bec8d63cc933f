//! What a child run or a side question has produced so far.

use std::collections::VecDeque;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use rpi_agent::{AgentEmitter, AgentEvent};
use rpi_ai::AssistantMessageEvent;
use tokio_util::sync::CancellationToken;

use super::content::has_failed;
use super::outcome::RunOutcome;

/// Past this many unread deltas, new text is added to the last one.
const MAX_UNREAD_DELTAS: usize = 8192;

/// The emitter of a run beside the main conversation. It keeps the text and counts the turns.
pub(super) struct Progress {
    /// Stops the run.
    pub(super) signal: CancellationToken,
    pub(super) state: Mutex<ProgressState>,
    max_bytes: usize,
}

#[derive(Default)]
pub(super) struct ProgressState {
    pub(super) deltas: VecDeque<String>,
    pub(super) turns: u64,
    pub(super) outcome: Option<RunOutcome>,
    bytes: usize,
    /// How many bytes of text the answer under way has had.
    bytes_of_answer: usize,
}

impl Progress {
    pub(super) fn new(signal: CancellationToken, max_bytes: usize) -> Self {
        Self {
            signal,
            state: Mutex::default(),
            max_bytes,
        }
    }

    /// Records how the run ended, unless it has ended before, and stops it.
    pub(super) fn end(&self, outcome: RunOutcome) {
        let outcome = match outcome {
            RunOutcome::Completed(text) | RunOutcome::Truncated(text)
                if text.len() > self.max_bytes =>
            {
                self.too_long()
            }
            outcome => outcome,
        };
        self.state.lock().outcome.get_or_insert(outcome);
        self.signal.cancel();
    }

    fn too_long(&self) -> RunOutcome {
        RunOutcome::failed(format!(
            "the answer is longer than {} bytes",
            self.max_bytes
        ))
    }
}

impl ProgressState {
    /// Takes back the unread text of an answer that has failed, since a retry gives it again.
    fn retract_answer(&mut self) {
        let mut bytes = self.bytes_of_answer;
        self.bytes -= bytes;
        while bytes > 0
            && let Some(mut last) = self.deltas.pop_back()
        {
            let kept = last.len().saturating_sub(bytes);
            bytes -= last.len() - kept;
            last.truncate(kept);
            self.deltas.extend(Some(last).filter(|it| !it.is_empty()));
        }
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
            AgentEvent::TurnStart => state.bytes_of_answer = 0,
            AgentEvent::TurnEnd { message, .. } if has_failed(&message) => state.retract_answer(),
            AgentEvent::TurnEnd { .. } => state.turns += 1,
            AgentEvent::MessageUpdate {
                assistant_message_event: AssistantMessageEvent::TextDelta { delta, .. },
                ..
            } => {
                state.bytes += delta.len();
                state.bytes_of_answer += delta.len();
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
