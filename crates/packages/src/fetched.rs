//! The second half of an install: refuse what can be refused, build, verify and store.

use std::cmp::Ordering;
use std::fs;
use std::path::Path;

use rpi_ext_base::file::ScratchDir;

use crate::cargo::confined;
use crate::error::At;
use crate::install::{Goal, scratch};
use crate::source::split_git;
use crate::store::{Candidate, Replace};
use crate::{Error, Install, Outcome, Package, PluginCrate, Result, Source, Store, checksum};

/// An install whose source is at hand, and not yet built.
#[derive(Debug)]
pub struct Fetched {
    pub(crate) install: Install,
    pub(crate) plugin: PluginCrate,
    /// The `source` of the new record.
    pub(crate) source: Option<String>,
    pub(crate) checksum: Option<String>,
    /// The folder of a source that came from the registry or from git.
    pub(crate) download: Option<ScratchDir>,
    pub(crate) old_grants: Option<Vec<String>>,
}

impl Fetched {
    /// The crate that would be built.
    pub fn plugin(&self) -> &PluginCrate {
        &self.plugin
    }

    /// The record that it would get.
    pub fn package(&self) -> Package {
        self.candidate().package()
    }

    /// The SHA-256 of its source, unless that is a commit.
    pub fn checksum(&self) -> Option<&str> {
        self.checksum.as_deref()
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

    /// Has the store keep these grants with the build that is replaced, for a rollback.
    pub fn keep_old_grants(&mut self, grants: Option<Vec<String>>) {
        self.old_grants = grants;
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
        // We verify and install a copy, so that another build cannot change it in between. The
        // download is deleted first, so that a library which needs a file in it fails now.
        let copy = scratch()?;
        let library = &copy.path().join(self.plugin.library_name());
        self.build_into(library)?;
        self.download = None;

        if let Some(package) = self.identical_package(store, library) {
            return Ok(Outcome::AlreadyInstalled(package));
        }
        verify(library).map_err(|cause| Error::Unloadable {
            name: format!("{} {}", self.plugin.name, self.plugin.version),
            cause,
        })?;
        store.put(self.candidate(), library)
    }

    fn build_into(&self, library: &Path) -> Result<()> {
        let (mut cargo, plugin, dependent) = (self.install.cargo.clone(), &self.plugin, scratch()?);
        let (download, is_confined) = (self.download.as_ref(), self.install.is_confined);
        // A folder is built in its own workspace if it can be, where it shares the author's builds.
        if download.is_some() || is_confined || !cargo.resolves(plugin)? {
            cargo = cargo.through_dependent(plugin, dependent.path())?;
        }
        let mut _build_folder = None;
        if is_confined {
            let (confined, folder) = cargo.confined_for(plugin, download.map(ScratchDir::path))?;
            (cargo, _build_folder) = (confined, Some(folder));
        }
        let built = cargo.build_standalone(plugin)?;
        fs::copy(&built, library).at("copy", &built).map(drop)
    }

    /// The package under update, if installing `library` would change neither record nor file.
    fn identical_package(&self, store: &Store, library: &Path) -> Option<Package> {
        let Goal::Update(installed) = &self.install.goal else {
            return None;
        };
        let file = store.libraries().join(installed.artifacts.first()?);
        // An edited comment changes only the checksum, which must still be recorded.
        let recorded = store.history(installed).ok()?.checksum;
        let is_identical = *installed == self.package()
            && (recorded.is_none() || recorded == self.checksum)
            && checksum::of_file(&file).ok()? == checksum::of_file(library).ok()?;
        is_identical.then(|| installed.clone())
    }

    fn candidate(&self) -> Candidate<'_> {
        // Only a build can tell whether the code in a folder has changed.
        let is_folder = matches!(self.install.source, Source::Path { .. });
        let replace = match &self.install.goal {
            _ if self.install.force => Replace::Anything,
            Goal::Exactly(_) => Replace::AnyVersion,
            Goal::Update(_) if is_folder => Replace::SameVersion,
            _ => Replace::Older,
        };
        Candidate {
            name: &self.plugin.name,
            version: &self.plugin.version,
            source: self.source.clone(),
            checksum: self.checksum.clone(),
            file: self.plugin.library_name(),
            replace,
            old_grants: self.old_grants.clone(),
        }
    }
}
