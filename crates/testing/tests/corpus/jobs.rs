//! Published plugins do their real jobs under `rpi`, the same in process and isolated.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use serde_json::{Value, json};
use testing::Journal;
use xtask::corpus::{EDIT_DIAGNOSTICS, LANGFUSE, MEMORY, ORCHESTRATOR, PERMISSION_GATE, WEBFETCH};

use crate::home::{Case, Exit, Home, PARROT, RPI, assert_holds};
use crate::terminal::Terminal;

on_both_backends!(
    the_gate_asks_the_user_and_says_why_it_blocks_without_one,
    a_subagent_runs_in_the_trace_of_its_parent,
    a_failed_edit_is_explained_and_the_next_one_is_made,
    a_memory_outlasts_its_run,
    a_page_is_fetched_through_the_users_proxy,
);

/// Answers every request on loopback with `reply`. Gives its URL, and a journal with the first line
/// and the body of each request.
pub(super) fn serve(reply: &'static str) -> (String, Arc<Journal>) {
    let (listener, journal) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        Arc::<Journal>::default(),
    );
    let (url, requests) = (
        format!("http://{}", listener.local_addr().unwrap()),
        journal.clone(),
    );
    let answer = move |mut stream: &TcpStream| {
        let mut reader = BufReader::new(stream);
        let head = Vec::from_iter(
            (&mut reader)
                .lines()
                .map_while(Result::ok)
                .take_while(|it| !it.is_empty()),
        );
        let length = |line: &String| {
            line.to_lowercase()
                .strip_prefix("content-length: ")?
                .parse()
                .ok()
        };
        let mut body = String::new();
        reader
            .take(head.iter().find_map(length).unwrap_or(0))
            .read_to_string(&mut body)?;
        journal.note(format!(
            "{} {body}",
            head.first().map_or("", String::as_str)
        ));
        write!(
            stream,
            "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{reply}",
            reply.len()
        )
    };
    std::thread::spawn(move || listener.incoming().flatten().for_each(|it| _ = answer(&it)));
    (url, requests)
}

pub(super) fn turn(home: &Home, tool: &str, arguments: Value, variables: &[(&str, &str)]) -> Exit {
    let mut rpi = home.limited(&RPI);
    rpi.args(PARROT)
        .args(["-p", &format!("call {tool} {arguments}")]);
    Exit::of(rpi.envs(variables.iter().copied()))
}

fn the_gate_asks_the_user_and_says_why_it_blocks_without_one(case: Case) {
    let home = Home::with_parrot(case.is_isolated);
    home.add_published(PERMISSION_GATE);
    let (touch, made) = (
        json!({"command": "touch made"}),
        home.project().join("made"),
    );
    let unattended = turn(
        &home,
        "bash",
        touch.clone(),
        &[("RPI_PERMISSION_GATE", "1")],
    );
    assert_holds(&unattended.stderr, &["interactive UI"]);
    assert!(!made.exists());

    let tui = Terminal::open_with(
        &home,
        &[&PARROT[..], &["--permission-gate"]].concat(),
        |_| (),
    );
    tui.enter(&format!("call bash {touch}"));
    tui.sees("Allow bash?");
    tui.press("Enter");
    tui.sees("The tools said");
    assert!(made.exists());
}

fn a_subagent_runs_in_the_trace_of_its_parent(case: Case) {
    let home = Home::with_parrot(case.is_isolated);
    home.add_published(LANGFUSE);
    home.add_published(ORCHESTRATOR);
    let (url, requests) = serve("{}");
    let keys = [
        ("LANGFUSE_BASE_URL", &*url),
        ("LANGFUSE_PUBLIC_KEY", "a"),
        ("LANGFUSE_SECRET_KEY", "b"),
    ];
    let answer = turn(&home, "subagent", json!({"task": "Count the geese"}), &keys).answer();
    assert_holds(&answer, &["You said:", "Count the geese"]);

    let spans_in = |request: &String| {
        let body: Value = request.split_once("/traces HTTP/1.1 ")?.1.parse().ok()?;
        body["resourceSpans"][0]["scopeSpans"][0]["spans"]
            .as_array()
            .cloned()
    };
    let mut turns = requests
        .lines()
        .iter()
        .filter_map(spans_in)
        .flatten()
        .collect::<Vec<_>>();
    turns.retain(|span| span["name"].as_str().unwrap().ends_with("Turn"));
    assert_eq!(turns.len(), 2, "{turns:?}");
    assert_eq!(turns[0]["traceId"], turns[1]["traceId"]);
}

fn a_failed_edit_is_explained_and_the_next_one_is_made(case: Case) {
    let home = Home::with_parrot(case.is_isolated);
    home.add_published(EDIT_DIAGNOSTICS);
    let file = home.project().join("README.md");
    fs::write(&file, "alpha\n").unwrap();
    let edit = |old| {
        let arguments =
            json!({"path": "README.md", "edits": [{"oldText": old, "newText": "beta"}]});
        turn(&home, "edit", arguments, &[]).answer()
    };
    assert_holds(&edit("alpah"), &["closest match"]);
    edit("alpha");
    assert_eq!(fs::read_to_string(file).unwrap(), "beta\n");
}

fn a_memory_outlasts_its_run(case: Case) {
    let home = Home::with_parrot(case.is_isolated);
    home.add_published(MEMORY);
    turn(
        &home,
        "memory",
        json!({"action": "remember", "text": "geese like tabs"}),
        &[],
    )
    .answer();
    let recalled = turn(
        &home,
        "memory",
        json!({"action": "recall", "query": "tabs"}),
        &[],
    );
    assert_holds(&recalled.answer(), &["geese like tabs"]);
}

fn a_page_is_fetched_through_the_users_proxy(case: Case) {
    let home = Home::with_parrot(case.is_isolated);
    home.add_published(WEBFETCH);
    let (proxy, requests) = serve("Hello page");
    let variables = [("HTTP_PROXY", &*proxy), ("HTTPS_PROXY", &*proxy)];
    let fetched = turn(
        &home,
        "webfetch",
        json!({"url": "http://pages.test/a"}),
        &variables,
    );
    assert_holds(&fetched.answer(), &["Hello page"]);
    assert_holds(&requests.lines().concat(), &["GET http://pages.test/a"]);
}
