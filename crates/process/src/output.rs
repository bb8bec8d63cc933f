//! What a child prints: passed on line by line, with the last lines kept to explain its death.

use std::collections::VecDeque;
use std::io::{self, PipeWriter};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, mem};

use parking_lot::{Condvar, Mutex};
use rpi_ext_base::{in_background, printable};

use crate::listener::Source;
use crate::{Flow, Listener, Resume, system};

const KEPT_LINES: usize = 40;
/// A longer line counts as several.
const MAX_LINE_BYTES: usize = 2048;
/// Reading pauses while this much waits for a slow receiver.
const MAX_WAITING_BYTES: usize = 1 << 20;

/// The pipe to which one child prints.
pub struct Output {
    /// This is `None` once a child has it.
    writer: Option<PipeWriter>,
    shared: Arc<Shared>,
}

struct Shared {
    on_line: Box<dyn Fn(&str) + Send + Sync>,
    state: Mutex<State>,
    finished: Condvar,
}

#[derive(Default)]
struct State {
    last_lines: VecDeque<String>,
    /// The lines that `on_line` has yet to get.
    waiting: Vec<String>,
    waiting_bytes: usize,
    is_delivering: bool,
    pause: Option<Resume>,
    is_closed: bool,
}

impl Output {
    /// Gives `on_line` each line, in order and with control characters spelled out. It runs on a
    /// background thread, and may be slow.
    ///
    /// # Errors
    /// If the system has no pipe or thread to spare.
    pub fn new(on_line: impl Fn(&str) + Send + Sync + 'static) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let shared = Arc::new(Shared {
            on_line: Box::new(on_line),
            state: Mutex::default(),
            finished: Condvar::new(),
        });
        let lines = LineReader {
            shared: Arc::clone(&shared),
            unfinished: Vec::new(),
        };
        system::listen(Source::Pipe(reader), Box::new(lines))?;
        let writer = Some(writer);
        Ok(Self { writer, shared })
    }

    pub(crate) fn take_writer(&mut self) -> io::Result<PipeWriter> {
        self.writer.take().ok_or(io::ErrorKind::BrokenPipe.into())
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.shared.state.lock().pause.is_some()
    }

    /// Waits up to `limit` for the pipe to close, and for its lines to be passed on.
    pub(crate) fn wait_until_closed(&self, limit: Duration) {
        self.wait_while(|state| !state.is_closed || state.is_delivering, limit);
    }

    /// Waits up to `limit` until the lines that have been read are passed on.
    pub(crate) fn wait_until_delivered(&self, limit: Duration) {
        self.wait_while(|state| state.is_delivering, limit);
    }

    fn wait_while(&self, is_busy: fn(&mut State) -> bool, limit: Duration) {
        let mut state = self.shared.state.lock();
        self.shared
            .finished
            .wait_while_for(&mut state, is_busy, limit);
    }

    pub(crate) fn last_lines(&self) -> Vec<String> {
        Vec::from(self.shared.state.lock().last_lines.clone())
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Output").finish_non_exhaustive()
    }
}

struct LineReader {
    shared: Arc<Shared>,
    /// The start of a line whose end has not arrived.
    unfinished: Vec<u8>,
}

impl Listener for LineReader {
    fn received(&mut self, bytes: &[u8], resume: Resume) -> Flow {
        self.unfinished.extend(bytes);
        let (mut state, mut rest) = (self.shared.state.lock(), &self.unfinished[..]);
        while let Some(length) = first_line_length(rest) {
            self.shared.add(&mut state, &rest[..length]);
            rest = &rest[length..];
        }
        self.unfinished = rest.to_vec();
        if state.waiting_bytes < MAX_WAITING_BYTES {
            return Flow::Continue;
        }
        state.pause = Some(resume);
        Flow::Pause
    }

    fn closed(&mut self) {
        let mut state = self.shared.state.lock();
        if !self.unfinished.is_empty() {
            self.shared.add(&mut state, &self.unfinished);
        }
        state.is_closed = true;
        self.shared.finished.notify_all();
    }
}

impl Shared {
    fn add(self: &Arc<Self>, state: &mut State, line: &[u8]) {
        let line = printable(String::from_utf8_lossy(line).trim_end()).into_owned();
        keep(&mut state.last_lines, &line);
        state.waiting_bytes += size_of::<String>() + line.len();
        state.waiting.push(line);
        if !mem::replace(&mut state.is_delivering, true) {
            let this = Arc::clone(self);
            in_background(move || this.deliver());
        }
    }

    fn deliver(&self) {
        loop {
            let mut state = self.state.lock();
            let (lines, pause) = (mem::take(&mut state.waiting), state.pause.take());
            state.waiting_bytes = 0;
            if lines.is_empty() {
                state.is_delivering = false;
                self.finished.notify_all();
                return;
            }
            drop(state);
            if let Some(pause) = pause {
                pause.resume();
            }
            for line in lines {
                // If a panic ended the delivery, the child would block on a full pipe.
                let _ = catch_unwind(AssertUnwindSafe(|| (self.on_line)(&line)));
            }
        }
    }
}

/// The length of the first line, or `None` if its end has not arrived. A line that is too long is
/// cut between two characters.
fn first_line_length(bytes: &[u8]) -> Option<usize> {
    let is_continuation = |byte: u8| byte & 0xC0 == 0x80;
    let mut head = bytes.iter().take(MAX_LINE_BYTES + 1);
    match head.position(|&byte| byte == b'\n') {
        Some(end) => Some(end + 1),
        None if bytes.len() <= MAX_LINE_BYTES => None,
        None => (MAX_LINE_BYTES - 3..=MAX_LINE_BYTES)
            .rfind(|&cut| !is_continuation(bytes[cut]))
            .or(Some(MAX_LINE_BYTES)),
    }
}

/// Skips the frames of a backtrace, which would push the panic's own message out.
fn keep(lines: &mut VecDeque<String>, line: &str) {
    let text = line.trim_start();
    let is_frame = text.len() < line.len()
        && (text.starts_with("at ")
            || text
                .split_once(": ")
                .is_some_and(|(n, _)| n.parse::<u32>().is_ok()));
    if is_frame || text.is_empty() || text == "stack backtrace:" {
        return;
    }
    if lines.len() == KEPT_LINES {
        lines.pop_front();
    }
    lines.push_back(line.to_owned());
}
