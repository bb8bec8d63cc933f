use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::error::At;
use crate::store::Candidate;
use crate::{Cargo, CrateSpec, Error, Package, Result, Store};

/// Where a plugin's code comes from.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Source {
    /// Cargo's registry.
    Registry(CrateSpec),
    /// A local crate or workspace, as for [`Cargo::locate`].
    Path {
        /// The crate or workspace.
        folder: PathBuf,
        /// Which of its crates.
        package: Option<String>,
    },
}

/// How an install ended well.
#[derive(Debug)]
pub enum Outcome {
    /// The library and its record are in the store.
    Installed {
        /// The new record.
        package: Package,
        /// The record before.
        replaced: Option<Package>,
    },
    /// This version was there already, and was left alone.
    AlreadyInstalled(Package),
}

/// Builds a plugin and puts it in the store.
#[derive(Debug, Clone)]
pub struct Install {
    source: Source,
    cargo: Cargo,
    force: bool,
}

impl Install {
    /// Of `source`, built with `cargo`.
    pub fn new(source: Source, cargo: Cargo) -> Self {
        Self {
            source,
            cargo,
            force: false,
        }
    }

    /// Allows a reinstall, a downgrade, and replacing a file that no package owns.
    #[must_use]
    pub fn force(mut self, force: bool) -> Self {
        self.force = force;
        self
    }

    /// Installs the library if `verify`, which should load it, has no objection.
    ///
    /// # Errors
    /// If it cannot be had, built, loaded or stored. What was installed then stays.
    pub fn run(
        self,
        store: &Store,
        verify: impl FnOnce(&Path) -> Result<(), String>,
    ) -> Result<Outcome> {
        let Self {
            source,
            mut cargo,
            force,
        } = self;
        // A damaged store is worth knowing about before a download.
        store.packages()?;
        let scratch =
            tempfile::TempDir::with_prefix("rpi-ext-install-").at("write in", &env::temp_dir())?;
        let (plugin, source) = match source {
            Source::Registry(spec) => {
                cargo = cargo.with_user_settings();
                let folder = cargo.fetch(&spec, scratch.path())?;
                (cargo.locate(folder, None)?, None)
            }
            Source::Path { folder, package } => {
                let plugin = cargo.locate(&folder, package.as_deref())?;
                (plugin, Some(folder.display().to_string()))
            }
        };
        let (name, version) = (plugin.name(), plugin.version());
        if let Some(package) = store.satisfied(name, version, force)? {
            return Ok(Outcome::AlreadyInstalled(package));
        }

        // A copy, so that another build cannot change it between the check and the install.
        let built = cargo.build(&plugin)?;
        let library = &scratch.path().join(built.file_name().unwrap_or_default());
        fs::copy(&built, library).at("copy", &built)?;
        verify(library).map_err(|cause| Error::Unloadable {
            name: format!("{name} {version}"),
            cause,
        })?;
        store.put(
            Candidate {
                name,
                version,
                source,
                library,
            },
            force,
        )
    }
}
