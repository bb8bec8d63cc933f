//! From a source to the store: fetch, refuse what can be refused, build, verify and install.

use std::cmp::Ordering;
use std::path::{Path, PathBuf};
use std::{env, fs};

use semver::Version;
use tempfile::TempDir;

use crate::cargo::confined;
use crate::error::At;
use crate::source::{git_record, split_git};
use crate::store::{Candidate, Replace};
use crate::{Cargo, Error, Package, PluginCrate, Result, Source, Store, git};

/// The result of an install that did not fail.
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
    is_confined: bool,
    /// The record that an update starts from.
    updating: Option<Package>,
}

impl Install {
    /// An install from `source`, which builds with `cargo`.
    pub fn new(source: Source, cargo: Cargo) -> Self {
        Self {
            source,
            cargo,
            force: false,
            is_confined: false,
            updating: None,
        }
    }

    /// An update of `installed` from where it came. Besides a higher version, it takes a new
    /// commit from git, and from a folder any build that differs from the installed one.
    ///
    /// # Errors
    /// As for [`Source::of`].
    pub fn update(installed: &Package, cargo: Cargo) -> Result<Self> {
        Ok(Self {
            updating: Some(installed.clone()),
            ..Self::new(Source::of(installed)?, cargo)
        })
    }

    /// Allows a reinstall, a downgrade, and replacing a file that no package owns.
    #[must_use]
    pub fn force(mut self, force: bool) -> Self {
        self.force = force;
        self
    }

    /// Builds in the sandbox: with no network, reading only the toolchain and the sources, and
    /// writing only a new build folder. The crate's own Cargo settings and toolchain file are ignored.
    #[must_use]
    pub fn confined(mut self, is_confined: bool) -> Self {
        self.is_confined = is_confined;
        self
    }

    /// Installs the library if `verify`, which should load it, has no objection.
    ///
    /// # Errors
    /// If it cannot be fetched, built, loaded or stored. What was installed then stays.
    pub fn run(
        self,
        store: &Store,
        verify: impl FnOnce(&Path) -> Result<(), String>,
    ) -> Result<Outcome> {
        store.check_usable()?;
        self.fetch()?.install(store, verify)
    }

    /// The file name of the library, if the source is a folder whose manifest can be read.
    ///
    /// The crate's own Cargo settings are ignored, so this can precede the choice of
    /// [`confined`](Self::confined).
    pub fn local_library(&self) -> Option<PathBuf> {
        let Source::Path { folder, package } = &self.source else {
            return None;
        };
        let cargo = self.cargo.clone().with_user_settings();
        let plugin = cargo.locate(folder, package.as_deref()).ok()?;
        Some(plugin.library_name().into())
    }

    /// The first half of [`run`](Self::run): gets the source and reads its manifest.
    ///
    /// # Errors
    /// If the source cannot be fetched, or holds no such plugin.
    pub fn fetch(self) -> Result<Fetched> {
        let scratch = || TempDir::with_prefix("rpi-ext-install-").at("write in", &env::temp_dir());
        let mut cargo = self.cargo.clone();
        if self.is_confined {
            confined::check_support()?;
            // A crate's settings can name programs for Cargo to run.
            cargo = cargo.with_user_settings();
        }
        let (plugin, source, download) = match &self.source {
            Source::Registry(spec) => {
                cargo = cargo.with_user_settings();
                let download = scratch()?;
                let folder = cargo.fetch(spec, download.path())?;
                (cargo.locate(folder, None)?, None, Some(download))
            }
            Source::Git { url, rev, package } => {
                cargo = cargo.with_user_settings();
                let (download, url) = (scratch()?, git::absolute_url(url));
                let commit = cargo
                    .git()
                    .check_out(&url, rev.as_deref(), download.path())?;
                let plugin =
                    cargo.locate_in_repository(download.path(), &url, package.as_deref())?;
                let source = git_record(&url, rev.as_deref(), &commit);
                (plugin, Some(source), Some(download))
            }
            Source::Path { folder, package } => {
                let plugin = cargo.locate(folder, package.as_deref())?;
                let source = plugin.folder.display().to_string();
                (plugin, Some(source), None)
            }
        };
        Ok(Fetched {
            install: Self { cargo, ..self },
            plugin,
            source,
            download,
        })
    }
}

/// An install whose source is at hand, and not yet built.
#[derive(Debug)]
pub struct Fetched {
    install: Install,
    plugin: PluginCrate,
    /// The `source` of the new record.
    source: Option<String>,
    /// The folder of a source that came from the registry or from git.
    download: Option<TempDir>,
}

impl Fetched {
    /// The crate that would be built.
    pub fn plugin(&self) -> &PluginCrate {
        &self.plugin
    }

    /// Confines the build, as [`Install::confined`] does, for a caller that learns only from the
    /// crate's name that it must.
    ///
    /// # Errors
    /// If this system has no sandbox.
    pub fn confine(&mut self) -> Result<()> {
        self.install.is_confined = true;
        confined::check_support()
    }

    /// The commit that was checked out, if the source is git.
    pub fn commit(&self) -> Option<&str> {
        split_git(self.source.as_deref()?).map(|(_, commit)| commit)
    }

    /// Whether this is a higher version than `installed`, or another commit of the same version.
    pub fn is_newer_than(&self, installed: &Package) -> bool {
        match installed.compare(self.plugin.version()) {
            Some(Ordering::Less) => true,
            Some(Ordering::Equal) => self.commit() != installed.commit(),
            Some(Ordering::Greater) | None => false,
        }
    }

    /// The installed package, if it makes building this one needless.
    ///
    /// # Errors
    /// If the store would refuse the library. This finds that out without a build.
    pub fn satisfied_by(&self, store: &Store) -> Result<Option<Package>> {
        // The registry's newest stable release may be older than an installed pre-release.
        if let (Some(installed), Source::Registry(_)) =
            (&self.install.updating, &self.install.source)
            && installed.compare(self.plugin.version()) == Some(Ordering::Greater)
        {
            return Ok(Some(installed.clone()));
        }
        store.admit(&self.candidate())
    }

    /// The second half of [`Install::run`]: builds, verifies and installs.
    ///
    /// # Errors
    /// If it cannot be built, loaded or stored. What was installed then stays.
    pub fn install(
        mut self,
        store: &Store,
        verify: impl FnOnce(&Path) -> Result<(), String>,
    ) -> Result<Outcome> {
        if let Some(package) = self.satisfied_by(store)? {
            return Ok(Outcome::AlreadyInstalled(package));
        }
        let (mut cargo, mut build_folder) = (self.install.cargo.clone(), None);
        if self.install.is_confined {
            let download = self.download.as_ref().map(TempDir::path);
            let (confined, folder) = cargo.confined_for(&self.plugin, download)?;
            (cargo, build_folder) = (confined, Some(folder));
        }
        let built = cargo.build_standalone(&self.plugin)?;

        // We verify and install a copy, so that another build cannot change it in between. The
        // download is deleted first, so that a library which needs a file in it fails now.
        let scratch = TempDir::with_prefix("rpi-ext-install-").at("write in", &env::temp_dir())?;
        let library = &scratch.path().join(self.plugin.library_name());
        fs::copy(&built, library).at("copy", &built)?;
        drop((self.download.take(), build_folder));

        if let Some(package) = self.identical_package(store, library) {
            return Ok(Outcome::AlreadyInstalled(package));
        }
        verify(library).map_err(|cause| Error::Unloadable {
            name: format!("{} {}", self.plugin.name, self.plugin.version),
            cause,
        })?;
        store.put(self.candidate(), library)
    }

    /// The package under update, if installing `library` would change neither record nor file.
    fn identical_package(&self, store: &Store, library: &Path) -> Option<Package> {
        let installed = self.install.updating.as_ref()?;
        let file = store.libraries().join(installed.artifacts.first()?);
        let is_identical = installed.source == self.source
            && Version::parse(&installed.version).ok()? == self.plugin.version
            && fs::read(file).ok()? == fs::read(library).ok()?;
        is_identical.then(|| installed.clone())
    }

    fn candidate(&self) -> Candidate<'_> {
        // Only a build can tell whether the code in a folder has changed.
        let is_folder = matches!(self.install.source, Source::Path { .. });
        let replace = match &self.install.updating {
            _ if self.install.force => Replace::Anything,
            Some(installed) if is_folder || self.is_newer_than(installed) => Replace::SameVersion,
            _ => Replace::Older,
        };
        Candidate {
            name: &self.plugin.name,
            version: &self.plugin.version,
            source: self.source.clone(),
            file: self.plugin.library_name(),
            replace,
        }
    }
}
