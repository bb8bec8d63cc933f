//! The commands that edit `plugins.toml`, what `list` shows of it, and `log`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};
use testing::ProbeDir;
use testing::system::ABORT;

use super::install::RECORDS;
use super::user::{Ran, User};

pub(crate) const SETTINGS: &str = ".rpi/agent/plugins.toml";

/// Puts a probe among the user's plugins, as `lib{name}.so`.
pub(crate) fn add(user: &User, probes: &ProbeDir, name: &str, steps: Value) {
    probes.probe_at(
        &user.path(&format!(".rpi/agent/extensions/lib{name}.so")),
        steps,
    );
}

/// Has the tool `t` print a line and crash.
pub(crate) fn crash(user: &User, line: &str) {
    let arguments = json!({"polls": [[["eprint", line], "abort"]]});
    user.run(&["call", "t", &arguments.to_string()])
        .assert(1, ABORT);
}

fn saved(user: &User) -> String {
    fs::read_to_string(user.path(SETTINGS)).unwrap()
}

fn listed(user: &User) -> Value {
    serde_json::from_str(&user.run(&["list", "--json"]).stdout).unwrap()
}

#[test]
fn a_plugin_is_disabled_by_every_name_that_list_shows() {
    let (user, probes) = (User::new(), ProbeDir::new());
    let stem = format!("my_tool-v1.0.0-{}", "0".repeat(32));
    add(&user, &probes, &stem, json!([["note", "ran"]]));
    let file = format!("lib{stem}.so");
    let records = json!([{"name": "toolbox", "version": "1.0.0", "artifacts": [file]}]);
    user.write(RECORDS, &records.to_string());
    let path = user.path(".rpi/agent/extensions").join(&file);

    for name in [
        "libmy_tool",
        "My-Tool",
        "toolbox",
        &file,
        path.to_str().unwrap(),
    ] {
        user.write(SETTINGS, "");
        assert_eq!(user.ok(&["disable", name]), "libmy_tool: disabled\n");
        assert_eq!(
            saved(&user),
            "version = 1\n\n[plugin.my_tool]\nenabled = false\n"
        );
    }
    assert!(
        user.ok(&["list"])
            .starts_with("libmy_tool (global, disabled)\n")
    );
    assert_eq!(listed(&user)["disabled"][0]["package"]["name"], "toolbox");
    assert!(user.ok(&["doctor"]).contains("libmy_tool is disabled"));
    assert_eq!(probes.journal.starting_with("ran"), [""; 0]);

    user.ok(&["enable", "toolbox"]);
    assert_eq!(listed(&user)["plugins"][0]["name"], "libmy_tool");
    user.ok(&["check", "toolbox", "--only", "schemas"]);
    user.ok(&["uninstall", path.to_str().unwrap()]);
    assert_eq!(user.names_in(".rpi/agent/extensions"), [""; 0]);
}

#[test]
fn a_plugin_that_does_not_load_here_can_be_named_too() {
    let (user, probes) = (User::new(), ProbeDir::new());
    probes.probe_at(&user.path("project/.rpi/extensions/liblocal.so"), json!([]));
    Ran::from(
        user.command(&["disable", "local"])
            .current_dir(user.path("project")),
    )
    .ok();
    let broken = probes.probe("broken", json!([["return", 7]]));
    user.run(&["disable", "broken"])
        .assert(1, "no plugin is called `broken`");
    user.run(&["list", "-e", broken.to_str().unwrap()])
        .assert(1, "status 7");
    user.ok(&["disable", "broken"]);
    user.ok(&["enable", "liblocal"]);
    // A project's library is named by its path.
    let saved = saved(&user).replace(['"', '\''], "");
    let tables = "liblocal.so]\nenabled = true\n\n[plugin.broken]\nenabled = false\n";
    assert!(
        saved.ends_with(tables) && saved.matches('[').count() == 2,
        "{saved}"
    );
}

#[test]
fn a_wrong_edit_changes_nothing() {
    let (user, probes) = (User::new(), ProbeDir::new());
    add(&user, &probes, "p", json!([]));
    let before = "# mine\nversion = 1\n[plugin.p]\nsandbox = true\nallow = ['write:~']\n";
    user.write(SETTINGS, before);
    for (arguments, status, message) in [
        ("disable p q", 1, "these are here: libp"),
        ("set p isolat true", 1, "did you mean `isolate`?"),
        ("set p isolate maybe", 1, "true or false"),
        ("set default limits.handler -5", 1, "with its unit"),
        ("unset p required", 1, "no setting `required`"),
        ("allow p net nett", 2, "`nett` is not a grant"),
        ("revoke p net", 1, "it has the grants write:~"),
        ("revoke p read:~/.ssh", 1, "through `write:~`"),
    ] {
        user.run(&Vec::from_iter(arguments.split(' ')))
            .assert(status, message);
        assert_eq!(saved(&user), before);
    }
    user.write(SETTINGS, "version = 1\n[plugin.p\n");
    user.run(&["disable", "p"])
        .assert(1, "plugins.toml, line 2");
}

#[test]
fn an_edit_says_when_it_will_not_do_what_it_seems_to() {
    let (user, probes) = (User::new(), ProbeDir::new());
    add(&user, &probes, "p", json!([]));
    user.write(SETTINGS, "[plugin.p]\nisolat = true\n");
    user.run(&["enable", "p"])
        .assert(0, "`isolat` is an unknown key");
    user.ok(&["unset", "p", "isolat"]);
    user.run(&["allow", "p", "net"])
        .assert(0, "run `rpi-ext set libp sandbox true`");
    let mut set = user.command(&["set", "default", "isolate", "true"]);
    Ran::from(set.env("RPI_EXT_ISOLATE", "none")).assert(0, "RPI_EXT_ISOLATE wins");

    user.ok(&["set", "p", "required", "true"]);
    user.run(&["disable", "p"])
        .assert(0, "every tool call is blocked");
    user.run(&["list"]).assert(1, "run `rpi-ext enable libp`");
    user.ok(&["enable", "p"]);
    user.run(&["uninstall", "p"])
        .assert(0, "every tool call is blocked");
    user.ok(&["set", "p", "required", "false"]);
    assert_eq!(listed(&user)["blocked"], Value::Null);
}

#[test]
fn the_first_edit_brings_rpis_old_files_along() {
    let user = User::new();
    user.write(".rpi/auth.json", "{}");
    user.ok(&["set", "default", "isolate", "true"]);
    assert!(user.path(".rpi/agent/auth.json").exists());
    assert_eq!(saved(&user), "version = 1\n\n[default]\nisolate = true\n");
}

#[cfg(target_os = "linux")] // It needs the sandbox.
#[test]
fn the_command_that_a_refusal_names_lifts_it_and_revoke_restores_it() {
    let (user, probes) = (User::new(), ProbeDir::new());
    add(&user, &probes, "p", json!([["before_agent_start", []]]));
    let confinement = || listed(&user)["plugins"][0]["confinement"].clone();
    assert_eq!(confinement(), json!({"kind": "isolated"}));
    user.ok(&["set", "default", "isolate", "false"]);
    assert_eq!(confinement(), json!({"kind": "none"}));

    user.ok(&["set", "default", "sandbox", "true"]);
    user.ok(&["allow", "default", "net"]);
    user.run(&["list"]).assert(0, "`rpi-ext allow libp steer`");
    assert_eq!(
        user.ok(&["allow", "libp", "steer", "steer"]),
        "libp: the grants net, steer\n"
    );
    let list = user.ok(&["list"]);
    assert!(
        list.contains("runs: sandboxed, with net, steer\n") && list.contains("hooks"),
        "{list}"
    );
    user.run(&["check", "p"]).assert(1, "--no-sandbox");

    assert_eq!(
        user.ok(&["revoke", "p", "net", "steer"]),
        "libp: no grants\n"
    );
    assert_eq!(confinement()["allow"], json!([]));
    assert!(!user.ok(&["list"]).contains("hooks"));
}

#[test]
fn a_plugin_that_owns_stdio_stays_in_process_unless_its_own_table_isolates_it() {
    let (user, probes) = (User::new(), ProbeDir::new());
    add(
        &user,
        &probes,
        "p",
        json!([["declare", {"ownsStdio": true}]]),
    );
    assert!(user.ok(&["list"]).contains("because it owns stdio"));
    user.ok(&["doctor"]);
    for setting in [["default", "isolate", "true"], ["libp", "isolate", "false"]] {
        user.ok(&[&["set"], &setting[..]].concat());
        assert!(user.ok(&["list"]).contains("runs: in rpi's process"));
    }
    user.ok(&["set", "p", "isolate", "true"]);
    user.run(&["list"])
        .assert(1, "`rpi-ext set libp isolate false`");
    assert_eq!(user.run(&["doctor"]).code, Some(1));
}

#[cfg(unix)] // It sends a signal.
#[test]
fn the_log_shows_one_plugins_entries_and_follows_new_ones() {
    let (user, probes) = (User::new(), ProbeDir::new());
    add(&user, &probes, "p", json!([["tool", "t"]]));
    add(&user, &probes, "q", json!([["return", 7]]));
    user.run(&["log"]).assert(0, "has nothing");
    crash(&user, "reading the index");
    let log = user.ok(&["log", "p"]);
    assert!(
        log.contains("output  libp: reading the index") && log.contains("SIGABRT"),
        "{log}"
    );
    assert!(!log.contains("libq") && user.ok(&["log"]).contains("failure libq"));
    user.run(&["log", "r"])
        .assert(1, "these are here: libp, libq");

    let mut follow = user.command(&["log", "p", "--follow", "-n", "1"]);
    let mut follow = follow.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follow.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert_eq!(lines.next().as_deref(), log.lines().last());
    crash(&user, "a second try");
    assert!(lines.any(|line| line.ends_with("libp: a second try")));
    let pid = rustix::process::Pid::from_child(&follow);
    rustix::process::kill_process(pid, rustix::process::Signal::INT).unwrap();
    lines.for_each(drop);
    assert_eq!(follow.wait().unwrap().code(), Some(0));
}

#[cfg(not(target_os = "linux"))]
#[test]
fn without_a_sandbox_a_plugin_that_needs_one_runs_no_code() {
    let (user, probes) = (User::new(), ProbeDir::new());
    add(&user, &probes, "p", json!([["note", "ran"]]));
    user.write(SETTINGS, "version = 1\n[default]\nsandbox = true\n");
    user.run(&["list"]).assert(1, "this system is not Linux");
    assert!(probes.journal.lines().is_empty());
}

#[test]
fn a_variable_is_read_from_standard_input_and_never_shown() {
    let (user, probes) = (User::new(), ProbeDir::new());
    add(&user, &probes, "p", json!([]));
    user.write("typed", "sesame\r\n");
    let mut set = user.command(&["set", "p", "env.KEY"]);
    let set = Ran::from(set.stdin(fs::File::open(user.path("typed")).unwrap()));
    assert!(
        saved(&user).contains("KEY = \"sesame\""),
        "{}",
        saved(&user)
    );
    assert_eq!(listed(&user)["plugins"][0]["variables"], json!(["KEY"]));
    for ran in [
        set,
        user.run(&["set", "p", "env.OTHER", "sesame"]),
        user.run(&["list"]),
        user.run(&["doctor"]),
    ] {
        assert!(!(ran.stdout + &ran.stderr).contains("sesame"));
    }
    user.run(&["set", "p", "isolate"])
        .assert(2, "needs a VALUE");
}

#[test]
fn a_project_loads_while_it_is_trusted_and_gets_a_table_of_its_own() {
    let (user, probes) = (User::new(), ProbeDir::new());
    probes.probe_at(&user.path("clone/.rpi/extensions/libp.so"), json!([]));
    user.write(".rpi/agent/trust.json", r#"{"/elsewhere": true}"#);
    let in_clone =
        |arguments: &[&str]| Ran::from(user.command(arguments).current_dir(user.path("clone")));
    in_clone(&["list"]).assert(0, "rpi-ext trust");
    user.ok(&["trust", "clone"]);
    in_clone(&["set", "p", "isolate", "false"]).ok();
    assert!(in_clone(&["list"]).ok().contains("runs: in rpi's process"));

    add(&user, &probes, "p", json!([["tool", "own"]]));
    in_clone(&["untrust"]).ok();
    let listed = in_clone(&["list"]).ok();
    assert!(
        listed.contains("runs: isolated") && !listed.contains("(project"),
        "{listed}"
    );
    assert!(
        fs::read_to_string(user.path(".rpi/agent/trust.json"))
            .unwrap()
            .contains("/elsewhere")
    );
}

#[test]
fn a_plugin_that_starts_its_hosts_program_gets_rpi_or_the_reason() {
    let user = User::new();
    let program = fs::canonicalize(env!("CARGO_BIN_EXE_rpi-ext")).unwrap();
    let mut again = user.command(&["-p", "task"]);
    again
        .env("__RPI_EXT_WORKER_PROGRAM", program)
        .env("PATH", user.path("bin"));
    Ran::from(&mut again).assert(127, "there is no `rpi` on PATH");
    #[cfg(unix)]
    {
        fs::create_dir(user.path("bin")).unwrap();
        std::os::unix::fs::symlink("/bin/echo", user.path("bin/rpi")).unwrap();
        assert_eq!(Ran::from(&mut again).ok(), "-p task\n");
    }
}

#[cfg(target_os = "linux")] // It changes its user.
#[test]
fn as_root_a_worker_does_not_serve_another_users_channel() {
    use std::os::unix::net::UnixStream;

    let user = User::new();
    let identity = Ran::from(user.command(&[]).env("__RPI_EXT_IDENTIFY", "1")).ok();
    let version = identity.split_whitespace().last().unwrap();
    let made_by_another = std::thread::spawn(|| {
        let another = rustix::process::Uid::from_raw(1234);
        rustix::thread::set_thread_uid(another).expect("this test needs root");
        UnixStream::pair().unwrap()
    });
    let (channel, _other_end) = made_by_another.join().unwrap();
    let mut worker = user.command(&["__rpi-ext-worker", "p", version]);
    let ended = worker
        .stdin(std::os::fd::OwnedFd::from(channel))
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&ended.stderr);
    assert!(
        ended.status.code() == Some(2) && said.contains("another user's"),
        "{said}"
    );
}
