//! A model on loopback that speaks the Chat Completions API.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use serde_json::{Value, json};

/// What the model does with a request.
#[derive(Debug)]
pub enum HttpReply {
    /// It answers with this text.
    Text(String),
    /// It calls this tool with these arguments.
    Call(&'static str, Value),
    /// It reaches its output limit after this text.
    Truncated(&'static str),
    /// Its stream breaks off after this text.
    Dropped(&'static str),
    /// It fails with this status and text.
    Status(u16, &'static str),
}

/// Serves until the process ends, and gives the base URL. `answer` gets the `Authorization` header
/// and the body of each request. Every answer reports 1,000 tokens of output.
pub fn serve_model(answer: impl Fn(&str, &Value) -> HttpReply + Send + Sync + 'static) -> String {
    let (listener, answer) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(answer));
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let answer = Arc::clone(&answer);
            // A client that has been killed is no failure.
            thread::spawn(move || serve(&socket, &*answer).ok());
        }
    });
    url
}

fn serve(mut socket: &TcpStream, answer: &dyn Fn(&str, &Value) -> HttpReply) -> io::Result<()> {
    let mut reader = BufReader::new(socket);
    let head = (&mut reader).lines().map_while(Result::ok);
    let head: Vec<_> = head.take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| {
        let mut headers = head.iter().filter_map(|line| line.split_once(": "));
        let found = headers.find(|(key, _)| key.eq_ignore_ascii_case(name));
        found.map_or("", |(_, value)| value)
    };
    let mut body = vec![0; header("content-length").parse().unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let (delta, reason) = match answer(header("authorization"), &serde_json::from_slice(&body)?) {
        HttpReply::Text(text) => (json!({"content": text}), Some("stop")),
        HttpReply::Truncated(text) => (json!({"content": text}), Some("length")),
        HttpReply::Dropped(text) => (json!({"content": text}), None),
        HttpReply::Call(name, arguments) => {
            let function = json!({"name": name, "arguments": arguments.to_string()});
            let call =
                json!({"index": 0, "id": "call_0", "type": "function", "function": function});
            (json!({"tool_calls": [call]}), Some("tool_calls"))
        }
        HttpReply::Status(status, text) => {
            return write!(
                socket,
                "HTTP/1.1 {status} No\r\nconnection: close\r\n\r\n{text}"
            );
        }
    };
    let head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close";
    let first = json!({"id": "x", "choices": [{"index": 0, "delta": delta}]});
    write!(socket, "{head}\r\n\r\ndata: {first}\n\n")?;
    let Some(reason) = reason else {
        return Ok(());
    };
    let last = json!({
        "id": "x", "choices": [{"index": 0, "delta": {}, "finish_reason": reason}],
        "usage": {"prompt_tokens": 0, "completion_tokens": 1000, "total_tokens": 1000},
    });
    write!(socket, "data: {last}\n\ndata: [DONE]\n\n")
}
