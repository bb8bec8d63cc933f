//! Messages and runs that plugins add, and cancelling them.

use futures::StreamExt;
use rpi_extensions::{RunOutcome, SessionError, SessionEvent};
use rpi_plugin_sdk::EventTag;
use serde_json::{Value, json};

use super::{ABORT, STOP_ROUND, act, action, open, play, replies, spawn_prompt};
use crate::fixture::{Fixture, assert_says, on};

tests!(
    each_kind_of_message_arrives_in_its_place,
    a_command_starts_a_run_and_gets_its_outcome,
    a_run_asked_for_during_another_follows_it,
    a_plugins_own_thread_starts_a_run,
    a_bad_message_is_refused,
    cancelling_ends_the_run_and_leaves_a_usable_history,
    a_plugin_aborts_or_stops_the_run,
);

fn send(text: &str, options: Value) -> Value {
    action("SendMessage", json!({"text": text, "options": options}))
}

async fn each_kind_of_message_arrives_in_its_place(fixture: &Fixture) {
    let (session, script) = open(fixture, json!([])).await;
    let custom = json!({"message": {"customType": "note", "content": "while idle"}});
    assert_eq!(
        act(fixture, &session, "SendMessage", custom).await.unwrap()["status"],
        "appended"
    );
    script.calls(
        "a",
        json!([
            send("with the next prompt", json!({"deliverAs": "nextTurn"})),
            send("follow-up", json!({"deliverAs": "followUp"})),
            send("steering", json!({})),
            send("context", json!({"triggerTurn": false})),
        ]),
    );
    session.prompt("first").await.unwrap();
    session.prompt("second").await.unwrap();

    assert_eq!(
        script.messages(3),
        [
            "user: while idle",
            "user: first",
            "assistant: a",
            "toolResult: ok",
            "user: context",
            "user: steering",
            "assistant: finished",
            "user: follow-up",
            "assistant: finished",
            "user: with the next prompt",
            "user: second",
        ]
    );
    assert_eq!(script.messages(1), script.messages(3)[..6]);
    let entries = session.entries();
    for (reply, text) in replies(fixture).into_iter().zip([
        "while idle",
        "next prompt",
        "follow-up",
        "steering",
        "context",
    ]) {
        let id = reply.unwrap()["entryId"].take();
        assert_says(json!(entries.iter().find(|entry| entry.id == id)), &[text]);
    }
}

async fn a_command_starts_a_run_and_gets_its_outcome(fixture: &Fixture) {
    let (session, script) = open(fixture, json!([])).await;
    script.calls("a", json!([])).says("planned");
    let run = act(
        fixture,
        &session,
        "SendUserMessage",
        json!({"text": "plan"}),
    )
    .await
    .unwrap();
    let leaf = session.entries().pop().unwrap().id;
    assert_eq!(
        run,
        json!({"status": "completed", "text": "planned", "leafId": leaf, "finalEntryId": leaf})
    );
}

async fn a_run_asked_for_during_another_follows_it(fixture: &Fixture) {
    let ask = |text| action("SendUserMessage", json!({"text": text}));
    let once = json!([
        "count",
        ["recall", "$count"],
        ["if_last", "1", [ask("from AgentSettled")]]
    ]);
    let handlers = [
        on(EventTag::SessionStart, json!([ask("from SessionStart")])),
        on(EventTag::AgentSettled, once),
    ];
    let (session, script) = open(fixture, json!(handlers)).await;
    script.calls("a", json!([ask("from a tool")]));
    session.start_plugins().await.unwrap();
    session.settled().await;

    let mut prompts = script.messages(script.requests().len() - 1);
    prompts.retain(|message| message.starts_with("user"));
    assert_eq!(
        prompts,
        [
            "user: from SessionStart",
            "user: from a tool",
            "user: from AgentSettled"
        ]
    );
    assert!(
        replies(fixture)
            .into_iter()
            .all(|reply| reply.unwrap()["status"] == "queued")
    );
}

async fn a_plugins_own_thread_starts_a_run(fixture: &Fixture) {
    let (session, script) = open(fixture, json!([])).await;
    let mut events = session.events();
    script.says("working");
    let later = json!([
        ["wait", "go"],
        action("SendUserMessage", json!({"text": "work"}))
    ]);
    play(&session, json!([["thread", later]])).await;
    fixture.journal.open("go");
    fixture.journal.sees("reply").await;
    session.close().await;

    let mut outcomes = Vec::new();
    while let Some(event) = events.next().await {
        if let SessionEvent::RunEnded(run) = event {
            outcomes.push(run.outcome);
        }
    }
    assert_eq!(outcomes, [RunOutcome::Completed("working".into())]);
}

async fn a_bad_message_is_refused(fixture: &Fixture) {
    let (session, _) = open(fixture, json!([])).await;
    for (args, why) in [
        (json!({}), "string `text`"),
        (json!({"text": " "}), "empty"),
        (json!({"text": "x", "deliverAs": "post"}), "`post`"),
        (
            json!({"text": "x", "triggerTurn": true, "options": {}}),
            "not in both",
        ),
        (json!({"message": {"kind": "user"}}), "invalid message"),
    ] {
        assert_says(
            act(fixture, &session, "SendMessage", args)
                .await
                .unwrap_err(),
            &[why],
        );
    }
    let flood = json!(["action", "SendMessage", {"text": "x", "deliverAs": "nextTurn"}]);
    play(
        &session,
        json!([["repeat", 1025, [flood]], ["note", "last $last"]]),
    )
    .await;
    assert_says(
        fixture.journal.sees("last").await,
        &["1024 messages are already waiting"],
    );
    assert_eq!(session.messages(), []);
}

async fn cancelling_ends_the_run_and_leaves_a_usable_history(fixture: &Fixture) {
    let (session, script) = open(fixture, json!([])).await;
    script.calls(
        "a",
        json!([
            action("SendUserMessage", json!({"text": "queued"})),
            ["wait", "never"]
        ]),
    );
    let run = spawn_prompt(&session, "first");
    fixture.journal.sees("waiting at never").await;
    session.cancel();
    assert!(matches!(run.await.unwrap(), Err(SessionError::Cancelled)));
    session.settled().await;

    assert_eq!(session.prompt("second").await.unwrap(), "finished");
    let roles: Vec<_> = script
        .messages(1)
        .iter()
        .map(|message| message.split(':').next().unwrap().to_owned())
        .collect();
    assert_eq!(roles, ["user", "assistant", "toolResult", "user"]);
}

async fn a_plugin_aborts_or_stops_the_run(fixture: &Fixture) {
    let (session, script) = open(fixture, json!([])).await;
    let idle = act(fixture, &session, ABORT, json!({})).await;
    assert_eq!(
        idle,
        Ok(json!({"aborted": false, "runId": null, "steer": [], "followUp": []}))
    );

    script.calls("a", json!([action(STOP_ROUND, json!({}))]));
    session.prompt("stop").await.unwrap();
    assert_eq!(script.requests().len(), 1);

    script.calls(
        "a",
        json!([send("dropped", json!({})), action(ABORT, json!({}))]),
    );
    assert!(matches!(
        session.prompt("abort").await,
        Err(SessionError::Cancelled)
    ));
    fixture.journal.sees(r#""aborted":true"#).await;
    assert_eq!(
        replies(fixture).pop().unwrap().unwrap()["steer"],
        json!([{"text": "dropped", "images": []}])
    );
}
