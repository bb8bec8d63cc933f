//! Finds the folders that `rpi` loads plugins from.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, io};

use rpi_ext_config::AgentDir;
use serde::de::DeserializeOwned;

use crate::rpi_files::{self, Packages, Settings};
use crate::{Origin, SavedSettings, Sources, trust};

/// Finds plugins where `rpi` does: in the project, then the user's, then `RPI_EXTENSIONS_DIR`.
///
/// Unlike `rpi`, it takes a project's plugins only if the project is known to be trusted.
#[derive(Debug, Clone)]
pub struct Discovery {
    project: PathBuf,
    agent_dir: PathBuf,
    search_path: OsString,
    approved: Option<bool>,
    local_only: bool,
}

/// The environment does not say where to look.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DiscoveryError {
    /// The working directory is gone or forbidden.
    #[error("cannot read the working directory ({0}); change to one that exists")]
    NoWorkingDirectory(#[source] io::Error),
    /// There is no home folder.
    #[error("cannot find the home folder; set RPI_CODING_AGENT_DIR")]
    NoHome,
    /// `RPI_CODING_AGENT_DIR` is relative.
    #[error("RPI_CODING_AGENT_DIR is `{}`; set it to an absolute path", .0.display())]
    RelativeAgentDir(PathBuf),
}

impl Discovery {
    /// Looks in the folder `project` and in the user's `agent_dir`, and reads no variable.
    pub fn new(project: impl Into<PathBuf>, agent_dir: impl Into<PathBuf>) -> Self {
        Self {
            project: project.into(),
            agent_dir: agent_dir.into(),
            search_path: OsString::new(),
            approved: None,
            local_only: false,
        }
    }

    /// Looks in the working directory, in `RPI_CODING_AGENT_DIR` or else `~/.rpi/agent`, and in
    /// `RPI_EXTENSIONS_DIR`.
    ///
    /// # Errors
    /// If the working directory or the agent folder is unknown.
    pub fn from_env() -> Result<Self, DiscoveryError> {
        let project = env::current_dir().map_err(DiscoveryError::NoWorkingDirectory)?;
        let agent_dir = AgentDir::from_env().ok_or(DiscoveryError::NoHome)?;
        let agent_dir = agent_dir.path();
        if agent_dir.is_relative() {
            return Err(DiscoveryError::RelativeAgentDir(agent_dir.to_owned()));
        }
        Ok(Self {
            search_path: env::var_os("RPI_EXTENSIONS_DIR").unwrap_or_default(),
            ..Self::new(project, agent_dir)
        })
    }

    /// Trusts or distrusts the project, whatever `trust.json` says.
    #[must_use]
    pub fn approve(mut self, approved: bool) -> Self {
        self.approved = Some(approved);
        self
    }

    /// Leaves out the project's plugins and the user's.
    #[must_use]
    pub fn local_only(mut self, local_only: bool) -> Self {
        self.local_only = local_only;
        self
    }

    /// The folder of the user's settings and installed plugins.
    pub fn agent_dir(&self) -> &Path {
        &self.agent_dir
    }

    /// The libraries in the project's `.rpi/extensions`, whether or not the project is trusted. This
    /// opens none of them and follows no link.
    pub fn project_libraries(&self) -> Vec<PathBuf> {
        trust::libraries_of(&self.project)
    }

    /// Reads `rpi`'s settings and `plugins.toml` now. What it skips or cannot read is in [`Sources::notes`].
    pub fn sources(&self) -> Sources {
        let mut sources = Sources::new();
        if !self.local_only {
            sources = self.project_sources_if_trusted();
            let global = self.agent_dir.join("extensions");
            let settings: Settings = read(&self.agent_dir.join("settings.json"), &mut sources);
            for folder in settings.folders(&global) {
                sources.add_folder(folder, Origin::GlobalSettings);
            }
            sources.add_folder(global, Origin::Global);
        }
        for entry in env::split_paths(&self.search_path) {
            let folder = entry
                .to_str()
                .map_or(&*entry, |text| Path::new(text.trim()));
            if !folder.as_os_str().is_empty() {
                sources.add_folder(folder.to_owned(), Origin::Environment);
            }
        }
        let settings = SavedSettings::read(SavedSettings::path_in(&self.agent_dir));
        sources.with_settings(settings.for_project(&self.project))
    }

    fn project_sources(&self) -> Sources {
        let (root, mut sources) = (self.project.join(".rpi"), Sources::new());
        let settings: Settings = read(&root.join("settings.json"), &mut sources);
        for folder in settings.folders(&self.project) {
            sources.add_folder(folder, Origin::ProjectSettings);
        }
        let linked: Packages = read(&root.join("packages.json"), &mut sources);
        for package in linked.packages {
            let folder = root.join("packages").join(package.name).join("extensions");
            sources.add_folder(folder, Origin::ProjectPackage);
        }
        sources.add_folder(root.join("extensions"), Origin::Project);
        sources
    }

    fn project_sources_if_trusted(&self) -> Sources {
        let (trust_file, mut notes) = (self.agent_dir.join("trust.json"), Vec::new());
        let ask_file = || trust::is_trusted(&self.project, &trust_file, &mut notes);
        let mut sources = if self.approved.unwrap_or_else(ask_file) {
            self.project_sources()
        } else {
            notes.extend(trust::describe_skipped(&self.project, &trust_file));
            Sources::new()
        };
        notes.into_iter().for_each(|note| sources.add_note(note));
        sources
    }
}

fn read<T: DeserializeOwned + Default>(path: &Path, sources: &mut Sources) -> T {
    rpi_files::read(path).unwrap_or_else(|error| {
        sources.add_note(format!(
            "ignored {}: {error}; correct or remove it",
            path.display()
        ));
        T::default()
    })
}
