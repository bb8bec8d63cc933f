//! Published plugins in the published `rpi`, under the least grants that the manual lists.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::thread::{self, JoinHandle};
use std::{env, fs};

use serde_json::{Value, json};
use xtask::corpus::{LENS, PERMISSIONS, PLAN_MODE, PROVIDERS, Published, RUN_STATS, TODO};

use crate::home::{Exit, Home, PARROT, RPI, assert_holds};
use crate::terminal::Terminal;

fn home_with(plugin: Published) -> Home {
    let home = Home::with_parrot(false);
    home.add_published(plugin);
    home
}

fn allow(home: &Home, plugin: &str, grants: &[&str]) {
    let grants = json!(grants);
    let settings = format!("version = 1\n[plugin.{plugin}]\nsandbox = true\nallow = {grants}\n");
    fs::write(home.settings(), settings).unwrap();
}

/// Asserts that `run` gives `wanted` with all of `grants`, and not if any of `needed` is missing.
#[track_caller]
fn assert_needs(
    (home, plugin): (&Home, &str),
    grants: &[&str],
    needed: &[&str],
    wanted: &str,
    run: impl Fn() -> String,
) {
    for missing in needed {
        let fewer = grants.iter().copied().filter(|grant| grant != missing);
        allow(home, plugin, &fewer.collect::<Vec<_>>());
        let answer = run();
        assert!(!answer.contains(wanted), "without {missing}: {answer}");
    }
    allow(home, plugin, grants);
    assert_holds(&run(), &[wanted]);
}

fn call(home: &Home, tool: &str, arguments: Value) -> String {
    home.ask(&format!("call {tool} {arguments}"))
}

#[test]
#[ignore = "builds crates from the registry"]
fn todo_needs_no_grant() {
    let home = home_with(TODO);
    allow(&home, "rpi-todo", &[]);
    call(
        &home,
        "todo",
        json!({"action": "add", "text": "write tests"}),
    );
    let list = r#"call todo {"action":"list"}"#;
    let continued = home.rpi(&[&PARROT[..], &["-c", "-p", list]].concat());
    assert_holds(&continued.answer(), &["#0: write tests"]);
}

#[test]
#[ignore = "builds crates from the registry"]
fn run_stats_needs_no_grant() {
    let home = home_with(RUN_STATS);
    allow(&home, "rpi-run-stats", &[]);
    let tui = Terminal::open(&home);
    tui.enter("/stats on");
    tui.sees("↻ 0 ");
    tui.enter("Hello");
    tui.sees("↻ 1 ");
}

#[test]
#[ignore = "builds crates from the registry"]
fn plan_mode_needs_steer() {
    let (home, grants) = (home_with(PLAN_MODE), ["steer"]);
    let start = || call(&home, "plan_mode_start", json!({"request": "refactor"}));
    let plugin = (&home, "rpi-plan-mode");
    assert_needs(plugin, &grants, &grants, "Plan mode started", start);
}

#[test]
#[ignore = "builds crates from the registry"]
fn permissions_needs_its_folder() {
    let (home, grants) = (home_with(PERMISSIONS), ["write:.pi"]);
    let rule = json!({"action": "grant", "rule": "Bash(ls)"});
    let grant = || call(&home, "permissions", rule.clone());
    let plugin = (&home, "rpi-permissions");
    assert_needs(plugin, &grants, &grants, r#""allowed":true"#, grant);
}

#[test]
#[ignore = "builds crates from the registry"]
fn lens_needs_gits_settings() {
    let home = home_with(LENS);
    let prepare = "git init -q && echo a >f && git add f && echo 'b ' >>f && \
                   mkdir -p ~/.config/git && touch ~/.gitconfig ~/.config/git/config";
    Exit::of(home.command("sh").args(["-c", prepare])).answer();
    let grants = ["read:~/.gitconfig", "read:~/.config/git"];
    let diff = || call(&home, "code_lens", json!({"check": "diff"}));
    let plugin = (&home, "rpi-lens");
    assert_needs(plugin, &grants, &grants, "trailing whitespace", diff);
}

#[test]
#[ignore = "builds crates from the registry"]
fn lens_needs_the_toolchain_and_the_target_folder() {
    let home = home_with(LENS);
    let folders = [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")].map(|(name, default)| {
        let default = env::home_dir().unwrap().join(default);
        (name, env::var_os(name).map_or(default, Into::into))
    });
    let prepare = "cargo init -q --vcs none && cargo generate-lockfile -q --offline";
    Exit::of(
        home.command("sh")
            .args(["-c", prepare])
            .envs(folders.clone()),
    )
    .answer();
    let check = || {
        let mut rpi = home.limited(&RPI);
        rpi.envs(folders.clone()).args(PARROT);
        Exit::of(rpi.args(["-p", r#"call code_lens {"check":"cargo"}"#])).answer()
    };
    let [cargo, rustup] = (folders.each_ref()).map(|(_, path)| format!("read:{}", path.display()));
    let grants = [
        "write:target",
        &cargo,
        &rustup,
        "env:CARGO_HOME",
        "env:RUSTUP_HOME",
    ];
    assert_needs((&home, "rpi-lens"), &grants, &grants[..1], "exit=0", check);
}

/// An OpenAI-style server that answers one request, and gives its head.
fn serve_once(server: TcpListener) -> JoinHandle<String> {
    thread::spawn(move || {
        let (mut socket, _) = server.accept().unwrap();
        let (mut reader, mut head) = (BufReader::new(&socket), String::new());
        while reader.read_line(&mut head).unwrap() > "\r\n".len() {}
        let head = head.to_lowercase();
        let mut lines = head.lines();
        let length = lines.find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.unwrap().parse().unwrap()];
        reader.read_exact(&mut body).unwrap();
        let choice = json!({"index": 0, "delta": {"content": "Served"}, "finish_reason": "stop"});
        let event = json!({"choices": [choice]});
        let start = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close";
        write!(socket, "{start}\r\n\r\ndata: {event}\n\ndata: [DONE]\n\n").unwrap();
        head
    })
}

#[test]
#[ignore = "builds crates from the registry"]
fn a_provider_needs_the_network_its_id_and_its_variable() {
    let home = home_with(PROVIDERS);
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}/v1", server.local_addr().unwrap());
    let ask = || {
        let mut rpi = home.limited(&RPI);
        rpi.env("PROXY_API_KEY", "test-key");
        rpi.args(["--provider", "proxy", "--model", "default"]);
        let exit = Exit::of(rpi.args(["--base-url", &address, "-p", "Hello"]));
        exit.stdout + &exit.stderr
    };
    let grants = ["net", "provider:proxy", "env:PROXY_API_KEY"];

    let request = serve_once(server.try_clone().unwrap());
    assert_needs(
        (&home, "rpi-providers"),
        &grants,
        &grants[..2],
        "Served",
        ask,
    );
    assert_holds(&request.join().unwrap(), &["bearer test-key"]);

    let request = serve_once(server);
    allow(&home, "rpi-providers", &grants[..2]);
    assert_holds(&ask(), &["Served"]);
    assert!(!request.join().unwrap().contains("test-key"));
}
