//! The agent's events, with and without a subscriber.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use futures::future::BoxFuture;
use rpi_agent::{AgentEmitter, AgentEvent, AgentMessage};
use rpi_ai::{Api, AssistantMessage, AssistantMessageEvent, Content};
use rpi_extensions::{ExtensionEmitter, ExtensionRegistry, PluginKeepalive};

use crate::Group;
use crate::fixture::{Fixture, lines};

const DELTA: &str = "0123456789abcde ";

struct Discard;

impl AgentEmitter for Discard {
    fn emit(&self, _: AgentEvent) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }
}

pub(crate) fn benchmarks(group: &mut Group<'_>, fixture: &Fixture) {
    let partial = Arc::new(message(DELTA.into()));
    let delta = || AgentEvent::MessageUpdate {
        message_id: None,
        message: Arc::clone(&partial),
        assistant_message_event: AssistantMessageEvent::TextDelta {
            content_index: 0,
            delta: DELTA.into(),
            partial: Arc::clone(&partial),
        },
    };
    let long = message(lines(100_000));

    let no_handlers = Arc::new(ExtensionRegistry::new().snapshot());
    let unheard = ExtensionEmitter::new(no_handlers, PluginKeepalive::empty());
    for (name, emitter) in [
        ("unheard", &unheard as &dyn AgentEmitter),
        ("discarded", &Discard),
    ] {
        let emitter = black_box(emitter);
        fixture.bench(group, &format!("{name}_delta"), async || {
            emitter.emit(delta()).await;
            assert_eq!(Arc::strong_count(&partial), 1, "the event is not kept");
        });
        fixture.bench_part(group, &format!("{name}_message"), async || {
            let event = AgentEvent::MessageEnd {
                message_id: None,
                message: AgentMessage::Assistant(Box::new(long.clone())),
            };
            let start = Instant::now();
            let emitted = futures::poll!(emitter.emit(event));
            let elapsed = start.elapsed();
            assert!(emitted.is_ready(), "there is nobody to wait for");
            elapsed
        });
    }

    let snapshot = fixture.session.snapshot_arc().unwrap();
    let heard = ExtensionEmitter::new(snapshot, fixture.session.keepalive());
    let payload = serde_json::json!({
        "assistantMessageEvent": {"type": "text_delta", "contentIndex": 0, "delta": DELTA},
    });
    let handlers: u64 = std::env::var("BENCH_HANDLERS").map_or(1, |n| n.parse().unwrap());
    fixture.bench_many(group, &format!("heard_delta_{handlers}"), async |times| {
        let start = Instant::now();
        for _ in 0..times {
            heard.emit(delta()).await;
        }
        // This resolves once the handler has had all before it.
        heard.emit(AgentEvent::TurnStart).await;
        let elapsed = start.elapsed();
        let bytes = times * handlers * payload.to_string().len() as u64;
        assert_eq!(fixture.ask("update-bytes").await, bytes);
        elapsed
    });
    fixture.bench_part(group, &format!("heard_message_{handlers}"), async || {
        let event = AgentEvent::MessageEnd {
            message_id: None,
            message: AgentMessage::Assistant(Box::new(long.clone())),
        };
        let start = Instant::now();
        heard.emit(event).await;
        let elapsed = start.elapsed();
        assert!((100_000..110_000).contains(&(fixture.ask("update-bytes").await / handlers)));
        elapsed
    });
}

pub(crate) fn message(text: String) -> AssistantMessage {
    AssistantMessage {
        content: vec![Content::text(text)],
        ..AssistantMessage::empty(Api::Other("bench".into()), "bench", "bench", 0)
    }
}
