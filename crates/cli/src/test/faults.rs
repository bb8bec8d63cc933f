//! What fails a test although every answer was right.

use std::collections::VecDeque;

use parking_lot::Mutex;

use super::pattern::line_matches;
use super::scratch::Placeholders;
use crate::console::Problem;

/// A failed test shows this many of the last lines that the plugin printed.
const PRINTED_LINES: usize = 100;

/// The last lines that the plugin has printed, and whether any line told of a panic.
#[derive(Default)]
pub(super) struct Output(Mutex<(VecDeque<String>, bool)>);

impl Output {
    pub(super) fn add(&self, line: &str) {
        let (lines, has_panic) = &mut *self.0.lock();
        *has_panic |= line.starts_with("thread '") && line.contains(" panicked at ");
        if lines.len() == PRINTED_LINES {
            lines.pop_front();
        }
        lines.push_back(line.to_owned());
    }

    pub(super) fn last_lines(&self) -> Vec<String> {
        self.0.lock().0.clone().into()
    }

    pub(super) fn has_panic(&self) -> bool {
        self.0.lock().1
    }
}

/// A text for each of the host's `problems` with the plugin, other than the `expected` warnings,
/// and for each of those that did not come.
pub(super) fn of_host(
    problems: Vec<Problem>,
    expected: &[String],
    paths: &Placeholders,
) -> Vec<String> {
    let mut missing = Vec::from_iter(expected);
    let mut faults = Vec::new();
    for problem in problems {
        match problem {
            Problem::Fault(text) => faults.push(text),
            Problem::Warning(text) => {
                let text = paths.hide(&text);
                let first_line = text.lines().next().unwrap_or_default();
                missing.retain(|pattern| !line_matches(pattern, first_line));
                if !expected
                    .iter()
                    .any(|pattern| line_matches(pattern, first_line))
                {
                    faults.push(format!("warning: {text}"));
                }
            }
        }
    }
    faults.extend(
        missing
            .iter()
            .map(|it| format!("the host gave no warning `{it}`")),
    );
    faults
}
