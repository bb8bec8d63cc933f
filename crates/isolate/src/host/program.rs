//! Finding the worker program.

use std::env;
use std::path::{self, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use rpi_ext_registry::LoadCause;

const NAME: &str = "rpi-ext";

static THIS_PROGRAM_SERVES: AtomicBool = AtomicBool::new(false);

pub(crate) fn offer_this_program() {
    THIS_PROGRAM_SERVES.store(true, Ordering::Relaxed);
}

/// Absolute, so that a restart finds it from any working directory.
pub(super) fn find(chosen: Option<PathBuf>) -> Result<PathBuf, LoadCause> {
    let from_env = || env::var_os("RPI_EXT_WORKER").and_then(|path| path::absolute(path).ok());
    let nearby = || {
        let this = env::current_exe().ok()?;
        if THIS_PROGRAM_SERVES.load(Ordering::Relaxed) {
            // Linux can still start a program whose file has been replaced.
            return Some(if this.exists() {
                this
            } else {
                "/proc/self/exe".into()
            });
        }
        Some(this.with_file_name(NAME)).filter(|beside| beside.is_file())
    };
    let on_path = || {
        // A relative entry would let the project supply the program.
        env::split_paths(&env::var_os("PATH")?)
            .map(|folder| folder.join(NAME))
            .find(|candidate| candidate.is_absolute() && candidate.is_file())
    };
    let missing = || {
        LoadCause::NoWorker(format!(
            "there is no `{NAME}` beside this program or on PATH"
        ))
    };
    chosen
        .map(|path| path::absolute(&path).unwrap_or(path))
        .or_else(from_env)
        .or_else(nearby)
        .or_else(on_path)
        .ok_or_else(missing)
}
