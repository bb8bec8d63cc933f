//! Workers that have to be killed.

use std::time::Duration;

use rpi_agent::AgentEvent;
use rpi_ai::SimpleStreamOptions;
use rpi_plugin_sdk::EventTag::*;
use serde_json::json;

use crate::fixture::{Fixture, ask, assert_says, on, request};
use crate::processes::ended;

const SHORT: Duration = Duration::from_millis(100);

tests!(isolated:
    a_hung_registration_is_killed,
    a_call_that_ignores_cancellation_is_killed,
    a_call_that_cannot_be_cancelled_is_not_worth_the_others,
    a_stuck_shutdown_is_killed,
);

async fn a_hung_registration_is_killed(fixture: &Fixture) {
    let isolation = fixture.isolation().registration_limit(SHORT * 20);
    let host = fixture
        .with(json!([["note", "$pid"], "spin"]))
        .isolate(isolation)
        .load()
        .await;
    assert_says(
        &host.report().failed[0],
        &["during registration it did not finish within 2s, and was killed"],
    );
    ended(fixture.journal.lines()[0].parse().unwrap()).await;
}

async fn a_call_that_ignores_cancellation_is_killed(fixture: &Fixture) {
    let steps = json!([["tool", "t"], ["stream", "s"], ["command", "do"]]);
    let host = fixture
        .with(steps)
        .isolate(fixture.isolation().cancel_grace(SHORT))
        .load()
        .await;
    let spin = json!([["note", "spinning"], "spin"]);
    let chatter = json!([["note", "spinning"], ["repeat", u32::MAX, [["action", "SetStatus", {"key": "k"}]]]]);
    let cases = [
        json!({"polls": [spin]}),
        json!({"polls": [chatter]}),
        json!({"execute": [["note", "spinning"]], "cancel": ["spin"]}),
    ];
    for (index, arguments) in cases.into_iter().enumerate() {
        let (pid, call) = (
            ask(&host, "$pid").await,
            fixture.start(&host, "t", arguments),
        );
        fixture.journal.sees_times(index + 1, "spinning").await;
        call.signal.cancel();
        assert_says(
            fixture.warnings.sees_times(index + 1, "killed").await,
            &["did not end a cancelled call within 100ms"],
        );
        ended(pid).await;
    }
    let (pid, options) = (ask(&host, "$pid").await, SimpleStreamOptions::default());
    let stream = request(&host, spin, &options).await;
    fixture.journal.sees_times(4, "spinning").await;
    drop(stream);
    ended(pid).await;
}

async fn a_call_that_cannot_be_cancelled_is_not_worth_the_others(fixture: &Fixture) {
    let steps = json!([
        ["wake_tool", "t"],
        ["command", "do"],
        on(TurnStart, json!(["spin"]))
    ]);
    let isolation = fixture.isolation().cancel_grace(Duration::ZERO);
    let host = fixture
        .with(steps)
        .isolate(isolation)
        .handler_limit(SHORT)
        .load()
        .await;
    let polls = json!([[["thread", [["wait", "gate"], "wake"]]], [["done", "fine"]]]);
    let (pid, call) = (
        ask(&host, "$pid").await,
        fixture.start(&host, "t", json!({"polls": polls})),
    );
    fixture.journal.sees("waiting at gate").await;
    host.emitter().emit(AgentEvent::TurnStart).await;
    assert_eq!(ask(&host, "$pid").await, pid);
    fixture.journal.open("gate");
    assert_eq!(call.task.await.unwrap().unwrap(), "fine");
    assert_says(
        fixture.warnings.sees("killed").await,
        &["a call that was given up"],
    );
    ended(pid).await;
}

async fn a_stuck_shutdown_is_killed(fixture: &Fixture) {
    for (index, hooks) in [
        json!(["lifecycle", ["spin"], []]),
        json!(["lifecycle", [], ["spin"]]),
    ]
    .into_iter()
    .enumerate()
    {
        let host = fixture
            .with(json!([["command", "do"], hooks]))
            .isolate(fixture.isolation().shutdown_grace(SHORT))
            .load()
            .await;
        let pid = ask(&host, "$pid").await;
        drop(host);
        ended(pid).await;
        assert_says(
            fixture.warnings.sees_times(index + 1, "libp").await,
            &["did not shut down within 100ms"],
        );
    }
    drop(fixture.load(json!([["lifecycle", [], ["segfault"]]])).await);
    assert_says(
        fixture.warnings.sees(testing::system::SEGFAULT).await,
        &["failed to shut down"],
    );
    assert_eq!(fixture.warnings.lines().len(), 3);
}
