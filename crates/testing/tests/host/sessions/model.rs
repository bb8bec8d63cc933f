//! A model with a context window and prices, which can fail as real ones do.

use std::sync::Arc;

use parking_lot::Mutex;
use rpi_ai::{Api, AssistantMessage, Content, InputModality, Model, StopReason};
use rpi_extensions::{AgentSessionBuilder, FakePlugin, SessionEvent};
use serde_json::{Value, json};

use super::{registration, tool_arguments};
use crate::fixture::Fixture;

pub(super) const WINDOW: u64 = 8000;

/// The model `rig/m`, which takes a dollar for each answer.
pub(super) fn model() -> Model {
    let mut model = Model::new("m", "m", Api::Other("rig".into()), "rig", "");
    model.context_window = WINDOW;
    model.input.push(InputModality::Image);
    model.cost.rates.output = 1e6;
    model
}

pub(super) fn says(text: &str) -> AssistantMessage {
    let mut answer = AssistantMessage::empty(model().api, "rig", "m", 0);
    answer.content = vec![Content::text(text)];
    answer.stop_reason = StopReason::Stop;
    answer.usage.output = 1;
    answer
}

/// A call of the probe's tool `a`, which plays `steps`.
pub(super) fn calls(steps: Value) -> AssistantMessage {
    AssistantMessage {
        content: vec![Content::tool_call("call", "a", tool_arguments(steps))],
        stop_reason: StopReason::ToolUse,
        ..says("")
    }
}

/// A call of the probe's tool `a`, whose result is `text`.
pub(super) fn call_for(id: &str, text: &str) -> Content {
    Content::tool_call(id, "a", json!({"polls": [[["done", text]]]}))
}

pub(super) fn fetches(text: &str) -> AssistantMessage {
    AssistantMessage {
        content: vec![call_for("call", text)],
        ..calls(json!([]))
    }
}

pub(super) fn fails(error: &str) -> AssistantMessage {
    AssistantMessage::terminal(model().api, "rig", "m", StopReason::Error, error, 0)
}

pub(super) fn wants_summary(request: &str) -> bool {
    request.contains("<transcript>")
}

/// What a session has sent to its model and to its embedder.
#[derive(Clone, Default)]
pub(super) struct Seen {
    requests: Arc<Mutex<Vec<String>>>,
    events: Arc<Mutex<Vec<SessionEvent>>>,
}

impl Seen {
    /// The context of each request, as JSON.
    pub(super) fn requests(&self) -> Vec<String> {
        self.requests.lock().clone()
    }

    pub(super) fn last_request(&self) -> String {
        self.requests().pop().unwrap()
    }

    pub(super) fn events<T>(&self, pick: impl Fn(&SessionEvent) -> Option<T>) -> Vec<T> {
        self.events.lock().iter().filter_map(pick).collect()
    }
}

/// A session on the probe and `model`. `answer` gets each request, and its number from 0.
pub(super) fn on_model(
    fixture: &Fixture,
    model: Model,
    more: Value,
    answer: impl Fn(&str, usize) -> AssistantMessage + Send + Sync + 'static,
) -> (AgentSessionBuilder, Seen) {
    let seen = Seen::default();
    let Seen { requests, events } = seen.clone();
    let fake = FakePlugin::new("rig").provider(model, move |request| {
        let context = request["context"].to_string();
        let number = requests.lock().len();
        requests.lock().push(context.clone());
        answer(&context, number)
    });
    let builder = fixture.with(registration(more)).fake(fake).agent("rig/m");
    let builder = builder
        .retry_delay(Default::default(), Default::default())
        .on_event(move |event| events.lock().push(event.clone()));
    (builder, seen)
}

pub(super) fn rig(
    fixture: &Fixture,
    answer: impl Fn(&str, usize) -> AssistantMessage + Send + Sync + 'static,
) -> (AgentSessionBuilder, Seen) {
    on_model(fixture, model(), json!([]), answer)
}
