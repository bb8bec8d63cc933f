//! What a session keeps when its program, its file, its provider or its tools go away.

use std::fs;

use rpi_ai::{AssistantMessage, Content};
use rpi_extensions::{ModelChoice, SessionError, SessionEvent};
use rpi_plugin_sdk::EventTag;
use serde_json::json;

use super::model::{call_for, calls, fails, model, on_model, rig, says};
use super::{MODEL, Script, action, builder, registration, tool_arguments};
use crate::fixture::{Fixture, assert_says, on};

tests!(
    a_result_is_saved_while_its_sibling_runs,
    queued_messages_outlive_a_failed_run_and_an_exit;
    in_process:
    cancelled_messages_stay_cancelled,
    a_conversation_stays_with_its_provider,
    saved_tools_hide_no_new_ones_and_leave_some,
    an_incomplete_line_is_kept_beside_a_private_file,
    #[cfg(unix)] a_file_that_was_replaced_or_deleted_is_written_again,
    #[cfg(unix)] no_tool_runs_and_no_entry_counts_while_the_file_cannot_be_written,
);

async fn a_result_is_saved_while_its_sibling_runs(fixture: &Fixture) {
    let call = |id, steps| Content::tool_call(id, "a", tool_arguments(steps));
    let (builder, _) = rig(fixture, move |_, _| AssistantMessage {
        content: vec![
            call("slow", json!([["wait", "never"]])),
            call_for("quick", "order 4711"),
        ],
        ..calls(json!([]))
    });
    let first = builder.start().await.unwrap();
    let mut events = first.events();
    first.start_run("go").await.unwrap();
    while let Some(event) = futures::StreamExt::next(&mut events).await
        && !matches!(event, SessionEvent::Agent(it) if it.type_tag() == "tool_execution_end")
    {}
    let (builder, seen) = rig(fixture, |_, _| says("fine"));
    let second = builder.entries(first.entries()).start().await.unwrap();
    second.prompt("go on").await.unwrap();
    let messages = &seen.last_request().parse::<serde_json::Value>().unwrap()["messages"];
    assert_says(&messages[2], &["slow", "interrupted"]);
    assert_says(&messages[3], &["quick", "order 4711"]);
}

async fn queued_messages_outlive_a_failed_run_and_an_exit(fixture: &Fixture) {
    let file = fixture.probes.path().join("one.jsonl");
    let send = |text, how| action("SendMessage", json!({"text": text, "deliverAs": how}));
    let sends = json!([
        send("one", "steer"),
        send("two", "followUp"),
        send("three", "nextTurn")
    ]);
    let advise = json!([on(EventTag::BeforeProviderRequest, sends)]);
    let (builder, _) = on_model(fixture, model(), advise, |_, _| fails("no"));
    let session = builder.file(&file).start().await.unwrap();
    session.prompt("go").await.unwrap_err();
    session.close().await;

    let blocked = json!([
        action("SendUserMessage", json!({"text": "four"})),
        ["wait", "never"]
    ]);
    let (builder, _) = rig(fixture, move |_, _| calls(blocked.clone()));
    let session = builder.file(&file).start().await.unwrap();
    session.start_run("go on").await.unwrap();
    fixture.journal.sees("waiting at never").await;
    session.steer("five").unwrap();
    session.close().await;

    let (builder, seen) = rig(fixture, |_, _| says("fine"));
    let session = builder.file(&file).start().await.unwrap();
    session.prompt("and on").await.unwrap();
    for text in ["one", "two", "three", "four", "five"] {
        let sent = seen
            .last_request()
            .matches(&format!(r#""content":"{text}""#))
            .count();
        assert_eq!(sent, 1, "{text}");
    }
}

async fn cancelled_messages_stay_cancelled(fixture: &Fixture) {
    let (builder, _) = rig(fixture, |_, _| calls(json!([["wait", "never"]])));
    let session = builder.start().await.unwrap();
    let run = session.start_run("go").await.unwrap();
    fixture.journal.sees("waiting at never").await;
    session.steer("the advice").unwrap();
    session.cancel();
    run.ended().await;
    let (builder, seen) = rig(fixture, |_, _| says("fine"));
    let restored = builder.entries(session.entries()).start().await.unwrap();
    restored.prompt("go on").await.unwrap();
    assert!(!seen.last_request().contains("the advice"));
}

async fn a_conversation_stays_with_its_provider(fixture: &Fixture) {
    let local = rig(fixture, |_, _| says("fine")).0.start().await.unwrap();
    local.prompt("my diagnosis").await.unwrap();
    for choice in [ModelChoice::FirstAvailable, MODEL.into()] {
        let script = Script::default();
        let builder = script.add_to(fixture.builder()).agent(choice);
        let session = builder.entries(local.entries()).start().await.unwrap();
        let refused = session.prompt("go on").await;
        assert!(matches!(refused, Err(SessionError::ModelUnavailable(name)) if name == "rig/m"));
        assert_eq!(
            (script.requests().len(), session.entries()),
            (0, local.entries())
        );
        session.set_model(MODEL).await.unwrap();
        session.prompt("go on").await.unwrap();
        assert_says(&script.messages(0)[0], &["my diagnosis"]);
    }
}

async fn saved_tools_hide_no_new_ones_and_leave_some(fixture: &Fixture) {
    let first = builder(fixture, json!([])).0.start().await.unwrap();
    first.set_active_tools(["a"]).unwrap();
    for (tools, active) in [
        (registration(json!([])), vec!["a"]),
        (registration(json!([["tool", "new"]])), vec!["a", "new"]),
        (json!([["tool", "b"]]), vec!["b"]),
    ] {
        let builder = fixture.with(tools).agent(ModelChoice::FirstAvailable);
        let session = builder.entries(first.entries()).start().await.unwrap();
        assert_eq!(session.active_tools(), active);
        assert_eq!(session.entries(), first.entries());
    }
    assert_says(
        fixture.warnings.lines().concat(),
        &["active ones: new", "(a) are gone"],
    );
}

async fn an_incomplete_line_is_kept_beside_a_private_file(fixture: &Fixture) {
    let file = fixture.probes.path().join("one.jsonl");
    let header = "{\"type\":\"rpi-ext-session\",\"version\":2,\"id\":\"x\"}\n";
    for (number, (whole, torn)) in (1..).zip([(header, "{\"my\":\"no"), ("", &header[..30])]) {
        fs::write(&file, format!("{whole}{torn}")).unwrap();
        let session = builder(fixture, json!([])).0.id("x").file(&file);
        session.start().await.unwrap().close().await;
        let kept = file.with_extension(format!("jsonl.torn-{number}"));
        assert_eq!(
            [&file, &kept].map(|it| fs::read_to_string(it).unwrap()),
            [header, torn]
        );
        #[cfg(unix)]
        for path in [&file, &kept] {
            let mode = std::os::unix::fs::MetadataExt::mode(&fs::metadata(path).unwrap());
            assert_eq!(mode & 0o077, 0);
        }
    }
}

#[cfg(unix)]
async fn a_file_that_was_replaced_or_deleted_is_written_again(fixture: &Fixture) {
    let file = fixture.probes.path().join("one.jsonl");
    let session = builder(fixture, json!([]))
        .0
        .file(&file)
        .start()
        .await
        .unwrap();
    let replace = || {
        fs::write(file.with_extension("new"), "another version")?;
        fs::rename(file.with_extension("new"), &file)
    };
    let meddlers: [&dyn Fn() -> std::io::Result<()>; 3] =
        [&|| fs::remove_file(&file), &replace, &|| {
            fs::write(&file, "")
        }];
    for (meddle, round) in meddlers.into_iter().zip(1..) {
        session.prompt("before").await.unwrap();
        meddle().unwrap();
        session.prompt("after").await.unwrap();
        let saved = fs::read_to_string(&file).unwrap();
        assert_eq!(saved.lines().count(), 1 + session.entries().len());
        assert_eq!(fixture.warnings.lines().len(), round);
    }
    let kept = fs::read_to_string(file.with_extension("jsonl.replaced-1"));
    assert_eq!(kept.unwrap(), "another version");
}

#[cfg(unix)]
async fn no_tool_runs_and_no_entry_counts_while_the_file_cannot_be_written(fixture: &Fixture) {
    let file = fixture.probes.path().join("one.jsonl");
    let in_the_way = file.clone();
    let (builder, seen) = rig(fixture, move |_, number| {
        if number > 0 {
            return says("fine");
        }
        fs::remove_file(&in_the_way).unwrap();
        fs::create_dir(&in_the_way).unwrap();
        calls(json!([["note", "ran"]]))
    });
    let session = builder.file(&file).start().await.unwrap();
    let answer = session.prompt("the question").await;
    assert!(
        matches!(answer, Err(SessionError::File { .. })),
        "{answer:?}"
    );
    assert_eq!(
        (fixture.journal.lines().len(), seen.requests().len()),
        (0, 1)
    );
    let pay = async || {
        super::act(
            fixture,
            &session,
            "AppendEntry",
            json!({"customType": "payment"}),
        )
        .await
    };
    assert_says(pay().await.unwrap_err(), &["one.jsonl"]);
    session.set_active_tools(["b"]).unwrap_err();
    assert_eq!(session.active_tools(), ["a", "b"]);

    fs::remove_dir(&file).unwrap();
    pay().await.unwrap();
    let saved = fs::read_to_string(&file).unwrap();
    assert_says(&saved, &["the question", "toolCall"]);
    assert_eq!(saved.matches("payment").count(), 1);
}
