//! Runs the example with two users.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::process::{Child, Command, Stdio};

use serde_json::json;
use testing::{ProbeDir, TIMEOUT, plugin};

struct Server(Child);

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
    assert!(include_str!("../src/main.rs").lines().count() < 100);
    let scratch = ProbeDir::new();
    scratch.probe("p", json!([["command", "do"]]));
    for sample in ["sample-count", "sample-observer", "sample-provider"].map(plugin) {
        std::fs::copy(&sample, scratch.path().join(sample.file_name().unwrap())).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_server"));
    command.arg("users").current_dir(scratch.path());
    command.env("RPI_CODING_AGENT_DIR", scratch.path().join("agent"));
    command.env("RPI_EXTENSIONS_DIR", scratch.path());
    let mut server = Server(command.stdout(Stdio::piped()).spawn().unwrap());
    let mut output = BufReader::new(server.0.stdout.take().unwrap()).lines();
    let address = output.next().unwrap().unwrap();
    let connect = |name| Client::connect(&address, name);

    let (mut ada, mut bob) = (connect("ada"), connect("bob"));
    let answer = ada.send(r#"call count {"to":2}"#);
    assert_eq!(answer, "The tools said: counted to 2");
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
