//! Private copies.
//!
//! The system's loader knows a library by its name and inode, so fresh code and statics need a new
//! file. A copy is deleted as soon as it is mapped. Until then it is locked, which tells it from
//! one that a killed process left behind.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::{env, path};

use fs4::FileExt;
use rpi_ext_registry::LoadCause;
use tempfile::TempPath;

/// Hidden, and without a library's extension, so that no scan for plugins finds it.
const PREFIX: &str = ".rpi-ext-copy-";
const SUFFIX: &str = ".tmp";

pub(super) struct PrivateCopy {
    path: TempPath,
    /// Windows loads no file that is open for writing, and deletes none that is loaded.
    _lock: Option<File>,
}

impl PrivateCopy {
    pub(super) fn in_cache(library: &File, original: &Path) -> Result<Self, LoadCause> {
        in_copy_folder(|folder| Self::create(library, original, folder))
    }

    /// For a library that finds others through `$ORIGIN`.
    pub(super) fn beside(library: &File, original: &Path) -> io::Result<Self> {
        let original = path::absolute(original)?;
        Self::create(library, &original, original.parent().unwrap_or(&original))
    }

    fn create(library: &File, original: &Path, folder: &Path) -> io::Result<Self> {
        sweep(folder);
        // The name is for people who read a memory map.
        let stem = original.file_stem().unwrap_or_default().to_string_lossy();
        let prefix = format!("{PREFIX}{stem:.48}-");
        let mut named = tempfile::Builder::new();
        named.prefix(&prefix).suffix(SUFFIX).rand_bytes(12);
        loop {
            let (mut file, path) = named.tempfile_in(folder)?.into_parts();
            // Where there are no locks, no sweep gets one either.
            let _ = FileExt::lock(&file);
            // Another process may have swept it away before we had the lock.
            if path.exists() {
                copy_whole(library, &mut file)?;
                let _lock = cfg!(unix).then_some(file);
                return Ok(Self { path, _lock });
            }
        }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }
}

/// The present content of the library at `path`, in a file that has no name.
///
/// # Errors
/// If the library cannot be read, or the copy written.
pub fn snapshot_library(path: &Path) -> Result<File, LoadCause> {
    let library = super::read(path)?;
    in_copy_folder(|folder| {
        let mut snapshot = tempfile::tempfile_in(folder)?;
        copy_whole(&library, &mut snapshot)?;
        Ok(snapshot)
    })
}

/// Deletes the private copies that killed processes left behind. Every load does this too.
pub fn sweep_copies() {
    copy_folders().iter().for_each(|folder| sweep(folder));
}

fn copy_whole(mut from: &File, to: &mut File) -> io::Result<u64> {
    from.rewind()?;
    io::copy(&mut from, to)
}

/// In order of preference. A temporary folder comes last because it is often `noexec`.
fn copy_folders() -> Vec<PathBuf> {
    let setting = |name| env::var_os(name).and_then(|value| path::absolute(value).ok());
    if let Some(chosen) = setting("RPI_EXT_COPY_DIR") {
        return vec![chosen];
    }
    let cache = setting("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let ours = cache.map(|cache| cache.join("rpi-ext"));
    ours.into_iter().chain([env::temp_dir()]).collect()
}

fn in_copy_folder<T>(write: impl Fn(&Path) -> io::Result<T>) -> Result<T, LoadCause> {
    let mut private = DirBuilder::new();
    private.recursive(true);
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut private, 0o700);

    let mut failures = Vec::new();
    for folder in copy_folders() {
        match private.create(&folder).and_then(|()| write(&folder)) {
            Ok(written) => return Ok(written),
            Err(error) => failures.push(format!("{}: {error}", folder.display())),
        }
    }
    Err(LoadCause::PrivateCopy(failures.join(", ")))
}

fn sweep(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let is_copy = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.file_type().is_ok_and(|kind| kind.is_file());
        if is_copy
            && let Ok(copy) = File::open(entry.path())
            && FileExt::try_lock(&copy).is_ok()
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}
