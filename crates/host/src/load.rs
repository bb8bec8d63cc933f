//! Loading as `rpi` calls it, and the one function that every load of this crate goes through.
//!
//! The `load_*` functions obey `plugins.toml` and `RPI_EXT_ISOLATE`, write to the user's log, and
//! block until the plugins have registered.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rpi_ext_actions::ActionBridge;
use rpi_ext_base::printable;
use rpi_ext_base::wait::off_worker;
use rpi_ext_isolate::Isolation;
use rpi_ext_loader::{Loader, SavedSettings, Sources};
use rpi_ext_registry::{LoadOptions, LoadedPlugin, PluginDiagnostics, PluginLoadError, PluginSet};

use crate::{LogKind, PluginLog, logged, rpi_approval};

/// The status that tells a user of `rpi` that approvals need a restart.
const RESTART_STATUS_KEY: &str = "extensions:restart";

/// Loads one library.
///
/// # Errors
/// Names the file, the cause and the remedy.
pub fn load_one(
    path: impl AsRef<Path>,
    diagnostics: Arc<dyn PluginDiagnostics>,
    bridge: Option<Arc<ActionBridge>>,
) -> Result<LoadedPlugin, PluginLoadError> {
    let log = PluginLog::from_env();
    let loader = loader(
        &Isolation::from_env(),
        log.as_ref(),
        options(diagnostics, bridge),
    );
    let loaded = off_worker(|| loader.load_with(path.as_ref(), &SavedSettings::from_env()));
    match &loaded {
        Ok(loaded) => loaded
            .notes
            .iter()
            .for_each(|note| loaded.plugin().reporter().warn(note)),
        Err(failure) => log
            .iter()
            .for_each(|log| logged::write_failure(log, failure)),
    }
    loaded
}

/// Loads the libraries in `dir`, sorted by file name. Failures go to `diagnostics`.
pub fn load_dir(
    dir: impl AsRef<Path>,
    diagnostics: Arc<dyn PluginDiagnostics>,
    bridge: Option<Arc<ActionBridge>>,
) -> Vec<LoadedPlugin> {
    let sources = with_dir(Sources::new(), dir.as_ref());
    load_for_user(sources, options(diagnostics, bridge)).1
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
    load_for_user(sources, options(diagnostics, bridge)).0
}

/// Warns that result transforms miss some tools, and gives those warnings. `rpi` 0.16 has no hook
/// for its own tools, and a redactor must not seem to cover them.
fn warn_of_transforms(set: &PluginSet) -> Vec<String> {
    const WHAT: &str = "cannot rewrite the results of built-in tools on this host; those reach the \
                        model unchanged, and only the results of plugins' tools are rewritten";
    let transforms = set
        .snapshot()
        .into_iter()
        .flat_map(|s| s.result_transforms());
    let mut plugins: Vec<_> = transforms.map(|t| t.site().plugin()).collect();
    plugins.dedup_by_key(|plugin| Arc::as_ptr(plugin));
    let mut warnings = Vec::new();
    for plugin in plugins {
        plugin.reporter().notice(WHAT);
        warnings.push(format!("plugin `{}` {WHAT}", plugin.name()));
    }
    warnings
}

/// A loader that runs plugins as `isolation` says, and writes their problems to `log`.
pub(crate) fn loader(
    isolation: &Isolation,
    log: Option<&PluginLog>,
    options: LoadOptions,
) -> Loader {
    Loader::new(options).backend(logged::backend(isolation, log))
}

/// Loads `sources` as their saved settings and `isolation` say, and logs what goes wrong.
pub(crate) fn load(
    loader: &Loader,
    mut sources: Sources,
    isolation: &Isolation,
    log: Option<&PluginLog>,
    previous: &[LoadedPlugin],
) -> (PluginSet, Vec<LoadedPlugin>) {
    // A scan reads every library's headers, so it is skipped unless there are names to compare.
    let has_names = !isolation.unmatched(std::iter::empty()).is_empty();
    let files = if has_names {
        sources.scan().0
    } else {
        Vec::new()
    };
    for name in isolation.unmatched(files.iter().map(PathBuf::as_path)) {
        sources.add_note(format!(
            "`{name}` is to be isolated, but no plugin has that name; correct or remove it"
        ));
    }
    let (set, plugins) = off_worker(|| loader.reload(&sources, previous));
    if let Some(log) = log {
        logged::write_report(log, set.report());
        if let Some(reason) = set.tool_block_reason() {
            log.write(LogKind::Warning, "-", &reason);
        }
    }
    (set, plugins)
}

/// Loads with the settings and the log that the environment names.
fn load_for_user(sources: Sources, options: LoadOptions) -> (PluginSet, Vec<LoadedPlugin>) {
    let settings = SavedSettings::from_env();
    let sources = sources.with_settings(settings.clone());
    let (log, is_unheard) = (PluginLog::from_env(), options.diagnostics.discards());
    let (isolation, log) = (Isolation::from_env(), log.as_ref());
    let bridge = options.bridge.clone();
    let loader = loader(&isolation, log, options);
    let (set, plugins) = load(&loader, sources, &isolation, log, &[]);
    let set = rpi_approval::ensure_handler(set, &settings);
    let mut warnings = warn_of_transforms(&set);
    // `rpi` is known by its discarding warnings.
    if is_unheard {
        if let Some(bridge) = bridge {
            let warning = rpi_approval::warning_for(&set);
            (bridge.extension_status_mailbox())
                .set(RESTART_STATUS_KEY, warning.unwrap_or_default());
            warnings.extend(warning.map(String::from));
        }
        print_problems(&set, warnings);
    }
    (set, plugins)
}

/// `rpi` discards warnings, and only its terminal interface has a footer to show them in.
///
/// The first load comes before that interface draws anything. A later one prints only if standard
/// error is no terminal, since the text would land in the middle of the screen.
fn print_problems(set: &PluginSet, warnings: Vec<String>) {
    static HAS_LOADED: AtomicBool = AtomicBool::new(false);
    if HAS_LOADED.swap(true, Ordering::Relaxed) && io::stderr().is_terminal() {
        return;
    }
    let failures = set.report().failed.iter().map(ToString::to_string);
    let notes = set.report().notes.iter().cloned().chain(warnings);
    for problem in notes.chain(failures).chain(set.tool_block_reason()) {
        let _ = writeln!(io::stderr(), "warning: {}", printable(&problem));
    }
}

fn with_dir(sources: Sources, dir: &Path) -> Sources {
    if dir.ends_with("extensions") {
        sources.optional_dir(dir)
    } else {
        sources.dir(dir)
    }
}

fn options(
    diagnostics: Arc<dyn PluginDiagnostics>,
    bridge: Option<Arc<ActionBridge>>,
) -> LoadOptions {
    let mut options = LoadOptions::default();
    options.diagnostics = diagnostics;
    options.bridge = bridge;
    options
}
