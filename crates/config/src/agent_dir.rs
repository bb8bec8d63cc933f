//! Where `rpi` keeps the user's settings, installed plugins and logs.

use std::env;
use std::path::{Path, PathBuf};

/// The user's agent folder: `RPI_CODING_AGENT_DIR`, or else `~/.rpi/agent`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AgentDir {
    path: PathBuf,
    is_default: bool,
}

impl AgentDir {
    /// Reads the environment. Gives `None` if the variable is unset and there is no home folder.
    pub fn from_env() -> Option<Self> {
        let chosen = env::var_os("RPI_CODING_AGENT_DIR").filter(|dir| !dir.is_empty());
        let is_default = chosen.is_none();
        let path = match chosen {
            Some(dir) => dir.into(),
            None => env::home_dir()?.join(".rpi").join("agent"),
        };
        Some(Self { path, is_default })
    }

    /// The folder itself. It is relative if the variable is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The folder above it, which holds `logs`. By default that is `~/.rpi`.
    pub fn parent(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Whether the variable is unset, so that this is the folder in the user's home.
    pub fn is_default(&self) -> bool {
        self.is_default
    }
}
