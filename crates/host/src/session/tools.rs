//! The session's tools: which are active, and calls of one outside a run.

use std::sync::Arc;

use rpi_agent::{AfterToolCallResult, AgentError, AgentTool, AgentToolResult};
use rpi_ai::{ToolCall, validate_tool_arguments};
use rpi_ext_tools::CalledTool;
use serde_json::Value;

use super::Session;
use super::error::SessionError;
use super::history::{EntryKind, new_id};

/// What came of a tool call, as the model would be told.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ToolReply {
    /// The result, or the text of the error.
    pub result: AgentToolResult,
    /// Whether the call failed, was blocked, or had arguments that do not fit the tool's schema.
    pub is_error: bool,
}

pub(super) type OnUpdate = Arc<dyn Fn(AgentToolResult) + Send + Sync>;

impl Session {
    /// The embedder's tools, then those of the plugins under other names.
    pub(super) fn tools(&self) -> Vec<Arc<dyn AgentTool>> {
        let of_plugins = self
            .loaded_plugins()
            .into_iter()
            .flat_map(|plugins| plugins.tools());
        let unshadowed = of_plugins.filter(|tool| !self.has_own_tool(&tool.schema().name));
        self.options
            .tools
            .iter()
            .cloned()
            .chain(unshadowed)
            .collect()
    }

    pub(super) fn has_own_tool(&self, name: &str) -> bool {
        self.options
            .tools
            .iter()
            .any(|tool| tool.schema().name == name)
    }

    fn tool_names(&self) -> Vec<String> {
        let tools = self.tools();
        tools.iter().map(|it| it.schema().name.clone()).collect()
    }

    /// The names that the model may call. A plugin may have listed some that no tool has.
    pub(super) fn active_tool_names(&self) -> Vec<String> {
        let listed = self.state.lock().history.totals.active_tools.clone();
        match listed.is_empty() {
            true => self.tool_names(),
            false => listed,
        }
    }

    pub(super) fn set_active_tools(&self, tools: Vec<String>) -> Result<(), SessionError> {
        let known = match self.loaded_plugins() {
            Some(_) if !tools.is_empty() => self.tool_names(),
            _ => Vec::new(),
        };
        self.append(EntryKind::ActiveTools { tools, known })
            .map(drop)
    }

    /// Fits a restored list of active tools to the tools that there are now. The history is left as
    /// it is, because a plugin that is missing today may be back tomorrow.
    pub(super) fn update_restored_tools(&self) {
        let (present, mut state) = (self.tool_names(), self.state.lock());
        let totals = &mut state.history.totals;
        let (listed, known) = (&mut totals.active_tools, &totals.known_tools);
        let has_one_of = |names: &[String]| listed.iter().any(|name| names.contains(name));
        let mut unlisted = present.clone();
        unlisted.retain(|name| !listed.contains(name) && !known.contains(name));
        let warning = if listed.is_empty() {
            return;
        } else if !has_one_of(&present) && (known.is_empty() || has_one_of(known)) {
            let gone = std::mem::take(listed).join(", ");
            format!("the session's active tools ({gone}) are gone, so all tools are active")
        } else if unlisted.is_empty() {
            return;
        } else if known.is_empty() {
            format!(
                "the session's saved list of active tools leaves out {}",
                unlisted.join(", ")
            )
        } else {
            listed.extend_from_slice(&unlisted);
            format!(
                "new tools have joined the session's active ones: {}",
                unlisted.join(", ")
            )
        };
        drop(state);
        self.warn(&warning);
    }

    /// Calls a tool outside any run, with the checks and transforms of the agent loop.
    pub(super) async fn call_tool(
        &self,
        name: &str,
        arguments: Value,
        on_update: OnUpdate,
    ) -> Result<ToolReply, SessionError> {
        let (tools, signal) = (self.tools(), self.state.lock().signal.child_token());
        let names = tools.iter().map(|tool| tool.schema().name.clone());
        let tool = tools.iter().find(|tool| tool.schema().name == name);
        let tool = tool.ok_or_else(|| SessionError::unknown("tool", name, names))?;
        let call = match checked_call(&**tool, arguments) {
            Ok(call) => call,
            Err(problem) => return Ok(ToolReply::error(problem)),
        };
        // A caller who stops waiting has cancelled the call, and so its dialogs.
        let dialogs = self.plugins().bridge().ui_dialog_mailbox();
        let _close_dialogs = scopeguard::guard((), |()| dialogs.cancel_tool_call(&call.id));
        let called = CalledTool {
            id: &call.id,
            name,
            arguments: &call.arguments,
        };
        let reply = match self.plugins().refusal(called, &signal).await {
            Some(reason) => ToolReply::error(reason),
            None => {
                self.save_and_sync().await?;
                let reply = match tool
                    .execute(&call.id, call.arguments.clone(), signal.clone(), on_update)
                    .await
                {
                    Ok(result) => ToolReply {
                        result,
                        is_error: false,
                    },
                    Err(AgentError::Tool(message)) => ToolReply::error(message),
                    Err(other) => ToolReply::error(other.to_string()),
                };
                let changes = self
                    .plugins()
                    .transform(called, &reply.result, reply.is_error, &signal)
                    .await;
                reply.with(changes.unwrap_or_default())
            }
        };
        match signal.is_cancelled() {
            true => Err(SessionError::Cancelled),
            false => Ok(reply),
        }
    }
}

impl ToolReply {
    fn error(text: String) -> Self {
        Self {
            result: AgentToolResult::text(text),
            is_error: true,
        }
    }

    fn with(mut self, changes: AfterToolCallResult) -> Self {
        self.result.content = changes.content.unwrap_or(self.result.content);
        self.result.details = changes.details.unwrap_or(self.result.details);
        self.is_error = changes.is_error.unwrap_or(self.is_error);
        self
    }
}

/// A call of `tool`, with its arguments validated and coerced as the agent loop does it.
fn checked_call(tool: &dyn AgentTool, arguments: Value) -> Result<ToolCall, String> {
    let mut call = ToolCall {
        kind: Default::default(),
        id: format!("call-{}", new_id()),
        name: tool.schema().name.clone(),
        arguments: tool
            .prepare_arguments(arguments)
            .map_err(|error| error.to_string())?,
        thought_signature: None,
        namespace: None,
        recorded: None,
    };
    call.arguments =
        validate_tool_arguments(tool.schema(), &call).map_err(|error| error.to_string())?;
    Ok(call)
}
