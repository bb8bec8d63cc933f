//! How a run of the agent loop ended.

use rpi_agent::{AgentError, AgentMessage};
use rpi_ai::{Content, StopReason};
use serde_json::{Value, json};

use crate::session::SessionError;

/// How a run ended.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum RunOutcome {
    /// The model has answered with this text, which may be empty.
    Completed(String),
    /// The run was cancelled.
    Cancelled,
    /// The run has failed for this reason, mostly the provider's error.
    Failed(String),
}

impl RunOutcome {
    /// Judges what `run_agent_loop` returned.
    pub(in crate::session) fn of(
        ended: Result<Vec<AgentMessage>, AgentError>,
        is_cancelled: bool,
    ) -> Self {
        let messages = match ended {
            _ if is_cancelled => return Self::Cancelled,
            Ok(messages) => messages,
            Err(error) => return Self::Failed(error.to_string()),
        };
        match messages.iter().rev().find_map(AgentMessage::as_assistant) {
            Some(last) if matches!(last.stop_reason, StopReason::Error | StopReason::Aborted) => {
                Self::Failed(
                    last.error_message
                        .clone()
                        .unwrap_or_else(|| "the provider gave up".into()),
                )
            }
            Some(last) => Self::Completed(Content::text_only(&last.content, "")),
            None => Self::Completed(String::new()),
        }
    }

    pub(in crate::session) fn into_text(self) -> Result<String, SessionError> {
        match self {
            Self::Completed(text) => Ok(text),
            Self::Cancelled => Err(SessionError::Cancelled),
            Self::Failed(error) => Err(SessionError::RunFailed(error)),
        }
    }

    /// The run as an action describes it to a plugin. `leaf_id` is the id of its last entry.
    pub(in crate::session) fn to_json(&self, leaf_id: Option<&str>) -> Value {
        let mut run = match self {
            Self::Completed(text) => json!({"status": "completed", "text": text}),
            Self::Cancelled => json!({"status": "aborted", "text": ""}),
            Self::Failed(error) => json!({"status": "failed", "text": "", "error": error}),
        };
        (run["leafId"], run["finalEntryId"]) = (json!(leaf_id), json!(leaf_id));
        run
    }
}
