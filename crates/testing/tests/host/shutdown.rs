//! The order of a plugin's shutdown, and calls that come after it.

use rpi_plugin_sdk::EventTag::*;
use serde_json::{Value, json};

use crate::fixture::{Fixture, assert_says, on, play};

tests!(
    shutdown_goes_in_order_and_once,
    finish_waits_for_the_calls_under_way,
    dropping_never_blocks,
    a_failing_finish_hook_is_reported,
    a_thread_left_behind_can_go_on_running,
);

fn note(text: &str) -> Value {
    json!([["note", text]])
}

async fn shutdown_goes_in_order_and_once(fixture: &Fixture) {
    let steps = json!([
        ["command", "do"],
        on(SessionShutdown, note("event")),
        on(ToolExecutionUpdate, note("update")),
        ["lifecycle", note("begin a"), note("finish a")],
        ["lifecycle", note("begin b"), note("finish b")],
    ]);
    let host = fixture.load(steps).await;
    host.start().await.unwrap();
    host.emitter().try_emit(crate::events::update(1));
    host.shutdown().await;
    host.shutdown().await;
    fixture.journal.sees("finish b").await;
    assert_eq!(
        fixture.journal.lines(),
        [
            "update", "event", "begin a", "begin b", "finish a", "finish b"
        ]
    );
    assert_says(
        play(&host, json!([])).await.unwrap_err(),
        &["`libp` has been shut down"],
    );
}

async fn finish_waits_for_the_calls_under_way(fixture: &Fixture) {
    let host = fixture
        .load(json!([
            ["tool", "t"],
            ["lifecycle", note("begin"), note("finish")]
        ]))
        .await;
    let call = fixture.start(
        &host,
        "t",
        json!({"polls": [[["wait", "gate"], ["done", "x"]]], "destroy": note("destroy")}),
    );
    fixture.journal.sees("waiting at gate").await;
    host.plugin_set().begin_shutdown();
    host.plugin_set().plugins()[0].shut_down();
    fixture.journal.open("gate");
    assert_eq!(call.task.await.unwrap().unwrap(), "x");
    fixture.journal.sees("finish").await;
    assert_eq!(
        fixture.journal.lines(),
        ["waiting at gate", "begin", "destroy", "finish"]
    );
}

async fn dropping_never_blocks(fixture: &Fixture) {
    drop(
        fixture
            .load(json!([["lifecycle", [["wait", "gate"]], note("finish")]]))
            .await,
    );
    fixture.journal.sees("waiting at gate").await;
    fixture.journal.open("gate");
    fixture.journal.sees("finish").await;
}

async fn a_failing_finish_hook_is_reported(fixture: &Fixture) {
    drop(
        fixture
            .load(json!([["lifecycle", [], [["return", 4]]]]))
            .await,
    );
    assert_eq!(
        fixture.warnings.sees("libp").await,
        "plugin `libp` failed to shut down: it returned status 4"
    );
}

async fn a_thread_left_behind_can_go_on_running(fixture: &Fixture) {
    let late = json!([
        ["wait", "gate"],
        ["action", "GetActiveTools"],
        ["note", "late $last"]
    ]);
    let host = fixture.load(json!([["thread", late]])).await;
    fixture.journal.sees("waiting at gate").await;
    let plugin = host.plugin_set().plugins()[0].clone();
    host.shutdown().await;
    assert!(plugin.wait_for_shutdown(std::time::Instant::now() + testing::TIMEOUT));
    drop((host, plugin));
    fixture.journal.open("gate");
    if !fixture.is_isolated {
        assert_says(
            fixture.journal.sees("late ").await,
            &["expired runtime handle"],
        );
    }
    assert_eq!(
        fixture.warnings.starting_with("plugin `libp` crashed"),
        [""; 0]
    );
}
