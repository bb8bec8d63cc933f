//! Requests and final messages.

use std::sync::atomic::Ordering;

use rpi_ai::{AssistantMessageEvent, Content, SimpleStreamOptions, StopReason, ThinkingLevel};
use serde_json::{Value, json};
use testing::final_message;

use crate::fixture::{Fixture, ask, assert_says, collect, request, snapshot};

tests!(
    a_one_shot_request_gives_only_its_message,
    a_bad_reply_is_an_error_that_names_the_provider,
    a_one_shot_request_is_cancelled_at_once,
    a_recorded_call_cannot_be_lost,
);

async fn a_one_shot_request_gives_only_its_message(fixture: &Fixture) {
    let reply = final_message(json!([{"type": "text", "text": "hi"}]), "length");
    let host = fixture
        .load(json!([[
            "provider",
            "once",
            [["note", "$input"], ["out", reply]]
        ]]))
        .await;
    let options = SimpleStreamOptions {
        api_key: Some("key".into()),
        reasoning: Some(ThinkingLevel::High),
        ..Default::default()
    };
    let events = collect(request(&host, json!([]), &options).await).await;
    let [AssistantMessageEvent::Done { message, .. }] = events.as_slice() else {
        panic!("{events:?}")
    };
    assert_eq!(
        (&*message.provider, &*message.model, message.stop_reason),
        ("once", "model", StopReason::Length)
    );

    let sent: Value = fixture.journal.lines()[0].parse().unwrap();
    assert_eq!(sent["capabilities"], json!({"recordedToolCalls": 1}));
    assert_eq!(
        [&sent["model"]["id"], &sent["context"]["systemPrompt"]],
        ["model", "[]"]
    );
    assert_eq!(
        ["apiKey", "reasoning", "cacheRetention"].map(|key| &sent["options"][key]),
        ["key", "High", "Short"]
    );
    assert_eq!(sent["options"].as_object().unwrap().len(), 13);
}

async fn a_bad_reply_is_an_error_that_names_the_provider(fixture: &Fixture) {
    let host = fixture
        .load(json!([["stream", "flow"], ["command", "do"]]))
        .await;
    let error = async |steps| {
        request(&host, steps, &Default::default())
            .await
            .result()
            .await
            .unwrap()
            .error_message
            .unwrap()
    };
    assert_eq!(
        error(json!([["out", "x"], ["return", 7]])).await,
        "plugin provider flow streaming request returned error code 7"
    );
    assert_says(
        error(json!([["out", "{}"]])).await,
        &["flow returned unparseable response"],
    );
    assert_says(
        error(json!([["out", "x"], ["claim_length", 1u64 << 40]])).await,
        &["`libp`", "past the limit"],
    );
    assert_eq!(ask(&host, "$unfreed").await, 0);
    snapshot(&host).active_flag().store(false, Ordering::SeqCst);
    assert_says(error(json!([])).await, &["stale"]);
}

async fn a_one_shot_request_is_cancelled_at_once(fixture: &Fixture) {
    let host = fixture
        .load(json!([["provider", "once", [["wait", "never"]]]]))
        .await;
    let options = SimpleStreamOptions::default();
    let stream = request(&host, json!([]), &options).await;
    fixture.journal.sees("waiting at never").await;
    options.signal.cancel();
    assert_eq!(
        stream.result().await.unwrap().stop_reason,
        StopReason::Aborted
    );
}

async fn a_recorded_call_cannot_be_lost(fixture: &Fixture) {
    let host = fixture.load(json!([["stream", "flow"]])).await;
    let streamed = json!({"type": "toolcall_end", "id": "c", "name": "t", "arguments": {}, "recorded": {"ok": 1}});
    let ending_in = async |name: Option<&str>| {
        let calls =
            name.map(|name| json!({"type": "toolCall", "id": "c", "name": name, "arguments": {}}));
        let steps = json!([
            ["emit", streamed],
            ["out", final_message(calls.into_iter().collect(), "tooluse")]
        ]);
        request(&host, steps, &Default::default())
            .await
            .result()
            .await
            .unwrap()
    };
    let kept = ending_in(Some("t")).await;
    assert!(
        matches!(&kept.content[0], Content::ToolCall(call) if call.recorded == Some(json!({"ok": 1})))
    );
    assert_says(
        ending_in(None).await.error_message.unwrap(),
        &["the call is missing"],
    );
    assert_says(
        ending_in(Some("other")).await.error_message.unwrap(),
        &["name or arguments changed"],
    );
}

#[test]
fn a_request_that_never_returns_does_not_keep_its_runtime_from_ending() {
    let fixture = Fixture::new(false);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let host = fixture
            .load(json!([[
                "provider",
                "once",
                [["wait", "never"], ["note", "returned"]]
            ]]))
            .await;
        let _stream = request(&host, json!([]), &Default::default()).await;
        fixture.journal.sees("waiting at never").await;
    });
    assert_eq!(fixture.journal.lines(), ["waiting at never"]);
}
