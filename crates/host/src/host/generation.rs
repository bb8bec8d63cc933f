use std::sync::Arc;

use rpi_agent::AgentTool;
use rpi_ai::Provider;
use rpi_ext_actions::ActionBridge;
use rpi_ext_events::ExtensionEmitter;
use rpi_ext_providers::{ExtensionProviderHooks, PluggableProvider};
use rpi_ext_registry::{ExtensionTool, LoadedPlugin, PluginKeepalive, PluginSet};
use rpi_ext_tools::PluginToolAdapter;
use tokio::runtime::Handle;

use super::{ExtensionHostBuilder, finished};

/// One load, and its bridges.
pub(super) struct Generation {
    pub(super) session: PluginSet,
    pub(super) plugins: Vec<LoadedPlugin>,
    pub(super) bridge: Arc<ActionBridge>,
    pub(super) tools: Vec<Arc<dyn AgentTool>>,
    pub(super) providers: Vec<Arc<dyn Provider>>,
    pub(super) emitter: Option<ExtensionEmitter>,
    pub(super) hooks: Option<ExtensionProviderHooks>,
}

impl Generation {
    pub(super) async fn load(
        options: &ExtensionHostBuilder,
        bridge: Arc<ActionBridge>,
        previous: Vec<LoadedPlugin>,
    ) -> Self {
        let options = options.clone();
        let load = move || {
            let mut settings = options.settings.clone();
            settings.bridge = Some(Arc::clone(&bridge));
            let (session, plugins) = crate::load::load(
                options.sources(),
                &options.isolation,
                options.effective_log().as_ref(),
                settings,
                &previous,
            );
            // No keepalive: a long call then holds back the shutdown of its own plugin alone.
            let adapt = |tool: &ExtensionTool| {
                let adapter = PluginToolAdapter::new(
                    tool.tool.clone(),
                    tool.handle(),
                    PluginKeepalive::empty(),
                );
                Arc::new(adapter.with_context(options.context.clone())) as _
            };
            Self {
                tools: session
                    .snapshot()
                    .iter()
                    .flat_map(|s| s.tools())
                    .map(adapt)
                    .collect(),
                providers: PluggableProvider::from_session(&session, Handle::current()),
                emitter: session
                    .snapshot_arc()
                    .map(|s| ExtensionEmitter::new(s, session.keepalive())),
                hooks: ExtensionProviderHooks::from_session(&session),
                session,
                plugins,
                bridge,
            }
        };
        finished(tokio::task::spawn_blocking(load)).await
    }

    pub(super) fn provider(&self, id: &str) -> Option<Arc<dyn Provider>> {
        self.providers
            .iter()
            .find(|provider| provider.id() == id)
            .cloned()
    }

    /// Those of its plugins that `other` does not have.
    pub(super) fn without(&self, other: &Self) -> Vec<LoadedPlugin> {
        let is_shared = |plugin: &LoadedPlugin| {
            other
                .session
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

    pub(super) async fn flush_events(&self) {
        if let Some(emitter) = &self.emitter {
            emitter.flush().await;
        }
    }
}
