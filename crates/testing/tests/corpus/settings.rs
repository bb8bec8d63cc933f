//! The published `rpi` obeys `plugins.toml`, and reads it again at each reload.

use rpi_ext_config::{SettingsEditor, SettingsTable};
use rpi_plugin_sdk::EventTag;
use serde_json::json;

use crate::home::{Case, Home, PARROT, assert_holds};
use crate::terminal::Terminal;

on_both_backends!(
    a_plugin_that_is_disabled_is_gone_after_a_reload,
    rpis_own_tools_wait_for_a_required_plugin,
    handlers_get_their_events_when_there_are_settings,
    a_guard_that_comes_with_a_reload_guards_or_asks_for_a_restart,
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

fn a_guard_that_comes_with_a_reload_guards_or_asks_for_a_restart(case: Case) {
    let guard = json!([["handler", EventTag::ToolCall as u32, [["return", 2]]]]);
    for has_settings in [false, true] {
        let home = Home::with_parrot(false);
        if has_settings {
            set(&home, "libguard.so", "enabled", "true");
        }
        // The variable isolates here, because one of the two runs must have no settings.
        let tui = Terminal::open_with(&home, &PARROT, |rpi| {
            rpi.envs(case.is_isolated.then_some(("RPI_EXT_ISOLATE", "all")));
        });
        home.add_probe("guard", guard.clone());
        tui.reload();
        if has_settings {
            tui.enter(r#"call write {"path":"made","content":"x"}"#);
            tui.sees("blocked tool `write`");
        } else {
            tui.sees("restart rpi");
        }
    }
}
