//! Seeded mixes of everything at once. The probe itself notes calls that overlap, follow `destroy`
//! or repeat `cancel`; a lost wake shows as a hang.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use futures::future::join_all;
use parking_lot::Mutex;
use rpi_extensions::{ExtensionHost, MemoryHost};
use rpi_plugin_sdk::EventTag;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::events::update;
use crate::fixture::{Fixture, on, outcome, text_of};

tests!(
    calls_end_once_through_cancels_drops_and_reloads,
    no_event_is_lost_or_reordered_through_reloads
);

const SEEDS: u64 = 4;
const CALLS: usize = 150;

async fn dawdle(turns: usize) {
    for _ in 0..turns {
        tokio::task::yield_now().await;
    }
}

/// A script whose partials count up from 0, and how many there are.
fn script(rng: &mut Rng, id: &str) -> (Value, usize) {
    let mut partials = 0..;
    let mut polls: Vec<Value> = (0..rng.usize(0..5))
        .map(|_| {
            let mut steps: Vec<_> = (0..rng.usize(0..3))
                .map(|_| json!(["partial", partials.next()]))
                .collect();
            let wakes = [
                json!("wake"),
                json!(["thread", ["wake"]]),
                json!(["joined_thread", ["wake", "wake"]]),
            ];
            steps.insert(rng.usize(0..=steps.len()), rng.choice(wakes).unwrap());
            steps.into()
        })
        .collect();
    polls.push(json!([["done", id]]));
    let note = |what| json!([["note", format!("{what} {id}")]]);
    let set_waker = if rng.bool() {
        json!(["wake"])
    } else {
        json!([])
    };
    let script = json!({"execute": note("execute"), "destroy": note("destroy"), "set_waker": set_waker, "polls": polls});
    (script, partials.next().unwrap())
}

async fn one_call(host: ExtensionHost, id: String, mut rng: Rng) {
    let (tool, (arguments, partials)) =
        (host.tools().remove(rng.usize(0..2)), script(&mut rng, &id));
    let (signal, seen) = (CancellationToken::new(), Arc::new(Mutex::new(Vec::new())));
    let for_updates = seen.clone();
    let on_update = Arc::new(move |update| for_updates.lock().push(text_of(&update)));
    let (fate, delay) = (rng.u8(0..4), rng.usize(0..200));
    dawdle(rng.usize(0..2000)).await;
    let interfere = async {
        dawdle(delay).await;
        match fate {
            0 => return,
            1 => signal.cancel(),
            _ => {}
        }
        std::future::pending().await
    };
    let ended = tokio::select! {
        result = tool.execute(&id, arguments, signal.clone(), on_update) => Some(outcome(result)),
        () = interfere => None,
    };
    let seen = seen.lock();
    assert!(
        seen.iter()
            .enumerate()
            .all(|(index, text)| *text == index.to_string()),
        "{id}: {seen:?}"
    );
    match ended {
        Some(Ok(answer)) => assert_eq!((answer, seen.len()), (id, partials)),
        Some(Err(error)) => assert_eq!((&*error, fate), ("plugin tool cancelled", 1), "{id}"),
        None => {}
    }
}

fn spawn_calls(host: &ExtensionHost, seed: u64) -> Vec<tokio::task::JoinHandle<()>> {
    let mut rng = Rng::with_seed(seed);
    let call = |index| {
        tokio::spawn(one_call(
            host.clone(),
            format!("call {seed}/{index}"),
            rng.fork(),
        ))
    };
    (0..CALLS).map(call).collect()
}

/// Finishes after all its calls are cleaned up, and says what it has not got back.
fn tools() -> Value {
    json!([
        ["tool", "polled"],
        ["wake_tool", "woken"],
        ["lifecycle", [], [["note", "left $open $unfreed"]]]
    ])
}

fn assert_all_cleaned_up(fixture: &Fixture, loads: usize) {
    fixture.journal.wait_for(loads, "left ");
    assert_eq!(fixture.journal.starting_with("left "), vec!["0 0"; loads]);
    let [mut started, mut destroyed] =
        ["execute ", "destroy "].map(|what| fixture.journal.starting_with(what));
    started.sort();
    destroyed.sort();
    assert!(
        !started.is_empty() && started.is_sorted_by(|a, b| a < b),
        "a call started twice"
    );
    assert_eq!(started, destroyed);
    assert_eq!(fixture.warnings.lines(), [""; 0]);
}

async fn calls_end_once_through_cancels_drops_and_reloads(fixture: &Fixture) {
    for seed in 0..SEEDS {
        let host = fixture.load(tools()).await;
        let calls = spawn_calls(&host, seed);
        host.reload().await;
        host.reload().await;
        join_all(calls).await.into_iter().for_each(Result::unwrap);
    }
    assert_all_cleaned_up(fixture, SEEDS as usize * 3);
}

#[test]
fn calls_end_once_when_their_runtime_goes_away() {
    for fixture in [false, true].map(Fixture::new) {
        for seed in 0..SEEDS {
            let runtime = tokio::runtime::Runtime::new().unwrap();
            runtime.block_on(async {
                let calls = spawn_calls(&fixture.load(tools()).await, seed);
                let some = Rng::with_seed(seed).usize(1..CALLS / 4);
                join_all(calls.into_iter().take(some))
                    .await
                    .into_iter()
                    .for_each(Result::unwrap);
            });
            runtime.shutdown_background();
        }
        assert_all_cleaned_up(&fixture, SEEDS as usize);
    }
}

async fn no_event_is_lost_or_reordered_through_reloads(fixture: &Fixture) {
    const SOURCES: u64 = 4;
    const EVENTS: usize = 400;
    const LOADS: usize = 4;
    let build = |load: usize| {
        let steps = json!([
            ["note", format!("got {load} $input")],
            ["if_input", "7 ", [["action", "GetActiveTools"]]]
        ]);
        json!([
            on(EventTag::ToolExecutionUpdate, steps),
            ["lifecycle", [], [["note", "finished"]]]
        ])
    };
    let host = fixture
        .with(build(0))
        .actions(Arc::new(MemoryHost::new("")))
        .load()
        .await;
    let emit_all = |source| {
        let (emitter, mut rng) = (host.emitter(), Rng::with_seed(source));
        tokio::spawn(async move {
            for event in (0..EVENTS).map(|index| update(format!("{source} {index}"))) {
                match rng.u8(0..20) {
                    0..8 => emitter.try_emit(event),
                    8..19 => emitter.emit(event).await,
                    _ => {
                        _ = tokio::join!(
                            emitter.emit(event),
                            emitter.emit(rpi_agent::AgentEvent::TurnStart)
                        )
                    }
                }
            }
        })
    };
    let sources: Vec<_> = (0..SOURCES).map(emit_all).collect();
    for load in 1..LOADS {
        fixture.probe("p", build(load));
        host.reload().await;
    }
    join_all(sources).await.into_iter().for_each(Result::unwrap);
    drop(host);
    fixture.journal.sees_times(LOADS, "finished").await;

    // Within each source, the loads' shares follow each other.
    let mut received = BTreeMap::<_, Vec<usize>>::new();
    for line in fixture.journal.starting_with("got ") {
        let numbers: Vec<usize> = line
            .split(' ')
            .take(3)
            .map(|n| n.parse().unwrap())
            .collect();
        received
            .entry((numbers[1], numbers[0]))
            .or_default()
            .push(numbers[2]);
    }
    let expected = (0..SOURCES).flat_map(|_| 0..EVENTS);
    assert!(received.into_values().flatten().eq(expected));
}
