use std::sync::Arc;

use async_trait::async_trait;
use rpi_agent::tool_execution_scope::track_background_tool;
use rpi_ai::event_stream::create_assistant_message_event_stream_with_cancellation;
use rpi_ai::{AssistantMessageEventStream, Context, Model, Provider, SimpleStreamOptions};
use rpi_ext_base::in_background;
use rpi_ext_registry::seam::Reply;
use rpi_ext_registry::{
    CallError, PluginKeepalive, PluginSet, ProviderCallback, RegisteredProvider, RegistrySnapshot,
};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::outlet::Outlet;
use crate::reply::{Labels, Running};
use crate::request::request;
use crate::stream::{self, ChunkQueue};

/// A plugin's model provider, one-shot or streaming.
#[derive(Debug)]
pub struct PluggableProvider {
    registered: RegisteredProvider,
    snapshot: Arc<RegistrySnapshot>,
    runtime: Handle,
    _session: Arc<PluginKeepalive>,
}

impl PluggableProvider {
    /// All the providers of `session`. Their streams are served by tasks on `runtime`.
    pub fn from_session(session: &PluginSet, runtime: Handle) -> Vec<Arc<dyn Provider>> {
        let Some(snapshot) = session.snapshot_arc() else {
            return Vec::new();
        };
        let provider = |registered: &RegisteredProvider| Self {
            registered: registered.clone(),
            snapshot: Arc::clone(&snapshot),
            runtime: runtime.clone(),
            _session: session.keepalive(),
        };
        snapshot
            .providers()
            .iter()
            .map(|r| Arc::new(provider(r)) as _)
            .collect()
    }
}

/// Must be called in the requesting task, for its task-locals.
///
/// Not on `spawn_blocking`: a runtime waits for those when it is dropped, and a one-shot request
/// cannot be stopped. A program could then not quit until the request ended.
fn call_plugin(call: impl FnOnce() -> Result<Reply, CallError> + Send + 'static) -> Running {
    let (tracked, (returned, running)) = (track_background_tool(), oneshot::channel());
    in_background(move || {
        let _tracked = tracked;
        let _ = returned.send(call());
    });
    running
}

#[async_trait]
impl Provider for PluggableProvider {
    fn id(&self) -> &str {
        &self.registered.provider_id
    }

    fn models(&self) -> &[Model] {
        self.registered
            .manifest()
            .map_or(&[], |manifest| &manifest.models)
    }

    async fn stream_simple(
        &self,
        model: &Model,
        context: &Context,
        options: &SimpleStreamOptions,
    ) -> AssistantMessageEventStream {
        let (producer, events) =
            create_assistant_message_event_stream_with_cancellation(&options.signal);
        let cancelled = producer.cancellation_token();
        let labels = Labels {
            api: model.api.clone(),
            provider: self.id().to_owned(),
            model: model.id.clone(),
        };
        let mut outlet = Outlet { producer, labels };
        if !self.snapshot.is_active() {
            let stale = "extensions provider registry is stale (session swapped/reloaded)";
            outlet.end(outlet.labels.failure(stale));
            return events;
        }

        let request = request(model, context, options);
        match self.registered.callback().clone() {
            ProviderCallback::OneShot(callback) => {
                let abandoned = cancelled.clone();
                let running = call_plugin(move || callback.call(&request, &abandoned));
                self.runtime.spawn(async move {
                    let message = match cancelled.run_until_cancelled(running).await {
                        Some(returned) => outlet.labels.message(returned, "returned"),
                        None => outlet.labels.cancelled(),
                    };
                    outlet.end(message);
                });
            }
            ProviderCallback::Streaming(callback) => {
                let reporter = self.registered.site().plugin().reporter().clone();
                let (queue, sink) = ChunkQueue::new(cancelled.child_token(), reporter);
                let running = call_plugin(move || callback.call(&request, sink));
                let api = serde_json::from_value(self.registered.api_style.as_str().into());
                let api = api.expect("any text names an API");
                self.runtime
                    .spawn(stream::forward(queue, running, outlet, api));
            }
        }
        events
    }
}
