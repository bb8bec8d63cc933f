//! Entries, and the file that a session is saved to.

use std::fs;
use std::path::PathBuf;

use rpi_ai::ThinkingLevel;
use rpi_extensions::{AgentSession, SessionError};
use rpi_plugin_sdk::EventTag;
use serde_json::{Value, json};

use super::{act, builder, open, play, spawn_prompt};
use crate::fixture::{Fixture, assert_says, on};

const VERSION_1: &str = include_str!("../../../../host/tests/fixtures/session-v1.jsonl");
const VERSION_2: &str = include_str!("../../../../host/tests/fixtures/session-v2.jsonl");

tests!(
    entries_are_paged_and_validated,
    a_guarded_append_needs_the_state_that_it_read,
    all_of_a_session_is_restored,
    a_kill_in_a_tool_call_loses_no_finished_message;
    in_process: a_version_1_file_opens_whole, a_version_2_file_opens_whole,
    a_file_that_is_refused_stays_as_it_is,
);

fn path(fixture: &Fixture) -> PathBuf {
    fixture.probes.path().join("sessions/one.jsonl")
}

async fn restore(fixture: &Fixture, content: &str) -> Result<AgentSession, SessionError> {
    let file = fixture.probes.path().join("given.jsonl");
    fs::write(&file, content).unwrap();
    let opened = builder(fixture, json!([["tool", "count"]]))
        .0
        .file(&file)
        .start()
        .await;
    if opened.is_err() {
        assert_eq!(fs::read_to_string(file).unwrap(), content);
    }
    opened
}

async fn entries_are_paged_and_validated(fixture: &Fixture) {
    let (session, _) = open(fixture, json!([])).await;
    let append = |kind| json!(["action", "AppendEntry", {"customType": kind, "data": format!("{kind}$round")}]);
    play(&session, json!([["repeat", 3, [append("x"), append("y")]]])).await;
    let ask = async |query| act(fixture, &session, "GetSessionBranch", query).await;
    let data = |reply: Value| {
        json!(Vec::from_iter(
            reply["entries"]
                .as_array()
                .unwrap()
                .iter()
                .map(|entry| &entry["data"])
        ))
    };

    let first = ask(json!({"customTypes": ["y", "x"], "limit": 3}))
        .await
        .unwrap();
    let after = first["entries"][2]["seq"].clone();
    assert_eq!(
        (&first["count"], &first["filtered"]),
        (&json!(3), &json!(true))
    );
    assert_eq!(data(first), json!(["x0", "y0", "x1"]));
    assert_eq!(
        data(
            ask(json!({"customTypes": ["x"], "afterSeq": after}))
                .await
                .unwrap()
        ),
        json!(["x2"])
    );
    let backwards = json!({"customTypes": ["x", "y"], "afterSeq": after, "order": "newestFirst"});
    assert_eq!(data(ask(backwards).await.unwrap()), json!(["y0", "x0"]));
    for bad in [
        json!({}),
        json!({"customTypes": []}),
        json!({"customTypes": [" "]}),
        json!({"customTypes": ["x"], "customType": "x"}),
        json!({"customTypes": ["x"], "limit": 0}),
        json!({"customTypes": ["x"], "afterSeq": -1}),
        json!({"customTypes": ["x"], "order": "any"}),
    ] {
        assert_says(ask(bad).await.unwrap_err(), &["get_session_branch"]);
    }
}

async fn a_guarded_append_needs_the_state_that_it_read(fixture: &Fixture) {
    let (session, _) = open(fixture, json!([])).await;
    let read = async || {
        let branch = act(
            fixture,
            &session,
            "GetSessionBranch",
            json!({"customTypes": ["x"]}),
        )
        .await
        .unwrap();
        json!({"sessionId": branch["sessionId"], "leafId": branch["leafId"], "customType": "x", "entryId": branch["entries"][0]["id"]})
    };
    let append = async |args: &Value| act(fixture, &session, "AppendEntry", args.clone()).await;
    let entry = json!({"customType": "x", "expected": read().await});
    assert_eq!(append(&entry).await.unwrap()["scoped"], true);
    assert_says(append(&entry).await.unwrap_err(), &["has changed"]);

    let message = json!({"kind": "user", "role": "user", "content": "once", "timestamp": 0});
    let mut args = json!({"message": message, "expected": read().await});
    assert_says(append(&args).await.unwrap_err(), &["`outboxKey`"]);
    args["outboxKey"] = "k".into();
    assert_eq!(append(&args).await.unwrap(), append(&args).await.unwrap());
    assert_eq!(session.messages().len(), 1);
}

async fn all_of_a_session_is_restored(fixture: &Fixture) {
    let save = on(
        EventTag::SessionShutdown,
        json!([["action", "AppendEntry", {"customType": "last"}]]),
    );
    let (first, script) = builder(fixture, json!([save]));
    let first = first.file(path(fixture)).start().await.unwrap();
    script.calls(
        "a",
        json!([["action", "AppendEntry", {"customType": "x", "data": [1]}]]),
    );
    first.prompt("go").await.unwrap();
    first.set_active_tools(["b"]).unwrap();
    first.set_model("other/second").await.unwrap();
    let second = builder(fixture, json!([]))
        .0
        .file(path(fixture))
        .start()
        .await;
    assert_says(second.unwrap_err(), &["one.jsonl is in use"]);
    first.close().await;

    let second = builder(fixture, json!([]))
        .0
        .file(path(fixture))
        .start()
        .await
        .unwrap();
    assert_eq!(
        (second.id(), second.entries()),
        (first.id(), first.entries())
    );
    assert_eq!(json!(second.entries().last())["customType"], "last");
    assert_eq!(
        (second.active_tools(), second.model().unwrap().id),
        (vec!["b".into()], "second".into())
    );
    #[cfg(unix)]
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&fs::metadata(path(fixture)).unwrap()) & 0o077,
        0
    );
}

async fn a_kill_in_a_tool_call_loses_no_finished_message(fixture: &Fixture) {
    let (first, script) = builder(fixture, json!([]));
    let first = first.file(path(fixture)).start().await.unwrap();
    script.calls("a", json!([["wait", "never"]]));
    let _run = spawn_prompt(&first, "first");
    fixture.journal.sees("waiting at never").await;
    // The file is at every moment what a kill would leave. Its last line is torn as well. It is read
    // by its size, because Windows lets nobody read a locked file.
    let entries = first
        .entries()
        .into_iter()
        .map(|entry| format!("{}\n", json!(entry)));
    let header = format!(
        "{}\n",
        json!({"type": "rpi-ext-session", "version": 2, "id": first.id()})
    );
    let saved: String = [header].into_iter().chain(entries).collect();
    assert_eq!(
        fs::metadata(path(fixture)).unwrap().len(),
        saved.len() as u64
    );
    let copy = fixture.probes.path().join("copy.jsonl");
    fs::write(&copy, saved + r#"{"type":"mess"#).unwrap();

    let (second, script) = builder(fixture, json!([]));
    let second = second.file(&copy).start().await.unwrap();
    second.prompt("second").await.unwrap();
    let interrupted = "toolResult: This call was interrupted, and its result is unknown.";
    assert_eq!(
        script.messages(0),
        ["user: first", "assistant: a", interrupted, "user: second"]
    );
    assert_says(
        fixture.warnings.lines().concat(),
        &["copy.jsonl is incomplete"],
    );
    second.close().await;
    let third = builder(fixture, json!([]))
        .0
        .file(&copy)
        .start()
        .await
        .unwrap();
    assert_eq!(third.entries(), second.entries());
}

async fn a_version_1_file_opens_whole(fixture: &Fixture) {
    let session = restore(fixture, VERSION_1).await.unwrap();
    let lines = VERSION_1
        .lines()
        .skip(1)
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    assert_eq!(json!(session.entries()), json!(Vec::from_iter(lines)));
    assert_eq!(
        (session.id(), session.name().as_deref()),
        ("fixture", Some("Geese"))
    );
    assert_eq!(
        (session.active_tools(), session.thinking_level()),
        (vec!["count".into()], ThinkingLevel::High)
    );
    assert_says(
        fixture.warnings.lines().concat(),
        &["`script/second` is not available"],
    );
    session.close().await;
    let migrated = fs::read_to_string(fixture.probes.path().join("given.jsonl")).unwrap();
    assert_eq!(
        migrated,
        VERSION_1.replace(r#""version":1"#, r#""version":2"#)
    );
}

async fn a_version_2_file_opens_whole(fixture: &Fixture) {
    let session = restore(fixture, VERSION_2).await.unwrap();
    let lines = VERSION_2
        .lines()
        .skip(1)
        .map(|line| line.parse::<Value>().unwrap());
    assert_eq!(json!(session.entries()), json!(Vec::from_iter(lines)));
    assert_eq!(session.usage().cost.total, 0.5);
    let (builder, script) = builder(fixture, json!([]));
    let session = builder.entries(session.entries()).start().await.unwrap();
    session.prompt("go on").await.unwrap();
    let sent = script.messages(0);
    assert_says(&sent[0], &["Seven geese were counted."]);
    assert_says(&sent[1], &["the provider refused it"]);
    assert_eq!(sent[2..], ["user: Still waiting", "user: go on"]);
}

async fn a_file_that_is_refused_stays_as_it_is(fixture: &Fixture) {
    for (content, why) in [
        ("my notes".to_owned(), "is not a session"),
        (
            r#"{"type":"session","version":1,"id":"x"}"#.to_owned(),
            "is not a session",
        ),
        (
            VERSION_1.replace(r#""version":1"#, r#""version":3"#),
            "format version 3",
        ),
        (
            VERSION_1.replace(r#""seq":3"#, r#""seq":"#),
            "damaged in line 4",
        ),
    ] {
        assert_says(
            restore(fixture, &content).await.unwrap_err(),
            &["given.jsonl", why],
        );
    }
}
