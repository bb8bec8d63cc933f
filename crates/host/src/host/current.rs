//! The tools, providers and hooks that a host hands out. Each call goes to the plugins that are
//! current at that moment, once they have had `SessionStart`.

use std::pin::pin;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use rpi_agent::{
    AfterToolCallContext, AfterToolCallResult, AgentEmitter, AgentError, AgentEvent, AgentTool,
    AgentToolResult, BeforeToolCallContext, BeforeToolCallResult, ToolExecutionMode,
    ToolResultPartial,
};
use rpi_ai::{
    AssistantMessage, AssistantMessageEventStream, Context, ContextPatch, Model, Provider,
    ProviderHooks, SimpleStreamOptions, SimpleStreamOptionsPatch, Tool,
};
use rpi_ext_base::wait;
use rpi_ext_events::dispatch_tool_call_event;
use rpi_ext_providers::ExtensionProviderHooks;
use rpi_ext_tools::{CalledTool, transform_blocked, transform_result};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{Shared, stream};

#[derive(Clone)]
pub(super) struct CurrentPlugins(pub(super) Arc<Shared>);

impl CurrentPlugins {
    /// Why the plugins block `call`, if they do.
    pub(super) async fn refusal(
        &self,
        call: CalledTool<'_>,
        signal: &CancellationToken,
    ) -> Option<String> {
        let current = self.0.ready().await;
        let (plugins, dialogs) = (&current.load.set, current.load.bridge.ui_dialog_mailbox());
        let reason = dispatch_tool_call_event(
            plugins,
            call.id,
            call.name,
            call.arguments,
            signal,
            &dialogs,
        )
        .await?;
        Some(match plugins.snapshot() {
            Some(snapshot) => transform_blocked(snapshot, call, reason, signal).await,
            None => reason,
        })
    }

    pub(super) fn approve(
        &self,
        call: &BeforeToolCallContext<'_>,
        signal: CancellationToken,
    ) -> impl Future<Output = Option<BeforeToolCallResult>> + use<> {
        let (this, arguments) = (self.clone(), call.args.clone());
        let (id, name) = (call.tool_call.id.clone(), call.tool_call.name.clone());
        async move {
            let call = CalledTool {
                id: &id,
                name: &name,
                arguments: &arguments,
            };
            Some(BeforeToolCallResult {
                reason: Some(this.refusal(call, &signal).await?),
                block: true,
                terminate: false,
                args: None,
            })
        }
    }

    pub(super) fn transform(
        &self,
        call: &AfterToolCallContext<'_>,
        signal: CancellationToken,
    ) -> impl Future<Output = Option<AfterToolCallResult>> + use<> {
        let current = self.0.current();
        // A result may be large, so it is copied only if a plugin wants it.
        let snapshot = current
            .load
            .set
            .snapshot_arc()
            .filter(|snapshot| !snapshot.result_transforms().is_empty());
        let owned = snapshot.map(|snapshot| {
            (
                snapshot,
                call.tool_call.clone(),
                call.args.clone(),
                call.result.clone(),
            )
        });
        let is_error = call.is_error;
        async move {
            let (snapshot, call, arguments, result) = &owned?;
            current.ready.cancelled().await;
            let call = CalledTool {
                id: &call.id,
                name: &call.name,
                arguments,
            };
            transform_result(snapshot, call, result, is_error, &signal).await
        }
    }

    /// Runs `use_hooks` on the request hooks, if there are any. This blocks, as the hooks do.
    fn with_hooks<T>(
        &self,
        use_hooks: impl FnOnce(&ExtensionProviderHooks) -> Option<T>,
    ) -> Option<T> {
        let current = self.0.current();
        let hooks = current.adapters.hooks.as_ref()?;
        if !current.ready.is_cancelled() {
            let limit = self.0.handler_limit();
            wait::off_worker(|| wait::block_on_for(pin!(current.ready.cancelled()), limit));
        }
        use_hooks(hooks)
    }
}

impl AgentEmitter for CurrentPlugins {
    fn emit(&self, event: AgentEvent) -> BoxFuture<'static, ()> {
        let current = self.0.current();
        match &current.adapters.emitter {
            None => Box::pin(async {}),
            Some(emitter) if current.ready.is_cancelled() => emitter.emit(event),
            Some(_) => {
                let this = self.clone();
                Box::pin(async move {
                    current.ready.cancelled().await;
                    this.emit(event).await;
                })
            }
        }
    }

    /// This cannot wait, so plugins that are still starting miss the event. The agent loop uses it
    /// only for the progress of tools.
    fn try_emit(&self, event: AgentEvent) {
        let current = self.0.current();
        if let Some(emitter) = &current.adapters.emitter
            && current.ready.is_cancelled()
        {
            emitter.try_emit(event);
        }
    }
}

impl ProviderHooks for CurrentPlugins {
    fn transform_context(&self, model: &Model, context: &Context) -> Option<ContextPatch> {
        self.with_hooks(|hooks| hooks.transform_context(model, context))
    }

    fn before_request(
        &self,
        model: &Model,
        context: &Context,
        options: &SimpleStreamOptions,
    ) -> Option<SimpleStreamOptionsPatch> {
        self.with_hooks(|hooks| hooks.before_request(model, context, options))
    }

    fn after_response(&self, model: &Model, message: &AssistantMessage) {
        self.with_hooks(|hooks| {
            hooks.after_response(model, message);
            Some(())
        });
    }
}

pub(super) struct CurrentTool {
    pub(super) host: CurrentPlugins,
    pub(super) schema: Tool,
    pub(super) mode: ToolExecutionMode,
}

#[async_trait]
impl AgentTool for CurrentTool {
    fn schema(&self) -> &Tool {
        &self.schema
    }

    fn label(&self) -> &str {
        &self.schema.name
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
        let name = self.label();
        let current = self.host.0.ready().await;
        let tool = current
            .adapters
            .tools
            .iter()
            .find(|tool| tool.label() == name)
            .cloned();
        // A long call must not keep the other plugins of its generation alive.
        drop(current);
        let gone = || {
            AgentError::Tool(format!(
                "no plugin has had the tool `{name}` since the last reload"
            ))
        };
        tool.ok_or_else(gone)?
            .execute(id, params, signal, on_update)
            .await
    }
}

pub(super) struct CurrentProvider {
    pub(super) host: CurrentPlugins,
    pub(super) id: String,
    pub(super) models: Vec<Model>,
}

#[async_trait]
impl Provider for CurrentProvider {
    fn id(&self) -> &str {
        &self.id
    }

    fn models(&self) -> &[Model] {
        &self.models
    }

    async fn stream_simple(
        &self,
        model: &Model,
        context: &Context,
        options: &SimpleStreamOptions,
    ) -> AssistantMessageEventStream {
        let provider = self.host.0.ready().await.adapters.provider(&self.id);
        match provider {
            Some(provider) => provider.stream_simple(model, context, options).await,
            None => stream::no_provider(model, &self.id),
        }
    }
}
