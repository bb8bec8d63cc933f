//! Changes to the store, under its lock.
//!
//! A library and its record cannot change in one step. So an install first notes the record that
//! it means to write, with the stamp of its library, and takes effect when the library is renamed
//! into place. If it is killed after that, whoever comes next finds the note and finishes the job.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use fs4::{FileExt, TryLockError};
use serde::{Deserialize, Serialize};

use super::package::{is_library_name, is_named_after, is_same_file};
use super::records::Records;
use super::{Package, RECORDS, Removal, Store, files};
use crate::error::At;
use crate::stamp::Stamp;
use crate::{Error, Result};

const NOTE: &str = ".rpi-ext-pending";

#[derive(Serialize, Deserialize)]
pub(super) struct Note {
    pub(super) package: Package,
    library: Stamp,
    /// Libraries of the version before that this one does not replace.
    obsolete: Vec<String>,
}

impl Note {
    /// The note of an install whose library is in place, and has not been replaced since.
    pub(super) fn in_effect(store: &Store) -> Option<Self> {
        let note: Self = serde_json::from_slice(&fs::read(store.path(NOTE)).ok()?).ok()?;
        let library = store.libraries().join(note.package.artifacts.first()?);
        let is_sound = note.obsolete.iter().all(|file| is_library_name(file));
        (is_sound && Stamp::of(&library) == Some(note.library)).then_some(note)
    }
}

pub(super) struct Change<'a> {
    store: &'a Store,
    pub(super) records: Records,
    _lock: File,
}

impl<'a> Change<'a> {
    /// Takes the lock, and clears up after a process that was killed with it.
    pub(super) fn begin(store: &'a Store) -> Result<Self> {
        let _lock = lock(&store.path("native-packages.lock"), store.patience)?;
        if !files::is_there(&store.path(RECORDS))? {
            refuse_stranded_records(store)?;
        }
        let records = Records::read(&store.path(RECORDS))?;
        let mut change = Self {
            store,
            records,
            _lock,
        };
        change.discard_stages()?;
        if let Some(note) = Note::in_effect(store) {
            change.records.set(note.package);
            change.finish(change.stage_records()?, &note.obsolete)?;
        }
        files::remove(&store.path(NOTE))?;
        Ok(change)
    }

    /// Installs `library` as `file`, the one artifact of `package`.
    pub(super) fn put(mut self, package: Package, file: &str, library: &Path) -> Result<()> {
        let mut obsolete = match self.records.get(&package.name) {
            Some(_) => self.files_of(&package.name)?,
            None => Vec::new(),
        };
        obsolete.retain(|old| !is_same_file(old, file));
        self.records.set(package.clone());
        let records = self
            .place(package, file, library, &obsolete)
            .inspect_err(|_| {
                let _ = self.discard_stages();
                let _ = files::remove(&self.store.path(NOTE));
            })?;
        self.finish(records, &obsolete)
    }

    /// All that needs room on the disk is written before the library is replaced.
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
        files::rename(&staged, &folder.join(file))?;
        Ok(records)
    }

    fn finish(&self, records: Option<PathBuf>, obsolete: &[String]) -> Result<()> {
        self.commit_records(records)?;
        for file in obsolete {
            if !self.records.iter().any(|package| package.owns(file)) {
                files::remove(&self.store.libraries().join(file))?;
            }
        }
        files::remove(&self.store.path(NOTE))
    }

    /// The record goes last, so that an interrupted uninstall can be repeated.
    pub(super) fn remove(mut self, name: &str) -> Result<Removal> {
        let package = self.records.get(name).cloned();
        let libraries = self.files_of(name)?;
        self.records.remove(name);
        let records = package.as_ref().map(|_| self.stage_records()).transpose()?;
        for file in &libraries {
            files::remove(&self.store.libraries().join(file))?;
        }
        if let Some(records) = records {
            self.commit_records(records)?;
        }
        Ok(Removal { package, libraries })
    }

    /// The existing libraries that go with `name`, and with no other package.
    fn files_of(&self, name: &str) -> Result<Vec<String>> {
        let folder = self.store.libraries();
        let mut found = files::names_in(&folder);
        found.retain(|file| match self.records.get(name) {
            Some(package) => package.owns(file),
            None => is_named_after(file, name),
        });
        found.retain(|file| self.records.other_owner(file, name).is_none());
        for file in &found {
            files::is_there(&folder.join(file))?;
        }
        Ok(found)
    }

    fn stage_records(&self) -> Result<Option<PathBuf>> {
        let permissions = fs::metadata(self.store.path(RECORDS)).map(|old| old.permissions());
        let stage =
            |json: String| files::stage(&self.store.agent_dir, json.as_bytes(), permissions.ok());
        self.records.to_json().map(stage).transpose()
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

/// The same lock as `rpi`'s. It is held for moments only, so it is worth a short wait.
fn lock(path: &Path, patience: Duration) -> Result<File> {
    let mut options = File::options();
    let file = options
        .create(true)
        .truncate(false)
        .write(true)
        .open(path)
        .at("open", path)?;
    let deadline = Instant::now() + patience;
    loop {
        match FileExt::try_lock(&file) {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error).at("lock", path),
            Err(_) if Instant::now() >= deadline => return Err(Error::Busy(path.to_owned())),
            Err(_) => thread::sleep(Duration::from_millis(10)),
        }
    }
}

/// Starting afresh would lose the records that a killed `rpi` left in its backup.
fn refuse_stranded_records(store: &Store) -> Result<()> {
    let prefix = format!(".{RECORDS}.rpi-backup-");
    let names = files::names_in(&store.agent_dir);
    match names.iter().find(|name| name.starts_with(&prefix)) {
        Some(backup) => Err(Error::StrandedRecords(store.path(backup))),
        None => Ok(()),
    }
}
