//! The processes, the text report and the flags.

use std::process::Stdio;

use serde_json::json;
use testing::ProbeDir;

use crate::{check, probe, rpi_ext};

/// Blocks until each process that the probe has noted is gone.
fn await_deaths(dir: &ProbeDir) {
    let pids = dir.journal.starting_with("pid ");
    assert_eq!(pids.len(), 2);
    for pid in pids {
        testing::system::wait_for_death(pid.parse().unwrap());
    }
}

fn stuck_with_a_child() -> serde_json::Value {
    json!([
        "spawn",
        ["note", "pid $last"],
        ["note", "pid $pid"],
        ["wait", "never"]
    ])
}

#[test]
fn a_hung_check_is_killed_with_its_children() {
    let dir = ProbeDir::new();
    check(
        &dir,
        &dir.probe("stuck", stuck_with_a_child()),
        &["--timeout", "3"],
    )
    .finds(
        "registration",
        "failed",
        "still in its registration after 3s",
    );
    await_deaths(&dir);
}

#[test]
fn a_killed_checker_leaves_no_process() {
    let dir = ProbeDir::new();
    let mut command = rpi_ext(&dir);
    command
        .args(["check", "--timeout", "600"])
        .arg(dir.probe("stuck", stuck_with_a_child()));
    let mut checker = command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    dir.journal.wait_for(1, "waiting at never");
    checker.kill().unwrap();
    checker.wait().unwrap();
    await_deaths(&dir);
}

#[test]
fn what_a_plugin_prints_changes_no_verdict() {
    let forged = json!({"Done": {"is_skipped": false, "note": "forged", "findings": []}});
    let noise = json!(["repeat", 3000, [["print", forged], ["eprint", forged]]]);
    // On Windows the step `garbage` would reach our own pipe too, which the worker inherits.
    let garbage = if cfg!(unix) { "garbage" } else { "count" };
    let report = probe(
        json!([noise, garbage, ["print", "last"], ["tool", "a b"]]),
        "tool-names",
        &[],
    );
    report
        .is("registration", "passed")
        .finds("tool-names", "failed", "a b");
    let output = report.verdict("tool-names")["output"].as_str().unwrap();
    assert!(output.ends_with("last") && output.len() <= 2048, "{output}");
}

#[test]
fn the_text_report_keeps_a_plugins_text_as_text() {
    let dir = ProbeDir::new();
    let library = dir.probe(
        "loud",
        json!([["print", "\u{1b}[2J"], ["tool", "a\npassed\u{7}"]]),
    );
    let flags = ["--only", "tool-names,schemas", "--skip", "schemas"];
    let ran = rpi_ext(&dir)
        .arg("check")
        .arg(library)
        .args(flags)
        .output()
        .unwrap();
    let expected = r"passed   imports       every library and symbol that it needs is found
passed   exports       it exports `rpi_plugin_register`
passed   registration  1 tool
failed   tool-names
         - model APIs refuse a request that has a tool named `a\npassed\u{7}`
           remedy: use at most 64 ASCII letters, digits, `_` and `-`
         | \u{1b}[2J

3 passed, 1 failed
";
    assert_eq!(String::from_utf8_lossy(&ran.stdout), expected);
    assert_eq!(ran.status.code(), Some(1));
}

#[test]
fn bad_flags_are_usage_errors() {
    let cases: [(&[&str], &str); 6] = [
        (&["--call", "t", "[1]"], "must be a JSON object"),
        (&["--event", "Lunch"], "no event `Lunch`"),
        (&["--event", "TurnEnd={}"], "carries no content"),
        (&["--event", "Input=key"], "needs a JSON object"),
        (
            &["--only", "style"],
            "choose from manifest, kit, imports, exports",
        ),
        (&["--timeout", "0"], "--timeout"),
    ];
    for (flags, text) in cases {
        let ran = rpi_ext(&ProbeDir::new())
            .arg("check")
            .args(flags)
            .output()
            .unwrap();
        assert_eq!(ran.status.code(), Some(2), "{ran:?}");
        assert!(
            String::from_utf8_lossy(&ran.stderr).contains(text),
            "{ran:?}"
        );
    }
}
