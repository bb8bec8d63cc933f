//! What a worker prints: logged under its plugin's name, and remembered for the day it dies.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, PipeReader, Read};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use rpi_ext_base::printable;

use crate::options::OnOutput;

const KEPT_LINES: usize = 10;
/// A longer line counts as several.
const MAX_LINE_BYTES: u64 = 2048;
/// A descendant that has left the worker's session can keep the pipe open for ever.
const DRAIN_LIMIT: Duration = Duration::from_millis(500);

pub(super) struct Output {
    last_lines: Arc<Mutex<VecDeque<String>>>,
    drained: Mutex<mpsc::Receiver<()>>,
}

impl Output {
    pub(super) fn follow(
        pipe: PipeReader,
        plugin: String,
        on_output: Option<OnOutput>,
    ) -> io::Result<Self> {
        let last_lines = Arc::<Mutex<VecDeque<String>>>::default();
        let kept = Arc::clone(&last_lines);
        let (until_drained, drained) = mpsc::channel();
        thread::Builder::new()
            .name("rpi-ext-output".into())
            .spawn(move || {
                let _until_drained = until_drained;
                for_each_line(pipe, |line| {
                    keep(&mut kept.lock(), line);
                    // A panic of the embedder's would close the pipe under the plugin.
                    let _ = rpi_plugin_sdk::guard(|| {
                        tracing::info!(plugin, "{line}");
                        on_output.iter().for_each(|receive| receive(&plugin, line));
                    });
                });
            })?;
        Ok(Self {
            last_lines,
            drained: Mutex::new(drained),
        })
    }

    /// To append to a sentence. Call it once the worker is dead.
    pub(super) fn output_tail(&self) -> String {
        let _ = self.drained.lock().recv_timeout(DRAIN_LIMIT);
        let lines = self.last_lines.lock();
        if lines.is_empty() {
            return String::new();
        }
        let indented: String = lines.iter().flat_map(|line| ["\n  ", line]).collect();
        format!("; its last output:{indented}")
    }
}

fn for_each_line(pipe: PipeReader, mut each: impl FnMut(&str)) {
    let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
    while let Ok(1..) = (&mut pipe)
        .take(MAX_LINE_BYTES)
        .read_until(b'\n', &mut line)
    {
        each(&printable(String::from_utf8_lossy(&line).trim_end()));
        line.clear();
    }
}

/// A panic at the C boundary prints a backtrace, which would push its own message out.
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
