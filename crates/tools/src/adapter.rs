//! Offers a plugin's tool to an agent.

use std::sync::Arc;

use async_trait::async_trait;
use rpi_agent::{AgentError, AgentTool, AgentToolResult, ToolExecutionMode, ToolResultPartial};
use rpi_ai::{Schema, Tool};
use rpi_ext_registry::{PluginKeepalive, PluginSet, PluginToolHandle};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::ToolCallContext;
use crate::driver::drive;
use crate::job::Invocation;
use crate::output::{self, Format, LargeImages};
use crate::threads::PollBatch;
use crate::transform::{CalledTool, transform_outcome};
use crate::updates::OnUpdate;

/// Later SDKs put these keys at the top of a tool's parameters. They are meant for the host.
const MODE_KEY: &str = "x-rpi-execution-mode";
const ENVELOPE_KEY: &str = "x-rpi-result-envelope";

/// A plugin's tool, as an [`AgentTool`].
///
/// Whether a call finishes, is cancelled or is dropped, the plugin's handle is destroyed exactly
/// once. Partial results reach `on_update` in order and before the result.
#[derive(Debug, Clone)]
pub struct PluginToolAdapter {
    tool: Tool,
    mode: ToolExecutionMode,
    format: Format,
    handle: PluginToolHandle,
    context: ToolCallContext,
    batch: Arc<PollBatch>,
    keepalive: Arc<PluginKeepalive>,
}

impl PluginToolAdapter {
    /// Offers `handle` to the model as `tool`.
    ///
    /// With the keepalive of a [`PluginSet`], the adapter does what `rpi` needs: it applies that
    /// set's result transforms itself, and leaves large images for `rpi` to scale. A host that
    /// calls [`transform_result`](crate::transform_result) passes [`PluginKeepalive::empty`], and calls
    /// [`before_transforms`](Self::before_transforms).
    pub fn new(mut tool: Tool, handle: PluginToolHandle, keepalive: Arc<PluginKeepalive>) -> Self {
        let Schema(parameters) = &mut tool.parameters;
        let mut take = |key| parameters.as_object_mut()?.shift_remove(key);
        let mode = match take(MODE_KEY) == Some("sequential".into()) {
            true => ToolExecutionMode::Sequential,
            false => ToolExecutionMode::Parallel,
        };
        let format = Format {
            is_envelope: take(ENVELOPE_KEY) == Some(1.into()),
            large_images: match keepalive.snapshot() {
                Some(_) => LargeImages::Kept,
                None => LargeImages::Replaced,
            },
            awaits_transforms: keepalive
                .snapshot()
                .is_some_and(|it| !it.result_transforms().is_empty()),
        };
        Self {
            tool,
            mode,
            format,
            handle,
            context: ToolCallContext::default(),
            batch: Arc::default(),
            keepalive,
        }
    }

    /// Tells the plugin which project and session each call is for.
    #[must_use]
    pub fn with_context(self, context: ToolCallContext) -> Self {
        Self { context, ..self }
    }

    /// Says that the host passes each result through the transforms of `set`. If there are any, the
    /// result stays whole for them, and partial results, which they do not see, are not shown.
    #[must_use]
    pub fn before_transforms(mut self, set: &PluginSet) -> Self {
        let transforms = set.snapshot().map(|it| it.result_transforms());
        self.format.awaits_transforms = !transforms.unwrap_or_default().is_empty();
        self
    }

    /// All the tools of `session`. Each applies the plugins' result transforms to its own results.
    pub fn from_session(session: &PluginSet, context: &ToolCallContext) -> Vec<Arc<dyn AgentTool>> {
        let tools = session.snapshot().map(|s| s.tools()).unwrap_or_default();
        let adapters = tools.iter().map(|tool| {
            let mut adapter = Self::new(tool.tool.clone(), tool.handle(), session.keepalive());
            adapter.format.large_images = LargeImages::Replaced;
            Arc::new(adapter.with_context(context.clone())) as _
        });
        adapters.collect()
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

    fn execution_mode(&self) -> ToolExecutionMode {
        self.mode
    }

    async fn execute(
        &self,
        id: &str,
        params: Value,
        signal: CancellationToken,
        on_update: Arc<dyn Fn(ToolResultPartial) + Send + Sync>,
    ) -> Result<AgentToolResult, AgentError> {
        let snapshot = self.keepalive.snapshot();
        let transforms = snapshot.filter(|snapshot| !snapshot.result_transforms().is_empty());
        let transforms = transforms.map(|snapshot| (snapshot, params.clone()));
        let params = self.handle.restore_arguments(params);
        let params = params.map_err(|why| AgentError::Tool(output::error(why)))?;
        let invocation = Invocation {
            id: id.to_owned(),
            params,
            context: self.context.clone(),
            format: self.format,
        };
        let (batch, cancelled) = (&self.batch, signal.child_token());
        let start = std::time::Instant::now();
        let on_update: OnUpdate = if self.format.awaits_transforms {
            &drop
        } else {
            &*on_update
        };
        let mut outcome = drive(&self.handle, batch, invocation, cancelled, on_update).await;
        if let Some((snapshot, arguments)) = &transforms {
            let (name, images) = (self.label(), self.format.large_images);
            let call = CalledTool {
                id,
                name,
                arguments,
            };
            // This is boxed so that the many calls with no transform have a small future.
            outcome = Box::pin(transform_outcome(snapshot, call, outcome, images, &signal)).await;
        }
        outcome.map_err(|text| match signal.is_cancelled() {
            true => AgentError::Tool(text),
            false => AgentError::Tool(self.handle.site().plugin().explain_failure(text, start)),
        })
    }
}
