//! From a file to its entry point.

mod copy;
mod inspect;

use std::error::Error as _;
use std::fs::{self, File};
use std::mem::ManuallyDrop;
use std::path::Path;

use libloading::Library;
use rpi_ext_registry::{LoadCause, Reporter};

pub use copy::{snapshot_library, sweep_copies};

use crate::abi::EntryPoint;
use copy::PrivateCopy;

const RETIRED_ENTRY_POINTS: [&str; 2] = ["rpi_plugin_register_v3", "rpi_plugin_register_v2"];

pub(crate) fn read(path: &Path) -> Result<File, LoadCause> {
    let unreadable = |error: std::io::Error| LoadCause::Unreadable(error.to_string());
    // Opening a named pipe would block.
    if !fs::metadata(path).map_err(unreadable)?.is_file() {
        return Err(LoadCause::Unreadable("not a regular file".into()));
    }
    File::open(path).map_err(unreadable)
}

/// Maps `file`, the content of `path`, for the rest of the process's life.
pub(crate) fn open(
    file: &File,
    path: &Path,
    in_place: bool,
    reporter: &Reporter,
) -> Result<EntryPoint, LoadCause> {
    let needs = inspect::inspect(file)?;
    let copy = if in_place {
        None
    } else if needs.own_folder {
        let warn = |error: &_| {
            reporter.warn(&format!(
                "needs libraries beside it, where no private copy can be made ({error}); it is \
                 opened in place, so restart the host after replacing it"
            ));
        };
        PrivateCopy::beside(file, path).inspect_err(warn).ok()
    } else {
        Some(PrivateCopy::in_cache(file, path)?)
    };
    if let Some(copy) = &copy {
        // The original may have been rewritten since it was inspected.
        inspect::inspect(&read(copy.path())?)?;
    }

    // Given a bare file name, the system would search its own folders.
    let original = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let opened = copy.as_ref().map_or(&*original, PrivateCopy::path);
    let library = link(opened).map_err(|error| {
        let why = error
            .source()
            .map_or_else(|| error.to_string(), ToString::to_string);
        let why = why.replace(&format!("{}: ", opened.display()), "");
        match opened.parent() {
            Some(folder) if copy.is_some() && is_noexec(folder) => {
                LoadCause::PrivateCopy(format!("{} is mounted noexec", folder.display()))
            }
            _ => LoadCause::Unlinkable(why),
        }
    })?;
    entry_point(&ManuallyDrop::new(library))
}

fn entry_point(library: &Library) -> Result<EntryPoint, LoadCause> {
    let find = |name: &str| {
        // SAFETY: every entry point is a function, and the ABI gives `rpi_plugin_register` this
        // type. The pointer stays valid because the library is never closed.
        let symbol = unsafe { library.get::<Option<EntryPoint>>(name) };
        *symbol.ok()?
    };
    find("rpi_plugin_register").ok_or_else(|| {
        let retired = RETIRED_ENTRY_POINTS
            .into_iter()
            .find(|name| find(name).is_some());
        retired.map_or(LoadCause::NotAPlugin, |name| {
            LoadCause::Outdated(name.into())
        })
    })
}

/// Binds every symbol now: a lazily bound one that is missing ends the process at its first call.
#[cfg(unix)]
fn link(path: &Path) -> Result<Library, libloading::Error> {
    use libloading::os::unix::{self, RTLD_LOCAL, RTLD_NOW};
    // SAFETY: this runs the library's initialisers. Whoever names a plugin vouches for its code.
    unsafe { unix::Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }.map(Library::from)
}

#[cfg(not(unix))]
fn link(path: &Path) -> Result<Library, libloading::Error> {
    // SAFETY: this runs the library's initialisers. Whoever names a plugin vouches for its code.
    unsafe { Library::new(path) }
}

#[cfg(target_os = "linux")]
fn is_noexec(folder: &Path) -> bool {
    use rustix::fs::{StatVfsMountFlags, statvfs};
    statvfs(folder).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
}

#[cfg(not(target_os = "linux"))]
fn is_noexec(_: &Path) -> bool {
    false
}
