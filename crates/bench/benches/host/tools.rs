//! Tool calls, and the actions that a tool makes.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::Group;
use crate::fixture::{Fixture, call, lines, text};

const MEBIBYTE: usize = 1 << 20;

pub(crate) fn benchmarks(group: &mut Group<'_>, fixture: &Fixture) {
    fixture.bench(group, "hop", async || {
        assert_eq!(tokio::task::spawn_blocking(|| 1).await.unwrap(), 1);
    });
    for (kind, tool) in [("polled", &*fixture.polled), ("wake", &*fixture.wake)] {
        fixture.bench(group, kind, async || {
            assert_eq!(text(&call(tool, "now", json!({})).await), "done");
        });
        fixture.bench(group, &format!("{kind}_steps"), async || {
            let partials = Arc::new(AtomicUsize::new(0));
            let counted = Arc::clone(&partials);
            let count = Arc::new(move |partial| {
                counted.fetch_add((text(&partial) == "step").into(), Ordering::Relaxed);
            });
            let call = tool.execute("steps 1000", json!({}), Default::default(), count);
            assert_eq!(text(&call.await.unwrap()), "done");
            assert_eq!(partials.load(Ordering::Relaxed), 1000);
        });
    }
    fixture.bench_part(group, "delay", async || {
        let start = Instant::now();
        let answer = call(&*fixture.polled, "micros 200", json!({})).await;
        assert_eq!(text(&answer), "done");
        start.elapsed() - Duration::from_micros(200)
    });
    fixture.bench_many(group, "set_status", async |times| {
        let start = Instant::now();
        assert_eq!(fixture.ask(&format!("statuses {times}")).await, times);
        let elapsed = start.elapsed();
        let status = fixture.bridge.extension_status_mailbox().get("bench");
        assert_eq!(status, Some(times.to_string()));
        elapsed
    });
    payloads(group, fixture);
}

fn payloads(group: &mut Group<'_>, fixture: &Fixture) {
    let file = lines(MEBIBYTE);
    let arguments = json!({"text": file});
    let bytes = arguments.to_string().len();
    fixture.bench_part(group, "arguments", async || {
        let (arguments, start) = (arguments.clone(), Instant::now());
        let answer = call(&*fixture.polled, "argument-bytes", arguments).await;
        // The host adds its `__rpi`.
        assert!((bytes..bytes + 200).contains(&text(&answer).parse().unwrap()));
        start.elapsed()
    });
    fixture.bench(group, "arguments_serde", async || {
        let json = serde_json::to_string(black_box(&arguments)).unwrap();
        assert_eq!(json.len(), bytes);
    });

    fixture.bench_part(group, "result", async || {
        let start = Instant::now();
        let answer = call(&*fixture.polled, "mebibyte", json!({})).await;
        let elapsed = start.elapsed();
        assert!(text(&answer) == file);
        elapsed
    });
    let result = json!({"content": [{"type": "text", "text": file}]}).to_string();
    fixture.bench_part(group, "result_serde", async || {
        let start = Instant::now();
        let parsed: Value = serde_json::from_str(black_box(&result)).unwrap();
        let elapsed = start.elapsed();
        assert!(parsed["content"][0]["text"] == file);
        elapsed
    });
}
