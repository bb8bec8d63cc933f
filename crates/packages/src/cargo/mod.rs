//! Running Cargo, and reading its JSON.

mod build;
mod fetch;
mod locate;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use cargo_metadata::Metadata;

pub use locate::PluginCrate;

use crate::error::At;
use crate::{Error, Result};

/// How to run Cargo. By default: online, a debug build, and its messages kept for an error.
#[derive(Debug, Clone, Default)]
pub struct Cargo {
    offline: bool,
    release: bool,
    show_output: bool,
    target_dir: Option<PathBuf>,
    settings_from: Option<PathBuf>,
}

impl Cargo {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses only crates that are in Cargo's cache.
    #[must_use]
    pub fn offline(mut self, offline: bool) -> Self {
        self.offline = offline;
        self
    }

    /// Builds with the release profile.
    #[must_use]
    pub fn release(mut self, release: bool) -> Self {
        self.release = release;
        self
    }

    /// Lets Cargo write its progress and the compiler's messages to this process's standard error.
    #[must_use]
    pub fn show_output(mut self, show_output: bool) -> Self {
        self.show_output = show_output;
        self
    }

    /// Builds in `folder`, not where Cargo would.
    #[must_use]
    pub fn target_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.target_dir = Some(folder.into());
        self
    }

    /// For crates in the temporary folder, where other users could put settings for Cargo to find.
    pub(crate) fn with_user_settings(mut self) -> Self {
        self.settings_from = env::home_dir().filter(|home| home.is_dir());
        self
    }

    /// A subcommand for the crate in `folder`.
    fn command(&self, subcommand: &str, folder: &Path) -> Command {
        let mut command = self.program(folder);
        command.arg(subcommand);
        command.args(self.offline.then_some("--offline"));
        if self.settings_from.is_some() {
            command
                .arg("--manifest-path")
                .arg(folder.join("Cargo.toml"));
        }
        command
    }

    /// Cargo and rustup look for their settings from the working directory upwards.
    fn program(&self, folder: &Path) -> Command {
        let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
        command.current_dir(self.settings_from.as_deref().unwrap_or(folder));
        command.stdin(Stdio::null());
        if self.show_output {
            command.stderr(Stdio::inherit());
        }
        command
    }

    /// The workspace around `folder`, without its dependencies. Needs no network.
    pub(crate) fn members(&self, folder: &Path, task: &str) -> Result<Metadata> {
        self.metadata(folder, "--no-deps", task)
    }

    /// The workspace around `folder` and all that it needs on this system, which this downloads.
    fn graph(&self, folder: &Path, task: &str) -> Result<Metadata> {
        let about = run(self.program(folder).arg("-vV"), task)?;
        let about = String::from_utf8_lossy(&about);
        let host = about.lines().find_map(|line| line.strip_prefix("host: "));
        let host = host.ok_or_else(|| failure(task, &about))?;
        self.metadata(folder, &format!("--filter-platform={host}"), task)
    }

    fn metadata(&self, folder: &Path, scope: &str, task: &str) -> Result<Metadata> {
        let mut command = self.command("metadata", folder);
        let json = run(command.args(["--format-version=1", scope]), task)?;
        serde_json::from_slice(&json).map_err(|error| failure(task, &error.to_string()))
    }
}

/// The standard output of a command that succeeded.
fn run(command: &mut Command, task: &str) -> Result<Vec<u8>> {
    if let Some(folder) = command.get_current_dir() {
        // Otherwise a folder that is gone looks like a missing Cargo.
        fs::read_dir(folder).at("open", folder)?;
    }
    let output = command.output().map_err(Error::NoCargo)?;
    if !output.status.success() {
        return Err(failure(task, &String::from_utf8_lossy(&output.stderr)));
    }
    Ok(output.stdout)
}

fn failure(task: &str, output: &str) -> Error {
    Error::Cargo {
        task: task.into(),
        output: output.into(),
    }
}
