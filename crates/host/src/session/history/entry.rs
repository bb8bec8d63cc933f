//! One step of a session's history. This is also the format of a line in its file.

use rpi_agent::AgentMessage;
use rpi_ai::ThinkingLevel;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// One step of a session's history.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Entry {
    /// What the entry records.
    #[serde(flatten)]
    pub kind: EntryKind,
    /// The entry's unique id.
    pub id: String,
    /// Its place in the history, from 1.
    pub seq: u64,
    /// The id of the entry before it.
    pub parent_id: Option<String>,
    /// When it was added, in milliseconds since 1970.
    pub timestamp: i64,
}

/// What an [`Entry`] records.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(
    tag = "type",
    rename_all = "snake_case",
    rename_all_fields = "camelCase"
)]
#[non_exhaustive]
pub enum EntryKind {
    /// A message of the conversation.
    Message {
        /// The message.
        message: AgentMessage,
        /// The key by which a plugin keeps the message from being added twice.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        outbox_key: Option<String>,
    },
    /// Data of a plugin's own, which the model never sees.
    Custom {
        /// The name by which the plugin finds it again.
        custom_type: String,
        /// The data.
        #[serde(default, skip_serializing_if = "Value::is_null")]
        data: Value,
    },
    /// A change of the tools that the model may call.
    ActiveTools {
        /// Their names. An empty list stands for all tools, as it does in `rpi`.
        tools: Vec<String>,
    },
    /// A change of the model.
    Model {
        /// The provider's id.
        provider: String,
        /// The model's id.
        model_id: String,
    },
    /// A change of the thinking level.
    ThinkingLevel {
        /// The new level.
        level: ThinkingLevel,
    },
    /// A change of the session's name.
    Name {
        /// The new name.
        name: String,
    },
}

impl Entry {
    pub(in crate::session) fn message(&self) -> Option<&AgentMessage> {
        match &self.kind {
            EntryKind::Message { message, .. } => Some(message),
            _ => None,
        }
    }

    pub(in crate::session) fn custom_type(&self) -> Option<&str> {
        match &self.kind {
            EntryKind::Custom { custom_type, .. } => Some(custom_type),
            _ => None,
        }
    }
}
