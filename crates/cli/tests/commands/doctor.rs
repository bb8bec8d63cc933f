//! `doctor` on a sound set-up, and on each kind of fault.

use std::env::consts::EXE_EXTENSION;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use testing::ProbeDir;
use testing::system::ABORT;

use super::install::RECORDS;
use super::settings::{SETTINGS, add, crash};
use super::user::{Ran, User};

/// A user with one plugin. The folder `bin` is all of their `PATH`, and holds `rpi-ext`, also under
/// the name `rpi`: both tell `doctor` the same of their host.
fn sound_user(probes: &ProbeDir) -> User {
    let user = User::new();
    add(&user, probes, "p", json!([["tool", "t"]]));
    fs::create_dir(user.path("bin")).unwrap();
    for name in ["bin/rpi", "bin/rpi-ext"] {
        fs::copy(env!("CARGO_BIN_EXE_rpi-ext"), program(&user, name)).unwrap();
    }
    user
}

fn program(user: &User, name: &str) -> PathBuf {
    user.path(name).with_extension(EXE_EXTENSION)
}

fn doctor(user: &User) -> Command {
    let mut doctor = user.command(&["doctor", "--json"]);
    doctor.env("PATH", user.path("bin"));
    doctor
}

/// Each finding that is not sound, as `STATUS TOPIC: TEXT; REMEDY`.
fn problems(doctor: &mut Command) -> Vec<String> {
    let ran = Ran::from(doctor);
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    let findings = report["findings"].as_array().unwrap();
    let is_broken = findings.iter().any(|it| it["status"] == "broken");
    assert_eq!(ran.code, Some(is_broken.into()), "{report:#}");
    let describe = |it: &Value| {
        let [status, topic, text, remedy] =
            ["status", "topic", "text", "remedy"].map(|key| it[key].as_str().unwrap());
        format!("{status} {topic}: {text}; {remedy}")
    };
    findings
        .iter()
        .filter(|it| it["status"] != "ok")
        .map(describe)
        .collect()
}

/// Asserts that there is one problem for each of `wanted`, with that start and that text in it.
#[track_caller]
fn assert_finds(doctor: &mut Command, wanted: &[(&str, &str)]) {
    let mut found = problems(doctor);
    // On a busy machine, any plugin may be slow.
    found.retain(|problem| !problem.contains("slow to start"));
    found.retain(|problem| cfg!(target_os = "linux") || !problem.starts_with("warning sandbox"));
    assert_eq!(found.len(), wanted.len(), "{found:#?}");
    for (problem, (start, text)) in found.iter().zip(wanted) {
        assert!(
            problem.starts_with(start) && problem.contains(text),
            "{problem}"
        );
    }
}

#[test]
fn it_tells_whether_rpi_has_this_host_and_a_worker() {
    let probes = ProbeDir::new();
    let user = sound_user(&probes);
    assert_finds(&mut doctor(&user), &[]);
    fs::remove_file(program(&user, "bin/rpi")).unwrap();
    assert_finds(&mut doctor(&user), &[("warning rpi", "no `rpi` on PATH")]);
    fs::write(program(&user, "bin/rpi"), "another program").unwrap();
    assert_finds(
        &mut doctor(&user),
        &[("warning rpi", "not built on this host")],
    );

    user.ok(&["set", "default", "isolate", "true"]);
    assert_finds(&mut doctor(&user), &[("broken rpi", "cargo xtask install")]);
    fs::rename(program(&user, "bin/rpi-ext"), program(&user, "bin/rpi")).unwrap();
    assert_finds(&mut doctor(&user), &[]);
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        fs::rename(user.path("bin/rpi"), user.path("real")).unwrap();
        user.write("bin/rpi", "#!/bin/sh\nexec ~/real \"$@\"\n");
        fs::set_permissions(user.path("bin/rpi"), fs::Permissions::from_mode(0o700)).unwrap();
        assert_finds(&mut doctor(&user), &[]);
    }

    let wanted = [
        ("broken worker", "unset RPI_EXT_WORKER"),
        ("broken plugin", "libp"),
    ];
    assert_finds(
        doctor(&user).env("RPI_EXT_WORKER", user.path("gone")),
        &wanted,
    );
}

#[test]
fn it_finds_mistakes_in_the_settings() {
    let probes = ProbeDir::new();
    let user = sound_user(&probes);
    add(&user, &probes, "guard", json!([]));
    for (settings, wanted) in [
        (
            "plugin.gaurd.isolate = true",
            &[("warning settings", "did you mean `guard`?")][..],
        ),
        (
            "plugin.p.memory = '1GiB'",
            &[("warning plugin", "rpi-ext set libp sandbox true")],
        ),
        (
            "plugin.guard.required = true",
            &[("warning plugin", "guards nothing")],
        ),
        (
            "plugin.p.sandbx = true",
            &[("broken settings", "line 1"), ("broken plugin", "libp")],
        ),
        (
            "plugin.gone.required = true",
            &[
                ("warning settings", "`gone`"),
                ("broken tools", "`gone` is missing"),
            ],
        ),
        #[cfg(target_os = "linux")]
        (
            "[plugin.p]\nsandbox = true\nallow = ['write:~/.rpi']",
            &[("warning plugin", "does not get `write:~/.rpi`")],
        ),
    ] {
        user.write(SETTINGS, settings);
        assert_finds(doctor(&user).current_dir(user.path("tmp")), wanted);
    }
}

#[test]
fn it_finds_failed_loads_clashes_and_a_lost_library() {
    let probes = ProbeDir::new();
    let user = sound_user(&probes);
    add(&user, &probes, "q", json!([["tool", "t"]]));
    add(&user, &probes, "r", json!(["abort"]));
    user.write(
        RECORDS,
        r#"[{"name":"lost","version":"1.0.0","artifacts":["liblost.so"]}]"#,
    );
    let wanted = [
        ("broken store", "rpi-ext update lost"),
        ("broken plugin", ABORT),
        ("warning plugin", "libq.so loses tool `t`"),
    ];
    assert_finds(&mut doctor(&user), &wanted);
    assert_eq!(user.ok(&["log"]), "", "a check is not logged");
}

#[test]
fn it_finds_recent_crashes_and_a_log_that_cannot_be_written() {
    let probes = ProbeDir::new();
    let user = sound_user(&probes);
    user.write(
        ".rpi/logs/plugins.log",
        "2020-01-01T00:00:00Z alert   libold: crashed\n",
    );
    crash(&user, "one");
    crash(&user, "two");
    assert_finds(
        &mut doctor(&user),
        &[("warning log", "libp crashed, hung or failed 2 times")],
    );
    fs::remove_file(user.path(".rpi/logs/plugins.log")).unwrap();
    fs::create_dir(user.path(".rpi/logs/plugins.log")).unwrap();
    assert_finds(&mut doctor(&user), &[("broken log", "move it away")]);
}

#[test]
fn it_names_a_slow_starter() {
    let probes = ProbeDir::new();
    let user = sound_user(&probes);
    add(&user, &probes, "slow", json!([["block_ms", 1000]]));
    let found = problems(&mut doctor(&user));
    assert!(
        found.concat().contains("libslow is slow to start"),
        "{found:?}"
    );
}

#[test]
fn it_names_a_hook_that_delays_each_prompt() {
    let probes = ProbeDir::new();
    let user = sound_user(&probes);
    add(
        &user,
        &probes,
        "slow",
        json!([["before_agent_start", [["block_ms", 2000]]]]),
    );
    let model = testing::plugin("sample-provider");
    user.ok(&["run", "-e", model.to_str().unwrap(), "Hello"]);
    let log = user.ok(&["log", "slow"]);
    assert!(
        log.contains("] delay "),
        "an entry names its session: {log}"
    );
    assert_finds(
        &mut doctor(&user),
        &[("warning log", "libslow kept the agent waiting once")],
    );
}
