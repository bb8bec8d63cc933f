//! Reads lines from standard input, for prompts and for the answers to dialogs.

use std::io::{self, BufRead, IsTerminal, Read};

use anyhow::{Context, Result, ensure};
use tokio::sync::Mutex;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::terminal;

const MAX_LINE_BYTES: u64 = 16 << 20;

/// A read whose caller stopped waiting. It cannot be cancelled, so the next caller gets its line.
static UNFINISHED: Mutex<Option<Reading>> = Mutex::const_new(None);

type Reading = JoinHandle<Result<Option<String>>>;

/// The next line without its line end, or `None` at the end. A terminal is shown `prompt` first.
pub(crate) async fn read_line(prompt: &str) -> Result<Option<String>> {
    let mut unfinished = UNFINISHED.lock().await;
    #[cfg_attr(not(unix), expect(unused_mut))]
    let mut read: fn() -> _ = read_blocking;
    #[cfg(unix)]
    let mode = crate::typing::KeyMode::enter();
    #[cfg(unix)]
    if mode.is_some() {
        read = || decode(crate::typing::read_line(MAX_LINE_BYTES as usize));
    }
    if io::stdin().is_terminal() {
        terminal::prompt(prompt);
    }
    let line = unfinished.get_or_insert_with(|| spawn_blocking(read)).await;
    *unfinished = None;
    line?
}

/// Like [`read_line`], with no prompt, on the calling thread.
pub(crate) fn read_blocking() -> Result<Option<String>> {
    let mut line = Vec::new();
    let mut input = io::stdin().lock().take(MAX_LINE_BYTES);
    let read = input.read_until(b'\n', &mut line);
    decode(read.map(|_| line))
}

fn decode(line: io::Result<Vec<u8>>) -> Result<Option<String>> {
    let line = line.context("cannot read standard input")?;
    let length = line.len() as u64;
    ensure!(
        length < MAX_LINE_BYTES,
        "a line of standard input is longer than {MAX_LINE_BYTES} bytes"
    );
    let line = String::from_utf8(line);
    let line = line.context("the line is not UTF-8; save or type it in that encoding")?;
    let text = line
        .trim_start_matches('\u{feff}')
        .trim_end_matches(['\r', '\n']);
    Ok((length > 0).then(|| text.to_owned()))
}
