//! What the sandbox adds to isolation. The published host has neither.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rpi_extensions::{Isolation, LoadOptions, LoadedPlugin, Loader, PluginToolAdapter, Sandbox};
use serde_json::json;

use crate::Group;
use crate::fixture::{Fixture, call, plugin, text};

pub(crate) fn benchmarks(group: &mut Group<'_>, fixture: &Fixture) {
    for (name, is_sandboxed) in [("isolated_call", false), ("call", true)] {
        let snapshot = load(is_sandboxed).registry.snapshot(Arc::new(true.into()));
        let tool = &snapshot.tools()[1];
        let keepalive = fixture.session.keepalive();
        let tool = PluginToolAdapter::new(tool.tool.clone(), tool.handle(), keepalive);
        fixture.bench(group, name, async || {
            assert_eq!(text(&call(&tool, "now", json!({})).await), "done");
        });
    }
    fixture.bench_many(group, "longer_start", async |times| {
        let mut totals = [Duration::ZERO; 2];
        for is_sandboxed in (0..times).flat_map(|_| [false, true]) {
            let start = Instant::now();
            let plugin = load(is_sandboxed);
            totals[usize::from(is_sandboxed)] += start.elapsed();
            plugin.plugin().shut_down_and_wait();
        }
        // Criterion refuses a time of zero.
        let longer = totals[1].saturating_sub(totals[0]);
        longer.max(Duration::from_micros(times))
    });
}

fn load(is_sandboxed: bool) -> LoadedPlugin {
    let mut options = LoadOptions::default();
    options.sandbox = is_sandboxed.then(Sandbox::new);
    let loader = Loader::new(options).backend(Arc::new(Isolation::all()));
    loader.load_one(plugin()).unwrap()
}
