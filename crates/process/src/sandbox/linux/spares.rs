//! Empty folders that have Landlock's rules from the start.
//!
//! Only Landlock can let a program run, and its rules cannot be added to later. But they follow a
//! folder when it is renamed. So `mkdir` is answered with one of these, and a build script in a new
//! `target` can run.

use std::ffi::OsStr;
use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, RenameFlags, chmod, renameat_with};

use crate::sandbox::temp_dir::TempDir;

const COUNT: usize = 8;

#[derive(Default)]
pub(super) struct Spares {
    pub(super) paths: Vec<PathBuf>,
    _holder: Option<TempDir>,
}

impl Spares {
    /// Makes them in `cache`, where no plugin may write, so none can swap one for a link. A worker
    /// can do without, so a failure leaves none.
    pub(super) fn create(cache: &Path) -> Self {
        let holder = TempDir::create(cache).ok();
        let paths = (0..COUNT).filter_map(|n| Some(holder.as_ref()?.path().join(n.to_string())));
        Self {
            paths: paths.filter(|path| fs::create_dir(path).is_ok()).collect(),
            _holder: holder,
        }
    }

    /// Makes one the new folder `name`. This fails if they are used up, or on another file system.
    pub(super) fn place(&mut self, folder: &OwnedFd, name: &OsStr, mode: Mode) -> bool {
        let is_placed = |spare: &mut PathBuf| {
            chmod(&*spare, mode).is_ok()
                && renameat_with(CWD, &*spare, folder, name, RenameFlags::NOREPLACE).is_ok()
        };
        self.paths.pop_if(is_placed).is_some()
    }
}
