//! What the store holds at one moment, and which changes that allows.

use std::cmp::Ordering;
use std::path::Path;

use rpi_ext_config::plugin_name;
use rpi_ext_config::store_layout::{JOURNAL, RECORDS, is_library_name, is_named_after};
use semver::Version;

use super::receipts::{RECEIPTS, Receipts};
use super::records::Records;
use super::{Package, Store, files};
use crate::{Error, Result};

pub(super) struct State<'a> {
    pub(super) store: &'a Store,
    pub(super) records: Records,
    pub(super) receipts: Receipts,
}

/// A build that is to be installed.
pub(crate) struct Candidate<'a> {
    pub(crate) name: &'a str,
    pub(crate) version: &'a Version,
    pub(crate) source: Option<String>,
    /// The file name of its library.
    pub(crate) file: &'a str,
    pub(crate) replace: Replace,
}

/// What an install may replace.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Replace {
    /// Only an older version of the package.
    Older,
    /// Also another build of the same version.
    SameVersion,
    /// Also a newer version, or a file that no package owns.
    Anything,
}

impl<'a> State<'a> {
    /// Reads the store, and refuses if `rpi` has left a change unfinished.
    pub(super) fn read(store: &'a Store) -> Result<Self> {
        if store.path(JOURNAL).symlink_metadata().is_ok() {
            return Err(Error::UnfinishedChange(store.path(JOURNAL)));
        }
        if !files::exists(&store.path(RECORDS))? {
            // Starting afresh would lose the records that a killed `rpi` left in its backup.
            let prefix = format!(".{RECORDS}.rpi-backup-");
            let names = files::names_in(&store.agent_dir);
            if let Some(backup) = names.iter().find(|name| name.starts_with(&prefix)) {
                return Err(Error::StrandedRecords(store.path(backup)));
            }
        }
        Ok(Self {
            store,
            records: store.records()?,
            receipts: Receipts::read(&store.path(RECEIPTS))?,
        })
    }

    /// Refuses a candidate that may not be installed. Gives the installed package if that makes
    /// the install needless.
    pub(super) fn admit(&self, candidate: &Candidate) -> Result<Option<Package>> {
        let &Candidate {
            name,
            version,
            file,
            replace,
            ..
        } = candidate;
        let installed = self.records.get(name);
        if let Some(installed) = installed.filter(|_| replace != Replace::Anything) {
            match installed.compare(version) {
                Some(Ordering::Equal) if replace == Replace::Older && self.is_whole(installed) => {
                    return Ok(Some(installed.clone()));
                }
                Some(Ordering::Less | Ordering::Equal) => {}
                Some(Ordering::Greater) | None => {
                    return Err(Error::NotAnUpgrade {
                        name: name.into(),
                        installed: installed.version.clone(),
                        wanted: version.to_string(),
                    });
                }
            }
        }

        // The file must not be another package's earlier build either: it would never load.
        let has_file = |package: &Package| package.owns(file) || package.supersedes(file);
        if let Some(other) = self.records.iter().find(|p| p.name != name && has_file(p)) {
            return Err(Error::Owned {
                file: file.into(),
                owner: other.name.clone(),
            });
        }
        self.receipts.allow_change(file)?;
        if let Some(installed) = installed {
            self.current_files(installed)?;
        }
        let destination = self.store.libraries().join(file);
        let may_replace = replace == Replace::Anything || installed.is_some_and(has_file);
        if files::exists(&destination)? && !may_replace {
            return Err(Error::Unowned(destination));
        }
        Ok(None)
    }

    fn is_whole(&self, package: &Package) -> bool {
        let exists = |file| self.store.libraries().join(file).exists();
        package.artifacts.iter().all(exists)
    }

    /// The existing libraries and sidecars of the recorded build, relative to the libraries'
    /// folder. Refuses if one of them may not be removed.
    pub(super) fn current_files(&self, package: &Package) -> Result<Vec<String>> {
        let mut found = self.sidecars(&package.name);
        for other in self.records.iter().filter(|p| p.name != package.name) {
            let theirs = self.sidecars(&other.name);
            found.retain(|path| !theirs.contains(path));
        }
        found.extend(self.libraries_where(&package.name, |file| package.owns(file)));
        self.removable(found)
    }

    /// The builds of `package` that upgrades have left behind.
    pub(super) fn earlier_builds(&self, package: &Package) -> Vec<String> {
        let mut found = self.libraries_where(&package.name, |file| package.supersedes(file));
        found.retain(|file| self.removable(vec![file.clone()]).is_ok());
        found
    }

    /// The libraries that a user means by `name`, among those that no package owns.
    pub(super) fn unowned_libraries(&self, name: &str) -> Result<Vec<String>> {
        let is_meant =
            |file: &str| is_named_after(file, name) || plugin_name::matches(name, Path::new(file));
        self.removable(self.libraries_where(name, is_meant))
    }

    /// The recorded sidecars of the package `name`, without any that lie outside the store.
    fn sidecars(&self, name: &str) -> Vec<String> {
        let assets = self.records.prebuilt(name).assets.into_iter();
        let paths = assets.map(|asset| asset.path);
        paths.filter(|path| self.store.is_sidecar(path)).collect()
    }

    /// The libraries that pass `is_wanted`, without those of packages other than `name`.
    fn libraries_where(&self, name: &str, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
        let mut found = files::names_in(&self.store.libraries());
        found.retain(|file| {
            is_library_name(file)
                && is_wanted(file)
                && self.records.other_owner(file, name).is_none()
        });
        found
    }

    /// Those of `paths` that exist. Refuses a link, a folder, and a file that has a receipt.
    fn removable(&self, paths: Vec<String>) -> Result<Vec<String>> {
        let mut existing = Vec::new();
        for path in paths {
            if files::exists(&self.store.libraries().join(&path))? {
                self.receipts.allow_change(&path)?;
                existing.push(path);
            }
        }
        Ok(existing)
    }
}
