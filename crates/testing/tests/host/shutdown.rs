use rpi_plugin_sdk::EventTag::*;
use serde_json::{Value, json};

use crate::rig::{Rig, assert_says, on, play};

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

async fn shutdown_goes_in_order_and_once(rig: &Rig) {
    let steps = json!([
        ["command", "do"],
        on(SessionShutdown, note("event")),
        on(ToolExecutionUpdate, note("update")),
        ["lifecycle", note("begin a"), note("finish a")],
        ["lifecycle", note("begin b"), note("finish b")],
    ]);
    let host = rig.load(steps).await;
    host.start().await.unwrap();
    host.emitter().try_emit(crate::events::update(1));
    host.shutdown().await;
    host.shutdown().await;
    rig.journal.sees("finish b").await;
    assert_eq!(
        rig.journal.lines(),
        [
            "update", "event", "begin a", "begin b", "finish a", "finish b"
        ]
    );
    assert_says(
        play(&host, json!([])).await.unwrap_err(),
        &["`libp` has been shut down"],
    );
}

async fn finish_waits_for_the_calls_under_way(rig: &Rig) {
    let host = rig
        .load(json!([
            ["tool", "t"],
            ["lifecycle", note("begin"), note("finish")]
        ]))
        .await;
    let call = rig.start(
        &host,
        "t",
        json!({"polls": [[["wait", "gate"], ["done", "x"]]], "destroy": note("destroy")}),
    );
    rig.journal.sees("waiting at gate").await;
    host.session().begin_shutdown();
    host.session().plugins()[0].shut_down();
    rig.journal.open("gate");
    assert_eq!(call.task.await.unwrap().unwrap(), "x");
    rig.journal.sees("finish").await;
    assert_eq!(
        rig.journal.lines(),
        ["waiting at gate", "begin", "destroy", "finish"]
    );
}

async fn dropping_never_blocks(rig: &Rig) {
    drop(
        rig.load(json!([["lifecycle", [["wait", "gate"]], note("finish")]]))
            .await,
    );
    rig.journal.sees("waiting at gate").await;
    rig.journal.open("gate");
    rig.journal.sees("finish").await;
}

async fn a_failing_finish_hook_is_reported(rig: &Rig) {
    drop(rig.load(json!([["lifecycle", [], [["return", 4]]]])).await);
    assert_eq!(
        rig.warnings.sees("libp").await,
        "plugin `libp` failed to shut down: it returned status 4"
    );
}

async fn a_thread_left_behind_can_go_on_running(rig: &Rig) {
    let late = json!([["wait", "gate"], ["action", 4], ["note", "late $last"]]);
    let host = rig.load(json!([["thread", late]])).await;
    rig.journal.sees("waiting at gate").await;
    let plugin = host.session().plugins()[0].clone();
    host.shutdown().await;
    assert!(plugin.wait_for_shutdown(std::time::Instant::now() + testing::PATIENCE));
    drop((host, plugin));
    rig.journal.open("gate");
    if !rig.is_isolated {
        assert_says(rig.journal.sees("late ").await, &["expired runtime handle"]);
    }
    assert_eq!(rig.warnings.starting_with("plugin `libp` crashed"), [""; 0]);
}
