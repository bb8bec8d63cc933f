//! Published plugins in the published `rpi`, under the least grants that `install` offers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::thread::{self, JoinHandle};
use std::{env, fs};

use serde_json::{Value, json};
use xtask::corpus::{
    ASK_USER, BTW, DURABLE, EDIT_DIAGNOSTICS, GOAL, LANGFUSE, LENS, MEMORY, PERMISSION_GATE,
    PERMISSIONS, PLAN_MODE, PROVIDERS, Published, RUN_STATS, SUBAGENTS, TODO, WEBFETCH,
};

use super::jobs::{serve, turn};
use crate::home::{Exit, Home, PARROT, RPI, assert_holds};
use crate::terminal::Terminal;

fn home_with(plugin: Published) -> Home {
    let home = Home::with_parrot(false);
    home.add_published(plugin);
    home
}

/// The grants that are known for `plugin`.
fn known(plugin: &str) -> Vec<String> {
    let grants = rpi_ext_config::known_grants(plugin).unwrap();
    grants.iter().map(ToString::to_string).collect()
}

fn allow(home: &Home, plugin: &str, grants: &[String]) {
    let grants = json!(grants);
    let settings = format!("version = 1\n[plugin.{plugin}]\nsandbox = true\nallow = {grants}\n");
    fs::write(home.settings(), settings).unwrap();
}

/// Asserts that `run` gives `wanted` with all of `grants`, and not without any one whose text holds
/// `needed`.
#[track_caller]
fn assert_needs(
    (home, plugin): (&Home, &str),
    grants: &[String],
    needed: &str,
    wanted: &str,
    run: impl Fn() -> String,
) {
    for missing in grants.iter().filter(|grant| grant.contains(needed)) {
        let fewer = grants.iter().filter(|grant| *grant != missing).cloned();
        allow(home, plugin, &fewer.collect::<Vec<_>>());
        let answer = run();
        assert!(!answer.contains(wanted), "without {missing}: {answer}");
    }
    allow(home, plugin, grants);
    assert_holds(&run(), &[wanted]);
}

/// Like [`assert_needs`], for each of the plugin's known grants.
#[track_caller]
fn assert_needs_all(plugin: (&Home, &str), wanted: &str, run: impl Fn() -> String) {
    assert_needs(plugin, &known(plugin.1), "", wanted, run);
}

fn call(home: &Home, tool: &str, arguments: Value) -> String {
    home.ask(&format!("call {tool} {arguments}"))
}

#[test]
#[ignore = "builds crates from the registry"]
fn todo_needs_no_grant() {
    let home = home_with(TODO);
    allow(&home, "rpi-todo", &known("rpi-todo"));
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
    allow(&home, "rpi-run-stats", &known("rpi-run-stats"));
    let tui = Terminal::open(&home);
    tui.enter("/stats on");
    tui.sees("↻ 0 ");
    tui.enter("Hello");
    tui.sees("↻ 1 ");
}

#[test]
#[ignore = "builds crates from the registry"]
fn ask_user_needs_no_grant() {
    let home = home_with(ASK_USER);
    allow(&home, "rpi-ask-user", &known("rpi-ask-user"));
    let tui = Terminal::open(&home);
    tui.enter(r#"call ask_user {"question":"Which?","options":["r\u0065d","blue"]}"#);
    tui.sees("red");
    tui.press("Enter");
    tui.sees("The tools said");
}

#[test]
#[ignore = "builds crates from the registry"]
fn durable_needs_no_grant() {
    let home = home_with(DURABLE);
    let steps = json!([{"id": "sand", "title": "Sand the door"}]);
    assert_needs_all((&home, "rpi-durable"), "Sand the door", || {
        call(
            &home,
            "durable",
            json!({"action": "start", "name": "Paint", "steps": steps}),
        );
        let status = r#"call durable {"action":"status"}"#;
        home.rpi(&[&PARROT[..], &["-c", "-p", status]].concat())
            .answer()
    });
}

#[test]
#[ignore = "builds crates from the registry"]
fn the_gate_needs_no_grant_to_see_its_variable_and_its_flag() {
    let home = home_with(PERMISSION_GATE);
    allow(&home, "rpi-permission-gate", &known("rpi-permission-gate"));
    let (touch, made) = (
        json!({"command": "touch made"}),
        home.project().join("made"),
    );
    turn(
        &home,
        "bash",
        touch.clone(),
        &[("RPI_PERMISSION_GATE", "1")],
    );
    let prompt = format!("call bash {touch}");
    home.rpi(&[&PARROT[..], &["--permission-gate", "-p", &prompt]].concat());
    assert!(!made.exists());
    home.ask(&prompt);
    assert!(made.exists());
}

#[test]
#[ignore = "builds crates from the registry"]
fn plan_mode_needs_steer() {
    let home = home_with(PLAN_MODE);
    let start = || call(&home, "plan_mode_start", json!({"request": "refactor"}));
    assert_needs_all((&home, "rpi-plan-mode"), "Plan mode started", start);
}

#[test]
#[ignore = "builds crates from the registry"]
fn subagents_needs_steer() {
    let home = home_with(SUBAGENTS);
    let delegate = || call(&home, "delegate_task", json!({"task": "count"}));
    assert_needs_all((&home, "rpi-subagents"), "You said", delegate);
}

#[test]
#[ignore = "builds crates from the registry"]
fn goal_and_btw_need_steer() {
    for (plugin, name, command) in [(GOAL, "rpi-goal", "/goal start"), (BTW, "rpi-btw", "/btw")] {
        for (grants, wanted) in [(known(name), "You said"), (vec![], "sandboxed")] {
            let home = home_with(plugin);
            let log = home.probes.path().join("home/.rpi/logs/plugins.log");
            allow(&home, name, &grants);
            let tui = Terminal::open(&home);
            tui.enter(&format!("{command} tidy the shed"));
            let is_told = |screen: &str| {
                screen.contains(wanted)
                    || fs::read_to_string(&log).is_ok_and(|it| it.contains(wanted))
            };
            tui.wait(wanted, is_told);
        }
    }
}

#[test]
#[ignore = "builds crates from the registry"]
fn permissions_needs_its_folder() {
    let home = home_with(PERMISSIONS);
    let rule = json!({"action": "grant", "rule": "Bash(ls)"});
    let grant = || call(&home, "permissions", rule.clone());
    assert_needs_all((&home, "rpi-permissions"), r#""allowed":true"#, grant);
}

#[test]
#[ignore = "builds crates from the registry"]
fn memory_needs_its_file_and_the_refusal_says_so() {
    let home = home_with(MEMORY);
    let remember = || {
        call(
            &home,
            "memory",
            json!({"action": "remember", "text": "geese like tabs"}),
        )
    };
    allow(&home, "rpi-memory", &[]);
    assert_holds(
        &remember(),
        &["`rpi-ext allow librpi_memory write:.rpi/memory.json`"],
    );
    assert_needs_all((&home, "rpi-memory"), "geese like tabs", || {
        remember();
        call(
            &home,
            "memory",
            json!({"action": "recall", "query": "tabs"}),
        )
    });
}

#[test]
#[ignore = "builds crates from the registry"]
fn edit_diagnostics_needs_steer_and_the_project() {
    let home = home_with(EDIT_DIAGNOSTICS);
    let file = home.project().join("README.md");
    let edit = |old| {
        let edits = json!([{"oldText": old, "newText": "beta"}]);
        call(&home, "edit", json!({"path": "README.md", "edits": edits}))
    };
    assert_needs_all((&home, "rpi-edit-diagnostics"), "true beta", || {
        fs::write(&file, "alpha\n").unwrap();
        let is_the_plugins = edit("alpah").contains("closest match");
        edit("alpha");
        format!("{is_the_plugins} {}", fs::read_to_string(&file).unwrap())
    });
}

#[test]
#[ignore = "builds crates from the registry"]
fn webfetch_needs_any_host() {
    let (home, (proxy, _)) = (home_with(WEBFETCH), serve("Hello page"));
    let page = json!({"url": "http://pages.test/a"});
    let fetch = || turn(&home, "webfetch", page.clone(), &[("HTTP_PROXY", &proxy)]).answer();
    assert_needs_all((&home, "rpi-webfetch"), "Hello page", fetch);
}

#[test]
#[ignore = "builds crates from the registry"]
fn langfuse_needs_its_host_and_its_variables_or_its_file() {
    let home = home_with(LANGFUSE);
    let grants = known("rpi-langfuse").into_iter();
    let grants = Vec::from_iter(grants.map(|grant| grant.replace(".com", ".test")));
    let (plugin, url) = ((&home, "rpi-langfuse"), "http://cloud.langfuse.test");
    let trace = |variables: &[(&str, &str)]| {
        let (proxy, requests) = serve("{}");
        let variables = [variables, &[("HTTP_PROXY", &proxy)]].concat();
        turn(&home, "ls", json!({}), &variables).answer();
        requests.lines().concat()
    };
    let keys = [
        ("LANGFUSE_BASE_URL", url),
        ("LANGFUSE_PUBLIC_KEY", "a"),
        ("LANGFUSE_SECRET_KEY", "b"),
    ];
    for needed in ["net:", "env:"] {
        assert_needs(plugin, &grants, needed, "/traces", || trace(&keys));
    }
    let settings = json!({"baseUrl": url, "publicKey": "a", "secretKey": "b"});
    fs::write(
        home.settings().with_file_name("langfuse.json"),
        settings.to_string(),
    )
    .unwrap();
    assert_needs(plugin, &grants, "read:", "/traces", || trace(&[]));
}

#[test]
#[ignore = "builds crates from the registry"]
fn lens_needs_gits_settings() {
    let home = home_with(LENS);
    let prepare = "git init -q && echo a >f && git add f && echo 'b ' >>f && \
                   mkdir -p ~/.config/git && touch ~/.gitconfig ~/.config/git/config";
    Exit::of(home.command("sh").args(["-c", prepare])).answer();
    let diff = || call(&home, "code_lens", json!({"check": "diff"}));
    let plugin = (&home, "rpi-lens");
    assert_needs(
        plugin,
        &known("rpi-lens"),
        "git",
        "trailing whitespace",
        diff,
    );
}

#[test]
#[ignore = "builds crates from the registry"]
fn lens_needs_the_toolchain_and_the_target_folder() {
    let home = home_with(LENS);
    let folders = [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")].map(|(name, default)| {
        let real = env::var_os(name).map_or(env::home_dir().unwrap().join(default), Into::into);
        std::os::unix::fs::symlink(&real, home.probes.path().join("home").join(default)).unwrap();
        (name, real)
    });
    let prepare = "cargo init -q --vcs none && echo 'fn main() {}' >build.rs && \
                   cargo generate-lockfile -q --offline";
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
    assert_needs(
        (&home, "rpi-lens"),
        &known("rpi-lens"),
        "write:",
        "exit=0",
        check,
    );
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
fn a_provider_needs_its_host_its_id_and_its_variable() {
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
    let host = format!("net:{}", server.local_addr().unwrap());
    let grants = [host, "provider:proxy".into(), "env:PROXY_API_KEY".into()];

    let request = serve_once(server.try_clone().unwrap());
    for missing in 0..2 {
        allow(
            &home,
            "rpi-providers",
            &[&grants[..missing], &grants[missing + 1..]].concat(),
        );
        assert!(!ask().contains("Served"));
    }
    allow(&home, "rpi-providers", &grants);
    assert_holds(&ask(), &["Served"]);
    assert_holds(&request.join().unwrap(), &["bearer test-key"]);

    let request = serve_once(server);
    allow(&home, "rpi-providers", &grants[..2]);
    assert_holds(&ask(), &["Served"]);
    assert!(!request.join().unwrap().contains("test-key"));
}
