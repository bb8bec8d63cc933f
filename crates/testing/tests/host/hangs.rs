//! Workers that have to be killed.

use std::time::Duration;

use rpi_agent::AgentEvent;
use rpi_ai::SimpleStreamOptions;
use rpi_plugin_sdk::EventTag::*;
use serde_json::json;

use crate::processes::ended;
use crate::rig::{Rig, ask, assert_says, on, request};

const SHORT: Duration = Duration::from_millis(100);

tests!(isolated:
    a_hung_registration_is_killed,
    a_call_that_ignores_cancellation_is_killed,
    a_call_that_cannot_be_cancelled_is_not_worth_the_others,
    a_stuck_shutdown_is_killed,
    a_handler_that_hangs_twice_is_left_out,
);

async fn a_hung_registration_is_killed(rig: &Rig) {
    let isolation = rig.isolation().registration_limit(SHORT * 20);
    let host = rig
        .with(json!([["note", "$pid"], "spin"]))
        .isolate(isolation)
        .load()
        .await;
    assert_says(
        &host.report().failed[0],
        &["during registration it did not finish within 2s, and was killed"],
    );
    ended(rig.journal.lines()[0].parse().unwrap()).await;
}

async fn a_call_that_ignores_cancellation_is_killed(rig: &Rig) {
    let steps = json!([["tool", "t"], ["stream", "s"], ["command", "do"]]);
    let host = rig
        .with(steps)
        .isolate(rig.isolation().cancel_grace(SHORT))
        .load()
        .await;
    let spin = json!([["note", "spinning"], "spin"]);
    let chatter =
        json!([["note", "spinning"], ["repeat", u32::MAX, [["action", 18, {"key": "k"}]]]]);
    let cases = [
        json!({"polls": [spin]}),
        json!({"polls": [chatter]}),
        json!({"execute": [["note", "spinning"]], "cancel": ["spin"]}),
    ];
    for (index, arguments) in cases.into_iter().enumerate() {
        let (pid, call) = (ask(&host, "$pid").await, rig.start(&host, "t", arguments));
        rig.journal.sees_times(index + 1, "spinning").await;
        call.signal.cancel();
        assert_says(
            rig.warnings.sees_times(index + 1, "killed").await,
            &["did not end a cancelled call within 100ms"],
        );
        ended(pid).await;
    }
    let (pid, options) = (ask(&host, "$pid").await, SimpleStreamOptions::default());
    let stream = request(&host, spin, &options).await;
    rig.journal.sees_times(4, "spinning").await;
    drop(stream);
    ended(pid).await;
}

async fn a_call_that_cannot_be_cancelled_is_not_worth_the_others(rig: &Rig) {
    let steps = json!([
        ["wake_tool", "t"],
        ["command", "do"],
        on(TurnStart, json!(["spin"]))
    ]);
    let isolation = rig.isolation().cancel_grace(Duration::ZERO);
    let host = rig
        .with(steps)
        .isolate(isolation)
        .handler_limit(SHORT)
        .load()
        .await;
    let polls = json!([[["thread", [["wait", "gate"], "wake"]]], [["done", "fine"]]]);
    let (pid, call) = (
        ask(&host, "$pid").await,
        rig.start(&host, "t", json!({"polls": polls})),
    );
    rig.journal.sees("waiting at gate").await;
    host.emitter().emit(AgentEvent::TurnStart).await;
    assert_eq!(ask(&host, "$pid").await, pid);
    rig.journal.open("gate");
    assert_eq!(call.task.await.unwrap().unwrap(), "fine");
    assert_says(
        rig.warnings.sees("killed").await,
        &["a call that was given up"],
    );
    ended(pid).await;
}

async fn a_stuck_shutdown_is_killed(rig: &Rig) {
    for (index, hooks) in [
        json!(["lifecycle", ["spin"], []]),
        json!(["lifecycle", [], ["spin"]]),
    ]
    .into_iter()
    .enumerate()
    {
        let host = rig
            .with(json!([["command", "do"], hooks]))
            .isolate(rig.isolation().shutdown_grace(SHORT))
            .load()
            .await;
        let pid = ask(&host, "$pid").await;
        drop(host);
        ended(pid).await;
        assert_says(
            rig.warnings.sees_times(index + 1, "libp").await,
            &["did not shut down within 100ms"],
        );
    }
    drop(rig.load(json!([["lifecycle", [], ["segfault"]]])).await);
    assert_says(rig.warnings.sees("SIGSEGV").await, &["failed to shut down"]);
    assert_eq!(rig.warnings.lines().len(), 3);
}

async fn a_handler_that_hangs_twice_is_left_out(rig: &Rig) {
    let steps = json!([on(TurnStart, json!([["note", "entered"], "spin"]))]);
    let isolation = rig.isolation().cancel_grace(SHORT);
    let host = rig
        .with(steps)
        .isolate(isolation)
        .handler_limit(SHORT * 10)
        .load()
        .await;
    let emit = async || host.emitter().emit(AgentEvent::TurnStart).await;
    while rig
        .warnings
        .starting_with("plugin `libp` did not end")
        .len()
        < 2
        || !host.calls_under_way().is_empty()
    {
        emit().await;
    }
    let entered = rig.journal.lines().len();
    for _ in 0..20 {
        emit().await;
    }
    assert_eq!(rig.journal.lines().len(), entered);
    let status = host
        .bridge()
        .extension_status_mailbox()
        .get("extensions:libp");
    assert_says(status.unwrap(), &["and was killed"]);
}
