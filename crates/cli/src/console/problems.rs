//! Collects what the host says about a plugin, so that a test or a check can judge it.

use parking_lot::Mutex;
use rpi_extensions::{Notice, PluginDiagnostics, Severity};

/// A plugin can cause any number of warnings, and only this many are kept.
const MAX_KEPT: usize = 100;

#[derive(Default)]
pub(crate) struct Problems(Mutex<Vec<Problem>>);

#[derive(PartialEq)]
pub(crate) enum Problem {
    /// The plugin crashed, hung or was killed.
    Fault(String),
    Warning(String),
}

impl Problems {
    pub(crate) fn take(&self) -> Vec<Problem> {
        std::mem::take(&mut self.0.lock())
    }

    fn add(&self, problem: Problem) {
        let mut kept = self.0.lock();
        if kept.len() < MAX_KEPT && !kept.contains(&problem) {
            kept.push(problem);
        }
    }
}

impl PluginDiagnostics for Problems {
    fn warn(&self, message: &str) {
        self.add(Problem::Warning(message.into()));
    }

    fn notice(&self, notice: &Notice) {
        match notice.severity {
            Severity::Alert => self.add(Problem::Fault(notice.to_string())),
            _ => self.warn(&notice.to_string()),
        }
    }

    fn unsupported(&self, message: &str) {
        self.warn(message);
    }
}
