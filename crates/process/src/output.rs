//! What a child prints: passed on line by line, with the last lines kept to explain its death.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use rpi_ext_base::printable;

const KEPT_LINES: usize = 40;
/// A longer line counts as several.
const MAX_LINE_BYTES: u64 = 2048;
/// A descendant that has left the child's tree can keep the pipe open for ever.
const DRAIN_LIMIT: Duration = Duration::from_millis(500);

/// The pipe to which one child prints, and the thread that reads it.
#[derive(Debug)]
pub struct Output {
    reader: Arc<PipeReader>,
    /// `None` once a child has it.
    writer: Option<PipeWriter>,
    last_lines: Arc<Mutex<VecDeque<String>>>,
    drained: Mutex<mpsc::Receiver<()>>,
}

impl Output {
    /// Gives `on_line` each line, with control characters made printable.
    ///
    /// # Errors
    /// If the system has no pipe or thread to spare.
    pub fn new(mut on_line: impl FnMut(&str) + Send + 'static) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let (until_drained, drained) = mpsc::channel();
        let output = Self {
            reader: Arc::new(reader),
            writer: Some(writer),
            last_lines: Arc::default(),
            drained: Mutex::new(drained),
        };
        let (reader, kept) = (Arc::clone(&output.reader), Arc::clone(&output.last_lines));
        let follow = move || {
            let _until_drained = until_drained;
            for_each_line(&reader, |line| {
                keep(&mut kept.lock(), line);
                // If a panic ended this thread, the child would block on a full pipe.
                let _ = catch_unwind(AssertUnwindSafe(|| on_line(line)));
            });
        };
        thread::Builder::new()
            .name("rpi-ext-output".into())
            .spawn(follow)?;
        Ok(output)
    }

    /// The reading end. A child that holds a copy can still print after its parent has died.
    pub fn reader(&self) -> &PipeReader {
        &self.reader
    }

    pub(crate) fn take_writer(&mut self) -> io::Result<PipeWriter> {
        self.writer.take().ok_or(io::ErrorKind::BrokenPipe.into())
    }

    pub(crate) fn tail(&self) -> Vec<String> {
        let _ = self.drained.lock().recv_timeout(DRAIN_LIMIT);
        self.last_lines.lock().iter().cloned().collect()
    }
}

fn for_each_line(pipe: &PipeReader, mut each: impl FnMut(&str)) {
    let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
    while let Ok(1..) = (&mut pipe)
        .take(MAX_LINE_BYTES)
        .read_until(b'\n', &mut line)
    {
        each(&printable(String::from_utf8_lossy(&line).trim_end()));
        line.clear();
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
