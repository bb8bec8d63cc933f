//! Every change to the store's files is one of these, and each is whole or not there.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

#[cfg(test)]
use super::kill_tests::step;
use crate::error::At;
use crate::{Error, Result};

/// Where the tests kill a process.
#[cfg(not(test))]
fn step() {}

/// One name is enough under the lock, and so leftovers never pile up. No scan for plugins finds it.
pub(super) fn stage_in(folder: &Path) -> PathBuf {
    folder.join(".rpi-ext-stage")
}

/// Writes `content` to the stage of `folder`.
pub(super) fn stage(
    folder: &Path,
    mut content: impl Read,
    permissions: Option<Permissions>,
) -> Result<PathBuf> {
    let path = stage_in(folder);
    let mut write = || {
        let mut file = File::create_new(&path)?;
        permissions
            .clone()
            .map_or(Ok(()), |p| file.set_permissions(p))?;
        step();
        io::copy(&mut content, &mut file)?;
        file.sync_all()
    };
    if let Err(error) = write() {
        let _ = fs::remove_file(&path);
        return Err(error).at("write in", folder);
    }
    step();
    Ok(path)
}

/// Never writes in place: a running `rpi` may have the old file mapped.
pub(super) fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).at("replace", to)?;
    sync_folder_of(to);
    step();
    Ok(())
}

/// A missing file is fine.
pub(super) fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        removed => removed.at("remove", path)?,
    }
    sync_folder_of(path);
    step();
    Ok(())
}

/// Whether there is a file at `path`. Anything else there is an error.
pub(super) fn is_there(path: &Path) -> Result<bool> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Ok(found) if !found.is_file() => Err(Error::Irregular(path.to_owned())),
        found => found.map(|_| true).at("read", path),
    }
}

/// The names in `folder`, sorted. A missing folder has none.
pub(super) fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.flat_map(|e| e.file_name().into_string()).collect();
    names.sort();
    names
}

/// Keeps the changes in order over a power cut, on systems that can sync a folder.
fn sync_folder_of(path: &Path) {
    let _ = path.parent().map(|folder| File::open(folder)?.sync_all());
}
