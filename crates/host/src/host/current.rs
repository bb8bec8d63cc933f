//! What the host hands out. Each call looks up the current generation.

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
use rpi_ext_events::dispatch_tool_call_event;
use rpi_ext_tools::{CalledTool, transform_blocked, transform_result};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{Shared, stream};

pub(super) struct CurrentPlugins(pub(super) Arc<Shared>);

impl CurrentPlugins {
    pub(super) fn approve(
        &self,
        call: &BeforeToolCallContext<'_>,
        signal: CancellationToken,
    ) -> impl Future<Output = Option<BeforeToolCallResult>> + use<> {
        let (current, args) = (self.0.current(), call.args.clone());
        let (id, name) = (call.tool_call.id.clone(), call.tool_call.name.clone());
        async move {
            let dialogs = current.bridge.ui_dialog_mailbox();
            let reason =
                dispatch_tool_call_event(&current.session, &id, &name, &args, &signal, &dialogs);
            let mut reason = reason.await?;
            if let Some(snapshot) = current.session.snapshot() {
                let (id, name, arguments) = (&*id, &*name, &args);
                let call = CalledTool {
                    id,
                    name,
                    arguments,
                };
                reason = transform_blocked(snapshot, call, reason, &signal).await;
            }
            Some(BeforeToolCallResult {
                reason: Some(reason),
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
        let snapshot = self.0.current().session.snapshot_arc();
        // A result may be large, so it is copied only if a plugin wants it.
        let wanted = snapshot.filter(|snapshot| !snapshot.result_transforms().is_empty());
        let owned = wanted.map(|s| {
            (
                s,
                call.tool_call.clone(),
                call.args.clone(),
                call.result.clone(),
            )
        });
        let is_error = call.is_error;
        async move {
            let (snapshot, call, arguments, result) = &owned?;
            let (id, name) = (&*call.id, &*call.name);
            let call = CalledTool {
                id,
                name,
                arguments,
            };
            transform_result(snapshot, call, result, is_error, &signal).await
        }
    }
}

impl AgentEmitter for CurrentPlugins {
    fn emit(&self, event: AgentEvent) -> BoxFuture<'static, ()> {
        match &self.0.current().emitter {
            Some(emitter) => emitter.emit(event),
            None => Box::pin(async {}),
        }
    }

    fn try_emit(&self, event: AgentEvent) {
        if let Some(emitter) = &self.0.current().emitter {
            emitter.try_emit(event);
        }
    }
}

impl ProviderHooks for CurrentPlugins {
    fn transform_context(&self, model: &Model, context: &Context) -> Option<ContextPatch> {
        self.0
            .current()
            .hooks
            .as_ref()?
            .transform_context(model, context)
    }

    fn before_request(
        &self,
        model: &Model,
        context: &Context,
        options: &SimpleStreamOptions,
    ) -> Option<SimpleStreamOptionsPatch> {
        self.0
            .current()
            .hooks
            .as_ref()?
            .before_request(model, context, options)
    }

    fn after_response(&self, model: &Model, message: &AssistantMessage) {
        if let Some(hooks) = &self.0.current().hooks {
            hooks.after_response(model, message);
        }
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
        let tool = self
            .host
            .0
            .current()
            .tools
            .iter()
            .find(|tool| tool.label() == name)
            .cloned();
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
        let provider = self.host.0.current().provider(&self.id);
        match provider {
            Some(provider) => provider.stream_simple(model, context, options).await,
            None => stream::no_provider(model, &self.id),
        }
    }
}
