use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rpi_ext_registry::{LoadCause, LoadOptions, LoadedPlugin, Plugin, PluginTemplate};

use crate::{Backend, Relay, abi, library, shut_down_at_exit};

/// Runs plugins in this process: the fastest way, but their crashes are the host's.
#[derive(Debug, Clone)]
pub struct InProcess {
    in_place: bool,
}

impl Default for InProcess {
    fn default() -> Self {
        Self::new()
    }
}

impl InProcess {
    /// Opens private copies, unless `RPI_EXT_IN_PLACE` is `1`.
    pub fn new() -> Self {
        let in_place = std::env::var_os("RPI_EXT_IN_PLACE").is_some_and(|value| value == "1");
        Self { in_place }
    }

    /// Opens the files themselves, so that debuggers and backtraces find their symbols.
    ///
    /// A reload then reuses the old code and statics, and writing over a loaded file crashes.
    pub fn in_place() -> Self {
        Self { in_place: true }
    }

    /// Loads `library`, the content of the plugin at `path`, on behalf of another process.
    ///
    /// # Errors
    /// As [`Backend::load`].
    pub fn load_relayed(
        &self,
        library: &File,
        path: &Path,
        settings: &LoadOptions,
        relay: Option<Relay>,
    ) -> Result<LoadedPlugin, LoadCause> {
        if settings.sandbox.is_some() {
            let why = "a plugin in the host's own process cannot be confined";
            return Err(LoadCause::NoSandbox(why.into()));
        }
        let plugin = Plugin::new(path, settings);
        let entry = library::open(library, path, self.in_place, plugin.reporter())?;
        abi::register(entry, plugin, relay)
    }
}

impl Backend for InProcess {
    fn load(&self, path: &Path, settings: &LoadOptions) -> Result<LoadedPlugin, LoadCause> {
        let template = Template {
            backend: self.clone(),
            library: Arc::new(Mutex::new(library::read(path)?)),
            path: path.to_owned(),
        };
        template.instantiate(settings)
    }
}

/// Loads the same file again for each instance, which gives each its own statics.
#[derive(Debug, Clone)]
struct Template {
    backend: InProcess,
    /// The file stays open, so that an upgrade that replaces it does not change later instances.
    /// Reading moves its cursor, so one load runs at a time.
    library: Arc<Mutex<File>>,
    path: PathBuf,
}

impl PluginTemplate for Template {
    fn instantiate(&self, options: &LoadOptions) -> Result<LoadedPlugin, LoadCause> {
        crate::room::check()?;
        let loaded = self
            .backend
            .load_relayed(&self.library.lock(), &self.path, options, None);
        shut_down_at_exit();
        Ok(loaded?.with_template(Arc::new(self.clone())))
    }
}
