//! What a session learns from the requests that a provider refuses.
//!
//! A message that the provider will not take would fail every later request. So when a new prompt
//! is refused as the one before it was, the request is tried without the messages in question. They
//! stay out only if that works.

use std::mem;

use rpi_ai::{Model, StopReason};

use crate::session::Session;
use crate::session::content::has_failed;
use crate::session::failure::{FailureKind, RunFailure};
use crate::session::history::{EntryKind, Numbered};
use crate::session::models::full_name;
use crate::session::request::Capacity;

impl Session {
    pub(in crate::session) fn capacity(&self, model: &Model) -> Capacity {
        match &self.state.lock().learnt_capacity {
            Some((name, learnt)) if *name == full_name(model) => *learnt,
            _ => Capacity::of(model),
        }
    }

    pub(super) fn learn_capacity(&self, model: &Model, capacity: Capacity) {
        self.state.lock().learnt_capacity = Some((full_name(model), capacity));
    }

    /// Gives each of these warnings once, although it holds for many requests.
    pub(in crate::session) fn warn_of_model(&self, model: &Model, notes: &[String]) {
        for note in notes {
            let warning = format!("the model `{}` {note}", full_name(model));
            if self.state.lock().warned.insert(warning.clone()) {
                self.warn(&warning);
            }
        }
    }

    /// Has the run's requests leave out what may have caused `failure`, if there is any such thing.
    pub(super) fn try_without_suspects(&self, failure: &RunFailure) -> bool {
        let state = &mut *self.state.lock();
        match &mut state.active_run {
            Some(run) if is_refusal(failure.kind) && run.suspects.is_empty() => {
                run.suspects = suspects(state.history.recent());
                !run.suspects.is_empty()
            }
            _ => false,
        }
    }

    /// Makes the trial last, now that a request has been answered.
    pub(super) fn withhold_suspects(&self) {
        let count = self.change(|state| {
            let seqs = mem::take(&mut state.active_run.as_mut()?.suspects);
            let count = (!seqs.is_empty()).then_some(seqs.len())?;
            state.history.record(EntryKind::Withheld { seqs });
            Some(count)
        });
        if let Some(count) = count {
            self.warn(&format!(
                "the provider refuses {count} earlier message(s), so the model is no longer sent them"
            ));
        }
    }
}

fn is_refusal(kind: FailureKind) -> bool {
    matches!(kind, FailureKind::Refused | FailureKind::ContextOverflow)
}

/// The messages that no request was ever answered with, and that were refused before the last prompt.
fn suspects(messages: &[Numbered]) -> Vec<u64> {
    let is_answer = |(_, message): &&Numbered| message.is_assistant();
    let was_refused = |(_, message): &&Numbered| {
        message.as_assistant().is_some_and(|answer| {
            let error = answer.error_message.as_deref().unwrap_or_default();
            answer.stop_reason == StopReason::Error && is_refusal(FailureKind::of(error))
        })
    };
    let newest_first = messages.iter().rev();
    let unanswered = newest_first.take_while(|it| !is_answer(it) || has_failed(&it.1));
    let earlier = unanswered
        .skip_while(is_answer)
        .skip_while(|it| !was_refused(it));
    earlier
        .filter(|it| !is_answer(it))
        .map(|(seq, _)| *seq)
        .collect()
}
