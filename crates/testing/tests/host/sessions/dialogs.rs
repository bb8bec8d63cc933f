//! Dialogs, statuses and panels.

use std::future::pending;

use futures::StreamExt;
use rpi_extensions::{AgentSession, Answer, Dialog, FakePlugin, ModelChoice};
use rpi_plugin_sdk::EventTag;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::{RELAY_UI_DIALOG, act, action, builder, play, replies};
use crate::fixture::{Fixture, assert_says, on};

tests!(
    a_dialog_is_typed_and_its_answer_reaches_the_plugin,
    cancelling_ends_a_dialog,
    a_relay_takes_questions_but_no_permissions,
    the_id_of_a_blocked_call_can_be_used_again,
    statuses_and_panels_are_streams;
    in_process: a_command_is_called_again_with_each_answer,
);

type Asked = mpsc::UnboundedReceiver<(Dialog, oneshot::Sender<Answer>)>;

async fn open_asking(fixture: &Fixture) -> (AgentSession, Asked) {
    let (ask, asked) = mpsc::unbounded_channel();
    let ended = on(EventTag::UiPromptEnd, json!([["note", "dialog ended"]]));
    let builder = builder(fixture, json!([ended])).0.on_dialog(move |dialog| {
        let (answer, answered) = oneshot::channel();
        ask.send((dialog, answer)).unwrap();
        async { answered.await.unwrap() }
    });
    (builder.start().await.unwrap(), asked)
}

async fn a_dialog_is_typed_and_its_answer_reaches_the_plugin(fixture: &Fixture) {
    let (session, mut asked) = open_asking(fixture).await;
    let dialog = async |args| act(fixture, &session, "UiDialog", args).await.unwrap();
    let colours = json!({"question": "Colour?", "options": ["red", {"title": "Blue", "description": "cold"}]});
    let several = json!({"questions": [{"question": "Colour?", "options": ["red", "Blue"], "multiple": true}]});
    let cases = [
        (
            &colours,
            "blue",
            json!({"values": ["Blue"], "kind": "selector"}),
        ),
        (&colours, "green", Value::Null),
        (
            &several,
            "red, Blue",
            json!({"values": ["red", "Blue"], "kind": "selector"}),
        ),
        (
            &json!({"kind": "confirm", "summary": "Colour?"}),
            "yes",
            json!({"values": ["Yes"], "kind": "selector"}),
        ),
        (
            &json!({"title": "Colour?"}),
            "teal",
            json!({"values": ["teal"], "value": "teal", "text": "teal", "kind": "input"}),
        ),
    ];
    for (round, (ui, text, expected)) in cases.into_iter().enumerate() {
        dialog(json!({"requestId": "q", "ui": ui})).await;
        let (shown, answer) = asked.recv().await.unwrap();
        assert_eq!(
            (&*shown.question, shown.accepts(&text.into())),
            ("Colour?", !expected.is_null())
        );
        answer.send(text.into()).unwrap();
        fixture.journal.sees_times(round + 1, "dialog ended").await;
        assert_eq!(
            dialog(json!({"op": "poll", "requestId": "q"})).await["answer"],
            expected
        );
    }
    assert_says(
        fixture.warnings.lines().concat(),
        &["\"Colour?\" was cancelled", "red, Blue"],
    );
}

async fn cancelling_ends_a_dialog(fixture: &Fixture) {
    let (session, mut asked) = open_asking(fixture).await;
    let dialog = async |op| {
        act(
            fixture,
            &session,
            "UiDialog",
            json!({"op": op, "requestId": "q"}),
        )
        .await
    };
    dialog("open").await.unwrap();
    let (_, mut answer) = asked.recv().await.unwrap();
    assert_says(dialog("forget").await.unwrap_err(), &["still pending"]);
    session.cancel();
    answer.closed().await;
    assert_eq!(dialog("forget").await.unwrap()["removed"], true);
    assert_eq!(dialog("forget").await.unwrap()["removed"], false);

    dialog("open").await.unwrap();
    let (_, mut answer) = asked.recv().await.unwrap();
    session.close().await;
    answer.closed().await;
}

async fn a_relay_takes_questions_but_no_permissions(fixture: &Fixture) {
    let (session, mut asked) = open_asking(fixture).await;
    let dialog = async |args| act(fixture, &session, "UiDialog", args).await.unwrap();
    let relay = async |args| act(fixture, &session, RELAY_UI_DIALOG, args).await;
    assert_eq!(relay(json!({})).await, Ok(json!({"requests": []})));
    let options = json!([{"title": "Allow", "permission": "allow_once"}]);
    for id in ["first", "second"] {
        dialog(json!({"requestId": id, "ui": {"question": id}})).await;
    }
    dialog(json!({"requestId": "p", "toolCallId": "c", "ui": {"purpose": "permission", "kind": "confirm", "options": options}})).await;

    let (permission, answer) = asked.recv().await.unwrap();
    assert!(permission.is_permission);
    assert_eq!(
        relay(json!({})).await.unwrap()["requests"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    let respond = |id| json!({"op": "respond", "requestId": id, "answer": 7});
    assert_says(
        relay(respond("p")).await.unwrap_err(),
        &["unknown UI request"],
    );
    relay(respond("first")).await.unwrap();
    assert_eq!(
        dialog(json!({"op": "poll", "requestId": "first"})).await["answer"],
        7
    );
    assert_eq!(
        relay(json!({"op": "release"})).await,
        Ok(json!({"requeued": 1}))
    );
    answer.send(Answer::Cancel).unwrap();
    assert_eq!(asked.recv().await.unwrap().0.question, "second");
}

async fn statuses_and_panels_are_streams(fixture: &Fixture) {
    let (session, _) = open_asking(fixture).await;
    let (mut statuses, mut panels) = (session.statuses(), session.panels());
    assert_eq!(
        (
            statuses.next().await.unwrap().len(),
            panels.next().await.unwrap().len()
        ),
        (0, 0)
    );
    play(
        &session,
        json!([
            ["action", "SetStatus", {"key": "k", "value": "busy"}],
            ["action", "UiComponent", {"op": "register", "id": "c"}],
            ["action", "UiComponent", {"op": "update", "id": "c", "text": "shown"}],
        ]),
    )
    .await;
    assert_eq!(statuses.next().await.unwrap()["k"], "busy");
    assert_eq!(panels.next().await.unwrap()[0].lines, ["shown"]);
    session.close().await;
    assert_eq!((statuses.next().await, panels.next().await), (None, None));
}

async fn a_command_is_called_again_with_each_answer(fixture: &Fixture) {
    let journal = fixture.journal.clone();
    let fake = FakePlugin::new("fake").command("pick", move |args, _| {
        journal.note(args);
        Ok(
            match serde_json::from_str::<Value>(args).unwrap_or_default()["action"].as_str() {
                None => json!({"kind": "selector", "items": ["x", {"value": "y", "label": "Why"}]}),
                Some("select") => json!({"kind": "input", "title": "Name?"}),
                Some("input") => json!({"kind": "editor", "initialText": "draft"}),
                Some(_) => json!({"kind": "message", "text": "done"}),
            },
        )
    });
    let builder = || {
        fixture
            .builder()
            .fake(fake.clone())
            .agent(ModelChoice::FirstAvailable)
    };
    let session = builder()
        .on_dialog(async |dialog| format!("Why{}", dialog.suggestion).into())
        .start()
        .await
        .unwrap();
    assert_eq!(
        session.command("/pick  some text").await.unwrap().text,
        "done"
    );
    assert_eq!(
        fixture.journal.lines(),
        [
            "some text",
            r#"{"action":"select","value":"y"}"#,
            r#"{"action":"input","value":"Why","text":"Why"}"#,
            r#"{"action":"edit","text":"Whydraft"}"#,
        ]
    );
    assert_says(
        builder()
            .start()
            .await
            .unwrap()
            .command("/pick")
            .await
            .unwrap_err(),
        &["`/pick`", "on_dialog"],
    );
}

async fn the_id_of_a_blocked_call_can_be_used_again(fixture: &Fixture) {
    let guard = json!([["if_input", "forbidden", [["return", 1]]]]);
    let (builder, script) = builder(fixture, json!([on(EventTag::ToolCall, guard)]));
    let session = builder.on_dialog(|_| pending()).start().await.unwrap();
    let open = json!({"requestId": "q", "toolCallId": "same", "ui": {"question": "Go?"}});
    script.calls_as("same", "a", json!([["note", "forbidden"]]));
    session.prompt("Go").await.unwrap();
    assert_says(script.messages(1).concat(), &["approval failed"]);
    // A call keeps its id only if no other in the request has it.
    session.compact(None).await.unwrap();
    script.calls_as("same", "a", json!([action("UiDialog", open)]));
    session.prompt("Again").await.unwrap();
    let opened = replies(fixture).pop().unwrap().unwrap();
    assert_eq!(opened["status"], "pending");
}
