//! Changes to the store, under its lease and its lock.
//!
//! A library and its record cannot change in one step. So an install first writes a note with the
//! record that it means to add and the stamp of its library. The install takes effect when the
//! library is renamed into place. If it is killed after that, the next change finishes the job.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rpi_ext_base::file::{self, Readers, Stamp};
use rpi_ext_base::file_lock::{self, Access};
use rpi_ext_config::store_layout::{
    LEASE, LOCK, RECORDS, is_library_name, is_same_file, is_versioned,
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::files::{self, Staged};
use super::ledger::{Entry, Ledger, Previous};
use super::state::State;
use super::{Package, Removal, Store};
use crate::error::At;
use crate::{Error, Result, checksum};

const NOTE: &str = ".rpi-ext-pending";

/// What an install writes down before it replaces a library.
#[derive(Serialize, Deserialize)]
pub(super) struct Note {
    pub(super) package: Package,
    pub(super) prebuilt: Option<Box<RawValue>>,
    pub(super) entry: Option<Entry>,
    library: Stamp,
    /// The libraries and sidecars of earlier builds, which are removed once the record is written.
    obsolete: Vec<String>,
}

impl Note {
    /// The note of an install whose library is in place, and has not been replaced since.
    pub(super) fn in_effect(store: &Store) -> Option<Self> {
        let note: Self = serde_json::from_slice(&file::read(&store.path(NOTE)).ok()??).ok()?;
        let library = store.libraries().join(note.package.artifacts.first()?);
        let is_in_store = |file: &String| is_library_name(file) || store.is_sidecar(file);
        (note.obsolete.iter().all(is_in_store) && Stamp::of(&library) == Some(note.library))
            .then_some(note)
    }
}

/// A build that goes into the store.
pub(super) struct Build {
    pub(super) package: Package,
    pub(super) prebuilt: Option<Box<RawValue>>,
    pub(super) checksum: Option<String>,
    /// The name in the store and the present path of the package's first artifact.
    pub(super) library: (String, PathBuf),
    /// The same for its other files, which only a release from `rpi` has.
    pub(super) others: Vec<(String, PathBuf)>,
}

/// The right to change the store. Dropping it releases the locks.
pub(super) struct Change<'a> {
    pub(super) state: State<'a>,
    pub(super) ledger: Ledger,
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
            ledger: Ledger::read(store)?,
            store,
            is_alone,
        };
        store.sweep();
        if let Some(note) = Note::in_effect(store) {
            // The records and the ledger already include what the note says.
            change.finish(change.stage_records()?, &note.obsolete)?;
        }
        files::remove(&store.path(NOTE))?;
        change.ledger.sweep(store);
        Ok(change)
    }

    /// Installs `build`. The one that it replaces is kept, with the `grants` that it had.
    pub(super) fn put(mut self, build: Build, grants: Option<Vec<String>>) -> Result<()> {
        let store = self.store;
        let (staged, obsolete) = self.place(build, grants).inspect_err(|_| {
            if Note::in_effect(store).is_none() {
                let _ = files::remove(&store.path(NOTE));
                let _ = Ledger::read(store).map(|unchanged| unchanged.sweep(store));
            }
        })?;
        self.finish(staged, &obsolete)
    }

    /// Puts the library in place. Gives the staged records, and the files that are now obsolete.
    /// Everything that needs disk space is written first, so a full disk leaves the old build.
    fn place(
        &mut self,
        build: Build,
        grants: Option<Vec<String>>,
    ) -> Result<([Staged; 2], Vec<String>)> {
        let (folder, package) = (self.store.libraries(), &build.package);
        let mut obsolete = self.state.earlier_builds(package);
        let mut entry = Entry {
            package: package.clone(),
            checksum: build.checksum.clone(),
            pinned: false,
            previous: None,
        };
        if let Some(old) = self.state.records.get(&package.name) {
            let (current, history) = (self.state.current_files(old)?, self.ledger.history(old));
            let kept = self.keep(old, &current, &build)?.map(|kept| Previous {
                grants,
                checksum: history.checksum,
                ..kept
            });
            (entry.pinned, entry.previous) = (history.is_pinned, kept.or(history.previous));
            obsolete.extend(self.state.earlier_builds(old));
            obsolete.extend(current);
        }
        let new_files = || build.others.iter().chain([&build.library]);
        obsolete.retain(|old| !new_files().any(|(new, _)| is_same_file(old, new)));
        // The entry of a package that `rpi` removed has no more to tell of this library's settings.
        let is_stale = |old: &Entry| old.package.owns(&build.library.0);
        self.ledger.packages.retain(|_, old| !is_stale(old));
        (self.ledger.packages).insert(package.name.clone(), entry.clone());
        (self.state.records).set(package.clone(), build.prebuilt.clone());

        let stage = |(name, source): &(String, PathBuf)| {
            let path = folder.join(name);
            let parent = path.parent().unwrap_or(&folder);
            file::create_dir_all(parent).at("create", parent)?;
            Staged::copy(&path, source)
        };
        let others: Vec<_> = build.others.iter().map(stage).collect::<Result<_>>()?;
        let (library, records) = (stage(&build.library)?, self.stage_records()?);
        let note = library.stamp().map(|library| Note {
            package: package.clone(),
            prebuilt: build.prebuilt.clone(),
            entry: Some(entry),
            library,
            obsolete: obsolete.clone(),
        });
        let note = serde_json::to_string(&note).at("write in", &folder)?;
        Staged::text(&self.store.path(NOTE), &note, Readers::Owner)?.commit()?;
        (others.into_iter().chain([library])).try_for_each(Staged::commit)?;
        Ok((records, obsolete))
    }

    /// Copies the `current` files of `old` for a rollback. It keeps nothing if the library is gone
    /// or `new` is the same build, because the build before is then the one to go back to.
    fn keep(&self, old: &Package, current: &[String], new: &Build) -> Result<Option<Previous>> {
        let (folder, mut package) = (self.store.libraries(), old.clone());
        package.artifacts = current.iter().filter(|it| old.owns(it)).cloned().collect();
        let Some(library) = package.artifacts.first() else {
            return Ok(None);
        };
        if *old == new.package
            && checksum::of_file(&folder.join(library))? == checksum::of_file(&new.library.1)?
        {
            return Ok(None);
        }
        let keep = |file: &String| Ok((file.clone(), self.store.keep(&folder.join(file))?));
        Ok(Some(Previous {
            files: current.iter().map(keep).collect::<Result<_>>()?,
            prebuilt: self.state.records.raw_prebuilt(&old.name),
            package,
            grants: None,
            checksum: None,
        }))
    }

    /// Writes the records of an install whose library is in place, and removes what it replaced.
    fn finish(&self, records: [Staged; 2], obsolete: &[String]) -> Result<()> {
        records.into_iter().try_for_each(Staged::commit)?;
        for file in obsolete {
            // A versioned build may be in use by whoever shares the lease. It can stay, because
            // without a record it never loads again.
            let may_be_in_use = !self.is_alone && is_versioned(file);
            let is_owned = self.state.records.iter().any(|package| package.owns(file));
            if !may_be_in_use && !is_owned && self.state.receipts.allow_change(file).is_ok() {
                files::remove_below(&self.store.libraries(), file)?;
            }
        }
        files::remove(&self.store.path(NOTE))?;
        self.ledger.sweep(self.store);
        Ok(())
    }

    /// Removes every build and sidecar of the package that a user means by `name`.
    ///
    /// Earlier builds go first and the record goes last. So an interrupted uninstall never brings
    /// an old build back into use, and can be repeated.
    pub(super) fn remove(mut self, name: &str) -> Result<Removal> {
        let removal = self.state.removal(name)?;
        let mut records = None;
        if let Some(package) = &removal.package {
            self.state.records.remove(&package.name);
            self.ledger.packages.remove(&package.name);
            records = Some(self.stage_records()?);
        }
        for path in removal.sidecars.iter().chain(&removal.libraries) {
            files::remove_below(&self.store.libraries(), path)?;
        }
        records.map(|it| self.finish(it, &[])).transpose()?;
        Ok(removal)
    }

    /// Writes the ledger, which the caller has changed.
    pub(super) fn save_ledger(self) -> Result<()> {
        self.ledger.stage(self.store)?.commit()?;
        self.ledger.sweep(self.store);
        Ok(())
    }

    /// Writes the ledger and the records beside their files. `rpi` has no file for no records.
    fn stage_records(&self) -> Result<[Staged; 2]> {
        let records = &self.state.records;
        let staged = Staged::text(
            &self.store.path(RECORDS),
            &records.to_json(),
            Readers::Anyone,
        )?;
        let is_empty = records.iter().next().is_none();
        Ok([self.ledger.stage(self.store)?, staged.removing_if(is_empty)])
    }
}

/// Locks the file at `path`, which is created if needed. Gives `None` if it stays taken.
fn lock(path: &Path, access: Access, timeout: Duration) -> Result<Option<File>> {
    let file = file::open_lock(path).at("open", path)?;
    let is_locked = file_lock::acquire(&file, access, timeout).at("lock", path)?;
    Ok(is_locked.then_some(file))
}
