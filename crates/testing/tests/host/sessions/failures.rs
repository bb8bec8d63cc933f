//! Providers that fail or refuse, and the limits of a run.

use std::time::Duration;

use rpi_ai::{AssistantMessage, Content, InputModality, StopReason, UserContent};
use rpi_extensions::{FailureKind, RunOutcome, SessionError, SessionEvent};
use rpi_plugin_sdk::EventTag;
use serde_json::{Value, json};
use testing::TIMEOUT;

use super::model::{Seen, WINDOW, calls, fails, fetches, model, on_model, rig, says};
use super::{INDEPENDENT_RUN, action, replies};
use crate::fixture::{Fixture, assert_says, on};

const PIXEL: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

tests!(
    a_retry_repeats_no_tool_and_no_message,
    a_child_is_retried_and_its_cost_counts;
    in_process:
    retries_end_and_a_lasting_failure_gets_none,
    the_wait_for_a_retry_can_be_cancelled,
    a_run_stops_at_each_limit,
    an_answer_at_the_output_limit_says_so,
    a_message_that_the_provider_refuses_spoils_nothing,
    an_oversized_prompt_or_result_spoils_nothing,
    images_follow_the_model,
    call_ids_are_unique_in_a_request,
);

fn retries(seen: &Seen) -> Vec<(u32, FailureKind)> {
    seen.events(|event| match event {
        SessionEvent::Retry {
            attempt, failure, ..
        } => Some((*attempt, failure.kind)),
        _ => None,
    })
}

#[track_caller]
fn kind_of(answer: Result<String, SessionError>) -> FailureKind {
    match answer {
        Err(SessionError::RunFailed(failure)) => failure.kind,
        other => panic!("{other:?}"),
    }
}

async fn a_retry_repeats_no_tool_and_no_message(fixture: &Fixture) {
    let ended = on(EventTag::AgentEnd, json!([["note", "ended"]]));
    let (builder, seen) = on_model(fixture, model(), json!([ended]), |_, number| match number {
        0 => fails("http error 429: slow down"),
        1 => calls(json!([["note", "ran"]])),
        2 => fails("529 overloaded_error"),
        3 => AssistantMessage {
            content: vec![Content::text("half an ans")],
            ..fails("Stream ended without finish_reason")
        },
        _ => says("done"),
    });
    let session = builder.retries(2).start().await.unwrap();
    assert_eq!(session.prompt("the prompt").await.unwrap(), "done");
    assert_eq!(fixture.journal.lines(), ["ran", "ended"]);
    let requests = seen.requests();
    assert_eq!((&requests[0], &requests[2]), (&requests[1], &requests[4]));
    assert_eq!(requests[4].matches("the prompt").count(), 1);
    use FailureKind::*;
    assert_eq!(
        retries(&seen),
        [(1, RateLimited), (1, Overloaded), (2, Connection)]
    );
}

async fn a_child_is_retried_and_its_cost_counts(fixture: &Fixture) {
    let start = action(INDEPENDENT_RUN, json!({"op": "start", "input": "child"}));
    let (builder, seen) = rig(fixture, move |_, number| match number {
        0 => calls(json!([start, ["wait", "go"]])),
        1 => fails("http error 503"),
        _ => says("done"),
    });
    let session = builder.start().await.unwrap();
    let mut events = session.events();
    let run = session.start_run("go").await.unwrap();
    while !format!("{:?}", futures::StreamExt::next(&mut events).await).contains("kind: Usage") {}
    fixture.journal.open("go");
    let report = run.ended().await;
    assert!(replies(fixture)[0].is_ok());
    assert_eq!(retries(&seen), [(1, FailureKind::Overloaded)]);
    assert_eq!((report.usage.output, report.usage.cost.total), (3, 3.0));
    assert_eq!(session.usage(), report.usage);
}

async fn retries_end_and_a_lasting_failure_gets_none(fixture: &Fixture) {
    let (builder, seen) = rig(fixture, |request, _| match request.contains("second") {
        true => fails("http error 429: insufficient_quota"),
        false => fails("http error 500"),
    });
    let session = builder.start().await.unwrap();
    assert_eq!(
        kind_of(session.prompt("first").await),
        FailureKind::Overloaded
    );
    assert_eq!(seen.requests().len(), 11);
    assert_eq!(kind_of(session.prompt("second").await), FailureKind::Quota);
    assert_eq!(seen.requests().len(), 12);
}

async fn the_wait_for_a_retry_can_be_cancelled(fixture: &Fixture) {
    let (builder, seen) = rig(fixture, |_, _| fails("overloaded"));
    let long = TIMEOUT * 10;
    let session = builder.retry_delay(long, long).start().await.unwrap();
    let mut events = session.events();
    let run = session.start_run("go").await.unwrap();
    while !matches!(
        futures::StreamExt::next(&mut events).await,
        Some(SessionEvent::Retry { .. })
    ) {}
    run.cancel();
    assert_eq!(run.ended().await.outcome, RunOutcome::Cancelled);
    assert_eq!(seen.requests().len(), 1);
}

async fn a_run_stops_at_each_limit(fixture: &Fixture) {
    let looping = || rig(fixture, |_, _| calls(json!([])));
    let (builder, seen) = looping();
    let session = builder.auto_compact(false).start().await.unwrap();
    assert_eq!(kind_of(session.prompt("go").await), FailureKind::TurnLimit);
    assert_eq!(seen.requests().len(), 120);

    let (builder, seen) = looping();
    let session = builder.max_run_cost(2.0).max_session_cost(3.0);
    let session = session.start().await.unwrap();
    for requests in [2, 3, 3] {
        assert_eq!(kind_of(session.prompt("go").await), FailureKind::CostLimit);
        assert_eq!(seen.requests().len(), requests);
    }
    let restored = looping().0.entries(session.entries()).max_session_cost(3.0);
    let restored = restored.start().await.unwrap();
    assert_says(
        restored.prompt("go").await.unwrap_err(),
        &["session has cost $3.0"],
    );

    let (builder, _) = rig(fixture, |_, _| calls(json!([["wait", "never"]])));
    let session = builder.max_run_time(Duration::from_millis(50));
    let answer = session.start().await.unwrap().prompt("go").await;
    assert_eq!(kind_of(answer), FailureKind::TimeLimit);
}

async fn an_answer_at_the_output_limit_says_so(fixture: &Fixture) {
    let (builder, _) = rig(fixture, |_, _| AssistantMessage {
        stop_reason: StopReason::Length,
        ..says("The sum is 12")
    });
    let answer = builder.start().await.unwrap().prompt("go").await;
    assert!(matches!(answer, Err(SessionError::Truncated(text)) if text == "The sum is 12"));
}

async fn a_message_that_the_provider_refuses_spoils_nothing(fixture: &Fixture) {
    let picky = |request: &str, _| match request.contains("poison") {
        true => fails("http error 400: the content is not allowed"),
        false => says("fine"),
    };
    let (builder, seen) = rig(fixture, picky);
    let session = builder.start().await.unwrap();
    session.prompt("first").await.unwrap();
    assert_eq!(
        kind_of(session.prompt("poison").await),
        FailureKind::Refused
    );
    assert_eq!(seen.requests().len(), 2);
    assert_eq!(session.prompt("third").await.unwrap(), "fine");
    assert_says(
        seen.last_request(),
        &["first", "provider refused it", "third"],
    );
    assert_says(fixture.warnings.lines().concat(), &["refuses 1 earlier"]);
    assert_says(json!(session.messages()), &["poison"]);

    let (builder, seen) = rig(fixture, picky);
    let restored = builder.entries(session.entries()).start().await.unwrap();
    restored.prompt("fourth").await.unwrap();
    assert_eq!(seen.requests().len(), 1);

    // While every request is refused, no message is to blame.
    let (builder, seen) = rig(fixture, |_, number| match number {
        ..3 => fails("http error 400: the account is locked"),
        _ => says("fine"),
    });
    let session = builder.start().await.unwrap();
    for (prompt, works) in [("one", false), ("two", false), ("three", true)] {
        assert_eq!(session.prompt(prompt).await.is_ok(), works);
    }
    assert_says(seen.last_request(), &[r#""one""#, r#""two""#]);
}

async fn an_oversized_prompt_or_result_spoils_nothing(fixture: &Fixture) {
    let (builder, seen) = rig(fixture, |request, number| match number {
        _ if request.len() as u64 > WINDOW * 4 => fails("prompt is too long"),
        0 => fetches(&format!("START{}END", "x".repeat(200_000))),
        _ => says("fine"),
    });
    let session = builder.auto_compact(false).start().await.unwrap();
    let refused = session.prompt("word ".repeat(40_000)).await;
    assert_eq!(kind_of(refused), FailureKind::ContextOverflow);
    assert_eq!(session.messages(), []);

    assert_eq!(session.prompt("go").await.unwrap(), "fine");
    assert_says(
        seen.last_request(),
        &["STARTxxx", "bytes are left out", "xxxEND"],
    );
    assert_eq!(session.prompt("go on").await.unwrap(), "fine");
    assert_says(
        fixture.warnings.lines().concat(),
        &["only the start and the end"],
    );
    assert!(json!(session.messages()).to_string().len() > 400_000);
}

async fn images_follow_the_model(fixture: &Fixture) {
    let prompt = |images: &[&str]| {
        let image = |data| json!({"type": "image", "mimeType": "image/png", "data": data});
        let blocks = json!(Vec::from_iter(images.iter().map(image)));
        UserContent::Blocks(serde_json::from_value(blocks).unwrap())
    };
    let sent = |seen: &Seen| seen.last_request().matches(PIXEL).count();
    let mut large = model();
    large.context_window = 1_000_000;
    let (builder, seen) = on_model(
        fixture,
        large.clone(),
        json!([]),
        |request, number| match number > 0 && request.matches(PIXEL).count() > 5 {
            true => fails("http error 400: At most 5 image(s) may be provided in one request"),
            false => says("fine"),
        },
    );
    let session = builder.start().await.unwrap();
    session.prompt(prompt(&[PIXEL; 30])).await.unwrap();
    assert_eq!(sent(&seen), 20);
    session.prompt(prompt(&["PGh0bWw+"])).await.unwrap();
    assert_eq!(sent(&seen), 5);
    assert!(!seen.last_request().contains("PGh0bWw+"));

    large.input = vec![InputModality::Text];
    session.set_model(large).await.unwrap();
    session.prompt("go on").await.unwrap();
    assert_eq!(sent(&seen), 0);
    assert_says(fixture.warnings.lines().concat(), &["takes no images"]);
}

/// An embedder's provider may count its calls from zero in each answer, and so may a plugin's
/// after a compaction.
async fn call_ids_are_unique_in_a_request(fixture: &Fixture) {
    let (builder, _) = rig(fixture, |_, number| match number {
        0 => calls(json!([])),
        _ => says("fine"),
    });
    let session = builder.start().await.unwrap();
    session.prompt("go").await.unwrap();
    let mut twice = [session.entries(), session.entries()].concat();
    (twice.iter_mut().zip(1..)).for_each(|(entry, seq)| entry.seq = seq);
    let (builder, seen) = rig(fixture, |_, _| says("fine"));
    let restored = builder.entries(twice).start().await.unwrap();
    restored.prompt("go on").await.unwrap();
    let messages = &seen.last_request().parse::<Value>().unwrap()["messages"];
    let ids = [1, 5].map(|at| &messages[at]["content"][0]["id"]);
    assert_ne!(ids[0], ids[1]);
    assert_eq!(ids, [2, 6].map(|at| &messages[at]["toolCallId"]));
}
