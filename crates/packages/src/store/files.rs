//! The file operations of the store. A killed process leaves each either done or not begun.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

#[cfg(test)]
use super::kill_tests::step;
use crate::error::At;
use crate::{Error, Result};

const MAX_FILE_BYTES: u64 = 16 << 20;
/// The start of the name of a library that could not be deleted because it was loaded.
const MOVED_ASIDE: &str = ".rpi-ext-old-";

/// Marks a point at which the tests kill the process.
#[cfg(not(test))]
fn step() {}

/// The text of one of the store's JSON files, or `None` if it is missing.
pub(super) fn read_text(path: &Path) -> Result<Option<String>> {
    let mut bytes = Vec::new();
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened.and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)),
    }
    .at("read", path)?;
    let cause = match encoding_rs::UTF_8.decode(&bytes) {
        _ if bytes.len() as u64 > MAX_FILE_BYTES => format!("it is over {MAX_FILE_BYTES} bytes"),
        (_, encoding, true) => format!("it is not valid {}", encoding.name()),
        (text, _, false) => return Ok(Some(text.into_owned())),
    };
    Err(Error::Damaged {
        path: path.to_owned(),
        cause,
    })
}

/// The file in `folder` where new content waits to be renamed into place.
///
/// One name is enough under the lock, so leftovers never pile up. It is no library's name.
pub(super) fn stage_in(folder: &Path) -> PathBuf {
    folder.join(".rpi-ext-stage")
}

/// Writes `content` to the stage of `folder`, and gives its path.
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

/// Replaces `to` by renaming. Writing in place would crash an `rpi` that has the old file mapped.
pub(super) fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).at("replace", to)?;
    sync_folder_of(to);
    step();
    Ok(())
}

/// Like [`rename`], but also works on Windows while `to` is loaded.
pub(super) fn replace_library(from: &Path, to: &Path) -> Result<()> {
    rename(from, to).or_else(|error| {
        let aside = move_aside(to).map_err(|_| error)?;
        rename(from, to).inspect_err(|_| drop(fs::rename(aside, to)))
    })
}

/// Removes the file `relative` below `folder`, even if it is loaded, and the subfolders that this
/// leaves empty.
pub(super) fn remove_below(folder: &Path, relative: &str) -> Result<()> {
    let path = folder.join(relative);
    remove(&path).or_else(|error| move_aside(&path).map(drop).map_err(|_| error))?;
    for parent in path.ancestors().skip(1) {
        if parent == folder || fs::remove_dir(parent).is_err() {
            break;
        }
    }
    Ok(())
}

/// Gives a file a name that never loads. Windows can rename a loaded library, but can neither
/// replace nor delete it.
fn move_aside(path: &Path) -> io::Result<PathBuf> {
    if !fs::symlink_metadata(path)?.is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let mut names = (0..u32::MAX).map(|n| path.with_file_name(format!("{MOVED_ASIDE}{n}")));
    let aside = names.find(|name| !name.exists());
    let aside = aside.ok_or(io::ErrorKind::AlreadyExists)?;
    fs::rename(path, &aside)?;
    Ok(aside)
}

/// Deletes the libraries that were moved aside. One that is still loaded stays for next time.
pub(super) fn sweep_moved_aside(folder: &Path) {
    for name in names_in(folder) {
        if name.starts_with(MOVED_ASIDE) {
            let _ = fs::remove_file(folder.join(name));
        }
    }
}

/// Removes a file, unless it is missing already.
pub(super) fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        removed => removed.at("remove", path)?,
    }
    sync_folder_of(path);
    step();
    Ok(())
}

/// Whether there is a regular file at `path`. A link or a folder there is an error.
pub(super) fn exists(path: &Path) -> Result<bool> {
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
