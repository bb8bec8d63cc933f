//! Runs the example on a model on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use testing::{HttpReply, ProbeDir, TIMEOUT, plugin, serve_model};

struct Server(Child, String);

impl Server {
    /// `answer` gets the last message of each request.
    fn start(
        scratch: &ProbeDir,
        answer: impl Fn(&Value) -> HttpReply + Send + Sync + 'static,
    ) -> Self {
        let url = serve_model(move |key, body| match key {
            "Bearer sesame" => answer(body["messages"].as_array().unwrap().last().unwrap()),
            _ => HttpReply::Status(401, "no key"),
        });
        let mut command = Command::new(env!("CARGO_BIN_EXE_server"));
        command.arg("users").current_dir(scratch.path());
        command.env("RPI_CODING_AGENT_DIR", scratch.path().join("agent"));
        command.env("RPI_EXTENSIONS_DIR", scratch.path());
        command.env("MODEL_URL", url).env("no_proxy", "*");
        command.env("MODEL_ID", "m").env("MODEL_KEY", "sesame");
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap()).lines();
        Self(child, output.next().unwrap().unwrap())
    }
}

fn echo(message: &Value) -> HttpReply {
    HttpReply::Text(format!("heard {}", message["content"]))
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

struct Client(BufReader<TcpStream>);

impl Client {
    fn connect(address: &str, name: &str) -> Self {
        let mut socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        writeln!(socket, "{name}").unwrap();
        Self(BufReader::new(socket))
    }

    fn send(&mut self, line: &str) -> String {
        writeln!(self.0.get_mut(), "{line}").unwrap();
        let mut answer = String::new();
        self.0.read_line(&mut answer).unwrap();
        answer.trim_end().to_owned()
    }

    /// Waits until the server has closed the connection, and gives what it said before.
    fn leave(mut self) -> String {
        let _ = self.0.get_ref().shutdown(Shutdown::Write);
        let mut rest = String::new();
        self.0.read_to_string(&mut rest).unwrap();
        rest
    }
}

#[test]
fn each_user_has_their_own_plugins_dialogs_and_history() {
    assert!(include_str!("../src/main.rs").lines().count() < 120);
    let scratch = ProbeDir::new();
    scratch.probe("p", json!([["command", "do"]]));
    for sample in ["sample-count", "sample-observer"].map(plugin) {
        std::fs::copy(&sample, scratch.path().join(sample.file_name().unwrap())).unwrap();
    }
    let server = Server::start(&scratch, |message| match message["content"].as_str() {
        Some("count") => HttpReply::Call("count", json!({"to": 2})),
        _ => echo(message),
    });
    let connect = |name| Client::connect(&server.1, name);

    let (mut ada, mut bob) = (connect("ada"), connect("bob"));
    assert_eq!(ada.send("count"), r#"heard "counted to 2""#);
    assert_eq!(ada.send("/tally"), "tool calls so far: 1");
    assert_eq!(bob.send("/tally"), "tool calls so far: 0");

    let selector = json!({"kind": "selector", "title": "Tea?", "items": ["yes", "no"]});
    let question = ada.send(&format!("/do {}", json!([["out", selector]])));
    assert_eq!(question, r#"Tea? ["yes", "no"]"#);
    assert!(bob.send("Nobody holds me up").contains("holds me up"));
    ada.send("yes");

    assert!(connect("ada").leave().contains("in use by another session"));
    assert!(connect("../ada").leave().contains("letters and digits"));
    ada.leave();
    let saved = std::fs::read_to_string(scratch.path().join("users/ada.jsonl")).unwrap();
    assert!(saved.contains("counted to 2") && !saved.contains("holds me up"));
    assert!(connect("ada").send("Back again").contains("Back again"));
}

/// An answer costs a little over a quarter of the budget.
#[test]
fn a_rate_limit_is_waited_out_and_a_budget_outlives_the_connection() {
    let (scratch, is_first) = (ProbeDir::new(), AtomicBool::new(true));
    let server = Server::start(&scratch, move |message| {
        match is_first.swap(false, Ordering::SeqCst) {
            true => HttpReply::Status(429, "slow down"),
            false => echo(message),
        }
    });
    let mut ada = Client::connect(&server.1, "ada");
    for _ in 0..4 {
        assert_eq!(ada.send("hi"), r#"heard "hi""#);
    }
    ada.leave();
    let refusal = Client::connect(&server.1, "ada").send("hi");
    assert!(refusal.contains("its limit is $0.09"), "{refusal}");
    assert_eq!(
        Client::connect(&server.1, "bob").send("hi"),
        r#"heard "hi""#
    );
}

#[cfg(unix)]
#[test]
fn ctrl_c_lets_the_run_under_way_end() {
    let (scratch, gate) = (
        ProbeDir::new(),
        std::sync::Arc::new(std::sync::Barrier::new(2)),
    );
    let at_gate = gate.clone();
    let mut server = Server::start(&scratch, move |message| {
        if message["content"] == "slow" {
            at_gate.wait();
            at_gate.wait();
        }
        echo(message)
    });
    let [mut ada, mut idle] = ["ada", "bob"].map(|name| Client::connect(&server.1, name));
    idle.send("hi");
    writeln!(ada.0.get_mut(), "slow").unwrap();
    gate.wait();
    let interrupt = format!("kill -INT {}", server.0.id());
    assert!(
        Command::new("sh")
            .args(["-c", &interrupt])
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(idle.0.read(&mut [0]).unwrap(), 0);
    gate.wait();
    assert_eq!(ada.leave(), "heard \"slow\"\n");
    assert!(server.0.wait().unwrap().success());
}
