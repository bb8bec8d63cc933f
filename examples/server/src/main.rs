//! An agent server in which each user has a project, a history and plugin instances of their own.
//!
//! Run `server FOLDER`, and connect to the address that it prints, say with `nc`. Send your name,
//! and then a prompt or a slash command on each line. It takes names on trust, so it listens on
//! loopback only.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rpi_extensions::{Answer, Dialog, Discovery, ExtensionHost, Isolation, ModelChoice, printable};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;

const MAX_LINE_BYTES: u64 = 1 << 20;

fn main() -> Result<()> {
    // The workers in which the plugins run are this same program.
    rpi_extensions::serve_if_worker();
    let folder = std::env::args_os().nth(1).context("usage: server FOLDER")?;
    tokio::runtime::Runtime::new()?.block_on(listen(folder.into()))
}

async fn listen(folder: PathBuf) -> Result<()> {
    let plugins = ExtensionHost::builder().discover(Discovery::from_env()?);
    let host = plugins.isolate(Isolation::all()).load().await;
    for problem in host.report().problems() {
        eprintln!("{}", printable(&problem));
    }
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?);
    loop {
        let (socket, _) = listener.accept().await?;
        let user = User(Arc::new(Mutex::new(BufReader::new(socket))));
        let (host, folder) = (host.clone(), folder.clone());
        tokio::spawn(async move {
            if let Err(error) = converse(host, folder, &user).await {
                user.tell(&format!("error: {error}")).await;
            }
            let _ = user.0.lock().await.shutdown().await;
        });
    }
}

async fn converse(host: ExtensionHost, folder: PathBuf, user: &User) -> Result<()> {
    let name = user.read().await.unwrap_or_default();
    let is_plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric());
    ensure!(is_plain, "a name has only letters and digits");
    std::fs::create_dir_all(folder.join(&name))?;
    let asked = user.clone();
    let session = host
        .agent(ModelChoice::FirstAvailable)
        .cwd(folder.join(&name))
        .file(folder.join(format!("{name}.jsonl")))
        .on_dialog(move |dialog| asked.clone().ask(dialog))
        .start()
        .await?;
    while let Some(line) = user.read().await {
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
    /// Gives `None` once the user has left.
    async fn read(&self) -> Option<String> {
        let (mut socket, mut line) = (self.0.lock().await, String::new());
        let mut limited = (&mut *socket).take(MAX_LINE_BYTES);
        limited.read_line(&mut line).await.ok()?;
        Some(line.strip_suffix('\n')?.trim().to_owned())
    }

    /// A failure is ignored, because the next read notices that the user has left.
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
