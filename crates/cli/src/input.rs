//! Reads lines from standard input, for prompts and for the answers to dialogs.

use std::io::{self, BufRead, IsTerminal, Read};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use tokio::sync::Mutex;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::terminal;

const MAX_LINE_BYTES: u64 = 16 << 20;

/// A read whose caller stopped waiting. It cannot be cancelled, so the next caller gets its line.
static UNFINISHED: LazyLock<Mutex<Option<JoinHandle<Result<Option<String>>>>>> =
    LazyLock::new(Mutex::default);

/// The next line without its line end, or `None` at the end. A terminal is shown `prompt` first.
pub(crate) async fn read_line(prompt: &str) -> Result<Option<String>> {
    let mut unfinished = UNFINISHED.lock().await;
    if io::stdin().is_terminal() {
        terminal::prompt(prompt);
    }
    let line = unfinished
        .get_or_insert_with(|| spawn_blocking(read_blocking))
        .await;
    *unfinished = None;
    line?
}

fn read_blocking() -> Result<Option<String>> {
    let mut line = String::new();
    let read = io::stdin().lock().take(MAX_LINE_BYTES).read_line(&mut line);
    let length = read.context("cannot read standard input")? as u64;
    ensure!(
        length < MAX_LINE_BYTES,
        "a line of standard input is longer than {MAX_LINE_BYTES} bytes"
    );
    let text = line
        .trim_start_matches('\u{feff}')
        .trim_end_matches(['\r', '\n']);
    Ok((length > 0).then(|| text.to_owned()))
}
