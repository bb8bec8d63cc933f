//! Updates that have piled up. A worker gets them in batches, which a plugin must not notice.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use rpi_agent::tool_execution_scope::ToolExecutionScope;
use rpi_agent::{AgentEmitter, AgentEvent};
use rpi_extensions::{ActionResult, ExtensionHost, RuntimeActionHost};
use rpi_plugin_sdk::EventTag::{SessionStart, ToolExecutionUpdate, TurnStart};
use serde_json::{Value, json};

use crate::events::update;
use crate::fixture::{Fixture, assert_says, on};

tests!(
    they_keep_their_order_among_handlers_and_plugins,
    a_stuck_handler_costs_its_neighbours_none,
    a_stuck_handler_keeps_only_its_own_scope_busy,
    a_handler_that_runs_a_turn_loses_and_repeats_none;
    isolated: a_crash_repeats_none, a_failed_restart_costs_one,
);

const UPDATES: usize = 40;

/// A handler that notes `name` and the update's id, and then plays `steps` for the update 20.
fn handler(name: &str, steps: Value) -> Value {
    let steps = json!([
        ["if_input", "first", [["wait", "pile"]]],
        ["if_input", "u-", [["note", format!("got {name} $input")]]],
        ["if_input", "u-20", steps]
    ]);
    on(ToolExecutionUpdate, steps)
}

/// Emits the updates while the first handler is held up, and waits until all are delivered.
async fn pile_up(fixture: &Fixture, host: &ExtensionHost) {
    let emitter = host.emitter();
    emitter.try_emit(update("first"));
    fixture.journal.sees("waiting at pile").await;
    (0..UPDATES).for_each(|id| emitter.try_emit(update(format!("u-{id}"))));
    fixture.journal.open("pile");
    emitter.emit(AgentEvent::TurnStart).await;
}

/// Each handler's name with the number of the update that it got.
fn calls(fixture: &Fixture) -> Vec<(char, usize)> {
    let parse = |line: &String| {
        let (name, rest) = line.split_once(" u-").unwrap();
        let number = rest.split(' ').next().unwrap().parse().unwrap();
        (name.chars().last().unwrap(), number)
    };
    let lines = fixture.journal.starting_with("got ");
    lines.iter().map(parse).collect()
}

fn all_calls(names: &str) -> Vec<(char, usize)> {
    let of_update = |number| names.chars().map(move |name| (name, number));
    (0..UPDATES).flat_map(of_update).collect()
}

async fn they_keep_their_order_among_handlers_and_plugins(fixture: &Fixture) {
    let plain = |name| handler(name, json!([]));
    fixture.probe("one", json!([plain("a"), plain("b")]));
    fixture.probe("two", json!([plain("c")]));
    let host = fixture.builder().dir(fixture.probes.path()).load().await;
    pile_up(fixture, &host).await;
    assert_eq!(calls(fixture), all_calls("abc"));
    let counted = Vec::from_iter(host.health().iter().map(|health| health.calls as usize));
    assert_eq!(counted, [2 * (UPDATES + 1), UPDATES + 1]);
}

async fn a_stuck_handler_costs_its_neighbours_none(fixture: &Fixture) {
    let stuck = json!([["wait", "gate"], ["note", "returned"]]);
    let steps = json!([
        handler("a", json!([])),
        handler("b", stuck),
        handler("c", json!([]))
    ]);
    let host = fixture.with(steps).handler_limit(Duration::from_secs(3));
    let host = host.load().await;
    pile_up(fixture, &host).await;
    assert_says(fixture.warnings.lines().concat(), &["is stuck"]);
    fixture.journal.open("gate");
    fixture.journal.sees("returned").await;
    host.shutdown().await;
    let mut expected = all_calls("abc");
    expected.retain(|&(name, number)| name != 'b' || number <= 20);
    assert_eq!(calls(fixture), expected);
}

async fn a_stuck_handler_keeps_only_its_own_scope_busy(fixture: &Fixture) {
    let host = fixture.with(json!([handler("a", json!([["wait", "gate"]]))]));
    let host = host.handler_limit(Duration::from_secs(3)).load().await;
    let emitter = host.emitter();
    emitter.try_emit(update("first"));
    fixture.journal.sees("waiting at pile").await;
    let mut scopes = Vec::new();
    for id in 0..UPDATES {
        let scope = Arc::new(ToolExecutionScope::default());
        let emit = async { emitter.try_emit(update(format!("u-{id}"))) };
        scope.run(emit).await;
        scopes.push(scope);
    }
    fixture.journal.open("pile");
    let stuck = scopes.remove(20);
    for scope in scopes {
        scope.wait_idle().await;
    }
    assert!(stuck.wait_idle().now_or_never().is_none());
}

async fn a_handler_that_runs_a_turn_loses_and_repeats_none(fixture: &Fixture) {
    struct Agent(OnceLock<Arc<dyn AgentEmitter>>);
    #[async_trait]
    impl RuntimeActionHost for Agent {
        async fn send_user_message(&self, _: Value) -> ActionResult {
            self.0.get().unwrap().emit(AgentEvent::TurnStart).await;
            Ok(Value::Null)
        }
    }
    let turn = json!([["action", "SendUserMessage"], ["note", "returned"]]);
    let steps = json!([handler("a", json!([])), handler("b", turn)]);
    let agent = Arc::new(Agent(OnceLock::new()));
    let host = fixture.with(steps).actions(agent.clone()).load().await;
    agent.0.get_or_init(|| host.emitter());
    pile_up(fixture, &host).await;
    fixture.journal.sees("returned").await;
    host.shutdown().await;
    assert_eq!(calls(fixture), all_calls("ab"));
}

async fn a_crash_repeats_none(fixture: &Fixture) {
    let host = fixture.load(json!([handler("a", json!(["abort"]))])).await;
    pile_up(fixture, &host).await;
    host.emitter().try_emit(update("u-99"));
    fixture.journal.sees("got a u-99").await;
    let calls = calls(fixture);
    assert_eq!(calls[..=20], all_calls("a")[..=20]);
    assert!(calls.is_sorted_by(|one, next| one < next), "{calls:?}");
    assert_eq!(host.health()[0].restarts, 1);
}

async fn a_failed_restart_costs_one(fixture: &Fixture) {
    let marker = fixture.probes.path().join("fail");
    let start = json!([["if_file", marker, [["wait", "restart"], "abort"]]]);
    // Another plugin holds the updates up, so that they form a batch.
    fixture.probe("a", json!([on(TurnStart, json!([["wait", "pile"]]))]));
    let steps = json!([
        ["tool", "t"],
        on(SessionStart, start),
        handler("b", json!([]))
    ]);
    fixture.probe("b", steps);
    let host = fixture.builder().dir(fixture.probes.path()).load().await;
    host.start().await.unwrap();
    fixture
        .poll(&host, "t", json!(["abort"]))
        .await
        .unwrap_err();
    std::fs::write(&marker, "").unwrap();

    let emitter = host.emitter();
    emitter.try_emit(AgentEvent::TurnStart);
    fixture.journal.sees("waiting at pile").await;
    (0..UPDATES).for_each(|id| emitter.try_emit(update(format!("u-{id}"))));
    fixture.journal.open("pile");
    fixture.journal.sees("waiting at restart").await;
    std::fs::remove_file(marker).unwrap();
    fixture.journal.open("restart");
    emitter.emit(AgentEvent::TurnStart).await;
    assert_eq!(calls(fixture), all_calls("b")[1..]);
}
