//! What the sandbox adds to isolation. The two take turns, so that both meet the same machine.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rpi_extensions::{
    Choices, Isolation, LoadedPlugin, Loader, PluginKeepalive, PluginToolAdapter, Sandbox,
};
use serde_json::json;
use tokio::runtime::Runtime;

use crate::fixture::{call, plugin, text};
use crate::{Figures, median};

const TURNS: usize = 100;
const CALLS_IN_A_TURN: u32 = 50;

pub(crate) fn measure() -> Figures {
    let runtime = Runtime::new().unwrap();
    let (mut starts, mut calls) = ([vec![], vec![]], [vec![], vec![]]);
    for (side, sandbox) in (0..TURNS).flat_map(|_| [(0, None), (1, Some(Sandbox::new()))]) {
        let start = Instant::now();
        let loaded = load(sandbox);
        starts[side].push(start.elapsed());
        calls[side].push(runtime.block_on(time_of_a_call(&loaded)));
        loaded.plugin().shut_down();
        let deadline = Instant::now() + Duration::from_secs(60);
        assert!(loaded.plugin().wait_for_shutdown(deadline));
    }
    let ([start, sandboxed_start], [call, sandboxed_call]) =
        (starts.map(median), calls.map(median));
    vec![
        ("call", call, "ns"),
        ("sandboxed_call", sandboxed_call, "ns"),
        ("start", start, "ns"),
        ("sandboxed_start", sandboxed_start, "ns"),
    ]
}

fn load(sandbox: Option<Sandbox>) -> LoadedPlugin {
    let mut choices = Choices::default();
    choices.sandbox = sandbox;
    let loader = Loader::default()
        .choices(choices)
        .backend(Arc::new(Isolation::all()));
    loader.load_one(plugin()).unwrap()
}

async fn time_of_a_call(loaded: &LoadedPlugin) -> Duration {
    let snapshot = loaded.registry.snapshot();
    let wake = &snapshot.tools()[1];
    let wake = PluginToolAdapter::new(wake.tool.clone(), wake.handle(), PluginKeepalive::empty());
    let call = async || assert_eq!(text(&call(&wake, "now", json!({})).await), "done");
    // The first call also opens a socket.
    call().await;
    let start = Instant::now();
    for _ in 0..CALLS_IN_A_TURN {
        call().await;
    }
    start.elapsed() / CALLS_IN_A_TURN
}
