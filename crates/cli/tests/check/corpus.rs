//! Published plugins with known faults.

use std::fs;

use testing::ProbeDir;
use xtask::corpus::{LENS, OUTDATED_TODO, PERMISSIONS, PLAN_MODE, PROVIDERS, RUN_STATS, TODO};

use crate::check;

#[test]
#[ignore = "builds third-party crates"]
fn todo_keeps_its_first_handle_and_once_had_a_retired_abi() {
    let dir = ProbeDir::new();
    let current = TODO.library().unwrap();
    check(&dir, &current, &[]).finds("reload", "warning", "only its first handle");
    check(
        &dir,
        &current,
        &["--call", "/todos", "", "--call", "todo", "{}"],
    )
    .is("result", "passed")
    .is("blocking", "passed")
    .finds("reload", "warning", "called the host with its first handle");
    check(&dir, &OUTDATED_TODO.library().unwrap(), &[]).finds("exports", "failed", "retired");
}

#[test]
#[ignore = "builds third-party crates"]
fn lens_blocks_in_poll() {
    let dir = ProbeDir::new();
    // It runs `cargo check`, which this build script keeps busy.
    let slow = "fn main() { std::thread::sleep(std::time::Duration::from_millis(1100)) }";
    let manifest =
        "[package]\nname = 'slow'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n[workspace]";
    let project = dir.path().join("slow");
    fs::create_dir(&project).unwrap();
    for (name, content) in [("Cargo.toml", manifest), ("build.rs", slow), ("lib.rs", "")] {
        fs::write(project.join(name), content).unwrap();
    }
    let call = serde_json::json!({"check": "cargo", "cwd": project}).to_string();
    let flags = [
        "--only",
        "blocking,reload",
        "--timeout",
        "120",
        "--call",
        "code_lens",
        &call,
    ];
    check(&dir, &LENS.library().unwrap(), &flags)
        .finds("blocking", "failed", "a `poll` blocked")
        .is("reload", "passed");
}

#[test]
#[ignore = "builds third-party crates"]
fn working_plugins_fail_no_check() {
    for published in [TODO, LENS, PERMISSIONS, PLAN_MODE, RUN_STATS, PROVIDERS] {
        let report = check(&ProbeDir::new(), &published.library().unwrap(), &[]);
        assert_eq!(report.0["ok"], true, "{:#}", report.0);
    }
}

#[test]
#[ignore = "builds third-party crates"]
fn run_stats_stops_its_timer_only_when_the_session_ends() {
    let (dir, library) = (ProbeDir::new(), RUN_STATS.library().unwrap());
    check(&dir, &library, &[]).is("threads", "warning");
    check(&dir, &library, &["--event", "SessionShutdown"]).is("threads", "passed");
}
