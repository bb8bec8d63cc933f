//! The host that a plugin meets in a check: a session in memory, and no user.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fs, io};

use parking_lot::Mutex;
use rpi_ext_actions::{ActionBridge, MemoryHost};
use rpi_ext_loader::MappedLibrary;
use rpi_ext_registry::{
    LoadCause, LoadOptions, LoadedPlugin, Plugin, PluginDiagnostics, RegistrySnapshot,
};
use tokio::runtime::Runtime;

use super::{OUR_THREAD, stage};
use crate::report::Outcome;

pub(super) struct Host {
    pub(super) library: PathBuf,
    pub(super) cwd: String,
    pub(super) session: Arc<MemoryHost>,
    /// How long to wait for a tool call to end.
    pub(super) patience: Duration,
    pub(super) warnings: Arc<Warnings>,
    pub(super) runtime: Runtime,
}

/// One registration of the plugin.
pub(super) struct Instance<'a> {
    pub(super) host: &'a Host,
    pub(super) loaded: LoadedPlugin,
    pub(super) snapshot: RegistrySnapshot,
}

impl Host {
    pub(super) fn new(library: PathBuf, patience: Duration) -> Result<Self, Outcome> {
        let cwd = env::current_dir().map_err(own_fault)?;
        let cwd = cwd.to_string_lossy().into_owned();
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        runtime
            .worker_threads(1)
            .thread_name(OUR_THREAD)
            .enable_time();
        Ok(Self {
            library,
            session: Arc::new(MemoryHost::new(&cwd)),
            cwd,
            patience,
            warnings: Arc::default(),
            runtime: runtime.build().map_err(own_fault)?,
        })
    }

    pub(super) fn open(&self) -> Result<MappedLibrary, LoadCause> {
        stage("in the library's initialisers");
        MappedLibrary::open(&self.library)
    }

    /// A plugin that is yet to register, and its bridge. It is never dropped, so its shutdown
    /// hooks run only in the checks that ask for them.
    pub(super) fn admit(&self) -> (Arc<Plugin>, Arc<ActionBridge>) {
        let bridge = ActionBridge::new(self.runtime.handle().clone(), self.session.clone());
        let mut settings = LoadOptions::default();
        settings.diagnostics = self.warnings.clone();
        settings.bridge = Some(Arc::clone(&bridge));
        let plugin = Plugin::new(&self.library, &settings);
        std::mem::forget(Arc::clone(&plugin));
        (plugin, bridge)
    }

    pub(super) fn load(&self) -> Result<&Instance<'_>, Outcome> {
        let specimen = self.open().map_err(not_loaded)?;
        stage("in its registration");
        let trial = specimen.register(self.admit().0, 0, None);
        Ok(self.adopt(trial.map_err(own_fault)?.outcome.map_err(not_loaded)?))
    }

    pub(super) fn adopt(&self, loaded: LoadedPlugin) -> &Instance<'_> {
        let snapshot = loaded.registry.snapshot();
        let tools = snapshot.tools().iter();
        self.session
            .activate(tools.map(|tool| tool.tool.name.clone()));
        Box::leak(Box::new(Instance {
            host: self,
            loaded,
            snapshot,
        }))
    }
}

impl Instance<'_> {
    /// Runs the shutdown hooks to their end, and tells how long they took.
    pub(super) fn shut_down(&self) -> Duration {
        let (plugin, started) = (self.loaded.plugin(), Instant::now());
        stage("in its begin-shutdown hook");
        plugin.begin_shutdown();
        stage("in its finish-shutdown hook");
        plugin.shut_down();
        // The checker keeps the time.
        plugin.wait_for_shutdown(started + Duration::from_secs(u32::MAX.into()));
        stage("shut down");
        started.elapsed()
    }
}

/// The loader's remedies are for users. These are for the author.
pub(super) fn not_loaded(cause: LoadCause) -> Outcome {
    let remedy = match &cause {
        LoadCause::Foreign(_) | LoadCause::Damaged(_) => {
            "build a `cdylib` for this system, and check that file or the crate's folder"
        }
        LoadCause::Unlinkable(_) => {
            "link what is missing into the library, or ship it beside the plugin with an \
             `$ORIGIN` run path"
        }
        LoadCause::NotAPlugin => "export the entry point with the SDK's `export_plugin!`",
        LoadCause::Outdated(_) => "move to the current rpi-plugin-sdk and its `export_plugin!`",
        LoadCause::Panicked => {
            "return a nonzero status where it cannot register; the output shows the panic"
        }
        LoadCause::Refused {
            status: 1 | 3,
            rejections,
        } if rejections.is_empty() => {
            "return 0; old SDKs return this status for an ABI that they do not know, so move to \
             the current rpi-plugin-sdk"
        }
        LoadCause::Refused { .. } => "return 0: any other status discards all that it registered",
        _ => cause.remedy(),
    };
    Outcome::failed(cause.to_string(), remedy)
}

pub(super) fn own_fault(error: io::Error) -> Outcome {
    Outcome::failed(
        format!("the check itself could not run ({error})"),
        "this is no fault of the plugin; run it again",
    )
}

/// How long `work` takes, less the time in which this thread waited for a processor: a busy
/// machine must not look like a slow plugin.
pub(super) fn timed<R>(work: impl FnOnce() -> R) -> (R, Duration) {
    let queued = || {
        let statistics = fs::read_to_string("/proc/thread-self/schedstat").ok()?;
        Some(Duration::from_nanos(
            statistics.split(' ').nth(1)?.parse().ok()?,
        ))
    };
    let (before, started) = (queued(), Instant::now());
    let result = work();
    let elapsed = started.elapsed();
    let queued = queued()
        .zip(before)
        .map(|(after, before)| after.saturating_sub(before));
    (result, elapsed.saturating_sub(queued.unwrap_or_default()))
}

#[derive(Default)]
pub(super) struct Warnings(Mutex<Vec<String>>);

impl Warnings {
    pub(super) fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock())
    }
}

impl PluginDiagnostics for Warnings {
    fn warn(&self, message: &str) {
        self.0.lock().push(message.to_owned());
    }

    fn unsupported(&self, _: &str) {}
}
