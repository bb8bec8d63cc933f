//! Offers a plugin's model provider to an agent.

use std::sync::Arc;

use async_trait::async_trait;
use rpi_agent::tool_execution_scope::track_background_tool;
use rpi_ai::event_stream::create_assistant_message_event_stream_with_cancellation;
use rpi_ai::{AssistantMessageEventStream, Context, Model, Provider, SimpleStreamOptions};
use rpi_ext_base::in_background;
use rpi_ext_registry::seam::Reply;
use rpi_ext_registry::{
    CallError, PluginKeepalive, PluginSet, ProviderCallback, RegisteredProvider, RegistrySnapshot,
    Reporter,
};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::answer::Normaliser;
use crate::reply::{MessageFactory, Running};
use crate::request::{credentials_of, request};
use crate::sender::StreamSender;
use crate::stream::{self, ChunkQueue};

/// A plugin's model provider, one-shot or streaming.
#[derive(Debug)]
pub struct PluggableProvider {
    registered: RegisteredProvider,
    snapshot: Arc<RegistrySnapshot>,
    runtime: Handle,
    _keepalive: Arc<PluginKeepalive>,
}

impl PluggableProvider {
    /// All the providers of `session`. Their streams are served by tasks on `runtime`, which needs its
    /// timers enabled.
    pub fn from_session(session: &PluginSet, runtime: Handle) -> Vec<Arc<dyn Provider>> {
        let Some(snapshot) = session.snapshot_arc() else {
            return Vec::new();
        };
        let provider = |registered: &RegisteredProvider| Self {
            registered: registered.clone(),
            snapshot: Arc::clone(&snapshot),
            runtime: runtime.clone(),
            _keepalive: session.keepalive(),
        };
        snapshot
            .providers()
            .iter()
            .map(|r| Arc::new(provider(r)) as _)
            .collect()
    }
}

/// Runs `call` on another thread. This must be called in the requesting task, because it reads
/// task-local values.
///
/// It does not use `spawn_blocking`, because a runtime waits for those threads when it is dropped.
/// A one-shot request cannot be stopped, so a program could then not quit until the request ended.
fn call_plugin(
    reporter: &Reporter,
    call: impl FnOnce() -> Result<Reply, CallError> + Send + 'static,
) -> Running {
    let (tracked, (returned, running)) = (track_background_tool(), oneshot::channel());
    let caller = tracing::Span::current();
    in_background(move || {
        let _tracked = tracked;
        let _ = returned.send(caller.in_scope(call));
    });
    reporter.check_for_thread_shortage();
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
        let messages = MessageFactory {
            api: model.api.clone(),
            provider: self.id().to_owned(),
            model: model.id.clone(),
        };
        let mut sender = StreamSender {
            start: std::time::Instant::now(),
            producer,
            messages,
            normaliser: Normaliser::new(context),
            credentials: credentials_of(model, options),
            plugin: Arc::clone(self.registered.site().plugin()),
        };
        if !self.snapshot.is_active() {
            let stale = "extensions provider registry is stale (session swapped/reloaded)";
            sender.end(sender.messages.failure(stale));
            return events;
        }

        let request = request(model, context, options);
        let reporter = self.registered.site().plugin().reporter();
        match self.registered.callback().clone() {
            ProviderCallback::OneShot(callback) => {
                let abandoned = cancelled.clone();
                let running = call_plugin(reporter, move || callback.call(&request, &abandoned));
                self.runtime.spawn(async move {
                    let message = match cancelled.run_until_cancelled(running).await {
                        Some(returned) => sender.messages.message(returned, "returned"),
                        None => sender.messages.cancelled(),
                    };
                    sender.end(message);
                });
            }
            ProviderCallback::Streaming(callback) => {
                let (queue, sink) = ChunkQueue::new(cancelled.child_token(), reporter.clone());
                let running = call_plugin(reporter, move || callback.call(&request, sink));
                let api = serde_json::from_value(self.registered.api_style.as_str().into());
                let api = api.expect("any text names an API");
                self.runtime
                    .spawn(stream::forward(queue, running, sender, api));
            }
        }
        events
    }
}
