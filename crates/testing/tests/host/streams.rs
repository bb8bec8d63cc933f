//! Chunks to events.

use std::collections::HashMap;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use rpi_ai::{AssistantMessageEvent as Event, Content, SimpleStreamOptions, StopReason};
use rpi_extensions::ExtensionHost;
use serde_json::{Value, json};
use testing::final_message;

use crate::fixture::{Fixture, ask, assert_says, collect, request};

tests!(
    a_chunk_arrives_before_the_next_is_made,
    every_kind_of_block_is_assembled,
    an_end_that_changes_its_block_leaves_earlier_events_alone,
    a_bad_chunk_is_refused_and_the_stream_goes_on,
    an_index_past_the_limit_ends_the_stream,
    a_long_stream_waits_for_its_consumer_and_loses_nothing,
    the_end_of_a_burst_arrives_with_nothing_after_it,
    a_plugin_that_listens_stops_on_cancellation,
    a_dropped_stream_stops_its_plugin,
    a_plugin_that_does_not_listen_cannot_hold_the_run,
    any_chunks_make_one_well_formed_stream,
);

async fn load(fixture: &Fixture) -> ExtensionHost {
    fixture
        .load(json!([["stream", "flow"], ["command", "do"]]))
        .await
}

fn text(delta: &str) -> Value {
    json!(["emit", {"type": "text_delta", "contentIndex": 0, "delta": delta}])
}

fn finish() -> Value {
    json!(["out", final_message(json!([]), "stop")])
}

async fn events_of(host: &ExtensionHost, chunks: &[Value]) -> Vec<Event> {
    let steps = chunks
        .iter()
        .map(|chunk| json!(["emit", chunk]))
        .chain([finish()]);
    collect(request(host, steps.collect(), &Default::default()).await).await
}

async fn a_chunk_arrives_before_the_next_is_made(fixture: &Fixture) {
    let steps = json!([text("one "), ["wait", "seen"], text("two"), finish()]);
    let mut stream = request(&load(fixture).await, steps, &Default::default()).await;
    assert!(matches!(stream.next().await, Some(Event::Start { .. })));
    let first = stream.next().await.unwrap();
    fixture.journal.open("seen");
    let rest = collect(stream).await;
    assert_eq!(first.partial().content, [Content::text("one ")]);
    assert_eq!(rest[0].partial().content, [Content::text("one two")]);
    assert!(matches!(rest[1..], [Event::Done { .. }]));
}

async fn every_kind_of_block_is_assembled(fixture: &Fixture) {
    let chunks = [
        json!({"type": "thinking_start"}),
        json!({"type": "thinking_delta", "delta": "hm"}),
        json!({"type": "thinking_end"}),
        json!({"type": "usage", "usage": {"input": 3, "output": 5}}),
        json!({"type": "toolcall_start", "contentIndex": 2, "id": "c", "name": "t"}),
        json!({"type": "toolcall_delta", "contentIndex": 2, "delta": r#"{"path":"a"#}),
        json!({"type": "text_end", "contentIndex": 1, "content": "said"}),
        json!({"type": "toolcall_delta", "contentIndex": 2, "delta": r#"b"}"#}),
        json!({"type": "toolcall_end", "contentIndex": 2}),
    ];
    let events = events_of(&load(fixture).await, &chunks).await;
    let types: Vec<_> = events.iter().map(Event::type_tag).collect();
    assert_eq!(
        types.join(" "),
        "start thinking_start thinking_delta thinking_end toolcall_start toolcall_delta text_end toolcall_delta toolcall_end done"
    );
    assert_eq!(
        json!(events[5].partial().content[2])["arguments"],
        json!({"path": "a"})
    );
    let Event::ToolCallEnd {
        tool_call, partial, ..
    } = &events[8]
    else {
        panic!()
    };
    assert_eq!(
        (&*tool_call.name, &tool_call.arguments),
        ("t", &json!({"path": "ab"}))
    );
    assert_eq!(
        partial.content[..2],
        [Content::thinking("hm"), Content::text("said")]
    );
    assert_eq!((partial.usage.input, partial.usage.output), (3, 5));
}

async fn an_end_that_changes_its_block_leaves_earlier_events_alone(fixture: &Fixture) {
    let chunks = [
        json!({"type": "thinking_delta", "delta": "hm"}),
        json!({"type": "thinking_end", "content": "hm", "redacted": true}),
        json!({"type": "thinking_end", "content": "oh"}),
    ];
    let events = events_of(&load(fixture).await, &chunks).await;
    let block = |event: &Event| match &event.partial().content[0] {
        Content::Thinking(block) => format!("{} {}", block.thinking, block.redacted),
        other => panic!("{other:?}"),
    };
    assert_eq!(
        Vec::from_iter(events[1..4].iter().map(block)),
        ["hm false", "hm true", "oh false"]
    );
}

async fn a_bad_chunk_is_refused_and_the_stream_goes_on(fixture: &Fixture) {
    let host = load(fixture).await;
    let chunks = [
        json!("{"),
        json!([]),
        json!(r#"{"type":"text_delta","type":"text_delta","contentIndex":0,"delta":"a"}"#),
        json!({}),
        json!({"type": "new"}),
        json!({"type": "thinking_start"}),
        text("wrong kind")[1].clone(),
    ];
    let steps = chunks
        .iter()
        .flat_map(|chunk| [json!(["emit", chunk]), json!(["note", "$last"])]);
    let events = collect(
        request(
            &host,
            steps.chain([finish()]).collect(),
            &Default::default(),
        )
        .await,
    )
    .await;
    assert_eq!(
        events.iter().map(Event::type_tag).collect::<Vec<_>>(),
        ["start", "thinking_start", "done"]
    );
    assert_eq!(fixture.journal.lines(), ["1", "1", "1", "0", "0", "0", "0"]);
    assert_eq!(
        fixture
            .warnings
            .starting_with("plugin `libp` streamed a bad chunk")
            .len(),
        1
    );
    assert_eq!(ask(&host, "$unfreed").await, 0);
}

async fn an_index_past_the_limit_ends_the_stream(fixture: &Fixture) {
    let host = load(fixture).await;
    let last = async |index: u64| {
        events_of(
            &host,
            &[json!({"type": "text_start", "contentIndex": index})],
        )
        .await
        .pop()
        .unwrap()
    };
    assert!(matches!(last(4095).await, Event::Done { .. }));
    for index in [4096, u64::MAX] {
        assert_says(
            last(index).await.partial().error_message.as_ref().unwrap(),
            &["limit of 4096"],
        );
    }
}

async fn a_long_stream_waits_for_its_consumer_and_loses_nothing(fixture: &Fixture) {
    const ROUNDS: usize = 10_000;
    let host = load(fixture).await;
    // Without this between them, the queue could merge the whole stream into a few chunks.
    let divider = json!(["emit", {"type": "start"}]);
    let round = json!([text("$round"), text(","), divider, "count"]);
    let steps = json!([["repeat", ROUNDS, round], finish()]);
    let mut stream = request(&host, steps, &Default::default()).await;
    let (mut received, mut commas, mut lead) = (String::new(), 0, 0);
    while let Some(event) = stream.next().await {
        if let Event::TextDelta { delta, .. } = event {
            commas += delta.matches(',').count();
            received += &delta;
            lead = lead.max(ask(&host, "$count").await as usize + 1 - commas);
        }
    }
    assert_eq!(
        received,
        (0..ROUNDS)
            .map(|round| format!("{round},"))
            .collect::<String>()
    );
    assert!(lead < ROUNDS / 2, "the plugin was {lead} rounds ahead");
}

async fn the_end_of_a_burst_arrives_with_nothing_after_it(fixture: &Fixture) {
    const DELTAS: usize = 300;
    // Only the deltas of a long stream gather.
    let (long, pauses) = ("x".repeat(100_000), ["a", "b", "c", "d"]);
    let burst = json!(["repeat", DELTAS, [text(".")]]);
    let bursts = pauses
        .iter()
        .flat_map(|it| [burst.clone(), json!(["wait", it])]);
    let steps = [text(&long)].into_iter().chain(bursts).chain([finish()]);
    let mut stream = request(&load(fixture).await, steps.collect(), &Default::default()).await;
    let mut expected = long;
    for pause in pauses {
        expected += &".".repeat(DELTAS);
        while stream.next().await.unwrap().partial().content != [Content::text(&expected)] {}
        fixture.journal.open(pause);
    }
    assert!(matches!(collect(stream).await[..], [Event::Done { .. }]));
}

fn listens() -> Value {
    let ask = |step| [step, json!(["note", "$last"])];
    let questions = [
        json!("await_cancel"),
        json!(["is_cancelled", 0]),
        json!(["is_cancelled", 1]),
        text("more"),
        json!(["emit", {"type": "text_end"}]),
    ];
    let start = [
        json!(["emit", {"type": "usage", "usage": {"output": 2}}]),
        text("so far"),
    ];
    start
        .into_iter()
        .chain(questions.into_iter().flat_map(ask))
        .chain([json!(["note", "stopped"])])
        .collect()
}

async fn a_plugin_that_listens_stops_on_cancellation(fixture: &Fixture) {
    let options = SimpleStreamOptions::default();
    let mut stream = request(&load(fixture).await, listens(), &options).await;
    while !matches!(stream.next().await.unwrap(), Event::TextDelta { .. }) {}
    options.signal.cancel();
    let message = stream.result().await.unwrap();
    assert_eq!(
        (message.stop_reason, message.usage.output),
        (StopReason::Aborted, 2)
    );
    assert_eq!(message.content, [Content::text("so far")]);
    fixture.journal.sees("stopped").await;
    assert_eq!(
        fixture.journal.lines(),
        ["1", "1", "0", "1", "0", "stopped"]
    );
}

async fn a_dropped_stream_stops_its_plugin(fixture: &Fixture) {
    let options = SimpleStreamOptions::default();
    let steps = json!([
        ["repeat", 20_000, [text("nobody reads this")]],
        "await_cancel",
        ["note", "stopped $last"]
    ]);
    let mut stream = request(&load(fixture).await, steps, &options).await;
    stream.next().await.unwrap();
    drop(stream);
    assert_eq!(fixture.journal.sees("stopped").await, "stopped 1");
    assert!(!options.signal.is_cancelled());
}

async fn a_plugin_that_does_not_listen_cannot_hold_the_run(fixture: &Fixture) {
    let options = SimpleStreamOptions::default();
    let stream = request(&load(fixture).await, json!([["wait", "never"]]), &options).await;
    fixture.journal.sees("waiting at never").await;
    options.signal.cancel();
    assert_eq!(
        stream.result().await.unwrap().stop_reason,
        StopReason::Aborted
    );
}

fn any_chunk() -> impl Strategy<Value = Value> {
    let kind = "(text|text|thinking|toolcall)_(start|delta|delta|delta|end)|usage|start|odd";
    let index = prop_oneof![9 => (0..3u8).prop_map(Value::from), 1 => Just(json!(-1)), 1 => Just(json!("x"))];
    let delta =
        prop_oneof![9 => "[a{}\\[\":,é\\\\]{0,6}".prop_map(Value::from), 1 => Just(json!(5))];
    let chunk = (kind, index, delta).prop_map(|(kind, index, delta)| json!({"type": kind, "contentIndex": index, "delta": delta, "usage": delta}));
    prop_oneof![20 => chunk, 1 => "[{}\":a]{0,8}".prop_map(Value::from)]
}

async fn any_chunks_make_one_well_formed_stream(fixture: &Fixture) {
    let (host, mut seeded) = (load(fixture).await, TestRunner::deterministic());
    for case in 0..300 {
        let chunks = prop::collection::vec(any_chunk(), 0..40)
            .new_tree(&mut seeded)
            .unwrap()
            .current();
        let steps = chunks
            .iter()
            .map(|chunk| json!(["emit", chunk]))
            .chain([finish()]);
        let mut stream = request(&host, steps.collect(), &Default::default()).await;
        let (mut texts, mut types, mut held) =
            (HashMap::<usize, String>::new(), Vec::new(), Vec::new());
        while let Some(event) = stream.next().await {
            types.push(event.type_tag());
            match &event {
                Event::TextStart { content_index, .. } => _ = texts.remove(content_index),
                Event::TextDelta {
                    content_index,
                    delta,
                    partial,
                } => {
                    let so_far = texts.entry(*content_index).or_default();
                    *so_far += delta;
                    assert_eq!(
                        partial.content[*content_index],
                        Content::text(&*so_far),
                        "{chunks:?}"
                    );
                    // Snapshots that are let go are reused; those that are held must never change.
                    if (case + types.len()) % 3 == 0 {
                        held.push((partial.clone(), partial.content.clone()));
                    }
                }
                _ => {}
            }
        }
        assert!(
            held.iter().all(|(partial, then)| partial.content == *then),
            "{chunks:?}"
        );
        let ends: Vec<_> = types
            .iter()
            .enumerate()
            .filter(|(_, t)| matches!(**t, "start" | "done" | "error"))
            .collect();
        assert_eq!(
            ends,
            [(0, &"start"), (types.len() - 1, &"done")],
            "{chunks:?}"
        );
    }
}
