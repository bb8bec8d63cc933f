//! One load of a host's plugins: from their files, or as new instances of another host's.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rpi_ext_actions::ActionBridge;
use rpi_ext_config::Plan;
use rpi_ext_registry::{
    LoadCause, LoadOptions, LoadReport, LoadedPlugin, PluginLoadError, PluginSet, PluginTemplate,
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
        let (mut options, log) = (builder.settings.clone(), builder.effective_log());
        options.bridge = Some(Arc::clone(&bridge));
        options.log = log.clone().map(|log| Arc::new(log) as _);
        let parent = builder.parent.as_ref().map(|parent| parent.0.current());
        let (set, plugins) = match &parent {
            Some(parent) => (parent.load.set.clone(), Vec::new()),
            None => {
                let (choices, isolation) = (builder.choices.clone(), builder.isolation.clone());
                let loader = crate::load::loader(options.clone(), choices, isolation, log.as_ref());
                let loader = loader.keep(previous.untouched().cloned());
                loader.reload(&builder.sources(), &previous.plugins)
            }
        };
        let mut load = Self {
            set,
            plugins,
            bridge,
        };
        if parent.is_none() && builder.fakes.is_empty() {
            return load;
        }

        let mut report = load.set.report().clone();
        let mut add = |path: &Path, make: &dyn Fn() -> Option<Result<LoadedPlugin, LoadCause>>| {
            let untouched = previous.untouched().find(|it| it.path == path).cloned();
            match untouched.map(Ok).or_else(make) {
                Some(Err(cause)) => {
                    let failure = PluginLoadError::new(path, cause);
                    options.tell(failure.notice());
                    report.failed.push(failure);
                    load.plugins.extend(previous.at(path).cloned());
                }
                instance => load.plugins.extend(instance.and_then(Result::ok)),
            }
        };
        for plugin in parent.iter().flat_map(|parent| &parent.load.plugins) {
            add(&plugin.path, &|| {
                plugin.another(builder.choices.sandbox.as_ref(), &options)
            });
        }
        for fake in &builder.fakes {
            let plan = Plan::in_process(fake.path(), &builder.choices);
            let fake: Arc<dyn PluginTemplate> = Arc::new(fake.clone());
            add(&plan.path, &|| {
                Some(LoadedPlugin::instance_of(&fake, &plan, &options))
            });
        }
        let summary = LoadReport::new(&load.plugins, report.failed.clone(), Vec::new());
        (report.loaded, report.clashes) = (summary.loaded, summary.clashes);
        // The problems in the report have been told once, and every session would repeat them.
        let mut quiet = LoadOptions::default();
        (quiet.bridge, quiet.context) = (options.bridge, options.context);
        load.set = PluginSet::new(&load.plugins, report, &quiet);
        load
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
