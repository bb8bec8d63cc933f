//! Copies each plugin's problems and output to the log, whichever backend runs it.

use std::path::Path;
use std::sync::Arc;

use rpi_ext_config::plugin_name;
use rpi_ext_isolate::Isolation;
use rpi_ext_loader::Backend;
use rpi_ext_registry::{
    LoadCause, LoadOptions, LoadReport, LoadedPlugin, PluginDiagnostics, PluginLoadError,
};

use crate::{LogKind, PluginLog};

/// The backend that runs plugins as `isolation` says, and writes to `log` if there is one.
pub(crate) fn backend(isolation: &Isolation, log: Option<&PluginLog>) -> Arc<dyn Backend> {
    let Some(log) = log.cloned() else {
        return Arc::new(isolation.clone());
    };
    let for_output = log.clone();
    let write = move |plugin: &str, line: &str| for_output.write(LogKind::Output, plugin, line);
    let isolation = isolation.clone().also_on_output(write);
    Arc::new(LoggedBackend { isolation, log })
}

pub(crate) fn write_failure(log: &PluginLog, failure: &PluginLoadError) {
    log.write(
        LogKind::Failure,
        &plugin_name::of(&failure.path),
        &failure.to_string(),
    );
}

pub(crate) fn write_report(log: &PluginLog, report: &LoadReport) {
    report
        .failed
        .iter()
        .for_each(|failure| write_failure(log, failure));
    for clash in &report.clashes {
        log.write(
            LogKind::Warning,
            &plugin_name::of(&clash.loser),
            &clash.to_string(),
        );
    }
    for note in &report.notes {
        let about = report
            .loaded
            .iter()
            .find(|p| note.starts_with(&format!("plugin `{}` ", p.name)));
        log.write(
            LogKind::Warning,
            about.map_or("-", |plugin| &plugin.name),
            note,
        );
    }
}

struct LoggedBackend {
    isolation: Isolation,
    log: PluginLog,
}

impl Backend for LoggedBackend {
    fn loads_elsewhere(&self, path: &Path, options: &LoadOptions) -> bool {
        self.isolation.loads_elsewhere(path, options)
    }

    fn load(&self, path: &Path, options: &LoadOptions) -> Result<LoadedPlugin, LoadCause> {
        let (log, plugin) = (self.log.clone(), plugin_name::of(path));
        let add_log = move |options: &mut LoadOptions| {
            options.diagnostics = Arc::new(LoggedDiagnostics {
                log: log.clone(),
                plugin: plugin.clone(),
                next: Arc::clone(&options.diagnostics),
            });
            // The log holds what other plugins print, and the host appends to whatever is at its path.
            let sandbox = options.sandbox.take();
            options.sandbox = sandbox.map(|it| it.exclude(log.path()).exclude(log.older_path()));
        };
        let mut options = options.clone();
        add_log(&mut options);
        Ok(self
            .isolation
            .load(path, &options)?
            .adjust_instances(add_log))
    }
}

/// The diagnostics of one plugin.
struct LoggedDiagnostics {
    log: PluginLog,
    plugin: String,
    next: Arc<dyn PluginDiagnostics>,
}

impl PluginDiagnostics for LoggedDiagnostics {
    fn warn(&self, message: &str) {
        self.log.write(LogKind::Warning, &self.plugin, message);
        self.next.warn(message);
    }

    fn alert(&self, message: &str) {
        self.log.write(LogKind::Alert, &self.plugin, message);
        self.next.alert(message);
    }

    fn unsupported(&self, message: &str) {
        self.next.unsupported(message);
    }
}
