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

/// Removes `root`, however deep it is and whatever modes the program has set.
///
/// `fs::remove_dir_all` recurses, so a very deep tree could overflow the host's stack. This moves
/// each inner folder up into `root` instead, where it is emptied in its turn.
fn remove(root: &Path) {
    let mut moved = 0_u64;
    let mut folders = vec![root.to_owned()];
    make_accessible(root);
    while let Some(folder) = folders.pop() {
        let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
        for entry in entries.collect::<Vec<_>>() {
            let mut path = entry.path();
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                let _ = fs::remove_file(path);
                continue;
            }
            make_accessible(&path);
            if folder != root {
                moved += 1;
                let higher = root.join(format!("{PREFIX}{moved}"));
                if fs::rename(&path, &higher).is_ok() {
                    path = higher;
                }
            }
            folders.push(path);
        }
        let _ = fs::remove_dir(folder);
    }
    let _ = fs::remove_dir(root);
}

fn make_accessible(folder: &Path) {
    let _ = fs::set_permissions(folder, fs::Permissions::from_mode(0o700));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_deeper_than_any_path_is_removed() {
        let parent = tempfile::tempdir().unwrap();
        let private = TempDir::create(parent.path()).unwrap();
        let [top, next] = ["top", "next"].map(|name| private.path().join(name));
        fs::create_dir(&top).unwrap();
        for _ in 0..1000 {
            fs::create_dir(&next).unwrap();
            fs::rename(&top, next.join("inner")).unwrap();
            fs::rename(&next, &top).unwrap();
        }
        let small_stack = std::thread::Builder::new().stack_size(32 << 10);
        let removal = small_stack.spawn(move || drop(private));
        removal.unwrap().join().unwrap();
        assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 0);
    }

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
