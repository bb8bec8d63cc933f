//! Describes how `rpi` would run a plugin, which `list` and `doctor` show.

use std::fmt;
use std::path::Path;

use rpi_extensions::{Backend, Isolation, LoadOptions, Sandbox, SavedSettings};
use serde_json::{Value, json};

/// How far a plugin is kept from the host, by the saved settings and `RPI_EXT_ISOLATE`.
#[derive(Debug, PartialEq)]
pub(crate) enum Confinement {
    InProcess,
    Isolated,
    Sandboxed(Sandbox),
}

impl Confinement {
    /// That of `library`. One that owns stdio is left out of isolation by default.
    pub(crate) fn of(library: &Path, settings: &SavedSettings, owns_stdio: bool) -> Self {
        let Ok(config) = settings.config_of(library) else {
            return Self::InProcess;
        };
        let mut options = LoadOptions::default();
        let is_spared = owns_stdio && config.is_isolated_by_default();
        options.worker.isolate = config.isolate.filter(|_| !is_spared);
        match config.sandbox {
            Some(sandbox) => Self::Sandboxed(sandbox),
            None if Isolation::from_env().loads_elsewhere(library, &options) => Self::Isolated,
            None => Self::InProcess,
        }
    }

    pub(crate) fn to_json(&self) -> Value {
        match self {
            Self::InProcess => json!({"kind": "none"}),
            Self::Isolated => json!({"kind": "isolated"}),
            Self::Sandboxed(sandbox) => json!({
                "kind": "sandboxed",
                "allow": Vec::from_iter(sandbox.grants().iter().map(ToString::to_string)),
                "memoryBytes": sandbox.memory_limit().map(|limit| limit.bytes()),
            }),
        }
    }
}

impl fmt::Display for Confinement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InProcess => f.write_str("in rpi's process"),
            Self::Isolated => f.write_str("isolated"),
            Self::Sandboxed(sandbox) => write!(f, "sandboxed, with {sandbox}"),
        }
    }
}
