//! Finds the worker program, and lets a plugin in it find the host's program.

use std::env;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rpi_ext_process::{Program, current};
use rpi_ext_registry::LoadCause;

/// The worker program to look for, without the system's suffix for programs.
const NAME: &str = "rpi-ext";
/// In a worker and its descendants, these name the host's program and the worker's.
const HOST_VARIABLE: &str = "__RPI_EXT_HOST_PROGRAM";
const WORKER_VARIABLE: &str = "__RPI_EXT_WORKER_PROGRAM";

static THIS_PROGRAM_SERVES: AtomicBool = AtomicBool::new(false);

/// Records that this program calls `serve_if_worker`, so it can be its own worker.
pub(crate) fn offer_this_program() {
    THIS_PROGRAM_SERVES.store(true, Ordering::Relaxed);
}

/// Finds the worker program. Its path is absolute, so a restart finds it from any directory.
pub(super) fn find(chosen: Option<PathBuf>) -> Result<Arc<Program>, LoadCause> {
    let from_env = || env::var_os("RPI_EXT_WORKER").and_then(|path| path::absolute(path).ok());
    let chosen = chosen.map(|path| path::absolute(&path).unwrap_or(path));
    if let Some(path) = chosen.or_else(from_env) {
        return Ok(open(path));
    }
    if THIS_PROGRAM_SERVES.load(Ordering::Relaxed)
        && let Ok(this) = Program::current()
    {
        return Ok(Arc::new(this));
    }
    let name = format!("{NAME}{}", env::consts::EXE_SUFFIX);
    let beside = env::current_exe().map(|this| this.with_file_name(&name));
    let folders = env::var_os("PATH").unwrap_or_default();
    let on_path = env::split_paths(&folders).map(|folder| folder.join(&name));
    // A relative entry of PATH would let the project supply the program.
    let is_usable = |candidate: &PathBuf| candidate.is_absolute() && candidate.is_file();
    let found = beside.into_iter().chain(on_path).find(is_usable);
    found.map(open).ok_or_else(|| {
        LoadCause::NoWorker(format!(
            "there is no `{NAME}` beside this program or on PATH"
        ))
    })
}

/// All plugins share one open program. So they cost one descriptor, and a reload after an upgrade
/// still gets the build that matches this host.
fn open(path: PathBuf) -> Arc<Program> {
    static LAST: Mutex<Weak<Program>> = Mutex::new(Weak::new());
    let mut last = LAST.lock();
    let same = last.upgrade().filter(|program| program.path() == path);
    let program = same.unwrap_or_else(|| Arc::new(Program::at(path)));
    *last = Arc::downgrade(&program);
    program
}

/// Prepares a worker's `command` for [`become_host_if_meant`].
pub(super) fn name_host(command: &mut Command, worker: &Program) {
    let real = |path: &Path| path.canonicalize().ok();
    let host = env::current_exe().ok().as_deref().and_then(real);
    if let (Some(host), Some(worker)) = (host, real(worker.path()))
        && host != worker
    {
        command
            .env(HOST_VARIABLE, host)
            .env(WORKER_VARIABLE, worker);
    }
}

/// Replaces this process with the host's program, if an isolated plugin started it by mistake.
///
/// A plugin that starts `current_exe()` means the host, as `rpi-server` does, but in a worker that
/// path is the worker program's. One that means `rpi-ext` starts it by its name.
pub(crate) fn become_host_if_meant() {
    let (Some(host), Some(worker)) = (env::var_os(HOST_VARIABLE), env::var_os(WORKER_VARIABLE))
    else {
        return;
    };
    // What this process starts is no longer started by the plugin.
    current::set_variable(HOST_VARIABLE, None);
    current::set_variable(WORKER_VARIABLE, None);
    let mut arguments = env::args_os();
    let name = PathBuf::from(arguments.next().unwrap_or_default());
    if name.is_absolute() && name.canonicalize().is_ok_and(|real| real == worker) {
        let error = current::replace_with(Command::new(&host).args(arguments));
        eprintln!("cannot start {}: {error}", host.display());
        std::process::exit(127);
    }
}
