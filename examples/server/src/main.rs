//! An agent server in which each user has a project, a history, plugins and a budget of their own.
//!
//! Set `MODEL_URL`, `MODEL_ID` and `MODEL_KEY` for a Chat Completions API, run `server FOLDER`, and
//! connect to the address that it prints, say with `nc`. Send your name, and then a prompt or a slash
//! command on each line. It takes names on trust, so it listens on loopback only.

use std::{env, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use rpi_ai::providers::openai_completions::OpenAiCompletionsProvider;
use rpi_ai::{Api, Model, Provider};
use rpi_extensions::{AgentSessionBuilder, Answer, Dialog, Discovery, ExtensionHost, printable};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

const DOLLARS_PER_USER: f64 = 0.09;

#[tokio::main]
async fn main() -> Result<()> {
    let folder = PathBuf::from(env::args_os().nth(1).context("usage: server FOLDER")?);
    let provider = provider()?;
    let plugins = ExtensionHost::builder().discover(Discovery::from_env()?);
    let host = plugins.load().await;
    for problem in host.report().problems() {
        eprintln!("{}", printable(&problem));
    }
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?);
    let (users, stop) = (TaskTracker::new(), CancellationToken::new());
    let serve = async {
        while let Ok((socket, _)) = listener.accept().await {
            let user = User(Arc::new(Mutex::new(BufReader::new(socket))));
            let agent = host.agent(provider.models()[0].clone());
            let agent = agent.providers([Arc::clone(&provider)]);
            let (folder, stop) = (folder.clone(), stop.clone());
            users.spawn(async move {
                if let Err(error) = converse(agent, folder, &user, stop).await {
                    user.tell(&format!("error: {error}")).await;
                }
                let _ = user.0.lock().await.shutdown().await;
            });
        }
    };
    tokio::select! { () = serve => {}, _ = tokio::signal::ctrl_c() => {} }
    // Idle users are sent away at once, and the runs under way get time to end.
    stop.cancel();
    users.close();
    host.shutdown_gracefully(Duration::from_secs(30)).await;
    Ok(tokio::time::timeout(Duration::from_secs(5), users.wait()).await?)
}

fn provider() -> Result<Arc<dyn Provider>> {
    let var = |name| env::var(name).with_context(|| format!("set {name}"));
    let (url, id, key) = (var("MODEL_URL")?, var("MODEL_ID")?, var("MODEL_KEY")?);
    let mut model = Model::new(&id, &id, Api::OpenaiCompletions, "team", &url);
    (model.context_window, model.max_tokens) = (128_000, 8192);
    // These are dollars for a million tokens.
    (model.cost.rates.input, model.cost.rates.output) = (5.0, 25.0);
    let http = rpi_ai::http::build_client(&url, None, None).map_err(anyhow::Error::msg)?;
    let provider = OpenAiCompletionsProvider::with_models("team", Some(key), http, vec![model]);
    Ok(Arc::new(provider))
}

async fn converse(
    agent: AgentSessionBuilder,
    folder: PathBuf,
    user: &User,
    stop: CancellationToken,
) -> Result<()> {
    let read = async || stop.run_until_cancelled(user.read()).await.flatten();
    let name = read().await.unwrap_or_default();
    let is_plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric());
    ensure!(is_plain, "a name has only letters and digits");
    let (project, asked) = (folder.join(name), user.clone());
    std::fs::create_dir_all(&project)?;
    let agent = agent.cwd(&project).file(project.with_extension("jsonl"));
    let agent = agent.on_dialog(move |dialog| asked.clone().ask(dialog));
    let session = agent.max_session_cost(DOLLARS_PER_USER).start().await?;
    while let Some(line) = read().await {
        let answer = match line.starts_with('/') {
            true => session.command(&line).await.map(|reply| reply.text),
            false => session.prompt(line).await,
        };
        let text = answer.unwrap_or_else(|error| format!("error: {error}"));
        user.tell(&text).await;
        // A run that a plugin has started may still ask the user something.
        session.settled().await;
    }
    session.close().await;
    Ok(())
}

#[derive(Clone)]
struct User(Arc<Mutex<BufReader<TcpStream>>>);

impl User {
    /// Gives `None` once the user has left, or for a line of over a megabyte.
    async fn read(&self) -> Option<String> {
        let (socket, mut line) = (&mut *self.0.lock().await, String::new());
        socket.take(1 << 20).read_line(&mut line).await.ok()?;
        Some(line.strip_suffix('\n')?.trim().to_owned())
    }

    async fn tell(&self, text: &str) {
        let line = format!("{}\n", printable(text));
        let _ = self.0.lock().await.write_all(line.as_bytes()).await;
    }

    async fn ask(self, dialog: Dialog) -> Answer {
        let labels: Vec<_> = dialog.options.iter().map(|it| &it.label).collect();
        self.tell(&format!("{} {labels:?}", dialog.question)).await;
        self.read().await.map_or(Answer::Cancel, Answer::Text)
    }
}
