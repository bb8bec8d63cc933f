//! A request from the agent loop: through the hooks, to a provider, and its events back.
//!
//! The loop wants its stream at once, and hooks block. So the work is a task of its own.

use std::sync::Arc;

use futures::FutureExt;
use rpi_agent::tool_execution_scope::track_background_tool;
use rpi_ai::event_stream::{
    create_assistant_message_event_stream, create_assistant_message_event_stream_with_cancellation,
};
use rpi_ai::{
    AssistantMessage, AssistantMessageEvent, AssistantMessageEventStream,
    AssistantMessageEventStreamProducer, Context, ErrorReason, Model, Provider, ProviderHooks,
    SimpleStreamOptions, StopReason,
};
use tokio::task::spawn_blocking;

use super::Shared;
use super::generation::Generation;

pub(super) fn request(
    host: &Shared,
    others: &[Arc<dyn Provider>],
    model: &Model,
    context: &Context,
    options: &SimpleStreamOptions,
) -> AssistantMessageEventStream {
    let generation = host.current();
    let other = || {
        others
            .iter()
            .find(|other| other.id() == model.provider)
            .cloned()
    };
    let Some(provider) = generation.provider(&model.provider).or_else(other) else {
        return no_provider(model, &model.provider);
    };
    let (mut producer, events) =
        create_assistant_message_event_stream_with_cancellation(&options.signal);
    let signal = producer.cancellation_token();
    let request = Request {
        model: model.clone(),
        context: context.clone(),
        options: SimpleStreamOptions {
            signal: signal.clone(),
            ..options.clone()
        },
    };
    let model = model.clone();
    let tracked = track_background_tool();
    host.runtime.spawn(async move {
        let _tracked = tracked;
        let relayed =
            signal.run_until_cancelled(relay(generation, provider, request, &mut producer));
        // On a cancelled stream, the producer turns any terminal event into `Aborted`.
        let terminal = relayed.await.flatten();
        let unanswered = || failure(&model, "the provider gave no final message".into());
        producer.push(terminal.unwrap_or_else(unanswered)).await;
    });
    events
}

struct Request {
    model: Model,
    context: Context,
    options: SimpleStreamOptions,
}

impl Request {
    fn through(mut self, generation: &Generation) -> Self {
        if let Some(hooks) = &generation.hooks {
            if let Some(patch) = hooks.transform_context(&self.model, &self.context) {
                patch.apply(&mut self.context);
            }
            if let Some(patch) = hooks.before_request(&self.model, &self.context, &self.options) {
                patch.apply(&mut self.options);
            }
        }
        self
    }
}

/// Passes on every event but the terminal one, which it gives.
async fn relay(
    generation: Arc<Generation>,
    provider: Arc<dyn Provider>,
    request: Request,
    producer: &mut AssistantMessageEventStreamProducer,
) -> Option<AssistantMessageEvent> {
    let for_hooks = Arc::clone(&generation);
    let Request {
        model,
        context,
        options,
    } = spawn_blocking(move || request.through(&for_hooks))
        .await
        .ok()?;
    let mut events = provider.stream_simple(&model, &context, &options).await;
    drop(context);
    loop {
        let event = events.next().await?;
        if event.is_terminal() {
            let announce = move || {
                if let Some(hooks) = &generation.hooks {
                    hooks.after_response(&model, event.partial());
                }
                event
            };
            return spawn_blocking(announce).await.ok();
        }
        producer.push(event).await;
    }
}

pub(super) fn no_provider(model: &Model, id: &str) -> AssistantMessageEventStream {
    let (mut producer, events) = create_assistant_message_event_stream();
    let text = format!("there is no provider `{id}`; load the plugin that has it");
    // A terminal event never waits.
    producer.push(failure(model, text)).now_or_never();
    events
}

fn failure(model: &Model, text: String) -> AssistantMessageEvent {
    let Model {
        api, provider, id, ..
    } = model.clone();
    AssistantMessageEvent::Error {
        reason: ErrorReason::Error,
        error: AssistantMessage::terminal(api, provider, id, StopReason::Error, text, 0),
    }
}
