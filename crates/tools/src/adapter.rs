use std::sync::Arc;

use async_trait::async_trait;
use rpi_agent::{AgentError, AgentTool, AgentToolResult, ToolResultPartial};
use rpi_ai::Tool;
use rpi_ext_registry::{PluginKeepalive, PluginSet, PluginToolHandle};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::ToolCallContext;
use crate::driver::drive;
use crate::job::Invocation;
use crate::round::Round;

/// A plugin's tool, for an agent.
///
/// Whether a call finishes, is cancelled or is dropped, the plugin's handle is destroyed exactly
/// once. Partial results reach `on_update` in order and before the result.
#[derive(Debug, Clone)]
pub struct PluginToolAdapter {
    tool: Tool,
    handle: PluginToolHandle,
    context: ToolCallContext,
    round: Arc<Round>,
    _session: Arc<PluginKeepalive>,
}

impl PluginToolAdapter {
    /// Offers `handle` to the model as `tool`.
    pub fn new(tool: Tool, handle: PluginToolHandle, keepalive: Arc<PluginKeepalive>) -> Self {
        Self {
            tool,
            handle,
            context: ToolCallContext::default(),
            round: Arc::default(),
            _session: keepalive,
        }
    }

    /// Tells the plugin which project and session each call is for.
    #[must_use]
    pub fn with_context(self, context: ToolCallContext) -> Self {
        Self { context, ..self }
    }

    /// All the tools of `session`.
    pub fn from_session(session: &PluginSet, context: &ToolCallContext) -> Vec<Arc<dyn AgentTool>> {
        let tools = session.snapshot().map(|s| s.tools()).unwrap_or_default();
        tools
            .iter()
            .map(|tool| Self::new(tool.tool.clone(), tool.handle(), session.keepalive()))
            .map(|adapter| Arc::new(adapter.with_context(context.clone())) as _)
            .collect()
    }
}

#[async_trait]
impl AgentTool for PluginToolAdapter {
    fn schema(&self) -> &Tool {
        &self.tool
    }

    fn label(&self) -> &str {
        &self.tool.name
    }

    async fn execute(
        &self,
        tool_call_id: &str,
        params: Value,
        signal: CancellationToken,
        on_update: Arc<dyn Fn(ToolResultPartial) + Send + Sync>,
    ) -> Result<AgentToolResult, AgentError> {
        let invocation = Invocation {
            id: tool_call_id.to_owned(),
            params,
            context: self.context.clone(),
        };
        let cancelled = signal.child_token();
        let outcome = drive(
            &self.handle,
            &self.round,
            invocation,
            cancelled,
            &*on_update,
        )
        .await;
        outcome.map_err(AgentError::Tool)
    }
}
