//! Figures that are not the time of a loop, such as what waiting costs. They count workers too, and
//! are read from Linux's `/proc`.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures::future::join_all;
use rpi_agent::AgentTool;
use rpi_extensions::{NullDiagnostics, load_session_mixed};
use serde_json::json;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::fixture::{Fixture, call, text};
use crate::{load, providers};

const SETTLING: Duration = Duration::from_secs(2);
const WATCHING: Duration = Duration::from_secs(2);

type Figures = Vec<(&'static str, f64, &'static str)>;

/// Prints each figure in the form of criterion's `bencher` output.
pub(crate) fn measure(name: &str) {
    let fixture = Fixture::new();
    let figures = fixture.runtime.block_on(async {
        match name {
            "idle/polled_1000" => calls(&fixture, &fixture.polled, 1000).await,
            "idle/polled_10000" => calls(&fixture, &fixture.polled, 10_000).await,
            "idle/wake_10000" => calls(&fixture, &fixture.wake, 10_000).await,
            "idle/lateness" => lateness(&fixture).await,
            "idle/worker" => worker(&fixture).await,
            "idle/workers_1000" => workers(1000).await,
            "idle/stream_100000" => peak_of_stream(&fixture, 100_000).await,
            _ => panic!("there is no benchmark {name}"),
        }
    });
    for (figure, value, unit) in figures {
        println!("test {name}:{figure} ... bench: {value} {unit}");
    }
}

async fn calls(fixture: &Fixture, tool: &Arc<dyn AgentTool>, count: usize) -> Figures {
    let (started, stop) = (Arc::new(AtomicUsize::new(0)), CancellationToken::new());
    let before = private_bytes(&family());
    let start = |_| {
        let (tool, started, stop) = (Arc::clone(tool), Arc::clone(&started), stop.clone());
        let on_update = Arc::new(move |_| _ = started.fetch_add(1, Ordering::Relaxed));
        tokio::spawn(async move { tool.execute("idle", json!({}), stop, on_update).await })
    };
    let calls: Vec<_> = (0..count).map(start).collect();
    sleep(SETTLING).await;
    let figures = vec![
        ("cpu", cores(&family()).await, "cores"),
        ("started", started.load(Ordering::Relaxed) as f64, "calls"),
        (
            "memory",
            (private_bytes(&family()) - before) / count as f64,
            "bytes",
        ),
        (
            "threads",
            family().iter().map(|p| tasks(p).count()).sum::<usize>() as f64,
            "threads",
        ),
        ("other_tool", other_tool(fixture).await, "ns"),
    ];

    stop.cancel();
    let ended = timeout(Duration::from_secs(60), join_all(calls)).await;
    for outcome in ended.expect("every call can be cancelled") {
        assert!(
            outcome
                .unwrap()
                .unwrap_err()
                .to_string()
                .contains("cancelled")
        );
    }
    let destroyed = async {
        while fixture.ask("open-calls").await > 0 {
            sleep(Duration::from_millis(10)).await;
        }
    };
    let destroyed = timeout(Duration::from_secs(60), destroyed).await;
    destroyed.expect("every call is destroyed");
    figures
}

/// The mean time that a quick call takes. Infinite if it starves.
async fn other_tool(fixture: &Fixture) -> f64 {
    const CALLS: u32 = 100;
    let mut total = Duration::ZERO;
    for _ in 0..CALLS {
        sleep(Duration::from_millis(2)).await;
        let start = Instant::now();
        let Ok(answer) = timeout(WATCHING, call(&*fixture.polled, "now", json!({}))).await else {
            return f64::INFINITY;
        };
        total += start.elapsed();
        assert_eq!(text(&answer), "done");
    }
    (total / CALLS).as_nanos() as f64
}

/// How late the results of polled calls come that take from 50 ms to 3 s.
async fn lateness(fixture: &Fixture) -> Figures {
    let late = async |wait: Duration| {
        let (order, start) = (format!("micros {}", wait.as_micros()), Instant::now());
        assert_eq!(
            text(&call(&*fixture.polled, &order, json!({})).await),
            "done"
        );
        (start.elapsed() - wait, wait)
    };
    let results = join_all((1..=60).map(|n| late(n * Duration::from_millis(50)))).await;
    let shares = results
        .iter()
        .map(|(late, wait)| late.div_duration_f64(*wait));
    let longest = results.iter().map(|(late, _)| late.as_nanos()).max();
    vec![
        (
            "share",
            100.0 * shares.sum::<f64>() / results.len() as f64,
            "%",
        ),
        ("longest", longest.unwrap() as f64, "ns"),
    ]
}

async fn worker(fixture: &Fixture) -> Figures {
    assert_eq!(fixture.ask("open-calls").await, 0);
    let workers = family().split_off(1);
    assert_eq!(workers.len(), 1, "the plugin is isolated");
    vec![
        ("cpu", cores(&workers).await, "cores"),
        ("memory", private_bytes(&workers), "bytes"),
    ]
}

/// What `count` idle workers cost the host, and how long it takes until all are gone.
async fn workers(count: usize) -> Figures {
    let held = || {
        let descriptors = fs::read_dir("/proc/self/fd").unwrap().count();
        [tasks("/proc/self").count(), descriptors].map(|number| number as f64)
    };
    let (folder, processes) = (load::copies(count), family().len());
    sleep(SETTLING).await;
    let before = held();
    let session = load_session_mixed(
        &[folder.path().into()],
        &[],
        Arc::new(NullDiagnostics),
        None,
    );
    assert_eq!(
        family().len(),
        processes + count,
        "each plugin has a worker"
    );
    sleep(SETTLING).await;
    let after = held();

    let start = Instant::now();
    drop(session);
    // This reads a folder with an entry for each of our threads, so it is done seldom.
    while family().len() > processes {
        sleep(Duration::from_millis(50)).await;
    }
    vec![
        ("close", start.elapsed().as_nanos() as f64, "ns"),
        ("threads", after[0] - before[0], "threads"),
        (
            "descriptors",
            (after[1] - before[1]) / count as f64,
            "descriptors",
        ),
    ]
}

/// The most memory that the host and its worker have held, added up.
async fn peak_of_stream(fixture: &Fixture, deltas: usize) -> Figures {
    providers::stream_text(fixture, deltas).await;
    let peak = |process: &String| {
        let status = fs::read_to_string(format!("{process}/status")).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM:"));
        let kibibytes = line.unwrap().split_whitespace().nth(1).unwrap();
        kibibytes.parse::<f64>().unwrap() * 1024.0
    };
    vec![("peak", family().iter().map(peak).sum(), "bytes")]
}

/// The folders of this process and its children.
fn family() -> Vec<String> {
    let children = tasks("/proc/self").filter_map(|t| fs::read_to_string(t + "/children").ok());
    let children: String = children.collect();
    let pids = ["self"].into_iter().chain(children.split_whitespace());
    pids.map(|pid| format!("/proc/{pid}")).collect()
}

fn tasks(process: &str) -> impl Iterator<Item = String> + use<> {
    let tasks = fs::read_dir(format!("{process}/task")).unwrap().flatten();
    tasks.map(|task| task.path().display().to_string())
}

async fn cores(processes: &[String]) -> f64 {
    const TICKS_PER_SECOND: f64 = 100.0;
    let ticks = |process: &String| {
        let stat = fs::read_to_string(format!("{process}/stat")).unwrap();
        let after_name = stat.rsplit_once(')').unwrap().1.split_whitespace();
        let user_and_system = after_name.skip(11).take(2);
        user_and_system
            .map(|n| n.parse::<f64>().unwrap())
            .sum::<f64>()
    };
    let (before, start) = (processes.iter().map(ticks).sum::<f64>(), Instant::now());
    sleep(WATCHING).await;
    let used = processes.iter().map(ticks).sum::<f64>() - before;
    used / TICKS_PER_SECOND / start.elapsed().as_secs_f64()
}

fn private_bytes(processes: &[String]) -> f64 {
    let totals = |process| fs::read_to_string(format!("{process}/smaps_rollup")).unwrap();
    let totals: String = processes.iter().map(totals).collect();
    let private = totals.lines().filter(|line| line.starts_with("Private_"));
    let kibibytes = private.map(|line| line.split_whitespace().nth(1).unwrap());
    kibibytes.map(|n| n.parse::<f64>().unwrap() * 1024.0).sum()
}
