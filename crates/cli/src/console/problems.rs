//! Takes what the host says about a plugin to its author.

use parking_lot::Mutex;
use rpi_extensions::{Grant, Notice, PluginDiagnostics};

use crate::terminal;

/// A plugin can cause any number of warnings, and only this many are kept.
const MAX_KEPT: usize = 100;

/// Collects notices, so that a test or a check can judge them.
#[derive(Default)]
pub(crate) struct Problems(Mutex<Vec<Notice>>);

impl Problems {
    pub(crate) fn take(&self) -> Vec<Notice> {
        std::mem::take(&mut self.0.lock())
    }
}

impl PluginDiagnostics for Problems {
    fn warn(&self, message: &str) {
        self.notice(&Notice::new(message));
    }

    fn notice(&self, notice: &Notice) {
        let mut kept = self.0.lock();
        if kept.len() < MAX_KEPT && !kept.contains(notice) {
            kept.push(notice.clone());
        }
    }

    fn unsupported(&self, message: &str) {
        self.warn(message);
    }
}

/// Prints each notice at once.
pub(crate) struct AuthorWarnings;

impl PluginDiagnostics for AuthorWarnings {
    fn warn(&self, message: &str) {
        terminal::warning(message);
    }

    fn notice(&self, notice: &Notice) {
        self.warn(&for_author(notice.clone()).to_string());
    }

    fn unsupported(&self, message: &str) {
        self.warn(message);
    }
}

/// The host advises a user's command for a missing grant, which would not change the manifest.
pub(crate) fn for_author(notice: Notice) -> Notice {
    if notice.missing_grants.is_empty() {
        return notice;
    }
    let quote = |grant: &Grant| toml::Value::from(grant.to_string()).to_string();
    let grants = Vec::from_iter(notice.missing_grants.iter().map(quote)).join(", ");
    notice.with_remedy(format!(
        "add {grants} to `allow` under [package.metadata.rpi]"
    ))
}
