//! Agent sessions, with probes for plugins and a scripted model.

mod children;
mod compaction;
mod dialogs;
mod failures;
mod files;
mod many;
mod messages;
mod model;
mod requests;
mod resuming;
mod service;

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use rpi_ai::Content;
use rpi_extensions::{
    AgentSession, AgentSessionBuilder, ExtensionHostBuilder, FakePlugin, SessionError,
};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::fixture::{Fixture, text_of};

/// The ids of the actions that only later SDKs name.
const LIST_COMMANDS: u32 = 26;
const ABORT: u32 = 27;
const RELAY_UI_DIALOG: u32 = 28;
const STOP_ROUND: u32 = 29;
const RELOAD_MODELS: u32 = 31;
const GET_EDITOR_TEXT: u32 = 32;
const INDEPENDENT_RUN: u32 = 33;

const MODEL: &str = "script/first";

/// The models `script/first` and `other/second`. They give the queued replies, and then "finished".
#[derive(Clone, Default)]
struct Script {
    replies: Arc<Mutex<VecDeque<Vec<Content>>>>,
    requests: Arc<Mutex<Vec<Value>>>,
}

impl Script {
    fn says(&self, text: &str) -> &Self {
        self.replies.lock().push_back(vec![Content::text(text)]);
        self
    }

    /// Queues a call of a probe's tool, which plays `steps` and then finishes.
    fn calls(&self, tool: &str, steps: Value) -> &Self {
        let (sent, queued) = (self.requests.lock().len(), self.replies.lock().len());
        self.calls_as(&format!("call-{sent}-{queued}"), tool, steps)
    }

    fn calls_as(&self, id: &str, tool: &str, steps: Value) -> &Self {
        let mut replies = self.replies.lock();
        let call =
            json!({"type": "toolCall", "id": id, "name": tool, "arguments": tool_arguments(steps)});
        replies.push_back(vec![serde_json::from_value(call).unwrap()]);
        self
    }

    fn add_to(&self, plugins: ExtensionHostBuilder) -> ExtensionHostBuilder {
        let this = self.clone();
        let answer = move |request| {
            this.requests.lock().push(request);
            let reply = this.replies.lock().pop_front();
            reply.unwrap_or_else(|| vec![Content::text("finished")])
        };
        plugins.fake(
            FakePlugin::new("script")
                .model("script", "first", answer.clone())
                .model("other", "second", answer),
        )
    }

    fn requests(&self) -> Vec<Value> {
        self.requests.lock().clone()
    }

    /// The messages of one request, each as `role: text`.
    fn messages(&self, request: usize) -> Vec<String> {
        let describe = |message: &Value| {
            let blocks = message["content"].as_array().into_iter().flatten();
            let texts =
                blocks.filter_map(|block| block["text"].as_str().or(block["name"].as_str()));
            let text: String = texts.chain(message["content"].as_str()).collect();
            format!("{}: {text}", message["role"].as_str().unwrap())
        };
        let messages = &self.requests()[request]["context"]["messages"];
        messages.as_array().unwrap().iter().map(describe).collect()
    }

    /// The names of the tools that each request offered, with spaces between.
    fn offered(&self) -> Vec<String> {
        let names = |request: &Value| {
            let tools = request["context"]["tools"].as_array().into_iter().flatten();
            Vec::from_iter(tools.map(|tool| tool["name"].as_str().unwrap())).join(" ")
        };
        self.requests().iter().map(names).collect()
    }
}

fn tool_arguments(steps: Value) -> Value {
    let mut steps = steps.as_array().unwrap().clone();
    steps.push(json!(["done", "ok"]));
    json!({"polls": [steps]})
}

/// A session on the probe `libp`, which has the tools `a` and `b`, the command `do`, and `more`.
fn builder(fixture: &Fixture, more: Value) -> (AgentSessionBuilder, Script) {
    let script = Script::default();
    (
        script.add_to(fixture.with(registration(more))).agent(MODEL),
        script,
    )
}

fn registration(more: Value) -> Value {
    let own = [
        json!(["tool", "a"]),
        json!(["tool", "b"]),
        json!(["command", "do"]),
    ];
    own.iter()
        .chain(more.as_array().unwrap())
        .cloned()
        .collect()
}

async fn open(fixture: &Fixture, more: Value) -> (AgentSession, Script) {
    let (builder, script) = builder(fixture, more);
    (builder.start().await.unwrap(), script)
}

/// Has the probe's command play `steps`.
async fn play(session: &AgentSession, steps: Value) {
    session.command(&format!("/do {steps}")).await.unwrap();
}

/// The probe's steps that call an action, given by name or number, and note its reply.
fn action(name: impl Into<Value>, args: Value) -> Value {
    json!([
        "repeat",
        1,
        [["action", name.into(), args], ["note", "reply $last"]]
    ])
}

/// The replies that [`action`] has noted, oldest first.
fn replies(fixture: &Fixture) -> Vec<Result<Value, String>> {
    let parse = |line: &String| {
        let (status, output) = line.split_once(' ').unwrap();
        let output: Value = serde_json::from_str(output).unwrap();
        match status {
            "0" => Ok(output),
            _ => Err(output["error"].as_str().unwrap().to_owned()),
        }
    };
    fixture
        .journal
        .starting_with("reply ")
        .iter()
        .map(parse)
        .collect()
}

/// Has the probe call an action from its command, and gives the reply.
async fn act(
    fixture: &Fixture,
    session: &AgentSession,
    name: impl Into<Value>,
    args: Value,
) -> Result<Value, String> {
    play(session, json!([action(name, args)])).await;
    replies(fixture).pop().unwrap()
}

/// Calls the tool `a` without the model, and gives `text` with the probe's variables filled in.
async fn ask_tool(session: &AgentSession, text: &str) -> String {
    let arguments = json!({"polls": [["count", ["done", format!("={text}")]]]});
    let reply = session.call_tool("a", arguments, drop).await.unwrap();
    text_of(&reply.result)[1..].to_owned()
}

/// Runs a prompt in a task of its own.
fn spawn_prompt(
    session: &AgentSession,
    text: &'static str,
) -> JoinHandle<Result<String, SessionError>> {
    let session = session.clone();
    tokio::spawn(async move { session.prompt(text).await })
}
