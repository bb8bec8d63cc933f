//! The published `rpi` obeys `plugins.toml`, and reads it again at each reload.

use rpi_ext_config::{SettingsEditor, SettingsTable};
use rpi_plugin_sdk::EventTag;
use serde_json::{Value, json};

use crate::home::{Case, Home, PARROT, assert_holds};
use crate::terminal::Terminal;

on_both_backends!(
    a_plugin_that_is_disabled_is_gone_after_a_reload,
    rpis_own_tools_wait_for_a_required_plugin,
    handlers_get_their_events_when_there_are_settings,
    an_untrusted_clone_runs_nothing_until_it_is_trusted,
    a_failed_reload_keeps_the_guard_and_the_next_start_blocks,
);

/// Edits the file as `rpi-ext set` does.
fn set(home: &Home, library: &str, key: &str, value: &str) {
    let mut editor = SettingsEditor::open(home.settings()).unwrap();
    editor
        .set(SettingsTable::Plugin(library.as_ref()), key, value)
        .unwrap();
    editor.save().unwrap();
}

fn a_plugin_that_is_disabled_is_gone_after_a_reload(case: Case) {
    let home = Home::with_parrot(case.is_isolated);
    let status = json!(["action", "SetStatus", {"key": "guest", "value": "the guest is here"}]);
    home.add_probe(
        "guest",
        json!([["tool", "visit"], status, ["note", "loaded"]]),
    );
    let tui = Terminal::open(&home);
    tui.sees("the guest is here");

    set(&home, "libguest.so", "enabled", "false");
    tui.reload();
    tui.loses("the guest is here");
    tui.enter("call visit {}");
    tui.sees("not found");
    tui.settle();
    assert_eq!(home.probes.journal.starting_with("loaded").len(), 1);

    set(&home, "libguest.so", "enabled", "true");
    tui.enter("/reload");
    tui.sees("the guest is here");
}

fn rpis_own_tools_wait_for_a_required_plugin(case: Case) {
    let home = Home::with_parrot(case.is_isolated);
    let write = || home.ask(r#"call write {"path":"made","content":"x"}"#);
    set(&home, "libguard.so", "required", "true");
    assert_holds(&write(), &["`guard` is missing"]);
    home.add_truncated("guard");
    assert_holds(&write(), &["`libguard` failed to load", "reinstall"]);
    assert!(!home.project().join("made").exists());
    home.add_probe("guard", json!([]));
    write();
    assert!(home.project().join("made").exists());
}

fn handlers_get_their_events_when_there_are_settings(case: Case) {
    let home = Home::with_parrot(case.is_isolated);
    let notes = |line| json!(["handler", EventTag::AgentStart as u32, [["note", line]]]);
    home.add_probe("listener", json!([notes("first"), notes("second")]));
    set(&home, "liblistener.so", "enabled", "true");
    home.ask("Hello");
    assert_eq!(home.probes.journal.lines(), ["first", "second"]);
}

const WRITE: &str = r#"call write {"path":"made","content":"x"}"#;

fn guard() -> Value {
    json!([
        ["note", "ran"],
        ["handler", EventTag::ToolCall as u32, [["return", 2]]]
    ])
}

fn an_untrusted_clone_runs_nothing_until_it_is_trusted(case: Case) {
    let home = Home::with_parrot(case.is_isolated);
    let rpi = home.project().join(".rpi");
    home.probes
        .probe_at(&rpi.join("extensions/libguard.so"), guard());
    home.probes.probe_at(
        &home.project().join("tools/libother.so"),
        json!([["note", "ran"]]),
    );
    std::fs::write(rpi.join("settings.json"), r#"{"extensionDirs":["tools"]}"#).unwrap();
    let runs = || home.probes.journal.starting_with("ran").len();
    assert_holds(
        &home.rpi(&["--list-models"]).stderr,
        &["libother.so, libguard.so", "rpi-ext trust"],
    );
    let tui = Terminal::open(&home);
    tui.sees("the project is not trusted");
    assert_eq!(runs(), 0);
    home.rpi(&[&PARROT[..], &["--extensions-dir", "tools", "-p", "Hello"]].concat())
        .answer();
    assert_eq!(runs(), 1);
    home.rpi(&[&PARROT[..], &["--approve", "-p", "Hello"]].concat())
        .answer();
    assert_eq!(runs(), 3);

    tui.enter("/trust");
    tui.sees("marked trusted");
    tui.reload();
    tui.enter(WRITE);
    tui.sees("blocked tool `write`");
}

fn a_failed_reload_keeps_the_guard_and_the_next_start_blocks(case: Case) {
    let home = Home::with_parrot(case.is_isolated);
    home.add_probe("guard", guard());
    let tui = Terminal::open(&home);
    home.add_truncated("guard");
    tui.reload();
    tui.enter(WRITE);
    tui.sees("extension `libguard` blocked tool `write`");
    assert_holds(
        &home.ask(WRITE),
        &[
            "the guard `libguard` failed to load",
            "rpi-ext disable libguard",
        ],
    );
    assert!(!home.project().join("made").exists());
}
