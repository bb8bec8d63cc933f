//! Hooks that change a request or its system prompt.

use std::collections::BTreeMap;

use rpi_ai::{Context, Message, SimpleStreamOptions, UserMessage};
use rpi_extensions::ExtensionHost;
use rpi_plugin_sdk::EventTag::*;
use serde_json::{Value, json};
use testing::final_message;

use crate::fixture::{Fixture, assert_says, model, on};

tests!(
    patches_apply_in_order_and_only_the_provider_sees_credentials,
    a_bad_patch_is_refused_whole,
    no_key_is_written_twice,
    the_system_prompt_is_asked_for_once_for_each_prompt,
    a_stuck_hook_does_not_hold_a_cancelled_request,
);

async fn load(fixture: &Fixture, hooks: &[Value]) -> ExtensionHost {
    let provider = json!([
        "provider",
        "once",
        [
            ["note", "request $input"],
            ["out", final_message(json!([]), "stop")]
        ]
    ]);
    fixture.load([&[provider], hooks].concat().into()).await
}

fn prompt(timestamp: i64) -> Context {
    let messages = vec![Message::User(UserMessage::new("hello", timestamp))];
    Context {
        system_prompt: Some("original".into()),
        messages,
        ..Context::default()
    }
}

/// What the provider got.
async fn send(
    fixture: &Fixture,
    host: &ExtensionHost,
    context: Context,
    options: &SimpleStreamOptions,
) -> Value {
    host.stream_fn(vec![])(&model("once"), &context, options)
        .result()
        .await
        .unwrap();
    fixture
        .journal
        .starting_with("request ")
        .pop()
        .unwrap()
        .parse()
        .unwrap()
}

async fn no_key_is_written_twice(fixture: &Fixture) {
    let observer = on(BeforeProviderRequest, json!([["note", "seen $input"]]));
    let host = load(fixture, &[observer]).await;
    let mut context = prompt(1);
    let text = json!([{"type": "text", "text": "hi"}]);
    let result = json!({
        "role": "toolResult", "toolCallId": "1", "toolName": "t", "content": text,
        "isError": false, "timestamp": 2,
    });
    for message in [final_message(text, "stop"), result] {
        context
            .messages
            .push(serde_json::from_value(message).unwrap());
    }
    let tool = json!({"name": "t", "description": "", "parameters": {"type": "object"}});
    context.tools.push(serde_json::from_value(tool).unwrap());

    let sent = send(fixture, &host, context.clone(), &Default::default()).await;
    assert_eq!(sent["context"], json!(context));
    for prefix in ["request ", "seen "] {
        let text = fixture.journal.starting_with(prefix).pop().unwrap();
        assert_eq!(text.matches(r#""role":"#).count(), 3, "{text}");
    }
}

async fn patches_apply_in_order_and_only_the_provider_sees_credentials(fixture: &Fixture) {
    let first = json!({
        "temperature": 0.5, "maxTokens": 9, "timeoutMs": 1000, "streamIdleTimeoutMs": 0, "maxRetries": 2,
        "maxRetryDelayMs": 30, "cacheRetention": "Long", "sessionId": null,
        "metadata": {"team": "a"}, "headers": {"x-new": "1", "x-old": null},
    });
    let hooks = [
        on(BeforeProviderRequest, json!([["patch", first]])),
        on(
            BeforeProviderRequest,
            json!([["note", "seen $input"], ["patch", {"temperature": 0.25}]]),
        ),
        on(
            BeforeProviderHeaders,
            json!([["note", "seen $input"], ["patch", "$input"], ["patch", {"headers": {"x-last": "2"}}]]),
        ),
        on(AfterProviderResponse, json!([["note", "response $input"]])),
    ];
    let headers =
        [("Authorization", "Bearer secret"), ("x-old", "0")].map(|(k, v)| (k.into(), v.into()));
    let options = SimpleStreamOptions {
        api_key: Some("secret".into()),
        session_id: Some("s".into()),
        headers: Some(BTreeMap::from(headers)),
        ..Default::default()
    };
    let got = send(fixture, &load(fixture, &hooks).await, prompt(1), &options).await;
    let expected = json!({
        "apiKey": "secret", "temperature": 0.25, "maxTokens": 9, "timeoutMs": 1000, "streamIdleTimeoutMs": 0,
        "maxRetries": 2, "maxRetryDelayMs": 30, "cacheRetention": "Long", "sessionId": null,
        "metadata": {"team": "a"}, "headers": {"Authorization": "Bearer secret", "x-new": "1", "x-last": "2"},
        "reasoning": null, "thinkingBudgets": null,
    });
    assert_eq!(got["options"], expected);
    let seen = fixture.journal.starting_with("seen ").concat();
    assert_says(
        &seen,
        &[
            r#""apiKey":null"#,
            r#""Authorization":"<redacted>""#,
            "x-new",
        ],
    );
    assert!(!seen.contains("secret"), "{seen}");
    assert_says(
        &fixture.journal.starting_with("response ")[0],
        &[r#""provider":"once""#],
    );
}

async fn a_bad_patch_is_refused_whole(fixture: &Fixture) {
    let bad = [
        json!("{"),
        json!({"maxTokens": 1, "apiKey": "mine"}),
        json!({"headers": {"a": "b\r\nc: d"}}),
        json!({"maxTokens": -1}),
    ];
    let steps = bad
        .iter()
        .flat_map(|patch| [json!(["patch", patch]), json!(["note", "status $last"])]);
    let host = load(fixture, &[on(BeforeProviderRequest, steps.collect())]).await;
    let got = send(fixture, &host, prompt(1), &Default::default()).await;
    assert!(
        ["maxTokens", "apiKey", "headers"]
            .iter()
            .all(|key| got["options"][key].is_null()),
        "{got}"
    );
    assert_eq!(fixture.journal.starting_with("status "), ["1"; 4]);
    assert_eq!(
        fixture
            .warnings
            .starting_with("plugin `libp` sent a bad BeforeProviderRequest patch")
            .len(),
        4
    );
}

async fn the_system_prompt_is_asked_for_once_for_each_prompt(fixture: &Fixture) {
    let hooks = [
        json!(["before_agent_start", ["count", ["out", {"systemPrompt": "version $count"}]]]),
        on(BeforeAgentStart, json!([["note", "envelope $input"]])),
    ];
    let host = load(fixture, &hooks).await;
    for (timestamp, expected) in [(1, "version 1"), (1, "version 1"), (2, "version 2")] {
        assert_eq!(
            send(fixture, &host, prompt(timestamp), &Default::default()).await["context"]["systemPrompt"],
            expected
        );
    }
    let (mut reworded, mut repeated) = (prompt(2), prompt(2));
    reworded.messages = vec![Message::User(UserMessage::new("bye", 2))];
    repeated.messages = [reworded.messages.clone(), reworded.messages.clone()].concat();
    for (context, expected) in [(reworded, "version 3"), (repeated, "version 4")] {
        let request = send(fixture, &host, context, &Default::default()).await;
        assert_eq!(request["context"]["systemPrompt"], expected);
    }
    let envelopes = fixture.journal.starting_with("envelope ");
    assert_eq!(envelopes.len(), 4);
    assert_says(
        &envelopes[0],
        &[
            r#""prompt":"hello""#,
            r#""systemPrompt":"version 1""#,
            r#""name":"rpi""#,
        ],
    );
}

async fn a_stuck_hook_does_not_hold_a_cancelled_request(fixture: &Fixture) {
    let host = load(
        fixture,
        &[on(BeforeProviderRequest, json!([["wait", "never"]]))],
    )
    .await;
    let options = SimpleStreamOptions::default();
    let stream = host.stream_fn(vec![])(&model("once"), &prompt(1), &options);
    fixture.journal.sees("waiting at never").await;
    options.signal.cancel();
    assert_eq!(
        stream.result().await.unwrap().stop_reason,
        rpi_ai::StopReason::Aborted
    );
}
