//! Published plugins do their whole job in an agent session. The model is `sample/parrot`.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use futures::StreamExt;
use rpi_extensions::{
    AgentSession, AgentSessionBuilder, Answer, Discovery, ExtensionHost, FakePlugin, SessionEvent,
};
use serde_json::{Value, json};
use xtask::corpus::{
    ASK_USER, BTW, DURABLE, GOAL, LENS, PERMISSIONS, PLAN_MODE, Published, RUN_STATS, SERVER,
    SUBAGENTS, TODO,
};

use crate::embedder::in_scratch_home;
use crate::home::{Case, assert_holds};

on_both_backends!(
    todo_has_a_list_for_each_session_and_finds_it_in_the_file,
    plan_mode_restricts_the_tools_and_starts_a_run,
    goal_starts_a_run_from_its_own_thread,
    subagents_delegates_to_a_child_that_uses_tools,
    ask_user_gets_typed_answers,
    btw_answers_beside_the_conversation,
    permissions_blocks_a_tool_in_one_project_only,
    lens_checks_the_sessions_project,
    run_stats_shows_a_panel,
    durable_restores_its_workflow,
    server_starts_and_stops_on_loopback,
);

/// Runs `test` on a host that has `plugins`, the parrot, and the tools `read` and `write`.
fn with_host(case: Case, plugins: &[Published], test: impl AsyncFnOnce(&ExtensionHost)) {
    let parrot = testing::plugin("sample-provider");
    in_scratch_home(case, plugins, async || {
        let schema = json!({"type": "object"});
        let own = FakePlugin::new("own")
            .tool("read", "Reads", schema.clone(), |_, _| Ok("read it".into()))
            .tool("write", "Writes", schema, |_, _| Ok("wrote it".into()));
        let builder = ExtensionHost::builder().discover(Discovery::from_env().unwrap());
        let host = builder.file(parrot).fake(own).load().await;
        assert_eq!(host.report().problems(), [""; 0]);
        test(&host).await;
    });
}

/// A session in the project `user`, saved to a file of that name.
fn session_of(host: &ExtensionHost, user: &str) -> AgentSessionBuilder {
    fs::create_dir_all(user).unwrap();
    let file = format!("{user}.jsonl");
    host.agent("sample/parrot").cwd(user).file(file)
}

async fn open(host: &ExtensionHost, user: &str) -> AgentSession {
    session_of(host, user).start().await.unwrap()
}

/// Has the model call a tool, and gives its answer, which quotes the result.
async fn call(session: &AgentSession, tool: &str, arguments: Value) -> String {
    let prompt = format!("call {tool} {arguments}");
    session.prompt(prompt).await.unwrap()
}

async fn command(session: &AgentSession, line: &str) -> String {
    session.command(line).await.unwrap().text
}

/// Runs a command, and gives the answer of the run or side question that it starts.
async fn answer_after(session: &AgentSession, line: &str) -> String {
    let mut events = session.events();
    command(session, line).await;
    loop {
        match events.next().await.unwrap() {
            SessionEvent::RunEnded(run) => return run.outcome.into_text().unwrap(),
            SessionEvent::SideAnswer { answer, .. } => return answer.unwrap(),
            _ => {}
        }
    }
}

fn todo_has_a_list_for_each_session_and_finds_it_in_the_file(case: Case) {
    with_host(case, &[TODO], async |host| {
        let (ada, bob) = (open(host, "ada").await, open(host, "bob").await);
        call(&ada, "todo", json!({"action": "add", "text": "sing"})).await;
        assert!(!command(&bob, "/todos").await.contains("sing"));
        ada.close().await;
        let listed = command(&open(host, "ada").await, "/todos").await;
        assert_holds(&listed, &["#0: sing"]);
    });
}

fn plan_mode_restricts_the_tools_and_starts_a_run(case: Case) {
    with_host(case, &[PLAN_MODE], async |host| {
        let session = open(host, "ada").await;
        let answer = answer_after(&session, "/plan add a cache").await;
        assert_holds(&answer, &["add a cache"]);
        assert_holds(
            &call(&session, "write", json!({})).await,
            &["is not active"],
        );
        assert_holds(&call(&session, "read", json!({})).await, &["read it"]);
        let plan = "call plan_mode_complete {\"plan\":\"1. Think\"}";
        session.prompt(plan).await.unwrap();
        assert_holds(&call(&session, "write", json!({})).await, &["wrote it"]);
    });
}

fn goal_starts_a_run_from_its_own_thread(case: Case) {
    with_host(case, &[GOAL], async |host| {
        let session = open(host, "ada").await;
        let answer = answer_after(&session, "/goal start tidy the shed").await;
        assert_holds(&answer, &["tidy the shed"]);
        assert_holds(&command(&session, "/goal").await, &["tidy the shed"]);
        command(&session, "/goal stop").await;
        session.settled().await;
    });
}

fn subagents_delegates_to_a_child_that_uses_tools(case: Case) {
    with_host(case, &[SUBAGENTS], async |host| {
        let session = open(host, "ada").await;
        let report = call(&session, "delegate_task", json!({"task": "call read {}"})).await;
        assert_holds(&report, &["completed", "The tools said: read it"]);
        // The prompt, the call, its result and the answer: the child's messages are its own.
        assert_eq!(session.messages().len(), 4);
    });
}

fn ask_user_gets_typed_answers(case: Case) {
    with_host(case, &[ASK_USER], async |host| {
        let builder =
            session_of(host, "ada").on_dialog(async |dialog| match dialog.options.last() {
                Some(last) => Answer::from(&*last.label),
                None => format!("an answer to {}", dialog.question).into(),
            });
        let session = builder.start().await.unwrap();
        let choice = json!({"question": "Which?", "options": ["red", "blue"]});
        let answer = call(&session, "ask_user", choice.clone()).await;
        assert!(
            answer.contains("blue") && !answer.contains("red"),
            "{answer}"
        );
        let typed = call(&session, "ask_user", json!({"question": "Name?"})).await;
        assert_holds(&typed, &["an answer to Name?"]);
        let chosen = command(&session, &format!("/ask_user {choice}")).await;
        assert_holds(&chosen, &["blue"]);
    });
}

fn btw_answers_beside_the_conversation(case: Case) {
    with_host(case, &[BTW], async |host| {
        let session = open(host, "ada").await;
        session.prompt("Hello").await.unwrap();
        let answer = answer_after(&session, "/btw why is the sky blue").await;
        assert_holds(&answer, &["why is the sky blue"]);
        assert_holds(&command(&session, "/btw status").await, &["sky blue"]);
        assert_eq!(session.messages().len(), 2);
    });
}

fn permissions_blocks_a_tool_in_one_project_only(case: Case) {
    with_host(case, &[PERMISSIONS], async |host| {
        let (ada, bob) = (open(host, "ada").await, open(host, "bob").await);
        let grant = json!({"action": "grant", "rule": "bash(git *)"});
        call(&ada, "permissions", grant).await;
        let check = json!({"action": "check", "tool": "bash", "value": "make"});
        let is_allowed = async |session| {
            let answer = call(session, "permissions", check.clone()).await;
            answer.replace(' ', "").contains(r#""allowed":true"#)
        };
        assert!(!is_allowed(&ada).await);
        // The plugin reads the working directory, which sessions in one process share.
        assert_eq!(is_allowed(&bob).await, case.is_isolated);
    });
}

fn lens_checks_the_sessions_project(case: Case) {
    with_host(case, &[LENS], async |host| {
        let session = open(host, ".").await;
        let git =
            |args: &[&str]| assert!(Command::new("git").args(args).status().unwrap().success());
        fs::write("notes", "clean\n").unwrap();
        git(&["init", "--quiet"]);
        git(&["add", "notes"]);
        fs::write("notes", "untidy \n").unwrap();
        let findings = call(&session, "code_lens", json!({"check": "diff"})).await;
        assert_holds(&findings, &["notes:1: trailing whitespace"]);
    });
}

fn run_stats_shows_a_panel(case: Case) {
    with_host(case, &[RUN_STATS], async |host| {
        let session = open(host, "ada").await;
        command(&session, "/stats on").await;
        session.prompt("Hello").await.unwrap();
        let panels = session.panels().next().await.unwrap();
        assert_holds(&panels[0].lines.concat(), &["↻ 1 "]);
    });
}

fn durable_restores_its_workflow(case: Case) {
    with_host(case, &[DURABLE], async |host| {
        let session = open(host, "ada").await;
        let steps = json!([{"id": "sand", "title": "Sand the door"}]);
        let start = json!({"action": "start", "name": "Paint", "steps": steps});
        call(&session, "durable", start).await;
        session.close().await;
        let status = command(&open(host, "ada").await, "/durable").await;
        assert_holds(&status, &["Paint", "Sand the door"]);
    });
}

fn server_starts_and_stops_on_loopback(case: Case) {
    with_host(case, &[SERVER], async |host| {
        let (ada, bob) = (open(host, "ada").await, open(host, "bob").await);
        let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr();
        let address = free.unwrap();
        let start = json!({"action": "start", "bind": "127.0.0.1", "port": address.port()});
        assert_holds(
            &call(&ada, "rpc_server", start).await,
            &[&address.to_string()],
        );
        let list = json!({"action": "list"});
        assert_holds(
            &call(&ada, "rpc_server", list.clone()).await,
            &["rpi-rpc-1"],
        );
        assert!(!call(&bob, "rpc_server", list).await.contains("rpi-rpc-1"));
        let stop = json!({"action": "stop", "id": "rpi-rpc-1"});
        assert_holds(&call(&ada, "rpc_server", stop).await, &["stopped"]);
    });
}
