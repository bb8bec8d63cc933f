use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use rpi_ext_registry::{
    LoadCause, LoadOptions, LoadReport, LoadedPlugin, PluginLoadError, PluginSet,
};

use crate::{InProcess, Sources};

/// A way to run plugins: [`InProcess`], or in a child process.
pub trait Backend: Send + Sync {
    /// Opens and registers the library at `path`.
    ///
    /// # Errors
    /// Says why it did not load. Nothing of it is left registered.
    fn load(&self, path: &Path, settings: &LoadOptions) -> Result<LoadedPlugin, LoadCause>;
}

/// Loads plugins, one after another, on the calling thread.
#[derive(Clone)]
pub struct Loader {
    settings: LoadOptions,
    backend: Arc<dyn Backend>,
}

impl Default for Loader {
    fn default() -> Self {
        Self::new(LoadOptions::default())
    }
}

impl Loader {
    /// A loader whose plugins run in this process.
    pub fn new(settings: LoadOptions) -> Self {
        let backend = Arc::new(InProcess::new());
        Self { settings, backend }
    }

    /// Runs the plugins on `backend` instead.
    #[must_use]
    pub fn backend(self, backend: Arc<dyn Backend>) -> Self {
        Self { backend, ..self }
    }

    /// Loads one library.
    ///
    /// # Errors
    /// Names the file, the cause and the remedy.
    pub fn load_one(&self, path: impl AsRef<Path>) -> Result<LoadedPlugin, PluginLoadError> {
        let (path, started) = (path.as_ref(), Instant::now());
        let loaded = self.backend.load(path, &self.settings);
        let mut plugin = loaded.map_err(|cause| PluginLoadError::new(path, cause))?;
        plugin.load_time = started.elapsed();
        Ok(plugin)
    }

    /// Loads all that `sources` hold. What fails is in the session's report.
    pub fn session(&self, sources: &Sources) -> PluginSet {
        self.reload(sources, &[]).0
    }

    /// Like [`session`](Self::session), and also gives the plugins one by one.
    ///
    /// Where a file fails to load, its plugin from `previous` takes its place.
    pub fn reload(
        &self,
        sources: &Sources,
        previous: &[LoadedPlugin],
    ) -> (PluginSet, Vec<LoadedPlugin>) {
        let (files, mut failed) = sources.scan();
        let mut plugins = Vec::new();
        for path in files {
            match self.load_one(&path) {
                Ok(plugin) => plugins.push(plugin),
                Err(failure) => {
                    plugins.extend(previous.iter().find(|old| old.path == path).cloned());
                    failed.push(failure);
                }
            }
        }
        let report = LoadReport::new(&plugins, failed, sources.notes().to_vec());
        (PluginSet::new(&plugins, report, &self.settings), plugins)
    }
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader").finish_non_exhaustive()
    }
}
