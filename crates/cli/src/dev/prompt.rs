//! Reads the lines of `dev`, typed or piped in, one at a time and only when one is wanted.

use std::future::pending;
use std::io::{self, IsTerminal};
use std::string::FromUtf8Error;
use std::thread;

use anyhow::Result;
use tokio::sync::mpsc;

use super::editor::{Editor, Read, TerminalMode, Wanted};
use crate::{input, terminal};

pub(super) struct Prompt {
    requests: mpsc::UnboundedSender<Wanted>,
    reads: mpsc::UnboundedReceiver<Read>,
    state: State,
    _mode: Option<TerminalMode>,
}

#[derive(PartialEq)]
enum State {
    Idle,
    Reading,
    HasLine(String),
    Ended,
}

impl Prompt {
    /// Uses `editor` if a person is typing.
    pub(super) fn open(editor: Editor) -> Result<Self> {
        let is_typed = io::stdin().is_terminal() && io::stderr().is_terminal();
        let (requests, mut requested) = mpsc::unbounded_channel();
        let (sender, reads) = mpsc::unbounded_channel();
        thread::Builder::new()
            .name("prompt".into())
            .spawn(move || {
                while let Some(wanted) = requested.blocking_recv() {
                    let read = match is_typed {
                        true => editor.read(wanted),
                        false => read_piped(),
                    };
                    let _ = sender.send(read);
                }
            })?;
        Ok(Self {
            requests,
            reads,
            state: State::Idle,
            _mode: is_typed.then(TerminalMode::save),
        })
    }

    /// Takes the line that has been read. If there is none, it begins to read one.
    pub(super) fn take_line(&mut self, wanted: Wanted) -> Option<String> {
        match std::mem::replace(&mut self.state, State::Idle) {
            State::HasLine(line) => return Some(line),
            State::Idle if self.requests.send(wanted).is_ok() => self.state = State::Reading,
            State::Reading => self.state = State::Reading,
            State::Idle | State::Ended => self.state = State::Ended,
        }
        None
    }

    /// Whether the input has ended.
    pub(super) fn is_exhausted(&self) -> bool {
        self.state == State::Ended
    }

    /// Waits for the read that is under way, and returns whether Ctrl-C ended it.
    pub(super) async fn finish_reading(&mut self) -> bool {
        if self.state != State::Reading {
            return pending().await;
        }
        let read = self.reads.recv().await.unwrap_or(Read::End);
        let is_interrupted = matches!(read, Read::Interrupted);
        self.state = match read {
            Read::Text(line) => State::HasLine(line),
            Read::Nothing | Read::Interrupted => State::Idle,
            Read::End => State::Ended,
        };
        is_interrupted
    }
}

fn read_piped() -> Read {
    match input::read_blocking() {
        Ok(line) => line.map_or(Read::End, Read::Text),
        Err(error) => {
            terminal::error(&error.to_string());
            // One line in a wrong encoding does not spoil the lines after it.
            match error.is::<FromUtf8Error>() {
                true => Read::Nothing,
                false => Read::End,
            }
        }
    }
}
