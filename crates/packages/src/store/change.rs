//! Changes to the store, under its lease and its lock.
//!
//! A library and its record cannot change in one step. So an install first writes a note with the
//! record that it means to add and the stamp of its library. The install takes effect when the
//! library is renamed into place. If it is killed after that, the next change finishes the job.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rpi_ext_base::file::Stamp;
use rpi_ext_base::file_lock::{self, Access};
use rpi_ext_config::store_layout::{
    LEASE, LOCK, RECORDS, is_library_name, is_same_file, is_versioned,
};
use serde::{Deserialize, Serialize};

use super::state::State;
use super::{Package, Removal, Store, files};
use crate::error::At;
use crate::{Error, Result};

const NOTE: &str = ".rpi-ext-pending";

/// What an install writes down before it replaces a library.
#[derive(Serialize, Deserialize)]
pub(super) struct Note {
    pub(super) package: Package,
    library: Stamp,
    /// The libraries and sidecars of earlier builds, which are removed once the record is written.
    obsolete: Vec<String>,
}

impl Note {
    /// The note of an install whose library is in place, and has not been replaced since.
    pub(super) fn in_effect(store: &Store) -> Option<Self> {
        let note: Self = serde_json::from_slice(&fs::read(store.path(NOTE)).ok()?).ok()?;
        let library = store.libraries().join(note.package.artifacts.first()?);
        let is_in_store = |file: &String| is_library_name(file) || store.is_sidecar(file);
        (note.obsolete.iter().all(is_in_store) && Stamp::of(&library) == Some(note.library))
            .then_some(note)
    }
}

/// The right to change the store. Dropping it releases the locks.
pub(super) struct Change<'a> {
    pub(super) state: State<'a>,
    store: &'a Store,
    /// Whether we hold the lease exclusively, so that no `rpi` is using the libraries.
    is_alone: bool,
    _locks: [File; 2],
}

impl<'a> Change<'a> {
    /// Takes the lease with at least `access`, then the lock, and finishes a killed install.
    pub(super) fn begin(store: &'a Store, access: Access) -> Result<Self> {
        let (lease_path, lock_path) = (store.path(LEASE), store.path(LOCK));
        let take_lease = |access, timeout| lock(&lease_path, access, timeout);
        let exclusive = take_lease(Access::Exclusive, Duration::ZERO)?;
        let is_alone = exclusive.is_some() || access == Access::Exclusive;
        let lease = match exclusive {
            Some(lease) => lease,
            None => take_lease(access, store.lock_timeout)?.ok_or(Error::InUse(lease_path))?,
        };
        let lock = lock(&lock_path, Access::Exclusive, store.lock_timeout)?;
        let change = Self {
            _locks: [lock.ok_or(Error::Busy(lock_path))?, lease],
            state: State::read(store)?,
            store,
            is_alone,
        };
        change.discard_stages()?;
        files::sweep_moved_aside(&store.libraries());
        if let Some(note) = Note::in_effect(store) {
            // The state's records already include the note's package.
            change.finish(change.stage_records()?, &note.obsolete)?;
        }
        files::remove(&store.path(NOTE))?;
        Ok(change)
    }

    /// Installs `library` as `file`, the one artifact of `package`.
    pub(super) fn put(mut self, package: Package, file: &str, library: &Path) -> Result<()> {
        let mut obsolete = self.state.earlier_builds(&package);
        if let Some(old) = self.state.records.get(&package.name) {
            obsolete.extend(self.state.earlier_builds(old));
            obsolete.extend(self.state.current_files(old)?);
        }
        obsolete.retain(|old| !is_same_file(old, file));
        self.state.records.set(package.clone());
        let records = self
            .place(package, file, library, &obsolete)
            .inspect_err(|_| {
                let _ = self.discard_stages();
                let _ = files::remove(&self.store.path(NOTE));
            })?;
        self.finish(records, &obsolete)
    }

    /// Puts the library in place, and gives the staged records. Everything that needs disk space
    /// is written first, so a full disk leaves the old build as it was.
    fn place(
        &self,
        package: Package,
        file: &str,
        library: &Path,
        obsolete: &[String],
    ) -> Result<Option<PathBuf>> {
        let folder = self.store.libraries();
        fs::create_dir_all(&folder).at("create", &folder)?;
        let content = File::open(library).at("read", library)?;
        let permissions = content.metadata().at("read", library)?.permissions();
        let staged = files::stage(&folder, content, Some(permissions))?;
        let note = Stamp::of(&staged).map(|library| Note {
            package,
            library,
            obsolete: obsolete.to_vec(),
        });
        let note = serde_json::to_vec(&note).at("write in", &folder)?;
        let note = files::stage(&self.store.agent_dir, &note[..], None)?;
        files::rename(&note, &self.store.path(NOTE))?;
        let records = self.stage_records()?;
        files::replace_library(&staged, &folder.join(file))?;
        Ok(records)
    }

    /// Writes the records of an install whose library is in place, and removes what it replaced.
    fn finish(&self, records: Option<PathBuf>, obsolete: &[String]) -> Result<()> {
        self.commit_records(records)?;
        for file in obsolete {
            // A versioned build may be in use by whoever shares the lease. It can stay, because
            // without a record it never loads again.
            let may_be_in_use = !self.is_alone && is_versioned(file);
            let is_owned = self.state.records.iter().any(|package| package.owns(file));
            if !may_be_in_use && !is_owned && self.state.receipts.allow_change(file).is_ok() {
                files::remove_below(&self.store.libraries(), file)?;
            }
        }
        files::remove(&self.store.path(NOTE))
    }

    /// Removes every build and sidecar of the package that a user means by `name`.
    ///
    /// Earlier builds go first and the record goes last. So an interrupted uninstall never brings
    /// an old build back into use, and can be repeated.
    pub(super) fn remove(mut self, name: &str) -> Result<Removal> {
        let package = self.state.records.find(name)?.cloned();
        let (mut paths, mut records) = (Vec::new(), None);
        if let Some(package) = &package {
            paths.extend(self.state.earlier_builds(package));
            paths.extend(self.state.current_files(package)?);
            self.state.records.remove(&package.name);
            records = Some(self.stage_records()?);
        } else {
            paths = self.state.unowned_libraries(name)?;
        }
        for path in &paths {
            files::remove_below(&self.store.libraries(), path)?;
        }
        if let Some(records) = records {
            self.commit_records(records)?;
        }
        let (libraries, sidecars) = paths.into_iter().partition(|path| is_library_name(path));
        Ok(Removal {
            package,
            libraries,
            sidecars,
        })
    }

    /// Writes the records beside their file. Gives `None` if there are none to write.
    fn stage_records(&self) -> Result<Option<PathBuf>> {
        let permissions = fs::metadata(self.store.path(RECORDS)).map(|old| old.permissions());
        let stage =
            |json: String| files::stage(&self.store.agent_dir, json.as_bytes(), permissions.ok());
        self.state.records.to_json().map(stage).transpose()
    }

    fn commit_records(&self, staged: Option<PathBuf>) -> Result<()> {
        match staged {
            Some(staged) => files::rename(&staged, &self.store.path(RECORDS)),
            None => files::remove(&self.store.path(RECORDS)),
        }
    }

    fn discard_stages(&self) -> Result<()> {
        files::remove(&files::stage_in(&self.store.agent_dir))?;
        files::remove(&files::stage_in(&self.store.libraries()))
    }
}

/// Locks the file at `path`, which is created if needed. Gives `None` if it stays taken.
fn lock(path: &Path, access: Access, timeout: Duration) -> Result<Option<File>> {
    let mut options = File::options();
    options.create(true).truncate(false).read(true).write(true);
    let file = options.open(path).at("open", path)?;
    let is_locked = file_lock::acquire(&file, access, timeout).at("lock", path)?;
    Ok(is_locked.then_some(file))
}
