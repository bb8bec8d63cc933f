//! Conversations that outgrow the model's context window.

use rpi_ai::AssistantMessage;
use rpi_extensions::{AgentSession, EntryKind, FailureKind, SessionError};
use rpi_plugin_sdk::EventTag;
use serde_json::json;

use super::model::{WINDOW, calls, fails, fetches, model, on_model, rig, says, wants_summary};
use super::{act, action, play, replies};
use crate::fixture::{Fixture, assert_says, on};

tests!(
    a_long_conversation_is_compacted_before_the_window_fills,
    the_embedder_and_plugins_ask_for_a_compaction;
    in_process:
    one_run_may_be_many_windows_long,
    an_overflow_is_met_by_compacting,
    a_history_of_many_windows_is_summarised_in_parts,
    a_failed_summary_changes_nothing,
);

const TOO_LONG: &str = "http error 400: prompt is too long";

/// A model that takes four bytes for a token, and has a window of `WINDOW`.
fn strict(request: &str, _: usize) -> AssistantMessage {
    match request.len() as u64 > WINDOW * 4 {
        true => fails(TOO_LONG),
        false if wants_summary(request) => says("THE SUMMARY"),
        false => says("fine"),
    }
}

/// Sends prompts of about a thousand tokens each.
async fn talk(session: &AgentSession, prompts: usize) -> Result<(), SessionError> {
    for number in 0..prompts {
        (session.prompt(format!("part {number}: {}", "word ".repeat(800)))).await?;
    }
    Ok(())
}

fn compactions(session: &AgentSession) -> usize {
    let entries = session.entries().into_iter();
    (entries.filter(|entry| matches!(entry.kind, EntryKind::Compaction { .. }))).count()
}

async fn a_long_conversation_is_compacted_before_the_window_fills(fixture: &Fixture) {
    let handlers = json!([
        on(
            EventTag::SessionBeforeCompact,
            json!([["note", "before $input"]])
        ),
        on(EventTag::SessionCompact, json!([["note", "after $input"]])),
    ]);
    let file = fixture.probes.path().join("long.jsonl");
    let (builder, seen) = on_model(fixture, model(), handlers, strict);
    let session = builder.file(&file).start().await.unwrap();
    play(
        &session,
        json!([["action", "AppendEntry", {"customType": "x"}]]),
    )
    .await;
    talk(&session, 20).await.unwrap();
    assert!((seen.requests().iter()).all(|it| it.len() as u64 <= WINDOW * 4));
    assert!((3..=5).contains(&compactions(&session)));
    assert_says(fixture.journal.sees("before").await, &["threshold"]);
    assert_says(fixture.journal.sees("after").await, &["THE SUMMARY"]);
    let spent = session.usage();
    assert_eq!(spent.output as usize, seen.requests().len());
    session.close().await;

    let (builder, seen) = rig(fixture, strict);
    let session = builder.file(&file).start().await.unwrap();
    assert_eq!((session.messages().len(), session.usage()), (40, spent));
    session.prompt("hello").await.unwrap();
    let request = seen.last_request();
    assert_says(&request, &["THE SUMMARY", "part 19"]);
    assert!(!request.contains("part 0"));
    let branch = act(
        fixture,
        &session,
        "GetSessionBranch",
        json!({"customTypes": ["x"]}),
    );
    assert_eq!(branch.await.unwrap()["count"], 1);
}

async fn the_embedder_and_plugins_ask_for_a_compaction(fixture: &Fixture) {
    let (builder, seen) = rig(fixture, |request, number| {
        match request.contains(r#""call it""#) && !request.contains("toolResult") {
            true => calls(json!([action("Compact", json!({}))])),
            false => strict(request, number),
        }
    });
    let session = builder.start().await.unwrap();
    assert_eq!(session.compact(None).await.unwrap(), None);
    talk(&session, 2).await.unwrap();
    let summary = session.compact(Some("Mind the geese")).await.unwrap();
    assert_eq!(summary.as_deref(), Some("THE SUMMARY"));
    assert_says(seen.last_request(), &["part 0", "Mind the geese"]);

    let reply = act(
        fixture,
        &session,
        "Compact",
        json!({"customInstructions": "Be brief"}),
    );
    assert_eq!(reply.await.unwrap()["outcome"], "Completed");
    assert_says(seen.last_request(), &["THE SUMMARY", "part 1", "Be brief"]);

    session.prompt("call it").await.unwrap();
    assert_eq!(
        replies(fixture).pop().unwrap().unwrap()["outcome"],
        "Queued"
    );
    session.settled().await;
    assert_eq!(compactions(&session), 3);
}

async fn one_run_may_be_many_windows_long(fixture: &Fixture) {
    let (builder, seen) = rig(fixture, |request, number| match number {
        ..40 if !wants_summary(request) => fetches(&"word ".repeat(500)),
        _ => strict(request, number),
    });
    let session = builder.start().await.unwrap();
    assert_eq!(session.prompt("go").await.unwrap(), "fine");
    assert!(compactions(&session) >= 5);
    for request in seen.requests() {
        assert!(request.len() as u64 <= WINDOW * 5 && !request.contains("interrupted"));
    }
}

async fn an_overflow_is_met_by_compacting(fixture: &Fixture) {
    for declared in [0, WINDOW * 10] {
        let mut model = model();
        model.context_window = declared;
        let (builder, seen) = on_model(fixture, model, json!([]), strict);
        talk(&builder.start().await.unwrap(), 30).await.unwrap();
        let refused = seen
            .requests()
            .into_iter()
            .filter(|it| it.len() as u64 > WINDOW * 4);
        assert_eq!(refused.count(), 1);
    }
}

async fn a_history_of_many_windows_is_summarised_in_parts(fixture: &Fixture) {
    let mut roomy = model();
    roomy.context_window = WINDOW * 100;
    let (builder, _) = on_model(fixture, roomy, json!([]), |_, _| says("fine"));
    let long = builder.start().await.unwrap();
    talk(&long, 40).await.unwrap();

    let (builder, seen) = rig(fixture, strict);
    let session = builder.entries(long.entries()).start().await.unwrap();
    assert_eq!(session.prompt("hello").await.unwrap(), "fine");
    let all = seen.requests().concat();
    assert!((0..40).all(|number| all.matches(&format!("part {number}:")).count() == 1));
    assert_eq!(compactions(&session), 1);
}

async fn a_failed_summary_changes_nothing(fixture: &Fixture) {
    let (builder, seen) = rig(fixture, |request, number| match wants_summary(request) {
        true => says(" "),
        false => strict(request, number),
    });
    let session = builder.start().await.unwrap();
    talk(&session, 7).await.unwrap();
    assert_says(
        session.compact(None).await.unwrap_err(),
        &["summary is empty"],
    );
    assert_says(
        fixture.warnings.lines().concat(),
        &["could not be compacted"],
    );
    session.prompt("hello").await.unwrap();
    assert_says(seen.last_request(), &["part 0"]);

    let (builder, seen) = rig(fixture, |_, _| fails(TOO_LONG));
    let session = builder.entries(session.entries()).auto_compact(false);
    let answer = session.start().await.unwrap().prompt("hello").await;
    assert!(
        matches!(answer, Err(SessionError::RunFailed(it)) if it.kind == FailureKind::ContextOverflow)
    );
    assert_eq!(seen.requests().len(), 1);
}
