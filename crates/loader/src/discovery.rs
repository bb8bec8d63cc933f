use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use rpi_ext_base::AgentDir;
use serde::de::DeserializeOwned;

use crate::config::{self, Packages, Settings, Trust};
use crate::{Origin, SavedSettings, Sources};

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
    /// For the folder `project`, and the user's files in `agent_dir`. Reads no variable.
    pub fn new(project: impl Into<PathBuf>, agent_dir: impl Into<PathBuf>) -> Self {
        Self {
            project: project.into(),
            agent_dir: agent_dir.into(),
            search_path: OsString::new(),
            approved: None,
            local_only: false,
        }
    }

    /// For the working directory, `RPI_CODING_AGENT_DIR` or else `~/.rpi/agent`, and
    /// `RPI_EXTENSIONS_DIR`.
    ///
    /// # Errors
    /// If one of the first two cannot be had.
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

    /// Reads `rpi`'s settings and `plugins.toml` now. What it skips or cannot read is in [`Sources::notes`].
    pub fn sources(&self) -> Sources {
        let mut sources = Sources::new();
        if !self.local_only {
            sources = self.if_trusted(self.project_sources());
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
        sources.with_settings(SavedSettings::read(SavedSettings::path_in(&self.agent_dir)))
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

    fn if_trusted(&self, project: Sources) -> Sources {
        let mut skipped = Sources::new();
        let trust_file = self.agent_dir.join("trust.json");
        let is_trusted = self.approved.unwrap_or_else(|| {
            let trust: Trust = read(&trust_file, &mut skipped);
            fs::canonicalize(&self.project).is_ok_and(|key| trust.get(&key) == Some(&Some(true)))
        });
        if is_trusted {
            return project;
        }
        let (libraries, _) = project.scan();
        if !libraries.is_empty() {
            let names: Vec<_> = libraries
                .iter()
                .map(|path| path.to_string_lossy())
                .collect();
            skipped.add_note(format!(
                "skipped {} because the project is not trusted; approve it (--approve), or set it \
                 to true in {}",
                names.join(", "),
                trust_file.display()
            ));
        }
        skipped
    }
}

fn read<T: DeserializeOwned + Default>(path: &Path, sources: &mut Sources) -> T {
    config::read(path).unwrap_or_else(|error| {
        sources.add_note(format!(
            "ignored {}: {error}; correct or remove it",
            path.display()
        ));
        T::default()
    })
}
