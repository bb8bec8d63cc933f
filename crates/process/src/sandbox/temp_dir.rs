//! The private `TMPDIR` of a confined program.
//!
//! Its owner holds a lock on it, which tells it from one that a killed process left behind.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Once;

use rustix::fs::{FlockOperation, Mode, OFlags, flock, open};

const PREFIX: &str = "rpi-ext-sandbox-";

#[derive(Debug)]
pub(super) struct TempDir {
    path: PathBuf,
    _lock: File,
}

impl TempDir {
    pub(super) fn create(parent: &Path) -> io::Result<Self> {
        static SWEEP: Once = Once::new();
        SWEEP.call_once(|| sweep(parent));
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(parent)?;
        let parent = parent.canonicalize()?;
        let mut named = tempfile::Builder::new();
        named.prefix(PREFIX).rand_bytes(12);
        named.permissions(fs::Permissions::from_mode(0o700));
        loop {
            let path = named.tempdir_in(&parent)?.keep();
            let lock = open_folder(&path);
            // Where there are no locks, no sweep gets one either.
            let _ = lock
                .as_ref()
                .map(|it| flock(it, FlockOperation::LockExclusive));
            // Another process may have swept it away before we had the lock.
            if path.exists() {
                return Ok(Self { path, _lock: lock? });
            }
        }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for TempDir {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

fn open_folder(path: &Path) -> io::Result<File> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(open(path, flags, Mode::empty())?.into())
}

/// Removes this user's folders whose owners have died.
fn sweep(parent: &Path) {
    let user = rustix::process::geteuid().as_raw();
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && let Ok(folder) = open_folder(&entry.path())
            && folder.metadata().is_ok_and(|about| about.uid() == user)
            && flock(&folder, FlockOperation::NonBlockingLockExclusive).is_ok()
        {
            remove(&entry.path());
        }
    }
}

/// Also removes folders that the program has made unreadable or read-only.
fn remove(root: &Path) {
    if fs::remove_dir_all(root).is_ok() {
        return;
    }
    let mut paths = vec![root.to_owned()];
    while let Some(path) = paths.pop() {
        if fs::symlink_metadata(&path).is_ok_and(|about| about.is_dir()) {
            let _ = fs::set_permissions(&path, fs::Permissions::from_mode(0o700));
            let entries = fs::read_dir(&path).into_iter().flatten().flatten();
            paths.extend(entries.map(|entry| entry.path()));
        }
    }
    let _ = fs::remove_dir_all(root);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sweep_removes_only_abandoned_folders() {
        let parent = tempfile::tempdir().unwrap();
        let live = TempDir::create(parent.path()).unwrap();
        let [abandoned, other] = [PREFIX, "other"].map(|name| parent.path().join(name));
        fs::create_dir_all(abandoned.join("closed/inner")).unwrap();
        fs::set_permissions(abandoned.join("closed"), fs::Permissions::from_mode(0o0)).unwrap();
        fs::create_dir(&other).unwrap();

        sweep(parent.path());
        assert!(live.path().exists() && other.exists() && !abandoned.exists());
    }
}
