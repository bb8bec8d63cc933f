//! Calls as they are typed or piped in.

use std::io::{self, BufRead, IsTerminal, Write};
use std::thread;

use anyhow::Result;
use tokio::sync::mpsc;

use crate::call::Request;

pub(super) struct Prompt {
    pub(super) lines: mpsc::Receiver<Vec<u8>>,
    is_typed: bool,
    is_shown: bool,
}

impl Prompt {
    pub(super) fn open() -> Self {
        let (sender, lines) = mpsc::channel(1);
        thread::spawn(move || {
            let mut lines = io::stdin().lock().split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| sender.blocking_send(line))
        });
        Self {
            lines,
            is_typed: io::stdin().is_terminal() && io::stderr().is_terminal(),
            is_shown: false,
        }
    }

    pub(super) fn show(&mut self) {
        if self.is_typed && !self.is_shown {
            let _ = write!(io::stderr(), "> ");
            self.is_shown = true;
        }
    }

    /// The user's Enter has ended its line.
    pub(super) fn answered(&mut self) {
        self.is_shown = false;
    }

    /// Makes way for other output.
    pub(super) fn leave(&mut self) {
        if std::mem::take(&mut self.is_shown) {
            let _ = writeln!(io::stderr());
        }
    }
}

/// `TOOL [JSON]` or `/COMMAND [TEXT]`; `None` for a blank line.
pub(super) fn parse(line: &[u8]) -> Result<Option<Request>> {
    let Ok(line) = str::from_utf8(line) else {
        anyhow::bail!("the line is not UTF-8; save or type it in that encoding");
    };
    let line = line.trim_start_matches('\u{feff}').trim();
    let (name, input) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let input = input.trim_start();
    // As it would be written for `rpi-ext call`.
    let unquoted = input
        .strip_prefix('\'')
        .and_then(|rest| rest.strip_suffix('\''));
    let input = unquoted.filter(|_| !name.starts_with('/')).unwrap_or(input);
    (!name.is_empty())
        .then(|| Request::parse(name, input))
        .transpose()
}
