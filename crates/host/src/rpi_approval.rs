//! Makes `rpi` ask this host about each tool call.
//!
//! `rpi` 0.16 asks only if its first set of plugins has a `ToolCall` handler. But the plugin with
//! that handler may be the required one that failed to load, or may first come with a reload. So for
//! a user who has saved settings, every set gets a handler of the host's own.

use std::sync::{Arc, OnceLock};

use rpi_ext_loader::SavedSettings;
use rpi_ext_registry::seam::{Event, EventHandler, Fault, PatchSink};
use rpi_ext_registry::{ExtensionRegistry, LoadOptions, Plugin, PluginSet, Requirements};
use rpi_plugin_sdk::{EVENT_HANDLER_CONTINUE, EventTag};
use tokio_util::sync::CancellationToken;

const NEEDS_RESTART: &str = "restart rpi: until then no plugin is asked to approve tool calls, \
                             and none is required, because that was so when it started";

/// The requirements are checked before any handler is called, so this one has nothing left to do.
struct Allow;

impl EventHandler for Allow {
    fn handle(&self, _: &Event, _: Option<PatchSink>, _: &CancellationToken) -> Result<i32, Fault> {
        Ok(EVENT_HANDLER_CONTINUE)
    }
}

/// Gives `set` a `ToolCall` handler, if the user has saved settings and it has none.
pub(crate) fn ensure_handler(set: PluginSet, settings: &SavedSettings) -> PluginSet {
    let has_settings = settings.error().is_some() || settings.path().exists();
    if !has_settings || has_handler(&set) {
        return set;
    }
    let (owner, mut own) = (
        Plugin::new(settings.path(), &LoadOptions::default()),
        ExtensionRegistry::new(),
    );
    (own.add_handler(&owner, EventTag::ToolCall, Arc::new(Allow)))
        .expect("an empty registry takes a handler");
    set.with_host_registrations(&own)
}

/// A warning, if `set` needs approvals and the first set of this process led `rpi` not to ask.
pub(crate) fn warning_for(set: &PluginSet) -> Option<&'static str> {
    static IS_ASKED: OnceLock<bool> = OnceLock::new();
    let is_asked = *IS_ASKED.get_or_init(|| has_handler(set));
    let handlers = set.snapshot().map(|it| it.handlers_for(EventTag::ToolCall));
    let is_of_a_plugin = |owner| set.plugins().iter().any(|it| Arc::ptr_eq(it, owner));
    let needs_asking = set.report().requirements != Requirements::default()
        || (handlers.into_iter().flatten()).any(|it| is_of_a_plugin(it.site().plugin()));
    (needs_asking && !is_asked).then_some(NEEDS_RESTART)
}

fn has_handler(set: &PluginSet) -> bool {
    let snapshot = set.snapshot();
    snapshot.is_some_and(|it| !it.handlers_for(EventTag::ToolCall).is_empty())
}
