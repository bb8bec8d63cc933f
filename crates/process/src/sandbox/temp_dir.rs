//! The private `TMPDIR` of a confined program.
//!
//! Its owner holds a lock on it, which tells it from one that a killed process left behind.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString};
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::fs::{
    AtFlags, CWD, Dir, FlockOperation, Mode, OFlags, ResolveFlags, flock, open, openat, openat2,
    renameat, unlinkat,
};
use rustix::io::Errno;

const PREFIX: &str = "rpi-ext-sandbox-";

#[derive(Debug)]
pub(super) struct TempDir {
    path: PathBuf,
    /// The folder itself, which also holds the lock.
    folder: File,
}

impl TempDir {
    pub(super) fn create(parent: &Path) -> io::Result<Self> {
        static SWEPT: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
        if SWEPT.lock().insert(parent.to_owned()) {
            sweep(parent);
        }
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
                return Ok(Self {
                    path,
                    folder: lock?,
                });
            }
        }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for TempDir {
    fn drop(&mut self) {
        remove(&self.folder, &self.path);
    }
}

fn open_folder(path: &Path) -> io::Result<File> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(open(path, flags, Mode::empty())?.into())
}

/// Removes a temporary file or folder that a confined program has left beside a granted path.
pub(super) fn remove_leftover(path: &Path) -> Option<()> {
    let (flags, links) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS);
    let parent = openat2(CWD, path.parent()?, flags, Mode::empty(), links).ok()?;
    let name = CString::new(path.file_name()?.as_encoded_bytes()).ok()?;
    if unlinkat(&parent, &name, AtFlags::empty()) == Err(Errno::ISDIR) {
        remove(&open_inner(&parent, &name).ok()?, path);
    }
    Some(())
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
            remove(&folder, &entry.path());
        }
    }
}

/// Removes the folder `root`, which is at `path`, however deep it is and whatever modes it has.
///
/// A confined process may still be running, and swap any folder for a link. So every step starts
/// from an open folder, and follows no link. `fs::remove_dir_all` does that too, but it recurses,
/// and a very deep tree could overflow the host's stack. This moves each inner folder up into `root`
/// instead, where it is emptied in its turn.
fn remove(root: &File, path: &Path) {
    let _ = root.set_permissions(fs::Permissions::from_mode(0o700));
    let (mut folders, mut moved) = (remove_files(root), 0_u64);
    while let Some(name) = folders.pop() {
        let Ok(folder) = open_inner(root, &name) else {
            continue;
        };
        for inner in remove_files(&folder) {
            // Moving a folder changes its `..`, which needs the right to write it.
            let _ = open_inner(&folder, &inner);
            moved += 1;
            let higher = CString::new(format!("{PREFIX}{moved}")).expect("it has no NUL");
            if renameat(&folder, &inner, root, &higher).is_ok() {
                folders.push(higher);
            }
        }
        let _ = unlinkat(root, &name, AtFlags::REMOVEDIR);
    }
    let _ = fs::remove_dir(path);
}

/// Removes all that is directly in `folder` except its folders, and gives their names.
fn remove_files(folder: &File) -> Vec<CString> {
    let entries = Dir::read_from(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.file_name().to_owned()).collect();
    names.retain(|name| {
        ![c".", c".."].contains(&&**name)
            && unlinkat(folder, name, AtFlags::empty()) == Err(Errno::ISDIR)
    });
    names
}

/// Opens the folder `name` in `parent`, and gives its owner every right to it. A link is an error.
fn open_inner(parent: impl AsFd, name: &CStr) -> io::Result<File> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    // Only `O_PATH` opens a folder that may not be read, and `fchmod` refuses such a descriptor.
    let place = openat(parent, name, flags | OFlags::PATH, Mode::empty())?;
    let by_descriptor = format!("/proc/self/fd/{}", place.as_raw_fd());
    let _ = fs::set_permissions(by_descriptor, fs::Permissions::from_mode(0o700));
    Ok(openat(&place, c".", flags, Mode::empty())?.into())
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
    fn removal_follows_no_link_that_takes_the_place_of_a_folder() {
        let parent = tempfile::tempdir().unwrap();
        let private = TempDir::create(parent.path()).unwrap();
        let [papers, moved] = ["papers", "moved"].map(|name| parent.path().join(name));
        fs::create_dir(&papers).unwrap();
        fs::write(papers.join("a"), "text").unwrap();
        std::os::unix::fs::symlink(&papers, private.path().join("inner")).unwrap();
        assert!(open_inner(&private.folder, c"inner").is_err());

        fs::rename(private.path(), &moved).unwrap();
        std::os::unix::fs::symlink(&papers, private.path()).unwrap();
        drop(private);
        assert!(papers.join("a").exists());
        assert_eq!(fs::read_dir(moved).unwrap().count(), 0);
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
