//! Takes a plugin from its file to its entry point, by way of a copy.
//!
//! | Load | Opens |
//! |---|---|
//! | The first of a build in a process | The cached copy |
//! | A later one, which needs statics of its own | A new copy, deleted when the plugin shuts down |
//! | One that looks for files in its folder | A new copy there, deleted as soon as it is mapped |
//!
//! Windows deletes no library that is loaded, so there a later load sweeps the new copies away.

mod cache;
mod copy;
mod inspect;
mod link;
mod reader;
mod sharing;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{self, Path, PathBuf};

use parking_lot::Mutex;
use rpi_ext_base::file::is_noexec;
use rpi_ext_registry::LoadCause;

pub use cache::CachedLibrary;
pub(crate) use cache::same_content;
pub(crate) use copy::PrivateCopy;
pub use copy::{copy_folder, sweep_copies};
#[cfg(windows)]
pub(crate) use inspect::PeHeaders;
pub(crate) use inspect::{Inspection, inspect};

use crate::abi::EntryPoint;

/// The originals and cached copies that this process has opened. Opening one again would give the
/// same code and statics.
static OPENED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// Whether a plugin has the process to itself.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Process {
    Own,
    Shared,
}

/// One build of a plugin, ready to be mapped.
pub(crate) struct Build<'a> {
    original: PathBuf,
    content: &'a File,
    inspection: &'a Inspection,
    cached: Option<PathBuf>,
}

/// A library that is mapped for the rest of the process's life.
pub(crate) struct Mapped {
    pub(crate) entry: EntryPoint,
    /// The file that a backtrace takes its names from, if it is to be deleted later.
    pub(crate) copy: Option<PrivateCopy>,
    /// How this load differs from a fresh one of the original, in sentences without their subject.
    pub(crate) notes: Vec<String>,
}

pub(crate) fn read(path: &Path) -> Result<File, LoadCause> {
    let unreadable = |error| LoadCause::of(&error, LoadCause::Unreadable);
    // Opening a named pipe would block.
    if !fs::metadata(path).map_err(unreadable)?.is_file() {
        return Err(LoadCause::Unreadable("not a regular file".into()));
    }
    File::open(path).map_err(unreadable)
}

impl<'a> Build<'a> {
    pub(crate) fn cached(original: &Path, library: &'a CachedLibrary) -> Self {
        let cached = library.path().map(Path::to_owned);
        Self::new(original, library.file(), &library.inspection, cached)
    }

    /// The build in `content`, which may be a cached copy that another process has opened.
    pub(crate) fn in_file(original: &Path, content: &'a File, inspection: &'a Inspection) -> Self {
        Self::new(original, content, inspection, cache::path_of(content))
    }

    fn new(
        original: &Path,
        content: &'a File,
        inspection: &'a Inspection,
        cached: Option<PathBuf>,
    ) -> Self {
        // Given a bare file name, the system would search its own folders.
        let original = path::absolute(original).unwrap_or_else(|_| original.to_owned());
        Self {
            original,
            content,
            inspection,
            cached,
        }
    }

    /// Maps a copy, or with `in_place` the original.
    pub(crate) fn map(&self, process: Process, in_place: bool) -> Result<Mapped, LoadCause> {
        let mapped = if in_place {
            self.map_original(process)
        } else if self.links_from_own_folder() || self.inspection.asks_for_own_path {
            self.map_in_own_folder(process)
        } else {
            self.map_copy(process)
        };
        let mut mapped = mapped.map_err(|cause| self.explain(cause))?;
        if process == Process::Shared {
            mapped
                .notes
                .extend(sharing::record(&self.original, self.inspection));
        }
        Ok(mapped)
    }

    /// Improves on what the system's loader says.
    fn explain(&self, cause: LoadCause) -> LoadCause {
        match cause {
            // glibc has a small reserve for the thread-locals of allocators and the like, and every
            // load of such a library takes from it for good.
            LoadCause::Unlinkable(why) if why.contains("static TLS") => LoadCause::NoThreadLocals,
            #[cfg(windows)]
            LoadCause::Unlinkable(why) => {
                let missing = link::missing_dll(&self.original, &self.inspection.needed);
                LoadCause::Unlinkable(missing.map_or(why, |name| format!("{name} is missing")))
            }
            cause => cause,
        }
    }

    fn links_from_own_folder(&self) -> bool {
        let is_beside = |name: &String| self.original.with_file_name(name).is_file();
        self.inspection.links_from_own_folder
            || (cfg!(windows) && self.inspection.needed.iter().any(is_beside))
    }

    fn map_original(&self, process: Process) -> Result<Mapped, LoadCause> {
        let mut mapped = Mapped::new(link::link(&self.original, process)?, None);
        if !OPENED.lock().insert(self.original.clone()) {
            let note = "is opened in place, so it keeps its earlier code and statics; restart to renew them";
            mapped.notes.push(note.into());
        }
        Ok(mapped)
    }

    fn map_in_own_folder(&self, process: Process) -> Result<Mapped, LoadCause> {
        let (mapped, note) = match PrivateCopy::beside(self.content, &self.original) {
            Ok(copy) => {
                let linked = link_copy(&copy, process);
                copy.clear_away();
                return Ok(Mapped::new(linked?, None));
            }
            Err(error) if self.links_from_own_folder() => (
                self.map_original(process),
                format!(
                    "needs libraries beside it, where no private copy can be made ({error}); it is \
                     opened in place, so restart the host after replacing it"
                ),
            ),
            Err(error) => (
                self.map_copy(process),
                format!(
                    "may look for files beside it, where no private copy can be made ({error}); if \
                     it misses any, set RPI_EXT_IN_PLACE=1"
                ),
            ),
        };
        let mut mapped = mapped?;
        mapped.notes.push(note);
        Ok(mapped)
    }

    fn map_copy(&self, process: Process) -> Result<Mapped, LoadCause> {
        if let Some(cached) = &self.cached
            && OPENED.lock().insert(cached.clone())
        {
            return Ok(Mapped::new(link_in_folder(cached, process)?, None));
        }
        let copy = PrivateCopy::in_copy_folder(self.content, &self.original)?;
        Ok(Mapped::new(link_copy(&copy, process)?, Some(copy)))
    }
}

impl Mapped {
    fn new(entry: EntryPoint, copy: Option<PrivateCopy>) -> Self {
        Self {
            entry,
            copy,
            notes: Vec::new(),
        }
    }
}

fn link_copy(copy: &PrivateCopy, process: Process) -> Result<EntryPoint, LoadCause> {
    // The content may have been rewritten since it was inspected.
    inspect(copy.file())?;
    link_in_folder(copy.path(), process)
}

/// Links a copy, and blames its folder if no code can run from there.
fn link_in_folder(copy: &Path, process: Process) -> Result<EntryPoint, LoadCause> {
    link::link(copy, process).map_err(|cause| match copy.parent() {
        Some(folder) if is_noexec(folder) => {
            LoadCause::PrivateCopy(format!("{} is mounted noexec", folder.display()))
        }
        _ => cause,
    })
}
