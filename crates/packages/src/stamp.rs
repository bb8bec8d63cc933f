//! Noticing that a file has changed, without reading it.

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// A file's length and time of modification. A write changes them, and a rename does not.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    len: u64,
    modified: SystemTime,
}

impl Stamp {
    /// Gives `None` if there is no such file.
    pub(crate) fn of(path: &Path) -> Option<Self> {
        let file = fs::metadata(path).ok()?;
        Some(Self {
            len: file.len(),
            modified: file.modified().ok()?,
        })
    }

    /// Whether the file was modified at `time` or later.
    pub(crate) fn is_since(self, time: SystemTime) -> bool {
        self.modified >= time
    }
}
