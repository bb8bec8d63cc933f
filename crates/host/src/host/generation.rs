//! A load of plugins together with the adapters through which one agent uses them.

use std::sync::Arc;

use rpi_agent::AgentTool;
use rpi_ai::Provider;
use rpi_ext_actions::ActionBridge;
use rpi_ext_events::ExtensionEmitter;
use rpi_ext_providers::{ExtensionProviderHooks, PluggableProvider};
use rpi_ext_registry::{ExtensionTool, PluginKeepalive, PluginSet};
use rpi_ext_tools::PluginToolAdapter;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::load::{Load, Previous};
use super::{ExtensionHostBuilder, finished};

/// What a host uses from one load or reload until the next.
pub(super) struct Generation {
    pub(super) load: Load,
    pub(super) adapters: Adapters,
    /// Fires once the plugins may be called. After a reload, that is when they have had
    /// `SessionStart`.
    pub(super) ready: CancellationToken,
}

/// The state that belongs to one agent: its tool context, its event queue and its prompt caches.
pub(super) struct Adapters {
    pub(super) tools: Vec<Arc<dyn AgentTool>>,
    pub(super) providers: Vec<Arc<dyn Provider>>,
    pub(super) emitter: Option<ExtensionEmitter>,
    pub(super) hooks: Option<ExtensionProviderHooks>,
}

impl Generation {
    pub(super) async fn load(
        builder: &ExtensionHostBuilder,
        bridge: Arc<ActionBridge>,
        previous: Previous,
    ) -> Self {
        let (builder, caller) = (builder.clone(), Span::current());
        let load = move || {
            let load = caller.in_scope(|| Load::new(&builder, bridge, &previous));
            Self {
                adapters: Adapters::new(&load.set, &builder),
                load,
                ready: CancellationToken::new(),
            }
        };
        finished(tokio::task::spawn_blocking(load)).await
    }
}

impl Adapters {
    fn new(set: &PluginSet, builder: &ExtensionHostBuilder) -> Self {
        // A tool does not keep the whole set alive, so a long call holds back the shutdown of its
        // own plugin alone.
        let adapt = |tool: &ExtensionTool| {
            let adapter =
                PluginToolAdapter::new(tool.tool.clone(), tool.handle(), PluginKeepalive::empty());
            Arc::new(
                adapter
                    .before_transforms(set)
                    .with_context(builder.context.clone()),
            ) as _
        };
        let mut emitter = set
            .snapshot_arc()
            .map(|snapshot| ExtensionEmitter::new(snapshot, set.keepalive()));
        let mut hooks = ExtensionProviderHooks::from_session(set);
        // An agent session knows where its prompts and runs begin and end, so nothing is guessed.
        if let Some(count) = builder.count_queued_messages.clone() {
            emitter = emitter.map(|emitter| emitter.for_session(move || count()));
            hooks = hooks.map(ExtensionProviderHooks::requests_only);
        }
        Self {
            tools: set
                .snapshot()
                .iter()
                .flat_map(|snapshot| snapshot.tools())
                .map(adapt)
                .collect(),
            providers: PluggableProvider::from_session(set, Handle::current()),
            emitter,
            hooks,
        }
    }

    pub(super) fn provider(&self, id: &str) -> Option<Arc<dyn Provider>> {
        self.providers
            .iter()
            .find(|provider| provider.id() == id)
            .cloned()
    }
}
