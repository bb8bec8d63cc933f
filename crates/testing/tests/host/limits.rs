//! Each stated limit, from both sides.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::FutureExt;
use rpi_agent::AgentEvent;
use rpi_ai::{Context, StopReason};
use rpi_extensions::{Discovery, ExtensionHost};
use rpi_plugin_sdk::EventTag;
use serde_json::{Value, json};
use testing::final_message;

use crate::events::update;
use crate::fixture::{Fixture, assert_says, collect, model, on, outcome, play, request};

const MIB: usize = 1 << 20;

tests!(
    a_big_context_is_ordinary,
    deep_json_is_kept_as_text_or_refused,
    registrations_are_limited,
    mailboxes_are_limited,
);
mod floods {
    use super::*;
    tests!(isolated: a_flood_within_one_poll_is_held_back);
}
mod queues_and_files {
    use super::*;
    tests!(in_process: polling_pauses_for_a_slow_consumer, the_event_queue_is_bounded, a_settings_file_is_limited);
}

async fn a_big_context_is_ordinary(fixture: &Fixture) {
    let reply = json!([
        ["note", "$length"],
        ["out", final_message(json!([]), "stop")]
    ]);
    let host = fixture
        .load(json!([["tool", "t"], ["provider", "once", reply]]))
        .await;
    let context = Context {
        system_prompt: Some("x".repeat(50 * MIB)),
        ..Context::default()
    };
    let stream = host.providers()[0]
        .stream_simple(&model("once"), &context, &Default::default())
        .await;
    assert_eq!(stream.result().await.unwrap().stop_reason, StopReason::Stop);
    assert!(fixture.journal.lines()[0].parse::<usize>().unwrap() > 50 * MIB);

    let past = fixture
        .poll(
            &host,
            "t",
            json!([["done", "x"], ["claim_length", 256 * MIB + 1]]),
        )
        .await;
    assert_says(past.unwrap_err(), &["past the limit of 268435456"]);
}

fn nested(depth: usize) -> String {
    format!("{}0{}", r#"{"a":"#.repeat(depth), "}".repeat(depth))
}

async fn deep_json_is_kept_as_text_or_refused(fixture: &Fixture) {
    let host = fixture
        .load(json!([["tool", "t"], ["command", "do"], ["stream", "s"]]))
        .await;
    for (depth, is_within) in [(100, true), (100_000, false)] {
        let result = format!(r#"{{"content":"parsed","details":{}}}"#, nested(depth));
        let shown = fixture
            .poll(&host, "t", json!([["done", result]]))
            .await
            .unwrap();
        assert_eq!(shown, if is_within { "parsed" } else { &result });

        assert_eq!(
            play(&host, json!([["out", nested(depth)]])).await.is_ok(),
            is_within
        );
        let status = act(
            &host,
            fixture,
            "SetStatus",
            format!(r#"{{"key":"k","more":{}}}"#, nested(depth)).into(),
            1,
        )
        .await;
        assert_says(
            status,
            &[if is_within {
                "0 "
            } else {
                "nested more than 127 deep"
            }],
        );

        let whole = format!(
            r#"{{"type":"toolcall_start","arguments":{}}}"#,
            nested(depth)
        );
        let in_pieces = json!({"type": "toolcall_delta", "contentIndex": 1, "delta": r#"{"a":["#.repeat(depth / 2)});
        let steps = json!([
            ["emit", whole],
            ["emit", in_pieces],
            ["out", final_message(json!([]), "stop")]
        ]);
        let events = collect(request(&host, steps, &Default::default()).await).await;
        assert_eq!(events.len(), if is_within { 4 } else { 3 });
        assert_eq!(events.last().unwrap().type_tag(), "done");
    }
    assert_says(
        fixture.warnings.lines().concat(),
        &["streamed a bad chunk", "recursion limit"],
    );
}

async fn registrations_are_limited(fixture: &Fixture) {
    let steps = json!([
        ["repeat", 10_000, [["tool", "t$round"]]],
        ["note", "$last"],
        ["flag", "more"],
        ["note", "$last"]
    ]);
    let host = fixture.load(steps).await;
    assert_eq!(
        (host.tools().len(), fixture.journal.lines()),
        (10_000, vec!["0".into(), "2".into()])
    );
    assert_says(fixture.warnings.lines().concat(), &["at most 10000"]);
}

/// The last reply to an action that is called `times` times.
async fn act(
    host: &ExtensionHost,
    fixture: &Fixture,
    id: &str,
    arguments: Value,
    times: usize,
) -> String {
    play(
        host,
        json!([
            ["repeat", times, ["count", ["action", id, arguments]]],
            ["note", "$last"]
        ]),
    )
    .await
    .unwrap();
    fixture.journal.lines().pop().unwrap()
}

async fn mailboxes_are_limited(fixture: &Fixture) {
    let host = fixture.load_tools().await;
    host.bridge().ui_dialog_mailbox().attach();
    let sized = |bytes| "x".repeat(bytes);
    let sizes = [
        (
            "SetStatus",
            json!({"key": "k", "value": sized(65_535)}),
            json!({"key": "k", "value": sized(65_536)}),
        ),
        (
            "SetEditorText",
            json!({"text": sized(MIB)}),
            json!({"text": sized(MIB + 1)}),
        ),
    ];
    for (id, within, past) in sizes {
        assert_says(act(&host, fixture, id, within, 1).await, &["0 {"]);
        assert_says(
            act(&host, fixture, id, past, 1).await,
            &["1 {", "limited to"],
        );
    }
    let counts = [
        (
            "UiDialog",
            json!({"requestId": "q$count"}),
            256,
            "256 dialogs are already open",
        ),
        (
            "SetStatus",
            json!({"key": "k$count", "value": "v"}),
            1023,
            "1024 statuses are already set",
        ),
        (
            "SetEditorText",
            json!({"text": ""}),
            1023,
            "1024 edits are already waiting",
        ),
        (
            "UiComponent",
            json!({"op": "register", "id": "c$count"}),
            32,
            "too many components",
        ),
    ];
    for (id, arguments, room, refusal) in counts {
        assert_says(
            act(&host, fixture, id, arguments.clone(), room).await,
            &["0 {"],
        );
        assert_says(
            act(&host, fixture, id, arguments, 1).await,
            &["1 {", refusal],
        );
    }
}

async fn polling_pauses_for_a_slow_consumer(fixture: &Fixture) {
    let host = fixture.load_tools().await;
    let mut polls = vec![json!([["pending", {"$fill": MIB}]]); 30];
    polls.push(json!([["done", "end"]]));
    consume_slowly(fixture, &host, json!({"trace": true, "polls": polls}), 6).await;
}

async fn the_event_queue_is_bounded(fixture: &Fixture) {
    let counts = json!([["if_input", "first", [["wait", "gate"]]], "count"]);
    let host = fixture
        .load(json!([
            ["command", "do"],
            on(EventTag::ToolExecutionUpdate, counts)
        ]))
        .await;
    let emitter = host.emitter();
    emitter.try_emit(update("first"));
    fixture.journal.sees("waiting at gate").await;
    assert!((0..4096).all(|id| emitter.emit(update(id)).now_or_never().is_some()));
    // Dropping this would count as cancelling the run, and the handler would soon be skipped.
    let mut waiting = emitter.emit(update("waits"));
    assert!((&mut waiting).now_or_never().is_none());
    (4097..65_536).for_each(|id| emitter.try_emit(update(id)));
    assert_eq!(fixture.warnings.lines(), [""; 0]);
    (0..10).for_each(|id| emitter.try_emit(update(id)));
    assert_eq!(
        fixture
            .warnings
            .starting_with("plugin `libp` is too slow")
            .len(),
        1
    );

    fixture.journal.open("gate");
    emitter.emit(AgentEvent::TurnStart).await;
    assert_eq!(crate::fixture::ask(&host, "$count").await, 1 + 65_536);
}

async fn a_settings_file_is_limited(fixture: &Fixture) {
    let notes = |bytes: usize| {
        std::fs::write(
            fixture.probes.path().join("settings.json"),
            format!("{{}}{}", " ".repeat(bytes - 2)),
        )
        .unwrap();
        Discovery::new(fixture.probes.path(), fixture.probes.path())
            .sources()
            .notes()
            .iter()
            .map(ToString::to_string)
            .collect::<String>()
    };
    assert_eq!(notes(16 * MIB), "");
    assert_says(notes(16 * MIB + 1), &["settings.json", "16"]);
}

async fn a_flood_within_one_poll_is_held_back(fixture: &Fixture) {
    let host = fixture.load_tools().await;
    let steps =
        json!([["repeat", 30, [["note", "poll"], ["partial", {"$fill": MIB}]]], ["done", "end"]]);
    consume_slowly(fixture, &host, json!({"polls": [steps]}), 8).await;
}

/// Calls the first tool, which notes `poll` for each of the 30 MiB that it sends.
async fn consume_slowly(
    fixture: &Fixture,
    host: &ExtensionHost,
    arguments: Value,
    most_ahead: usize,
) {
    let journal = fixture.journal.clone();
    let delivered = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&delivered);
    let on_update = Arc::new(move |_| {
        let ahead = journal.starting_with("poll").len() - counted.fetch_add(1, Ordering::Relaxed);
        assert!(ahead <= most_ahead, "{ahead} MiB wait for the consumer");
        // Slower than the plugin, without a sleep.
        std::hint::black_box(json!("x".repeat(MIB)).to_string());
    });
    let result = host.tools()[0]
        .execute("id", arguments, Default::default(), on_update)
        .await;
    assert_eq!(
        (outcome(result), fixture.warnings.lines()),
        (Ok("end".into()), vec![])
    );
    assert_eq!(delivered.load(Ordering::Relaxed), 30);
}
