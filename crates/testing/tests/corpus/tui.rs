//! The TUI of the published `rpi` on this host. These need tmux.

use std::fs;

use serde_json::{Value, json};
use xtask::corpus::{PLAN_MODE, RUN_STATS, TODO};

use crate::home::{Case, Home, PARROT};
use crate::terminal::Terminal;

on_both_backends!(
    published_plugins_work_after_a_reload,
    a_reload_runs_the_new_build,
    a_tool_asks_the_user,
    a_renderer_draws_the_answer,
    the_footer_names_a_broken_library_until_it_is_gone,
    escape_leaves_a_stuck_tool_behind,
);

/// The prompt that has `sample/parrot` call the probe's tool, whose poll plays `steps`.
fn call(steps: Value) -> String {
    format!("call probe {}", json!({"polls": [steps]}))
}

fn published_plugins_work_after_a_reload(case: Case) {
    let home = Home::with_parrot(case.is_isolated);
    for plugin in [TODO, PLAN_MODE, RUN_STATS] {
        home.add_published(plugin);
    }
    let tui = Terminal::open(&home);
    tui.enter("/stats on");
    tui.sees("↻ 0 ");
    tui.enter(r#"call todo {"action":"add","text":"write tests"}"#);
    tui.sees("The tools said: 0/1 completed");
    tui.sees("↻ 1 ");
    tui.settle();

    tui.reload();
    tui.loses("↻");
    tui.press("F8");
    tui.sees("↻ 0 ");
    tui.enter(r#"call todo {"action":"add","text":"run them"}"#);
    tui.sees("The tools said: 0/2 completed");
    tui.sees("↻ 1 ");
    tui.settle();
    tui.enter("/plan start");
    tui.sees("Planning");
    tui.enter(r#"call todo {"action":"clear"}"#);
    tui.sees("not found");
}

fn a_reload_runs_the_new_build(case: Case) {
    let home = Home::with_parrot(case.is_isolated);
    let greet = r#"/greet [["out",{"text":"call number $count"}]]"#;
    home.add_probe("greeter", json!([["command", "greet"], "count"]));
    let tui = Terminal::open(&home);
    tui.enter(greet);
    tui.sees("call number 1");
    home.add_probe(
        "greeter",
        json!([["command", "greet"], ["repeat", 5, ["count"]]]),
    );
    tui.reload();
    tui.enter(greet);
    tui.sees("call number 5");
}

fn a_tool_asks_the_user(case: Case) {
    let home = Home::with_parrot(case.is_isolated);
    home.add_probe("asker", json!([["tool", "probe"]]));
    let dialog = |arguments| json!(["action", "UiDialog", arguments]);
    let ui = json!({"question": "Pick $count", "options": ["Tea $count", "Milk $count"]});
    let tui = Terminal::open(&home);
    tui.enter(&call(json!([
        dialog(json!({"requestId": "drink", "ui": ui})),
        ["wait", "answered"],
        dialog(json!({"requestId": "drink", "op": "poll"})),
        ["done", "$last"],
    ])));
    tui.sees("Pick 0");
    tui.press("Down");
    tui.press("Enter");
    tui.loses("Tea 0");
    home.probes.journal.open("answered");
    tui.sees(r#""values":["Milk 0"]"#);
}

fn a_renderer_draws_the_answer(case: Case) {
    let home = Home::with_parrot(case.is_isolated);
    let render = json!([
        ["return", 1],
        ["if_input", "You said: plain", [["out", {"markdown": "Made **fancy**"}], ["return", 0]]],
    ]);
    home.add_probe("stylist", json!([["markdown", "fancy", render]]));
    let tui = Terminal::open(&home);
    tui.enter("plain");
    tui.sees("Made fancy");
}

fn the_footer_names_a_broken_library_until_it_is_gone(case: Case) {
    let home = Home::with_parrot(case.is_isolated);
    home.add_truncated("cut");
    let tui = Terminal::open(&home);
    tui.sees("libcut failed to load: the file is damaged");
    fs::remove_file(home.extensions().join("libcut.so")).unwrap();
    tui.reload();
    tui.loses("libcut");
}

fn escape_leaves_a_stuck_tool_behind(case: Case) {
    let home = Home::with_parrot(case.is_isolated);
    home.add_probe("sleeper", json!([["tool", "probe"]]));
    let tui = Terminal::open(&home);
    tui.enter(&call(json!([["wait", "never"]])));
    home.probes.journal.wait_for(1, "waiting at never");
    tui.press("Escape");
    tui.settle();
    tui.enter("still there?");
    tui.sees("You said: still there?");
}

#[test]
#[ignore = "builds crates from the registry"]
fn the_footer_names_a_crash_until_a_reload() {
    let home = Home::with_parrot(true);
    home.add_probe("fragile", json!([["command", "play"]]));
    let tui = Terminal::open(&home);
    tui.enter(r#"/play ["segfault"]"#);
    tui.sees("libfragile crashed (signal: 11 (SIGSEGV))");
    tui.reload();
    tui.loses("libfragile");
}

#[test]
#[ignore = "builds crates from the registry"]
fn the_footer_says_why_when_no_plugin_has_a_worker() {
    let home = Home::with_parrot(false);
    for name in ["a", "b"] {
        home.add_probe(name, json!([]));
    }
    let tui = Terminal::open_with(&home, &PARROT, |rpi| {
        rpi.env("RPI_EXT_ISOLATE", "a,b")
            .env("RPI_EXT_WORKER", "/no/worker");
    });
    tui.sees("liba, libb failed to load: it is to be isolated, but");
    tui.sees("/no/worker");
}

#[test]
#[ignore = "builds crates from the registry"]
fn an_isolated_endless_loop_does_not_keep_rpi_from_quitting() {
    let home = Home::with_parrot(true);
    home.add_probe("spinner", json!([["tool", "probe"]]));
    let tui = Terminal::open(&home);
    tui.enter(&call(json!([["note", "spinning"], "spin"])));
    home.probes.journal.wait_for(1, "spinning");
    tui.press("Escape");
    tui.settle();
    tui.quit();
}
