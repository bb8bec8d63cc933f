//! One load of a host's plugins: from their files, or as new instances of another host's.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rpi_ext_actions::ActionBridge;
use rpi_ext_registry::{
    LoadCause, LoadOptions, LoadReport, LoadedPlugin, NullDiagnostics, PluginLoadError, PluginSet,
    PluginTemplate,
};

use super::ExtensionHostBuilder;

/// The plugins of one load. Nothing here depends on the agent that uses them.
pub(super) struct Load {
    pub(super) set: PluginSet,
    pub(super) plugins: Vec<LoadedPlugin>,
    pub(super) bridge: Arc<ActionBridge>,
}

/// What a reload starts from.
#[derive(Default)]
pub(super) struct Previous {
    /// The running plugins. Each stays if its new build fails to load.
    pub(super) plugins: Vec<LoadedPlugin>,
    /// If this is set, the running plugins from all other files stay as they are.
    pub(super) only: Option<PathBuf>,
}

impl Previous {
    fn at(&self, path: &Path) -> Option<&LoadedPlugin> {
        self.plugins.iter().find(|plugin| plugin.path == path)
    }

    fn untouched(&self) -> impl Iterator<Item = &LoadedPlugin> {
        self.plugins
            .iter()
            .filter(|plugin| self.only.as_ref().is_some_and(|only| plugin.path != *only))
    }
}

impl Load {
    /// Loads what `builder` names. This blocks until the plugins have registered.
    pub(super) fn new(
        builder: &ExtensionHostBuilder,
        bridge: Arc<ActionBridge>,
        previous: &Previous,
    ) -> Self {
        let mut options = builder.settings.clone();
        options.bridge = Some(Arc::clone(&bridge));
        let mut templates: Vec<(PathBuf, Arc<dyn PluginTemplate>)> = Vec::new();
        let (set, plugins) = match &builder.parent {
            Some(parent) => {
                let parent = parent.0.current();
                let of_plugin = |plugin: &LoadedPlugin| {
                    Some((plugin.path.clone(), Arc::clone(plugin.template()?)))
                };
                templates.extend(parent.load.plugins.iter().filter_map(of_plugin));
                (parent.load.set.clone(), Vec::new())
            }
            None => {
                let (sources, log) = (builder.sources(), builder.effective_log());
                let loader = crate::load::loader(&builder.isolation, log.as_ref(), options.clone());
                let loader = loader.keep(previous.untouched().cloned());
                crate::load::load(
                    &loader,
                    sources,
                    &builder.isolation,
                    log.as_ref(),
                    &previous.plugins,
                )
            }
        };
        templates.extend(
            builder
                .fakes
                .iter()
                .map(|fake| (fake.path(), Arc::new(fake.clone()) as _)),
        );
        let mut load = Self {
            set,
            plugins,
            bridge,
        };
        if builder.parent.is_some() || !templates.is_empty() {
            load.add_instances(templates, previous, options);
        }
        load
    }

    /// Adds an instance of each template to the plugins, and makes a new set of them all.
    fn add_instances(
        &mut self,
        templates: Vec<(PathBuf, Arc<dyn PluginTemplate>)>,
        previous: &Previous,
        mut options: LoadOptions,
    ) {
        let mut report = self.set.report().clone();
        for (path, template) in templates {
            let untouched = previous
                .untouched()
                .find(|plugin| plugin.path == path)
                .cloned();
            let instance: Result<_, LoadCause> =
                untouched.map_or_else(|| template.instantiate(&options), Ok);
            self.plugins
                .extend(instance.map(Some).unwrap_or_else(|cause| {
                    let failure = PluginLoadError::new(&path, cause);
                    options.warn(&failure.to_string());
                    report.failed.push(failure);
                    previous.at(&path).cloned()
                }));
        }
        let summary = LoadReport::new(&self.plugins, report.failed.clone(), Vec::new());
        (report.loaded, report.clashes) = (summary.loaded, summary.clashes);
        // The problems in the report have been told once, and every session would repeat them.
        options.diagnostics = Arc::new(NullDiagnostics);
        self.set = PluginSet::new(&self.plugins, report, &options);
    }

    /// Those of its plugins that `other` does not have.
    pub(super) fn without(&self, other: &Self) -> Vec<LoadedPlugin> {
        let is_shared = |plugin: &LoadedPlugin| {
            other
                .set
                .plugins()
                .iter()
                .any(|theirs| Arc::ptr_eq(theirs, plugin.plugin()))
        };
        self.plugins
            .iter()
            .filter(|plugin| !is_shared(plugin))
            .cloned()
            .collect()
    }
}
