//! Loading as `rpi` calls it. These obey `RPI_EXT_ISOLATE`, and block until the plugins have
//! registered.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rpi_ext_actions::ActionBridge;
use rpi_ext_base::wait::off_worker;
use rpi_ext_isolate::Isolation;
use rpi_ext_loader::{Loader, Sources};
use rpi_ext_registry::{LoadOptions, LoadedPlugin, PluginDiagnostics, PluginLoadError, PluginSet};

/// Loads one library.
///
/// # Errors
/// Names the file, the cause and the remedy.
pub fn load_one(
    path: impl AsRef<Path>,
    diagnostics: Arc<dyn PluginDiagnostics>,
    bridge: Option<Arc<ActionBridge>>,
) -> Result<LoadedPlugin, PluginLoadError> {
    let loader = Loader::new(settings(diagnostics, bridge));
    off_worker(|| loader.backend(Arc::new(isolation())).load_one(path))
}

/// Loads the libraries in `dir`, sorted by file name. Failures go to `diagnostics`.
pub fn load_dir(
    dir: impl AsRef<Path>,
    diagnostics: Arc<dyn PluginDiagnostics>,
    bridge: Option<Arc<ActionBridge>>,
) -> Vec<LoadedPlugin> {
    let sources = with_dir(Sources::new(), dir.as_ref());
    load(sources, &isolation(), settings(diagnostics, bridge), &[]).1
}

/// [`load_session_mixed`] without single files.
pub fn load_session(
    dirs: &[PathBuf],
    diagnostics: Arc<dyn PluginDiagnostics>,
    bridge: Option<Arc<ActionBridge>>,
) -> PluginSet {
    load_session_mixed(dirs, &[], diagnostics, bridge)
}

/// Loads the libraries in `dirs`, then `files`. What fails is in the session's report.
///
/// A missing folder is a failure unless it is called `extensions`, as `rpi`'s defaults are.
pub fn load_session_mixed(
    dirs: &[PathBuf],
    files: &[PathBuf],
    diagnostics: Arc<dyn PluginDiagnostics>,
    bridge: Option<Arc<ActionBridge>>,
) -> PluginSet {
    let sources = dirs
        .iter()
        .map(PathBuf::as_path)
        .fold(Sources::new(), with_dir);
    let sources = files.iter().fold(sources, Sources::file);
    load(sources, &isolation(), settings(diagnostics, bridge), &[]).0
}

pub(crate) fn load(
    mut sources: Sources,
    isolation: &Isolation,
    settings: LoadOptions,
    previous: &[LoadedPlugin],
) -> (PluginSet, Vec<LoadedPlugin>) {
    let (files, _) = sources.scan();
    for name in isolation.unmatched(files.iter().map(PathBuf::as_path)) {
        sources.add_note(format!(
            "`{name}` is to be isolated, but no plugin has that name; correct or remove it"
        ));
    }
    let loader = Loader::new(settings).backend(Arc::new(isolation.clone()));
    off_worker(|| loader.reload(&sources, previous))
}

/// `rpi` shows no `tracing`, so what isolated plugins print goes to a file.
fn isolation() -> Isolation {
    Isolation::from_env().on_output(crate::output_log::append)
}

fn with_dir(sources: Sources, dir: &Path) -> Sources {
    if dir.ends_with("extensions") {
        sources.optional_dir(dir)
    } else {
        sources.dir(dir)
    }
}

fn settings(
    diagnostics: Arc<dyn PluginDiagnostics>,
    bridge: Option<Arc<ActionBridge>>,
) -> LoadOptions {
    let mut settings = LoadOptions::default();
    settings.diagnostics = diagnostics;
    settings.bridge = bridge;
    settings
}
