//! What can be wrong with the settings file.

use std::io;
use std::path::{Path, PathBuf};

/// A mistake in `plugins.toml`, or a failure to read or change it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}{}: {problem}", path.display(), line.map(|n| format!(", line {n}")).unwrap_or_default())]
#[non_exhaustive]
pub struct SettingsError {
    /// The file.
    pub path: PathBuf,
    /// The line of the mistake, counted from 1.
    pub line: Option<usize>,
    /// What is wrong, and what is expected instead.
    pub problem: String,
}

impl SettingsError {
    pub(super) fn new(path: &Path, line: Option<usize>, problem: impl Into<String>) -> Self {
        let (path, problem) = (path.to_owned(), problem.into());
        Self {
            path,
            line,
            problem,
        }
    }

    pub(super) fn unreadable(path: &Path, error: &io::Error) -> Self {
        Self::new(path, None, format!("it cannot be read: {error}"))
    }

    #[cfg(feature = "edit")]
    pub(super) fn unwritable(path: &Path, error: &io::Error) -> Self {
        Self::new(path, None, format!("it cannot be changed: {error}"))
    }
}
