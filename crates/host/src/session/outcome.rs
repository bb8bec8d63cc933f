//! How a run of the agent loop ended.

use rpi_agent::AgentMessage;
use rpi_ai::{Content, StopReason, Usage};
use serde_json::{Value, json};

use super::error::SessionError;
use super::failure::{FailureKind, RunFailure};

/// A run that has ended.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct RunReport {
    /// The run's id.
    pub id: String,
    /// How it ended.
    pub outcome: RunOutcome,
    /// The tokens and the cost of all the requests that ended during it. Those of child agents,
    /// side questions and compactions are included.
    pub usage: Usage,
}

/// How a run ended.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum RunOutcome {
    /// The model has answered with this text, which may be empty.
    Completed(String),
    /// The model reached its output limit, and this is the answer up to there.
    Truncated(String),
    /// The run was cancelled.
    Cancelled,
    /// The run has failed.
    Failed(RunFailure),
}

impl RunOutcome {
    /// Judges the messages that `run_agent_loop` returned.
    pub(super) fn of(messages: &[AgentMessage]) -> Self {
        let Some(last) = messages.iter().rev().find_map(AgentMessage::as_assistant) else {
            return Self::Completed(String::new());
        };
        let text = || Content::text_only(&last.content, "");
        let error = last.error_message.as_deref();
        let error = error.unwrap_or("the provider gave up");
        match last.stop_reason {
            StopReason::Error => Self::Failed(FailureKind::of(error).because(error)),
            StopReason::Aborted => Self::failed(error),
            StopReason::Length => Self::Truncated(text()),
            _ => Self::Completed(text()),
        }
    }

    pub(super) fn failed(message: impl Into<String>) -> Self {
        Self::Failed(FailureKind::Other.because(message))
    }

    /// The whole answer, or why there is none.
    ///
    /// # Errors
    /// For every outcome but [`Completed`](Self::Completed).
    pub fn into_text(self) -> Result<String, SessionError> {
        match self {
            Self::Completed(text) => Ok(text),
            Self::Truncated(text) => Err(SessionError::Truncated(text)),
            Self::Cancelled => Err(SessionError::Cancelled),
            Self::Failed(failure) => Err(SessionError::RunFailed(failure)),
        }
    }

    /// The run as an action describes it to a plugin. `leaf_id` is the id of its last entry.
    pub(super) fn to_json(&self, leaf_id: Option<&str>) -> Value {
        let mut run = match self {
            Self::Completed(text) => json!({"status": "completed", "text": text}),
            Self::Truncated(text) => {
                json!({"status": "completed", "text": text, "truncated": true})
            }
            Self::Cancelled => json!({"status": "aborted", "text": ""}),
            Self::Failed(error) => json!({"status": "failed", "text": "", "error": error.message}),
        };
        run["leafId"] = json!(leaf_id);
        run["finalEntryId"] = json!(leaf_id);
        run
    }
}

impl From<&SessionError> for RunOutcome {
    fn from(error: &SessionError) -> Self {
        match error {
            SessionError::Cancelled | SessionError::Closed => Self::Cancelled,
            error => Self::Failed(error.into()),
        }
    }
}
