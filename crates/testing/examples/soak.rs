//! Mixed calls, streams and events on both backends, with cancellations, reloads and kills.
//!
//! Every call must end with its own answer or a clear error, and the process must not grow.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rpi_agent::{AgentEvent, AgentToolResult};
use rpi_ai::{AssistantMessageEvent, Content, Context, SimpleStreamOptions, StopReason};
use rpi_extensions::{ExtensionHost, Isolation, MemoryHost, serve_if_worker};
use rpi_plugin_sdk::EventTag;
use serde_json::json;
use testing::{Footprint, ProbeDir, TIMEOUT, declare_model, final_message};
use tokio_util::sync::CancellationToken;

const TASKS: u64 = 16;
/// Each ends in a reload. The footprint is compared between the end of the first fifth and the last.
const ROUNDS: u64 = 50;
/// On average, in each round.
const KILLS: u64 = 3;
const SLACK_KIB: u64 = 4096;
/// The probe's data and relocations, which stay mapped.
const IN_PROCESS_RELOAD_KIB: u64 = 128;

#[derive(Debug, Default)]
struct Tally {
    answered: AtomicU64,
    cancelled: AtomicU64,
    lost_to_a_kill: AtomicU64,
    kills: AtomicU64,
}

fn main() {
    serve_if_worker();
    let operations = std::env::args()
        .nth(1)
        .and_then(|count| count.parse::<u64>().ok());
    let operations = operations.expect("usage: soak OPERATIONS");
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime
        .enable_all()
        .thread_keep_alive(Duration::from_millis(500))
        .build()
        .unwrap();
    for is_isolated in [false, true] {
        runtime.block_on(soak(is_isolated, operations / 2));
    }
}

async fn soak(is_isolated: bool, operations: u64) {
    let (probes, started, tally) = (ProbeDir::new(), Instant::now(), Arc::<Tally>::default());
    let handler =
        json!(["handler", EventTag::TurnStart as u32, [["action", "SetStatus", {"key": "k"}]]]);
    let steps = json!([
        ["tool", "polled"],
        ["wake_tool", "woken"],
        ["command", "do"],
        ["stream", "s"],
        declare_model("s"),
        handler
    ]);
    let isolation = if is_isolated {
        Isolation::all()
    } else {
        Isolation::none()
    };
    let builder = ExtensionHost::builder()
        .isolate(isolation.registration_limit(TIMEOUT).cancel_grace(TIMEOUT));
    let host = builder
        .file(probes.probe("p", steps))
        .actions(Arc::new(MemoryHost::new("")))
        .load()
        .await;
    host.start().await.unwrap();

    let mut early = Footprint::default();
    for round in 1..=ROUNDS {
        let task = |index| {
            let (host, tally, rng) = (
                host.clone(),
                tally.clone(),
                Rng::with_seed(round * TASKS + index),
            );
            tokio::spawn(work(
                host,
                tally,
                rng,
                operations.div_ceil(ROUNDS * TASKS),
                is_isolated,
            ))
        };
        let tasks: Vec<_> = (0..TASKS).map(task).collect();
        assert_eq!(host.reload().await.problems(), [""; 0]);
        for task in tasks {
            task.await.unwrap();
        }
        if round == ROUNDS / 5 {
            early = at_rest(&host).await;
        }
    }
    let late = at_rest(&host).await;
    let backend = if is_isolated {
        "isolated"
    } else {
        "in process"
    };
    println!(
        "{backend}, {:.0?}: {tally:?}\n  from {early:?}\n  to   {late:?}",
        started.elapsed()
    );
    let reloads = if is_isolated { 0 } else { ROUNDS - ROUNDS / 5 };
    assert!(late.private_kib <= early.private_kib + SLACK_KIB + reloads * IN_PROCESS_RELOAD_KIB);
    assert!(late.threads <= early.threads && late.descriptors <= early.descriptors);
    assert_eq!(tally.lost_to_a_kill.load(Relaxed) > 0, is_isolated);
    host.shutdown().await;
}

/// With a fresh worker, and once idle threads have retired.
async fn at_rest(host: &ExtensionHost) -> Footprint {
    host.reload().await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(host.calls_under_way(), []);
    Footprint::of(std::process::id())
}

async fn work(
    host: ExtensionHost,
    tally: Arc<Tally>,
    mut rng: Rng,
    operations: u64,
    may_kill: bool,
) {
    let kill_at = (may_kill && rng.u64(0..TASKS) < KILLS).then(|| rng.u64(0..operations));
    for index in 0..operations {
        if kill_at == Some(index) {
            kill_worker(&host, &tally).await;
        }
        let (answer, signal) = (format!("answer-{}", rng.u64(..)), CancellationToken::new());
        let cancel_after = (rng.u8(0..8) == 0).then(|| rng.u8(0..30));
        let cancel = async {
            for _ in 0..cancel_after? {
                tokio::task::yield_now().await;
            }
            signal.cancel();
            Some(())
        };
        let operation =
            tokio::time::timeout(TIMEOUT * 2, operate(&host, &mut rng, &answer, &signal));
        let counter = match tokio::join!(operation, cancel)
            .0
            .expect("an operation hangs")
        {
            Ok(got) if got == answer => &tally.answered,
            Err(error) if error.contains("cancelled") && signal.is_cancelled() => &tally.cancelled,
            Err(error) if may_kill && error.contains("plugin `libp` crashed (signal: 9") => {
                &tally.lost_to_a_kill
            }
            other => panic!("{other:?} instead of {answer}"),
        };
        counter.fetch_add(1, Relaxed);
    }
}

async fn operate(
    host: &ExtensionHost,
    rng: &mut Rng,
    answer: &str,
    signal: &CancellationToken,
) -> Result<String, String> {
    match rng.usize(0..6) {
        kind @ (0 | 1) => {
            let polls = json!([
                [["partial", "a"], "wake"],
                [["action", "GetActiveTools"], ["done", answer]]
            ]);
            let tool = host.tools().remove(kind);
            let result = tool
                .execute(
                    "id",
                    json!({"polls": polls}),
                    signal.clone(),
                    Arc::new(drop),
                )
                .await;
            let is_own =
                |result: AgentToolResult| result.content == AgentToolResult::text(answer).content;
            result
                .map(|r| if is_own(r) { answer } else { "another answer" }.into())
                .map_err(|e| e.to_string())
        }
        2 => command(host, json!([["out", format!("\"{answer}\"")]])).await,
        3 => stream(host, answer, signal).await,
        4 => {
            host.emitter().try_emit(AgentEvent::TurnStart);
            Ok(answer.into())
        }
        _ => {
            host.emitter().emit(AgentEvent::TurnStart).await;
            Ok(answer.into())
        }
    }
}

async fn command(host: &ExtensionHost, steps: serde_json::Value) -> Result<String, String> {
    let command = host
        .plugin_set()
        .snapshot()
        .unwrap()
        .command("do")
        .unwrap()
        .clone();
    let output = tokio::task::spawn_blocking(move || command.call(&steps.to_string()))
        .await
        .unwrap();
    output
        .map(|output| output.as_str().unwrap().to_owned())
        .map_err(|error| error.to_string())
}

async fn stream(
    host: &ExtensionHost,
    answer: &str,
    signal: &CancellationToken,
) -> Result<String, String> {
    let pieces = answer
        .split_inclusive('-')
        .map(|piece| json!(["emit", {"type": "text_delta", "delta": piece}]));
    let steps = pieces.chain([json!([
        "out",
        final_message(json!([{"type": "text", "text": answer}]), "stop")
    ])]);
    let context = Context {
        system_prompt: Some(steps.collect::<serde_json::Value>().to_string()),
        ..Context::default()
    };
    let options = SimpleStreamOptions {
        signal: signal.clone(),
        ..Default::default()
    };
    let (mut events, mut text) = (
        host.stream_fn(vec![])(&host.models()[0], &context, &options),
        String::new(),
    );
    loop {
        match events.next().await.expect("a terminal event") {
            AssistantMessageEvent::TextDelta { delta, .. } => text += &delta,
            AssistantMessageEvent::Done { message, .. } => {
                assert_eq!(message.content, [Content::text(&text)]);
                return Ok(text);
            }
            AssistantMessageEvent::Error { error, .. }
                if error.stop_reason == StopReason::Aborted =>
            {
                return Err("cancelled".into());
            }
            AssistantMessageEvent::Error { error, .. } => return Err(error.error_message.unwrap()),
            _ => {}
        }
    }
}

async fn kill_worker(host: &ExtensionHost, tally: &Tally) {
    if let Ok(pid) = command(host, json!([["out", "\"$pid\""]])).await {
        let killed = Command::new("sh")
            .args(["-c", &format!("kill -s KILL {pid}")])
            .output()
            .unwrap();
        tally
            .kills
            .fetch_add(killed.status.success().into(), Relaxed);
    }
}
