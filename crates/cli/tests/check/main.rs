//! `rpi-ext check`: the samples pass, and each check has a plugin that does not.
#![cfg(any(target_os = "linux", windows))]

#[cfg(not(wine))] // It needs Cargo.
mod corpus;
mod exercises;
mod hidden_faults;
mod hooks;
#[cfg(unix)] // It needs a C compiler.
mod later;
mod loading;
mod program;

use std::env;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use testing::{ProbeDir, plugin};

/// `rpi-ext`, with `dir` as its home.
fn rpi_ext(dir: &ProbeDir) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rpi-ext"));
    for (name, default) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
        let default = env::home_dir().unwrap().join(default);
        command.env(name, env::var_os(name).unwrap_or(default.into()));
    }
    command
        .current_dir(dir.path())
        .stdin(Stdio::null())
        .env(testing::system::HOME, dir.path())
        .env("RPI_EXT_COPY_DIR", dir.path().join("copies"))
        .env("RPI_OFFLINE", "1")
        .env("RUST_BACKTRACE", "0")
        .env(
            "CARGO_TARGET_DIR",
            Path::new(env!("CARGO_TARGET_TMPDIR")).join("packages"),
        )
        .env("CARGO_PROFILE_DEV_DEBUG", "false");
    command
}

/// The report of `check --json`. The exit code has been checked against it.
struct Report(Value);

fn check(dir: &ProbeDir, path: &Path, flags: &[&str]) -> Report {
    let ran = rpi_ext(dir)
        .args(["check", "--json"])
        .arg(path)
        .args(flags)
        .output()
        .unwrap();
    let report = Report(serde_json::from_slice(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}")));
    let is_bad = |v: &Value| v["status"] == "failed" || v["status"] == "crashed";
    let is_ok = !report.verdicts().any(is_bad);
    assert_eq!(
        (ran.status.code(), &report.0["ok"]),
        (Some((!is_ok).into()), &json!(is_ok))
    );
    report
}

/// Runs the checks `only` on a probe.
fn probe(steps: Value, only: &str, flags: &[&str]) -> Report {
    let dir = ProbeDir::new();
    check(
        &dir,
        &dir.probe("probe", steps),
        &[&["--only", only], flags].concat(),
    )
}

impl Report {
    fn verdicts(&self) -> impl Iterator<Item = &Value> {
        self.0["checks"].as_array().unwrap().iter()
    }

    fn verdict(&self, check: &str) -> &Value {
        let found = self.verdicts().find(|verdict| verdict["check"] == check);
        found.unwrap_or_else(|| panic!("no {check} in {:#}", self.0))
    }

    /// `check` has a finding of that `status` that holds `text`, with a remedy.
    #[track_caller]
    fn finds(&self, check: &str, status: &str, text: &str) -> &Self {
        let verdicts = self.verdicts().filter(|verdict| verdict["check"] == check);
        let mut findings = verdicts.flat_map(|verdict| verdict["findings"].as_array().unwrap());
        let found = findings.any(|finding| {
            finding["status"] == status
                && finding["problem"].as_str().unwrap().contains(text)
                && finding["remedy"] != ""
        });
        assert!(found, "{check} is not {status} with {text:?}: {:#}", self.0);
        self
    }

    #[track_caller]
    fn is(&self, check: &str, status: &str) -> &Self {
        assert_eq!(self.verdict(check)["status"], status, "{:#}", self.0);
        self
    }

    /// Nothing is found, and just these checks are skipped.
    #[track_caller]
    fn is_clean_but_for(&self, skipped: &[&str]) {
        // A busy machine can hold any step up for 100 ms, and tests must not depend on speed.
        let is_slow = |v: &Value| {
            v["status"] == "warning"
                && v["findings"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .all(|f| f["problem"].as_str().unwrap().contains("blocked for"))
        };
        let others = self
            .verdicts()
            .filter(|v| v["status"] != "passed" && !is_slow(v));
        let others: Vec<_> = others.map(|v| json!([v["check"], v["status"]])).collect();
        let expected: Vec<_> = skipped
            .iter()
            .map(|check| json!([check, "skipped"]))
            .collect();
        assert_eq!(others, expected, "{:#}", self.0);
    }
}

const ON_REQUEST: [&str; 5] = ["result", "blocking", "wakes", "chunks", "cancellation"];

#[test]
fn the_samples_pass_every_check() {
    let no_tool = ["blocking", "wakes", "chunks", "cancellation"];
    let runs: [(&[&str], &[&str]); 5] = [
        (&["--call", "count", r#"{"to":1}"#], &["wakes", "chunks"]),
        (
            &["--event", "ToolExecutionEnd", "--call", "/tally", ""],
            &no_tool,
        ),
        (&["--event", "BeforeProviderRequest"], &no_tool),
        (
            &["--prompt", "sample/parrot", "Hello there"],
            &["blocking", "wakes"],
        ),
        (&["--call", "timer", r#"{"ms":50}"#], &["chunks"]),
    ];
    for (sample, (flags, skipped)) in xtask::SAMPLES.into_iter().zip(runs) {
        check(&ProbeDir::new(), &plugin(sample), flags).is_clean_but_for(skipped);
    }
}

#[test]
fn a_plugin_without_tools_passes() {
    let dir = ProbeDir::new();
    check(&dir, &dir.probe("empty", json!([])), &[]).is_clean_but_for(&ON_REQUEST);
}

#[test]
fn no_handler_or_provider_runs_unasked() {
    let (dir, ran) = (ProbeDir::new(), json!([["note", "ran"]]));
    let steps = json!([
        ["note", "registered"],
        [
            "handler",
            rpi_plugin_sdk::EventTag::SessionStart as u32,
            ran
        ],
        ["provider", "p", ran],
    ]);
    check(&dir, &dir.probe("quiet", steps), &[]).is_clean_but_for(&ON_REQUEST);
    let mut lines = dir.journal.lines();
    lines.dedup();
    assert_eq!(lines, ["registered"]);
}

#[cfg(not(wine))] // It needs Cargo.
#[test]
fn a_new_crate_is_built_and_passes() {
    let dir = ProbeDir::new();
    assert!(
        rpi_ext(&dir)
            .args(["new", "checked"])
            .output()
            .unwrap()
            .status
            .success()
    );
    check(&dir, "checked".as_ref(), &["--call", "hello", "{}"]).is_clean_but_for(&["chunks"]);

    std::fs::write(dir.path().join("checked/src/lib.rs"), "broken").unwrap();
    let ran = rpi_ext(&dir).args(["check", "checked"]).output().unwrap();
    assert_eq!((ran.status.code(), &ran.stdout[..]), (Some(1), &b""[..]));
    assert!(String::from_utf8_lossy(&ran.stderr).contains("src/lib.rs"));
}
