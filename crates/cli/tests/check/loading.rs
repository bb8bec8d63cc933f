//! The checks of the whole plugin.

use std::fs;

use serde_json::json;
use testing::{ProbeDir, plugin};

use crate::{check, probe};

/// For faults that the probe cannot have, being one library on the current SDK.
#[cfg(unix)]
fn compile(dir: &ProbeDir, source: &str) -> std::path::PathBuf {
    fs::write(dir.path().join("plugin.c"), source).unwrap();
    let mut cc = std::process::Command::new("cc");
    cc.current_dir(dir.path())
        .args(["-shared", "-fPIC", "-o", "libc-plugin.so", "plugin.c"]);
    assert!(cc.status().unwrap().success());
    dir.path().join("libc-plugin.so")
}

#[cfg(unix)]
pub(crate) fn in_c(source: &str, only: &str) -> crate::Report {
    in_c_with(source, &["--only", only])
}

#[cfg(unix)]
pub(crate) fn in_c_with(source: &str, flags: &[&str]) -> crate::Report {
    let dir = ProbeDir::new();
    check(&dir, &compile(&dir, source), flags)
}

#[cfg(unix)] // It needs a C compiler.
#[test]
fn imports_must_resolve() {
    in_c(
        "int absent(void); int rpi_plugin_register(void) { return absent(); }",
        "threads",
    )
    .finds("imports", "failed", "absent")
    .is("exports", "skipped")
    .is("threads", "skipped");
    in_c(
        "__attribute__((constructor)) void start(void) { __builtin_trap(); }",
        "imports",
    )
    .finds("imports", "crashed", "in the library's initialisers");
}

#[test]
fn a_file_must_be_a_whole_library() {
    let dir = ProbeDir::new();
    let path = dir.path().join("libbad.so");
    check(&dir, &path, &[]).finds("imports", "failed", "cannot be read");
    fs::write(&path, "some text").unwrap();
    check(&dir, &path, &[]).finds("imports", "failed", "no shared library");
    fs::write(&path, &fs::read(plugin("sample-count")).unwrap()[..9000]).unwrap();
    check(&dir, &path, &[]).finds("imports", "failed", "cut short");
}

#[cfg(unix)] // It needs a C compiler.
#[test]
fn the_entry_point_must_be_current() {
    in_c("int other(void) { return 0; }", "exports")
        .is("imports", "passed")
        .finds("exports", "failed", "does not export");
    in_c("int rpi_plugin_register_v2(void) { return 0; }", "exports").finds(
        "exports",
        "failed",
        "retired entry point `rpi_plugin_register_v2`",
    );
}

#[cfg(windows)]
#[test]
fn a_dll_needs_its_imports_and_a_current_entry_point() {
    let dir = ProbeDir::new();
    let alone = |name| {
        let path = dir.path().join("alone.dll");
        fs::copy(testing::dll(name), &path).unwrap();
        check(&dir, &path, &["--only", "exports"])
    };
    alone("needy").finds("imports", "failed", "helper.dll");
    alone("helper").finds("exports", "failed", "does not export");
    alone("outdated").finds("exports", "failed", "`rpi_plugin_register_v2`");
    check(&dir, &testing::dll("needy"), &["--only", "exports"]).is("exports", "passed");
}

#[test]
fn registration_must_succeed() {
    for (step, status, text) in [
        (json!(["return", 7]), "failed", "status 7"),
        (json!(["panic", "oh"]), "failed", "panicked"),
        (json!("segfault"), "crashed", testing::system::SEGFAULT),
        (
            json!(["exit", 0]),
            "crashed",
            "exited with code 0 in its registration",
        ),
    ] {
        probe(json!([step]), "schemas", &[])
            .finds("registration", status, text)
            .is("schemas", "skipped");
    }
}

#[test]
fn rejected_registrations_fail() {
    let steps = json!([
        ["tool", "a"],
        ["tool", "a"],
        ["tool", "b", "{"],
        ["flag", "--x"]
    ]);
    probe(steps, "rejections", &[])
        .finds("rejections", "failed", "registered twice")
        .finds("rejections", "failed", "`b` are not JSON")
        .finds("rejections", "failed", "--x");
}

#[test]
fn older_hosts_show_overreads_and_unwrapped_slots() {
    probe(json!(["read_whole_table"]), "older-host", &[])
        .is("registration", "passed")
        .finds(
            "older-host",
            "crashed",
            "ends before `register_tool_prompt`",
        );
    for (step, slot) in [
        (json!(["wake_tool", "t"]), "register_tool_with_wake"),
        (json!(["declare", {}]), "declare"),
    ] {
        let text = format!("panicked on a host whose `PluginApi` ends before `{slot}`");
        probe(json!([step]), "older-host", &[]).finds("older-host", "failed", &text);
    }
}

#[test]
fn tool_names_must_suit_model_apis() {
    let (longest, too_long) = ("a".repeat(64), "b".repeat(65));
    let names = [
        "say hello",
        "a.b",
        "größe",
        &too_long,
        "2fa",
        "bash",
        &longest,
        "_Fine-1",
    ];
    let report = probe(
        names.map(|name| json!(["tool", name])).into(),
        "tool-names",
        &[],
    );
    for name in &names[..4] {
        report.finds("tool-names", "failed", name);
    }
    report
        .finds("tool-names", "warning", "2fa")
        .finds("tool-names", "warning", "bash");
    assert_eq!(
        report.verdict("tool-names")["findings"]
            .as_array()
            .unwrap()
            .len(),
        6
    );
}

#[test]
fn schemas_must_be_valid() {
    let with = |property| json!({"type": "object", "properties": {"p": property}});
    let faults = [
        (
            with(json!({"type": "str"})),
            "failed",
            "`#/properties/p/type`",
        ),
        (
            json!({"type": "string"}),
            "failed",
            "not of the type `object`",
        ),
        (
            with(json!({"$ref": "#/$defs/gone"})),
            "failed",
            "`#/$defs/gone`",
        ),
        (
            with(json!({"$ref": "other.json"})),
            "failed",
            "`other.json`",
        ),
        (
            with(json!({"type": "array"})),
            "warning",
            "without `items` at `#/properties/p`",
        ),
        (
            with(json!({"pattern": "("})),
            "failed",
            "`#/properties/p/pattern`",
        ),
        (
            with(json!({"pattern": "^[^[]+$"})),
            "warning",
            "older validator",
        ),
        (
            with(json!({"items": [{}]})),
            "warning",
            "only in an old draft",
        ),
        (
            with(json!({"prefixItems": 1})),
            "warning",
            "`#/properties/p/prefixItems`",
        ),
        (
            json!({"type": "object", "anyOf": [{}]}),
            "warning",
            "`anyOf` at its top",
        ),
        (
            json!({"type": "object", "required": ["q"]}),
            "warning",
            "requires `q`",
        ),
    ];
    let tools = faults
        .iter()
        .enumerate()
        .map(|(n, fault)| json!(["tool", format!("t{n}"), fault.0]));
    let report = probe(tools.collect(), "schemas", &[]);
    for (_, status, text) in faults {
        report.finds("schemas", status, text);
    }

    let mut fine = with(json!({"$ref": "#/$defs/p", "default": {"type": "array", "$ref": "data"}}));
    fine["$defs"] = json!({"p": {"type": "array", "items": {"$ref": "#"}}});
    probe(json!([["tool", "fine", fine]]), "schemas", &[]).is("schemas", "passed");
}

#[test]
fn a_second_registration_must_repeat_the_first() {
    let at = |time: &str, step| json!(["count", ["recall", "$count"], ["if_last", time, [step]]]);
    probe(at("2", json!(["return", 5])), "reload", &[]).finds("reload", "failed", "status 5");
    probe(at("2", json!("abort")), "reload", &[]).finds("reload", "crashed", "second registration");
    probe(at("1", json!(["tool", "once"])), "reload", &[]).finds("reload", "failed", "tool `once`");
}

#[test]
fn a_kept_first_handle_is_found_without_a_call() {
    let only_first = "hold only its first handle";
    probe(json!(["keep_host"]), "reload", &[]).finds("reload", "warning", only_first);

    #[cfg(unix)] // It needs a C compiler.
    for kept in ["api", "memcpy(malloc(api[1]), api, api[1])"] {
        let source = |condition| {
            format!(
                "#include <stdlib.h>\n#include <string.h>\nvoid *kept;\n\
                 int rpi_plugin_register(unsigned *api) {{ if ({condition}) kept = {kept}; return 0; }}"
            )
        };
        in_c(&source("!kept"), "reload").finds("reload", "warning", only_first);
        in_c(&source("1"), "reload").is("reload", "passed");
    }
}

#[test]
fn a_kept_first_handle_is_seen_in_use() {
    let set_status = u32::from(rpi_plugin_sdk::RuntimeActionId::SetStatus);
    let start = rpi_plugin_sdk::EventTag::SessionStart as u32;
    let handler = json!(["handler", start, [["action", set_status, {"key": "k", "value": "v"}]]]);
    let flags = ["--event", "SessionStart"];
    probe(json!([handler]), "reload", &flags).is("reload", "passed");
    probe(json!(["keep_host", handler]), "reload", &flags).finds(
        "reload",
        "warning",
        "called the host with its first handle",
    );
}

#[test]
fn shutdown_hooks_must_succeed() {
    for (begin, finish, status, text) in [
        (json!([]), json!([["return", 4]]), "failed", "status 4"),
        (json!(["abort"]), json!([]), "crashed", "begin-shutdown"),
        (json!([]), json!(["segfault"]), "crashed", "finish-shutdown"),
        (
            json!([]),
            json!([["block_ms", 2100]]),
            "warning",
            "hooks took",
        ),
    ] {
        probe(
            json!([["lifecycle", begin, finish]]),
            "shutdown,rejections",
            &[],
        )
        .is("rejections", "passed")
        .finds("shutdown", status, text);
    }
}

#[test]
fn threads_and_processes_must_end() {
    probe(
        json!([["thread", [["wait", "never"]]], "spawn"]),
        "threads",
        &[],
    )
    .finds("threads", "failed", "1 thread (unnamed)")
    .finds(
        "threads",
        "warning",
        &format!("1 program ({})", testing::system::SPAWNED),
    );
    probe(
        json!([["joined_thread", []], ["lifecycle", [], []]]),
        "threads",
        &[],
    )
    .is("threads", "passed");
}

#[test]
fn a_thread_may_be_waiting_for_the_session_to_end() {
    let farewell = json!([
        "handler",
        rpi_plugin_sdk::EventTag::SessionShutdown as u32,
        []
    ]);
    let steps = json!([["thread", [["wait", "never"]]], farewell]);
    probe(steps.clone(), "threads", &[]).finds("threads", "warning", "without a `SessionShutdown`");
    probe(steps, "threads", &["--event", "SessionShutdown"]).is("threads", "failed");
}

#[test]
fn a_shortcut_must_be_one_that_rpi_fires() {
    let handler = json!(["handler", rpi_plugin_sdk::EventTag::Input as u32, []]);
    let with = |key: &str| probe(json!([["shortcut", key], handler]), "shortcuts", &[]);
    with("f2").is("shortcuts", "passed");
    for key in ["ctrl+y", "Y", "esc"] {
        with(key).finds(
            "shortcuts",
            "failed",
            &format!("never fires the shortcut `{key}`"),
        );
    }
    probe(json!([["shortcut", "y"]]), "shortcuts", &[]).finds("shortcuts", "failed", "no handler");
}

#[test]
fn a_plugin_reads_the_flags_that_it_is_given() {
    let steps = json!([
        ["action", "GetCliFlag", {"name": "on"}],
        ["if_last", r#"0 {"value":"yes"}"#, [["command", "c"]]]
    ]);
    let note =
        |flags| probe(steps.clone(), "registration", flags).verdict("registration")["note"].clone();
    assert_eq!(note(&["--flag", "on=yes"]), "1 command");
    assert_ne!(note(&[]), "1 command");
}
