//! Each kind of registration, described once as plain data.
//!
//! A registry keeps a list of these with their callbacks. A worker sends the list to its host,
//! which registers each descriptor again with a callback that calls the worker.

use std::fmt;
use std::sync::Arc;

use rpi_ai::Tool;
use serde::{Deserialize, Serialize};

use crate::seam::{EventHandler, JsonCallback, StreamCallback, ToolDriver};
use crate::{RegisteredRendererKind, ToolPromptMetadata};

/// One thing that a plugin has registered or declared, without its callback.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Descriptor {
    /// A tool.
    Tool {
        /// What the model is told about it.
        #[serde(with = "tool_as_text")]
        tool: Tool,
        /// Whether it wakes the host. If not, it has to be polled.
        wakes: bool,
    },
    /// What a tool that was registered earlier adds to the system prompt.
    ToolPrompt {
        /// The tool's name.
        tool: String,
        /// Its snippet and guidelines.
        prompt: ToolPromptMetadata,
    },
    /// A slash command.
    Command {
        /// The command's name.
        name: String,
        /// The command's help text.
        description: String,
    },
    /// A command-line flag.
    Flag {
        /// The flag's name, without dashes.
        name: String,
        /// The flag's help text.
        description: String,
    },
    /// A key that the plugin wants `Input` events for.
    Shortcut {
        /// The key.
        key: String,
        /// The shortcut's help text.
        description: String,
    },
    /// A model provider.
    Provider {
        /// The id by which models name it.
        id: String,
        /// The provider's default address.
        base_url: String,
        /// The name of an [`rpi_ai::Api`].
        api_style: String,
        /// Whether it sends chunks before its final message.
        streams: bool,
    },
    /// An OAuth flow.
    OAuthProvider {
        /// A JSON object with at least an `id`.
        manifest: String,
    },
    /// A renderer or Markdown transformer.
    Renderer {
        /// What the renderer draws.
        kind: RegisteredRendererKind,
        /// The renderer's name.
        name: String,
    },
    /// An event handler.
    Handler {
        /// The number of the event's tag.
        tag: u32,
    },
    /// A hook that finds skills, prompts and themes.
    ResourcesDiscover,
    /// A hook that may replace the system prompt.
    BeforeAgentStart,
    /// A hook that may rewrite the result of any tool.
    ResultTransform,
    /// A callback that completes any text in the editor.
    Autocomplete,
    /// A callback that completes the arguments of one of the plugin's own commands.
    CommandCompletions {
        /// The command's name.
        command: String,
    },
    /// A callback that lists the possible arguments of any command.
    ArgumentSuggester {
        /// The command's name.
        command: String,
    },
    /// A call of `declare`.
    Declaration {
        /// The JSON that the plugin declared.
        json: String,
    },
}

/// The kinds of [`Target`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TargetKind {
    /// The registration is never called.
    None,
    /// It is called as a [`ToolDriver`].
    Tool {
        /// Whether the tool wakes the host.
        wakes: bool,
    },
    /// It is called as a [`JsonCallback`].
    Json,
    /// It is called as a [`StreamCallback`].
    Stream,
    /// It is called as an [`EventHandler`].
    Handler,
}

/// The backend's callback for a [`Descriptor`].
#[derive(Clone)]
pub enum Target {
    /// The registration is never called.
    None,
    /// A tool's four calls.
    Tool(Arc<dyn ToolDriver>),
    /// A callback that takes JSON and answers with JSON.
    Json(Arc<dyn JsonCallback>),
    /// A streaming provider.
    Stream(Arc<dyn StreamCallback>),
    /// An event handler.
    Handler(Arc<dyn EventHandler>),
}

impl Descriptor {
    /// The kind of callback that goes with this registration.
    pub fn target_kind(&self) -> TargetKind {
        match *self {
            Self::Tool { wakes, .. } => TargetKind::Tool { wakes },
            Self::Provider { streams: true, .. } => TargetKind::Stream,
            Self::Handler { .. } => TargetKind::Handler,
            Self::Command { .. }
            | Self::Provider { streams: false, .. }
            | Self::OAuthProvider { .. }
            | Self::Renderer { .. }
            | Self::ResourcesDiscover
            | Self::BeforeAgentStart
            | Self::ResultTransform
            | Self::Autocomplete
            | Self::CommandCompletions { .. }
            | Self::ArgumentSuggester { .. } => TargetKind::Json,
            Self::ToolPrompt { .. }
            | Self::Flag { .. }
            | Self::Shortcut { .. }
            | Self::Declaration { .. } => TargetKind::None,
        }
    }

    /// Whether a call that is meant for `other` may go to this instead.
    ///
    /// Help texts and addresses are not compared, because they may differ from run to run.
    pub fn is_called_like(&self, other: &Self) -> bool {
        use Descriptor::{Command, Handler, Provider, Renderer, Tool};
        self.target_kind() == other.target_kind()
            && match (self, other) {
                (Tool { tool: a, .. }, Tool { tool: b, .. }) => a.name == b.name,
                (Command { name: a, .. }, Command { name: b, .. })
                | (Provider { id: a, .. }, Provider { id: b, .. }) => a == b,
                (
                    Renderer { .. }
                    | Handler { .. }
                    | Self::CommandCompletions { .. }
                    | Self::ArgumentSuggester { .. },
                    _,
                ) => self == other,
                _ => std::mem::discriminant(self) == std::mem::discriminant(other),
            }
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target").finish_non_exhaustive()
    }
}

/// Writes a tool with its schema as JSON text. A schema is free-form, and the workers' binary format
/// cannot carry free-form values.
mod tool_as_text {
    use rpi_ai::Tool;
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    pub(super) fn serialize<S: Serializer>(tool: &Tool, to: S) -> Result<S::Ok, S::Error> {
        let parameters = tool.parameters.as_value().to_string();
        (&tool.name, &tool.description, parameters).serialize(to)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Tool, D::Error> {
        let (name, description, parameters) = <(String, String, String)>::deserialize(from)?;
        Ok(Tool {
            name,
            description,
            parameters: serde_json::from_str(&parameters).map_err(de::Error::custom)?,
            constrained_sampling: None,
        })
    }
}
