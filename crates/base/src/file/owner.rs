//! Keeps files with their owner when root writes them, as under `sudo` or in a container.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::path::Path;

/// Like [`fs::create_dir_all`], but what root creates belongs to the owner of the folder above.
///
/// # Errors
/// If a folder cannot be created.
pub fn create_dir_all(path: &Path) -> io::Result<()> {
    let is_missing = |folder: &&Path| !folder.as_os_str().is_empty() && !folder.exists();
    let missing: Vec<_> = path.ancestors().take_while(is_missing).collect();
    fs::create_dir_all(path)?;
    missing.into_iter().rev().for_each(give_to_folders_owner);
    Ok(())
}

/// Opens a file that exists only to be locked. If root creates it, it belongs to the owner of its
/// folder, who could otherwise never take the lock again.
///
/// # Errors
/// If it can be neither created nor opened.
pub fn open_lock(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true);
    match options.clone().create_new(true).open(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => options.open(path),
        created => created.inspect(|_| give_to_folders_owner(path)),
    }
}

/// If we are root, gives something that we have just made to the owner of its folder. A file system
/// without owners may refuse, which is no error.
pub fn give_to_folders_owner(path: &Path) {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, lchown};
        if rustix::process::geteuid().is_root()
            && let Some(folder) = path.parent().and_then(|it| fs::metadata(it).ok())
            && folder.uid() != 0
        {
            let _ = lchown(path, Some(folder.uid()), Some(folder.gid()));
        }
    }
    #[cfg(not(unix))]
    let _ = path;
}

/// Gives `new` the owner, group and mode of `old`.
pub(super) fn copy_owner_and_mode(old: &Metadata, new: &File) -> io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        let now = new.metadata()?;
        if (now.uid(), now.gid()) != (old.uid(), old.gid()) {
            fchown(new, Some(old.uid()), Some(old.gid()))?;
        }
    }
    // The mode comes second, because a change of owner clears some of its bits.
    new.set_permissions(old.permissions())
}

/// Whether this user owns the file. Only Unix tells, and elsewhere temporary folders are not shared.
pub(super) fn is_ours(file: &Metadata) -> bool {
    #[cfg(unix)]
    return std::os::unix::fs::MetadataExt::uid(file) == rustix::process::geteuid().as_raw();
    #[cfg(not(unix))]
    {
        let _ = file;
        true
    }
}
