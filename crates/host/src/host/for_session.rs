//! What an agent session asks of the host that holds its plugins.

use std::sync::Arc;

use rpi_agent::{AfterToolCallResult, AgentToolResult};
use rpi_ai::{AssistantMessageEventStream, Model, Provider, UserMessage};
use rpi_ext_registry::PluginSet;
use rpi_ext_tools::{CalledTool, transform_result};
use tokio_util::sync::CancellationToken;

use super::{ExtensionHost, ExtensionHostBuilder, Request, stream};

impl ExtensionHost {
    /// A builder whose plugins are new instances of this host's, with the same options.
    pub(crate) fn builder_of_instances(&self) -> ExtensionHostBuilder {
        let mut builder = self.0.options.clone();
        // This host's fake plugins are among those that are instantiated.
        builder.fakes.clear();
        builder.parent = Some(self.clone());
        builder
    }

    pub(crate) fn session_list(&self) -> &crate::session::SessionList {
        &self.0.sessions
    }

    /// Like [`plugin_set`](Self::plugin_set), but waits for a reload that is starting its plugins.
    pub(crate) async fn started_plugin_set(&self) -> PluginSet {
        self.0.ready().await.load.set.clone()
    }

    /// Runs the `before_agent_start` hooks, and gives their system prompt if they have one.
    pub(crate) async fn before_prompt(
        &self,
        prompt: &UserMessage,
        system_prompt: &str,
    ) -> Option<String> {
        let (current, system_prompt) = (
            self.0.ready().await,
            Some(system_prompt).filter(|text| !text.is_empty()),
        );
        current
            .adapters
            .hooks
            .as_ref()?
            .before_agent_start(prompt, system_prompt)
            .await
    }

    /// Sends `request` through the hooks to `own`, or else to the plugin that provides its model.
    pub(crate) fn send_request(
        &self,
        own: Option<Arc<dyn Provider>>,
        request: Request,
    ) -> AssistantMessageEventStream {
        let of_plugin = || self.0.current().adapters.provider(&request.model.provider);
        stream::send(&self.0, own.or_else(of_plugin), request)
    }

    /// Why the plugins block `call`, if they do.
    pub(crate) async fn refusal(
        &self,
        call: CalledTool<'_>,
        signal: &CancellationToken,
    ) -> Option<String> {
        self.current_plugins().refusal(call, signal).await
    }

    /// What the plugins' transforms change in the result of `call`.
    pub(crate) async fn transform(
        &self,
        call: CalledTool<'_>,
        result: &AgentToolResult,
        is_error: bool,
        signal: &CancellationToken,
    ) -> Option<AfterToolCallResult> {
        let plugins = self.started_plugin_set().await;
        transform_result(plugins.snapshot()?, call, result, is_error, signal).await
    }

    /// Sends `AgentSettled`, and waits for its handlers.
    pub(crate) async fn announce_settled(&self) {
        if let Some(emitter) = &self.0.ready().await.adapters.emitter {
            emitter.settled().await;
        }
    }

    /// Sends `ModelSelect`, and waits for its handlers.
    pub(crate) async fn announce_model(&self, model: &Model) {
        if let Some(emitter) = &self.0.current().adapters.emitter {
            emitter.model_selected(model).await;
        }
    }
}

impl ExtensionHostBuilder {
    /// The host whose plugins this builder instantiates, if it does that.
    pub(crate) fn parent(&self) -> Option<&ExtensionHost> {
        self.parent.as_ref()
    }
}
