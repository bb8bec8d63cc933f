//! The packages that `rpi` and `rpi-ext` install, in `rpi`'s format and under its locks.

mod audit;
mod change;
mod files;
mod history;
#[cfg(test)]
mod history_tests;
#[cfg(test)]
mod kill_tests;
#[cfg(test)]
mod later_rpi_tests;
mod ledger;
mod old_config;
mod package;
mod receipts;
mod records;
mod state;
#[cfg(test)]
mod tests;

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rpi_ext_base::file;
use rpi_ext_base::file_lock::Access;
use rpi_ext_config::store_layout::{RECORDS, is_library_name};

pub use audit::Finding;
use change::{Build, Change, Note};
use ledger::Ledger;
pub use ledger::{History, Previous, Withheld};
pub use package::Package;
use records::Records;
use state::State;
pub(crate) use state::{Candidate, Replace};

use crate::error::At;
use crate::spec::check_name;
use crate::{Error, Outcome, Result};

/// The user's installed plugins.
///
/// A change that fails, is killed or meets another leaves every record and library whole.
#[derive(Debug, Clone)]
pub struct Store {
    agent_dir: PathBuf,
    /// The folder from which `rpi`'s old files move when `agent_dir` is created.
    old_config: Option<PathBuf>,
    /// How long a change waits for the lease, and then for the lock.
    lock_timeout: Duration,
}

/// What [`Store::uninstall`] removed. It is empty if the name was unknown.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Removal {
    /// The record.
    pub package: Option<Package>,
    /// The file names of the libraries, earlier builds included.
    pub libraries: Vec<String>,
    /// The package's data files, relative to the folder of the libraries.
    pub sidecars: Vec<String>,
}

impl Store {
    /// The store in `rpi`'s agent folder. Only an install creates that folder.
    pub fn new(agent_dir: impl Into<PathBuf>) -> Self {
        let agent_dir = agent_dir.into();
        Self {
            old_config: old_config::folder_for(&agent_dir),
            agent_dir,
            lock_timeout: Duration::from_secs(5),
        }
    }

    /// The agent folder.
    pub fn agent_dir(&self) -> &Path {
        &self.agent_dir
    }

    /// The folder of the installed libraries.
    pub fn libraries(&self) -> PathBuf {
        self.path("extensions")
    }

    /// The installed packages. It takes no lock and writes nothing.
    ///
    /// # Errors
    /// If the records are unreadable or damaged.
    pub fn packages(&self) -> Result<Vec<Package>> {
        Ok(self.records()?.iter().cloned().collect())
    }

    /// The package that a user means by `name`: its crate's name, or its library's with or without
    /// `lib`. `-` and `_` are alike.
    ///
    /// # Errors
    /// If the records are unreadable or damaged, or the name fits several packages.
    pub fn find(&self, name: &str) -> Result<Option<Package>> {
        Ok(self.records()?.find(name)?.cloned())
    }

    /// Whether the libraries of the installed `package` are all there.
    pub fn is_whole(&self, package: &Package) -> bool {
        let exists = |file| self.libraries().join(file).exists();
        package.artifacts.iter().all(exists)
    }

    /// The file name of the library that the installed `package` has, or should have.
    pub fn library_of(&self, package: &Package) -> String {
        let found = || (files::names_in(&self.libraries()).into_iter()).find(|it| package.owns(it));
        let usual = || format!("{DLL_PREFIX}{}{DLL_SUFFIX}", package.name.replace('-', "_"));
        (package.artifacts.first().cloned().or_else(found)).unwrap_or_else(usual)
    }

    /// The file names of the libraries that no package has.
    ///
    /// # Errors
    /// If the records are unreadable or damaged.
    pub fn unowned(&self) -> Result<Vec<String>> {
        let (records, mut names) = (self.records()?, files::names_in(&self.libraries()));
        let is_owned = |file: &str| {
            records
                .iter()
                .any(|it| it.owns(file) || it.supersedes(file))
        };
        names.retain(|file| is_library_name(file) && !is_owned(file));
        Ok(names)
    }

    /// Removes the package that [`find`](Self::find) gives, with all its builds and sidecars. If
    /// there is none, it removes the libraries of that name that no package owns.
    ///
    /// # Errors
    /// If the store is damaged, in use or cannot be written.
    pub fn uninstall(&self, name: &str) -> Result<Removal> {
        self.plan_removal(name)?;
        if !self.agent_dir.exists() {
            return Ok(Removal::default());
        }
        Change::begin(self, Access::Exclusive)?.remove(name)
    }

    /// What [`uninstall`](Self::uninstall) would remove. It takes no lock and writes nothing.
    ///
    /// # Errors
    /// If the store is damaged, or would refuse.
    pub fn plan_removal(&self, name: &str) -> Result<Removal> {
        // A library's name may have dots, unlike a crate's.
        check_name(&name.replace('.', "_")).map_err(|_| Error::BadName(name.into()))?;
        State::read(self)?.removal(name)
    }

    /// Creates the agent folder if it is missing, and moves `rpi`'s old files into it.
    ///
    /// # Errors
    /// If the folder cannot be created.
    pub fn create(&self) -> Result<()> {
        if let Some(old) = &self.old_config {
            old_config::carry_over(old, &self.agent_dir)?;
        }
        file::create_dir_all(&self.agent_dir).at("create", &self.agent_dir)
    }

    /// Refuses a store that no install could change.
    ///
    /// # Errors
    /// If it is damaged, or `rpi` has left a change unfinished.
    pub fn check_usable(&self) -> Result<()> {
        State::read(self).map(drop)
    }

    /// Does the checks of [`put`](Self::put) without the library, so that no build is wasted.
    /// Gives the installed package if that makes the install needless.
    pub(crate) fn admit(&self, candidate: &Candidate) -> Result<Option<Package>> {
        if let Some(installed) = State::read(self)?.admit(candidate, &Ledger::read(self)?)? {
            return Ok(Some(installed));
        }
        for folder in [&self.agent_dir, &self.libraries()] {
            if let Some(existing) = folder.ancestors().find(|folder| folder.exists()) {
                tempfile::tempfile_in(existing).at("write in", existing)?;
            }
        }
        Ok(None)
    }

    /// Installs the file `library` as the candidate.
    pub(crate) fn put(&self, candidate: Candidate, library: &Path) -> Result<Outcome> {
        self.create()?;
        let change = Change::begin(self, Access::Shared)?;
        if let Some(installed) = change.state.admit(&candidate, &change.ledger)? {
            return Ok(Outcome::AlreadyInstalled(installed));
        }
        let replaced = change.state.records.get(candidate.name).cloned();
        let package = candidate.package();
        let build = Build {
            package: package.clone(),
            prebuilt: None,
            checksum: candidate.checksum,
            library: (candidate.file.into(), library.to_owned()),
            others: Vec::new(),
        };
        change.put(build, candidate.old_grants)?;
        Ok(Outcome::Installed { package, replaced })
    }

    /// Removes what killed changes have left, and libraries that could not be deleted at the time.
    fn sweep(&self) {
        let folders = [self.agent_dir.clone(), self.libraries()];
        for folder in folders.iter().chain(&self.old_config) {
            files::sweep_moved_aside(folder);
            file::remove_abandoned(folder);
        }
    }

    /// The records, with that of a killed install whose library is already in place.
    fn records(&self) -> Result<Records> {
        // The note is read first, because it is removed only after the records have been written.
        let note = Note::in_effect(self);
        let mut records = Records::read(&self.path(RECORDS))?;
        if let Some(note) = note {
            records.set(note.package, note.prebuilt);
        }
        Ok(records)
    }

    /// Whether `relative` is a path that `rpi` allows for a sidecar. Such a path cannot leave the
    /// folder of the libraries, unless it passes through a link, which this refuses too.
    fn is_sidecar(&self, relative: &str) -> bool {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
        let is_plain = |part: &str| {
            part.chars().all(is_allowed)
                && part.chars().next().is_some_and(|first| first != '.')
                && !is_library_name(part)
        };
        let mut folders = relative.match_indices('/').map(|(at, _)| &relative[..at]);
        relative.split('/').all(is_plain)
            && !folders.any(|folder| self.libraries().join(folder).is_symlink())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.agent_dir.join(name)
    }
}
