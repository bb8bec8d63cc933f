//! `rpi-providers`, against an OpenAI-style server on loopback.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use futures::future::BoxFuture;
use rpi_agent::{AgentContext, AgentEmitter, AgentEvent, AgentMessage, run_agent_loop};
use rpi_ai::{AssistantMessage, AssistantMessageEvent, Content, Model, StopReason, UserMessage};
use serde_json::{Value, json};
use testing::{Journal, TIMEOUT};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use xtask::corpus::{PROVIDERS, TODO};

use crate::embedder::{Embedder, embed};
use crate::home::{Case, assert_holds};

/// The plugin holds back text until it has 64 bytes.
const OPENING: &str =
    "This is the first part of the reply, and the server sends no more until it is seen.";

on_both_backends!(
    a_reply_streams_and_its_tool_call_runs,
    cancelling_hangs_up_on_the_server,
    a_session_streams_from_it_with_its_own_key,
);

fn a_reply_streams_and_its_tool_call_runs(case: Case) {
    embed(case, &[PROVIDERS, TODO], async |app| {
        let run = Run::start(&app);
        let mut first = run.accept();
        assert_holds(
            &first.head,
            &["post /v1/chat/completions", "bearer test-key"],
        );
        assert_eq!(first.body["model"], "deepseek-flash");
        assert_eq!(first.body["tools"][0]["function"]["name"], "todo");
        first.send(json!({"content": OPENING}), None);
        run.deltas.sees(OPENING).await;
        let start = json!({"name": "todo", "arguments": r#"{"action":"add","#});
        first.send(
            json!({"tool_calls": [{"index": 0, "id": "call-1", "function": start}]}),
            None,
        );
        let rest = json!({"arguments": r#""text":"write tests"}"#});
        first.send(
            json!({"tool_calls": [{"index": 0, "function": rest}]}),
            None,
        );
        first.finish("tool_calls");

        let mut second = run.accept();
        let result = second.body["messages"].as_array().unwrap().last().unwrap();
        assert_eq!(result["tool_call_id"], "call-1");
        assert_eq!(result["content"], "0/1 completed\n[ ] #0: write tests");
        second.send(json!({"content": "Noted"}), None);
        second.finish("stop");
        let last = run.last.await.unwrap();
        assert_eq!(last.stop_reason, StopReason::Stop, "{last:?}");
        assert_eq!(Content::text_only(&last.content, ""), "Noted");
    });
}

fn cancelling_hangs_up_on_the_server(case: Case) {
    embed(case, &[PROVIDERS], async |app| {
        let run = Run::start(&app);
        let mut request = run.accept();
        request.send(json!({"content": OPENING}), None);
        run.deltas.sees(OPENING).await;
        run.signal.cancel();
        match request.socket.read(&mut [0]).map_err(|error| error.kind()) {
            Ok(0) | Err(ErrorKind::ConnectionReset) => {}
            other => panic!("the plugin is still connected: {other:?}"),
        }

        // The plugin itself hung up, and can serve the next request.
        let next = Run::start(&app);
        let mut request = next.accept();
        request.send(json!({"content": "Again"}), None);
        request.finish("stop");
        assert_eq!(next.last.await.unwrap().stop_reason, StopReason::Stop);
        assert_eq!(run.last.await.unwrap().stop_reason, StopReason::Aborted);
    });
}

fn a_session_streams_from_it_with_its_own_key(case: Case) {
    embed(case, &[PROVIDERS], async |app| {
        let (server, model) = serve_model(&app);
        let session = app.host.agent(model).api_key("deepseek", "ada's-key");
        let session = session.start().await.unwrap();
        let answer = tokio::spawn(async move { session.prompt("Hello").await });
        let mut request = Request::accept(&server);
        assert_holds(&request.head, &["bearer ada's-key"]);
        request.send(json!({"content": "Hi"}), None);
        request.finish("stop");
        assert_eq!(answer.await.unwrap().unwrap(), "Hi");
    });
}

/// A server, and one of the plugin's models that points at it.
fn serve_model(app: &Embedder) -> (TcpListener, Model) {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut models = app.host.models().into_iter();
    let model = models.find(|model| model.provider == "deepseek" && model.id == "deepseek-flash");
    let mut model = model.unwrap();
    model.base_url = format!("http://{}/v1", server.local_addr().unwrap());
    (server, model)
}

/// A run of the agent loop, and the server that its model points at.
struct Run {
    server: TcpListener,
    deltas: Arc<Journal>,
    signal: CancellationToken,
    last: JoinHandle<AssistantMessage>,
}

impl Run {
    fn start(app: &Embedder) -> Self {
        let (host, (server, model)) = (&app.host, serve_model(app));
        let mut config = host.loop_config(model);
        config.api_key = Some("test-key".into());
        let (signal, deltas) = (config.signal.clone(), Arc::<Journal>::default());
        let messages = run_agent_loop(
            vec![UserMessage::new("Remind me to write tests", 0).into()],
            AgentContext {
                tools: host.tools(),
                ..Default::default()
            },
            config,
            Arc::new(Deltas(Arc::clone(&deltas))),
            host.stream_fn(Vec::new()),
        );
        let last = tokio::spawn(async {
            let messages = messages.await.unwrap();
            messages
                .iter()
                .rev()
                .find_map(AgentMessage::as_assistant)
                .unwrap()
                .clone()
        });
        Self {
            server,
            deltas,
            signal,
            last,
        }
    }

    fn accept(&self) -> Request {
        Request::accept(&self.server)
    }
}

struct Request {
    /// In lower case.
    head: String,
    body: Value,
    socket: TcpStream,
}

impl Request {
    /// Reads the next request, and begins its response.
    fn accept(server: &TcpListener) -> Self {
        let (mut socket, _) = server.accept().unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        let (mut reader, mut head) = (BufReader::new(&socket), String::new());
        while reader.read_line(&mut head).unwrap() > "\r\n".len() {}
        let head = head.to_lowercase();
        let length = head
            .lines()
            .find_map(|line| line.strip_prefix("content-length: "));
        let body = serde_json::from_reader(reader.take(length.unwrap().parse().unwrap())).unwrap();
        write!(
            socket,
            "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n"
        )
        .unwrap();
        Self { head, body, socket }
    }

    fn send(&mut self, delta: Value, finish_reason: Option<&str>) {
        let choice = json!({"index": 0, "delta": delta, "finish_reason": finish_reason});
        let event = format!("data: {}\n\n", json!({"choices": [choice]}));
        self.socket.write_all(event.as_bytes()).unwrap();
    }

    fn finish(mut self, reason: &str) {
        self.send(json!({}), Some(reason));
        self.socket.write_all(b"data: [DONE]\n\n").unwrap();
    }
}

/// Notes each piece of text as the agent sees it.
struct Deltas(Arc<Journal>);

impl AgentEmitter for Deltas {
    fn emit(&self, event: AgentEvent) -> BoxFuture<'static, ()> {
        self.try_emit(event);
        Box::pin(async {})
    }

    fn try_emit(&self, event: AgentEvent) {
        if let AgentEvent::MessageUpdate {
            assistant_message_event: AssistantMessageEvent::TextDelta { delta, .. },
            ..
        } = event
        {
            self.0.note(delta);
        }
    }
}
