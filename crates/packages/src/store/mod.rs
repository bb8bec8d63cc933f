//! The packages that `rpi` and `rpi-ext` install, in `rpi`'s format and under its lock.

mod change;
mod files;
#[cfg(test)]
mod kill_tests;
mod old_config;
mod package;
mod records;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use semver::Version;

use change::{Change, Note};
pub use package::Package;
use records::Records;

use crate::error::At;
use crate::spec::check_name;
use crate::{Error, Outcome, Result};

const RECORDS: &str = "native-packages.json";

/// The user's installed plugins.
///
/// A change that fails, is killed or meets another leaves every record and library whole.
#[derive(Debug, Clone)]
pub struct Store {
    agent_dir: PathBuf,
    old_config: Option<PathBuf>,
    patience: Duration,
}

/// What [`Store::uninstall`] removed: nothing, if the name was unknown.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Removal {
    /// The record.
    pub package: Option<Package>,
    /// The file names of the libraries.
    pub libraries: Vec<String>,
}

/// A built library that is to be installed.
pub(crate) struct Candidate<'a> {
    pub(crate) name: &'a str,
    pub(crate) version: &'a Version,
    pub(crate) source: Option<String>,
    pub(crate) library: &'a Path,
}

impl Store {
    /// The store in `rpi`'s agent folder, which only an install creates.
    pub fn new(agent_dir: impl Into<PathBuf>) -> Self {
        let agent_dir = agent_dir.into();
        Self {
            old_config: old_config::folder_for(&agent_dir),
            agent_dir,
            patience: Duration::from_secs(5),
        }
    }

    /// The folder of the installed libraries.
    pub fn libraries(&self) -> PathBuf {
        self.path("extensions")
    }

    /// The installed packages. Takes no lock and writes nothing.
    ///
    /// # Errors
    /// If the records are unreadable or damaged.
    pub fn packages(&self) -> Result<Vec<Package>> {
        Ok(self.records()?.iter().cloned().collect())
    }

    /// Removes the package `name`, or else a library of that name that no package owns.
    ///
    /// # Errors
    /// If the store is damaged, busy or cannot be written.
    pub fn uninstall(&self, name: &str) -> Result<Removal> {
        check_name(name)?;
        if !self.agent_dir.exists() {
            return Ok(Removal::default());
        }
        Change::begin(self)?.remove(name)
    }

    /// The record that makes building this version pointless, if there is one.
    pub(crate) fn satisfied(
        &self,
        name: &str,
        version: &Version,
        force: bool,
    ) -> Result<Option<Package>> {
        self.satisfied_by(&self.records()?, name, version, force)
    }

    pub(crate) fn put(&self, candidate: Candidate, force: bool) -> Result<Outcome> {
        let Candidate {
            name,
            version,
            source,
            library,
        } = candidate;
        if let Some(old) = &self.old_config {
            old_config::carry_over(old, &self.agent_dir)?;
        }
        fs::create_dir_all(&self.agent_dir).at("create", &self.agent_dir)?;
        let change = Change::begin(self)?;
        if let Some(package) = self.satisfied_by(&change.records, name, version, force)? {
            return Ok(Outcome::AlreadyInstalled(package));
        }

        let file = library.file_name().unwrap_or_default().to_string_lossy();
        if let Some(other) = change.records.other_owner(&file, name) {
            return Err(Error::Owned {
                file: file.into(),
                owner: other.name.clone(),
            });
        }
        let replaced = change.records.get(name).cloned();
        let destination = self.libraries().join(&*file);
        let is_ours = replaced.as_ref().is_some_and(|old| old.owns(&file));
        if files::is_there(&destination)? && !is_ours && !force {
            return Err(Error::Unowned(destination));
        }

        let package = Package {
            name: name.into(),
            version: version.to_string(),
            source,
            artifacts: vec![file.to_string()],
        };
        change.put(package.clone(), &file, library)?;
        Ok(Outcome::Installed { package, replaced })
    }

    fn satisfied_by(
        &self,
        records: &Records,
        name: &str,
        version: &Version,
        force: bool,
    ) -> Result<Option<Package>> {
        let Some(installed) = records.get(name).filter(|_| !force) else {
            return Ok(None);
        };
        match installed.compare(version) {
            Some(Ordering::Less) => Ok(None),
            Some(Ordering::Equal) => {
                let is_there = |file| self.libraries().join(file).exists();
                let is_whole = installed.artifacts.iter().all(is_there);
                Ok(is_whole.then(|| installed.clone()))
            }
            Some(Ordering::Greater) | None => Err(Error::NotAnUpgrade {
                name: name.into(),
                installed: installed.version.clone(),
                wanted: version.to_string(),
            }),
        }
    }

    fn records(&self) -> Result<Records> {
        // In this order, because the note goes only when the records have what it says.
        let note = Note::in_effect(self);
        let mut records = Records::read(&self.path(RECORDS))?;
        if let Some(note) = note {
            records.set(note.package);
        }
        Ok(records)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.agent_dir.join(name)
    }
}
