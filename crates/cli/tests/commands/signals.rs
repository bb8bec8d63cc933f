//! Signals, and output that is full, closed or slow.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use rpi_plugin_sdk::EventTag;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use testing::{ProbeDir, declare_model};

use crate::user::{Ran, User};

/// A user whose one plugin has the tool `t`, notes its shutdown, and also plays `steps`.
fn with_plugin(probes: &ProbeDir, steps: &[Value]) -> User {
    let user = User::new();
    let always = [
        json!(["lifecycle", [], [["note", "cleaned up"]]]),
        json!(["tool", "t"]),
    ];
    let script = [&always, steps].concat().into();
    probes.probe_at(&user.path(".rpi/agent/extensions/libp.so"), script);
    user
}

/// Runs `rpi-ext` through `env`, whose `setting` changes what signal settings it inherits.
fn under_env(user: &User, setting: &str, arguments: &[&str]) -> Command {
    let plain = user.command(arguments);
    let mut command = Command::new("env");
    command.args(["--default-signal", setting]);
    command.arg(plain.get_program()).args(arguments);
    for (name, value) in plain.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command.current_dir(user.path("")).stdin(Stdio::null());
    command
}

fn start(user: &User, setting: &str, arguments: &[&str], stdout: impl Into<Stdio>) -> Child {
    under_env(user, setting, arguments)
        .stdout(stdout)
        .spawn()
        .unwrap()
}

fn send(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

#[test]
fn a_result_that_cannot_be_written_fails_the_command() {
    let probes = ProbeDir::new();
    let user = with_plugin(&probes, &[]);
    let done = json!({"polls": [[["done", "fine"]]]}).to_string();
    let commands: [&[&str]; 4] = [
        &["call", "t", &done],
        &["list"],
        &["completions", "bash"],
        &["--help"],
    ];
    for command in commands {
        let full = File::create("/dev/full").unwrap();
        Ran::from(user.command(command).stdout(full))
            .assert(1, "cannot write to standard output: No space left");
    }
}

#[test]
fn a_run_ends_quietly_when_its_reader_has_gone() {
    let probes = ProbeDir::new();
    let delta = json!({"type": "text_delta", "contentIndex": 0, "delta": "more\n"});
    let chunks = json!([["emit", delta], ["await_cancel", 20]]);
    let stream = json!(["stream", "p", [["repeat", 30_000, chunks]]]);
    let user = with_plugin(&probes, &[stream, declare_model("p")]);
    let mut command = user.command(&["run", "hi"]);
    let command = command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let first = BufReader::new(child.stdout.take().unwrap()).lines().next();
    assert_eq!(first.unwrap().unwrap(), "more");

    probes.journal.wait_for(1, "cleaned up");
    let output = child.wait_with_output().unwrap();
    assert_eq!(
        (output.status.code(), &*output.stderr),
        (Some(141), &[][..])
    );
}

#[test]
fn a_non_blocking_pipe_gets_the_whole_result() {
    let probes = ProbeDir::new();
    let user = with_plugin(&probes, &[]);
    let (mut reader, writer) = io::pipe().unwrap();
    rustix::io::ioctl_fionbio(&writer, true).unwrap();
    let done = json!({"polls": [[["done", {"$fill": 200_000}]]]}).to_string();
    let mut child = start(&user, "--", &["call", "t", &done], writer);
    let mut result = Vec::new();
    // Single bytes make this reader slower than the writer.
    while (&mut reader).take(1).read_to_end(&mut result).unwrap() > 0 {}
    assert_eq!(result.len(), 200_001);
    assert!(child.wait().unwrap().success());
}

#[test]
fn sigterm_and_sighup_shut_plugins_down_at_every_stage() {
    let stuck = json!([["note", "reached"], ["block_ms", 200]]);
    let in_handler = [json!(["handler", EventTag::SessionStart as u32, stuck])];
    let pending = json!({"execute": [["note", "reached"]]}).to_string();
    let stages: [(&[Value], _, _); 3] = [
        (stuck.as_array().unwrap(), Signal::TERM, 143),
        (&in_handler, Signal::HUP, 129),
        (&[], Signal::TERM, 143),
    ];
    for (steps, signal, status) in stages {
        for backend in ["--approve", "--in-process"] {
            let probes = ProbeDir::new();
            let user = with_plugin(&probes, steps);
            let arguments = ["call", backend, "t", &pending];
            let mut child = start(&user, "--block-signal", &arguments, Stdio::null());
            probes.journal.wait_for(1, "reached");
            // `timeout` sends its signal twice.
            send(&child, signal);
            send(&child, signal);
            probes.journal.wait_for(1, "cleaned up");
            assert_eq!(child.wait().unwrap().code(), Some(status));
        }
    }
}

#[test]
fn sigterm_does_not_wait_for_a_reader_that_takes_nothing() {
    let probes = ProbeDir::new();
    let user = with_plugin(&probes, &[]);
    let done = json!({"polls": [[["done", {"$fill": 200_000}]]]}).to_string();
    let mut child = start(&user, "--", &["call", "t", &done], Stdio::piped());
    let mut reader = child.stdout.take().unwrap();
    reader.read_exact(&mut [0]).unwrap();
    send(&child, Signal::TERM);
    assert_eq!(child.wait().unwrap().code(), Some(143));
    assert_eq!(probes.journal.lines(), ["cleaned up"]);
}

#[test]
fn a_signal_that_the_parent_ignores_stays_ignored() {
    let probes = ProbeDir::new();
    let user = with_plugin(&probes, &[]);
    let gated = json!({"polls": [[["wait", "gate"], ["done", "fine"]]]}).to_string();
    let arguments = ["call", "t", &gated];
    let mut child = start(&user, "--ignore-signal=HUP", &arguments, Stdio::null());
    probes.journal.wait_for(1, "waiting at gate");
    send(&child, Signal::HUP);
    probes.journal.open("gate");
    assert!(child.wait().unwrap().success());
}

#[test]
fn an_ignored_sigchld_does_not_hide_how_a_worker_ended() {
    let probes = ProbeDir::new();
    let user = with_plugin(&probes, &[]);
    let crash = json!({"polls": [["segfault"]]}).to_string();
    let mut command = under_env(&user, "--ignore-signal=CHLD", &["call", "t", &crash]);
    Ran::from(&mut command).assert(1, "SIGSEGV");
}

#[test]
fn sigterm_ends_a_build_and_its_children() {
    let user = User::new();
    user.write("plugin/Cargo.toml", "");
    user.write("cargo", "#!/bin/sh\nsleep 600 &\necho building >&2\nwait\n");
    std::fs::set_permissions(user.path("cargo"), PermissionsExt::from_mode(0o755)).unwrap();
    let commands: [&[&str]; 2] = [&["check", "plugin"], &["install", "--path", "plugin"]];
    for arguments in commands {
        let mut command = under_env(&user, "--", arguments);
        let command = command.env("CARGO", user.path("cargo"));
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut printed = BufReader::new(child.stderr.take().unwrap()).lines();
        assert!(printed.any(|line| line.unwrap() == "building"));
        send(&child, Signal::TERM);
        // The pipe closes only when `sleep`, which holds it too, has ended.
        printed.for_each(drop);
        assert_eq!(child.wait().unwrap().code(), Some(143));
    }
}
