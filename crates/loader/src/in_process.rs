use std::fs::File;
use std::path::Path;

use rpi_ext_registry::{LoadCause, LoadedPlugin, Plugin, PluginSettings};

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
        settings: &PluginSettings,
        relay: Option<Relay>,
    ) -> Result<LoadedPlugin, LoadCause> {
        let plugin = Plugin::new(path, settings);
        let entry = library::open(library, path, self.in_place, plugin.reporter())?;
        abi::register(entry, plugin, relay)
    }
}

impl Backend for InProcess {
    fn load(&self, path: &Path, settings: &PluginSettings) -> Result<LoadedPlugin, LoadCause> {
        crate::room::check()?;
        let loaded = self.load_relayed(&library::read(path)?, path, settings, None);
        shut_down_at_exit();
        loaded
    }
}
