//! The backend that runs plugins in the calling process.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rpi_ext_registry::seam::{Fault, ShutdownHook};
use rpi_ext_registry::{LoadCause, LoadOptions, LoadedPlugin, Plugin, PluginTemplate};

use crate::library::{self, Build, CachedLibrary, Process};
use crate::thread_keys::Reservation;
use crate::{Backend, Relay, abi, shut_down_at_exit};

/// Runs plugins in this process. This is the fastest way, but a plugin's crash ends the process.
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

    /// Opens the files themselves, for debuggers and for plugins that need their real path.
    ///
    /// A reload then reuses the old code and statics, and writing over a loaded file crashes.
    pub fn in_place() -> Self {
        Self { in_place: true }
    }

    /// Loads `library`, the content of the plugin at `path`, in a worker that runs no other plugin.
    ///
    /// If `library` is the file of a [`CachedLibrary`], that copy is opened and no other is made.
    ///
    /// # Errors
    /// As [`Backend::load`].
    pub fn load_relayed(
        &self,
        library: &File,
        path: &Path,
        options: &LoadOptions,
        relay: Option<Relay>,
    ) -> Result<LoadedPlugin, LoadCause> {
        let inspection = library::inspect(library)?;
        let build = Build::in_file(path, library, &inspection);
        let loaded = self.start(&build, Process::Own, path, options, relay)?;
        // The host builds its own record of the plugin, and hears of these only as warnings.
        loaded
            .notes
            .iter()
            .for_each(|note| loaded.plugin().reporter().warn(note));
        Ok(loaded)
    }

    fn start(
        &self,
        build: &Build,
        process: Process,
        path: &Path,
        options: &LoadOptions,
        relay: Option<Relay>,
    ) -> Result<LoadedPlugin, LoadCause> {
        if options.sandbox.is_some() {
            let why = "a plugin in the host's own process cannot be confined";
            return Err(LoadCause::NoSandbox(why.into()));
        }
        let mapped = build.map(process, self.in_place)?;
        let mut loaded = abi::register(mapped.entry, Plugin::new(path, options), relay)?;
        loaded.notes.extend(mapped.notes);
        if let Some(copy) = mapped.copy {
            keep_while_running(&loaded, copy);
        }
        Ok(loaded)
    }
}

impl Backend for InProcess {
    fn load(&self, path: &Path, options: &LoadOptions) -> Result<LoadedPlugin, LoadCause> {
        let content = match self.in_place {
            true => Content::Original(library::read(path)?),
            false => Content::Copy(CachedLibrary::open(path)?),
        };
        let template = Template {
            backend: self.clone(),
            content: Arc::new(content),
            path: path.to_owned(),
        };
        template.instantiate(options)
    }
}

/// Loads the same build again for each instance, which gives each its own statics.
#[derive(Debug, Clone)]
struct Template {
    backend: InProcess,
    content: Arc<Content>,
    path: PathBuf,
}

#[derive(Debug)]
enum Content {
    Original(File),
    /// Changes to the original do not reach this, and so not the later instances.
    Copy(CachedLibrary),
}

impl PluginTemplate for Template {
    fn instantiate(&self, options: &LoadOptions) -> Result<LoadedPlugin, LoadCause> {
        let thread_key = Reservation::new()?;
        let start = |build| {
            self.backend
                .start(&build, Process::Shared, &self.path, options, None)
        };
        let inspection;
        let loaded = match &*self.content {
            Content::Copy(library) => start(Build::cached(&self.path, library)),
            Content::Original(file) => {
                inspection = library::inspect(file)?;
                start(Build::in_file(&self.path, file, &inspection))
            }
        };
        shut_down_at_exit();
        let loaded = loaded?;
        keep_while_running(&loaded, thread_key);
        Ok(loaded.with_template(Arc::new(self.clone())))
    }
}

/// Drops `value` once the plugin's own shutdown hooks have run.
fn keep_while_running(loaded: &LoadedPlugin, value: impl Send + Sync + 'static) {
    struct Kept<T>(T);

    impl<T: Send + Sync> ShutdownHook for Kept<T> {
        fn begin(&self) {}

        fn finish(&self) -> Result<(), Fault> {
            Ok(())
        }
    }
    loaded.plugin().add_shutdown_hook(Arc::new(Kept(value)));
}
