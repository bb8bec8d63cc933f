//! Loads a set of plugins as their sources and the saved settings say.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use rpi_ext_config::{Sandbox, plugin_name};
use rpi_ext_registry::{
    LoadCause, LoadOptions, LoadReport, LoadedPlugin, PluginLoadError, PluginSet, Requirements,
};

use crate::{InProcess, PluginConfig, SavedSettings, Sources, side_by_side, variables};

/// A way to run plugins: [`InProcess`], or in a child process.
pub trait Backend: Send + Sync {
    /// Opens and registers the library at `path`. `options` include that plugin's saved settings.
    ///
    /// # Errors
    /// Says why it did not load. Nothing of it is left registered.
    fn load(&self, path: &Path, options: &LoadOptions) -> Result<LoadedPlugin, LoadCause>;

    /// Whether that load runs no plugin code in this process, so that it may go on beside others.
    fn loads_elsewhere(&self, path: &Path, options: &LoadOptions) -> bool {
        let _ = (path, options);
        false
    }
}

/// Loads plugins, and blocks the calling thread until they have registered.
#[derive(Clone)]
pub struct Loader {
    options: LoadOptions,
    backend: Arc<dyn Backend>,
    kept: Vec<LoadedPlugin>,
}

/// What the plugins of one load obey.
struct Rules<'a> {
    settings: &'a SavedSettings,
    /// The paths from which later loads take code. No sandboxed plugin may write them.
    loaded_from: Arc<[PathBuf]>,
}

impl Rules<'_> {
    /// The change that gives a plugin with `config` its settings, for its first and later instances.
    fn adjustment(&self, config: PluginConfig) -> impl Fn(&mut LoadOptions) + Send + Sync + use<> {
        // An embedder's agent folder need not be the one that the environment names.
        let agent_dir = self.settings.path().parent().map(Path::to_owned);
        let loaded_from = Arc::clone(&self.loaded_from);
        move |options| {
            config.apply(options);
            options.sandbox = options.sandbox.take().map(|sandbox| {
                let sandbox = agent_dir.iter().fold(sandbox, Sandbox::exclude);
                loaded_from.iter().fold(sandbox, Sandbox::protect)
            });
        }
    }
}

impl Default for Loader {
    fn default() -> Self {
        Self::new(LoadOptions::default())
    }
}

impl Loader {
    /// A loader whose plugins run in this process.
    pub fn new(options: LoadOptions) -> Self {
        let backend = Arc::new(InProcess::new());
        Self {
            options,
            backend,
            kept: Vec::new(),
        }
    }

    /// Runs the plugins on `backend` instead.
    #[must_use]
    pub fn backend(self, backend: Arc<dyn Backend>) -> Self {
        Self { backend, ..self }
    }

    /// Makes [`reload`](Self::reload) use these running plugins as they are, in place of their files.
    #[must_use]
    pub fn keep(self, plugins: impl IntoIterator<Item = LoadedPlugin>) -> Self {
        let kept = plugins.into_iter().collect();
        Self { kept, ..self }
    }

    /// Loads one library, with no saved settings.
    ///
    /// # Errors
    /// Names the file, the cause and the remedy.
    pub fn load_one(&self, path: impl AsRef<Path>) -> Result<LoadedPlugin, PluginLoadError> {
        self.load_with(path.as_ref(), &SavedSettings::default())
    }

    /// Loads one library as `settings` say.
    ///
    /// # Errors
    /// As [`load_one`](Self::load_one), and also if the settings disable it or have a mistake.
    pub fn load_with(
        &self,
        path: &Path,
        settings: &SavedSettings,
    ) -> Result<LoadedPlugin, PluginLoadError> {
        let loaded_from = [path.to_owned()].into();
        self.load_by(
            path,
            &Rules {
                settings,
                loaded_from,
            },
        )
    }

    fn load_by(&self, path: &Path, rules: &Rules) -> Result<LoadedPlugin, PluginLoadError> {
        let loaded = match rules.settings.config_of(path) {
            Ok(config) if config.enabled => self.load_enabled(path, config, rules),
            Ok(_) => Err(LoadCause::Disabled),
            Err(mistake) => Err(LoadCause::Settings(mistake.to_string())),
        };
        loaded.map_err(|cause| PluginLoadError::new(path, cause))
    }

    fn load_enabled(
        &self,
        path: &Path,
        config: PluginConfig,
        rules: &Rules,
    ) -> Result<LoadedPlugin, LoadCause> {
        let (started, mut options) = (Instant::now(), self.options.clone());
        let adjust = rules.adjustment(config.clone());
        adjust(&mut options);
        let mut plugin = self.backend.load(path, &options)?;
        plugin.load_time = started.elapsed();
        plugin.sandbox = options.sandbox;
        let describe = |text: &&str| {
            let text = text.replace("NAME", &plugin_name::quoted(&plugin_name::of(path)));
            format!("has a setting in plugins.toml that does nothing: {text}")
        };
        plugin
            .notes
            .extend(config.ineffective().iter().map(describe));
        Ok(plugin.adjust_instances(adjust))
    }

    /// Loads all that `sources` hold. What fails is in the set's report.
    pub fn session(&self, sources: &Sources) -> PluginSet {
        self.reload(sources, &[]).0
    }

    /// Like [`session`](Self::session), and also gives the plugins one by one.
    ///
    /// Where a file fails to load, its plugin from `previous` takes its place, unless the settings
    /// no longer allow that plugin to run as it does.
    pub fn reload(
        &self,
        sources: &Sources,
        previous: &[LoadedPlugin],
    ) -> (PluginSet, Vec<LoadedPlugin>) {
        let scan = sources.scan_for_load();
        let (files, mut failed) = (&scan.files, scan.failures.clone());
        let mut notes = [sources.notes(), &scan.notes].concat();
        let settings = sources.settings();
        // Protecting any one name in a folder keeps a plugin from adding files to it.
        let new_files = sources.folders().map(|folder| folder.join("new.so"));
        let loaded_from = files.iter().cloned().chain(new_files).collect();
        let rules = Rules {
            settings,
            loaded_from,
        };
        let (mut plugins, mut disabled) = (Vec::new(), Vec::new());
        let kept = |path: &Path| self.kept.iter().find(|kept| kept.path == path).cloned();
        let loads_elsewhere = |path: &PathBuf| {
            let config = settings.config_of(path);
            config.is_ok_and(|config| {
                self.backend
                    .loads_elsewhere(path, &self.options_for(&config))
            })
        };
        let outcomes = side_by_side::map(files, loads_elsewhere, |path| {
            kept(path).map_or_else(|| self.load_by(path, &rules), Ok)
        });
        for (path, outcome) in files.iter().zip(outcomes) {
            match outcome {
                Ok(plugin) => plugins.push(plugin),
                Err(failure) if failure.cause == LoadCause::Disabled => disabled.push(failure.path),
                Err(failure) => {
                    let old = previous.iter().find(|old| old.path == *path);
                    plugins.extend(old.filter(|old| self.may_stay(old, settings)).cloned());
                    failed.push(failure);
                }
            }
        }
        notes.extend(settings.warnings(files));
        notes.extend(variables::ineffective());
        let mut report = LoadReport::new(&plugins, failed, notes);
        report.disabled = disabled;
        report.requirements = requirements(settings, files, &report);
        (PluginSet::new(&plugins, report, &self.options), plugins)
    }

    fn options_for(&self, config: &PluginConfig) -> LoadOptions {
        let mut options = self.options.clone();
        config.apply(&mut options);
        options
    }

    /// Whether `old` may keep running after its new build has failed to load.
    fn may_stay(&self, old: &LoadedPlugin, settings: &SavedSettings) -> bool {
        settings.config_of(&old.path).is_ok_and(|config| {
            let wanted = self.options_for(&config).sandbox;
            let is_same = |wanted| {
                old.sandbox
                    .as_ref()
                    .is_some_and(|old| old.allows_the_same_as(wanted))
            };
            wanted.as_ref().is_none_or(is_same)
        })
    }
}

/// What `settings` demand before any tool may run, given what became of `files`.
fn requirements(settings: &SavedSettings, files: &[PathBuf], report: &LoadReport) -> Requirements {
    let mut requirements = Requirements::default();
    if let Some(mistake) = settings.error() {
        requirements.block(format!(
            "the plugin settings are unusable ({mistake}); correct the file, then reload"
        ));
    }
    for name in settings.missing_required(files) {
        requirements.block_for(name, "is missing; see `rpi-ext doctor`, or install it");
    }
    for path in files.iter().filter(|path| settings.requires(path)) {
        let name = plugin_name::of(path);
        if report.loaded.iter().any(|plugin| plugin.path == *path) {
            requirements.require(path);
        } else if let Some(failure) = report.failed.iter().find(|f| f.path == *path) {
            let (cause, remedy) = (&failure.cause, failure.remedy());
            requirements.block_for(&name, &format!("failed to load: {cause}; {remedy}"));
        } else {
            requirements.block_for(
                &name,
                &format!(
                    "is disabled; run `rpi-ext enable {}`",
                    plugin_name::quoted(&name)
                ),
            );
        }
    }
    requirements
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader").finish_non_exhaustive()
    }
}
