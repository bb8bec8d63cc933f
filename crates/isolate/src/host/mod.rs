//! The host's side. Each [`proxy`] asks the [`supervisor`] for a [`link`] to a live [`process`].

mod control;
mod lane;
mod link;
mod output;
mod patience;
mod process;
pub(crate) mod program;
mod proxy;
mod supervisor;

use std::path::Path;
use std::sync::{Arc, Once};

use rpi_ai::Tool;
use rpi_ext_registry::seam::event_tag;
use rpi_ext_registry::{
    ExtensionRegistry, LoadCause, LoadedPlugin, Plugin, PluginSettings, ProviderBackend, Rejection,
};

use crate::Isolation;
use crate::wire::{Item, Named, Offer};
use proxy::{HandlerProxy, Proxy, ToolProxy};
use supervisor::Supervisor;

pub(crate) fn load(
    isolation: &Isolation,
    path: &Path,
    settings: &PluginSettings,
) -> Result<LoadedPlugin, LoadCause> {
    // A worker's clean-ups are its own, so once is enough.
    static AT_EXIT: Once = Once::new();
    AT_EXIT.call_once(rpi_ext_loader::shut_down_at_exit);
    let plugin = Plugin::new(path, settings);
    let supervisor = Supervisor::new(&plugin, isolation)?;
    plugin.add_shutdown_hook(supervisor.clone());
    let _span =
        tracing::info_span!("plugin_call", plugin = plugin.name(), call = "registration").entered();
    let loaded = supervisor.start().and_then(|offer| {
        let registry = stand_ins(&offer, &plugin, &supervisor)?;
        Ok(LoadedPlugin::new(
            plugin.clone(),
            registry,
            offer.rejections,
        ))
    });
    if let (Err(_), Some(actions)) = (&loaded, plugin.actions()) {
        actions.withdraw();
    }
    loaded
}

fn stand_ins(
    offer: &Offer,
    plugin: &Arc<Plugin>,
    supervisor: &Arc<Supervisor>,
) -> Result<ExtensionRegistry, LoadCause> {
    // The worker's registry has accepted all this, so only a corrupted worker is rejected here.
    let garbage = |rejection| LoadCause::Crashed(format!("sent garbage to the host ({rejection})"));
    let mut registry = ExtensionRegistry::new();
    for (index, item) in offer.items.iter().enumerate() {
        let proxy = Proxy::new(supervisor, index, item);
        add(&mut registry, plugin, item, proxy).map_err(garbage)?;
    }
    for json in &offer.declarations {
        let mut wants_stdio = false;
        let declared = registry.declare(json, || {
            wants_stdio = true;
            Ok(())
        });
        declared.map_err(garbage)?;
        if wants_stdio {
            return Err(LoadCause::OwnsStdio);
        }
    }
    Ok(registry)
}

fn add(
    registry: &mut ExtensionRegistry,
    plugin: &Arc<Plugin>,
    item: &Item,
    proxy: Proxy,
) -> Result<(), Rejection> {
    match item.clone() {
        Item::Tool {
            name,
            description,
            parameters,
            prompt,
            wakes,
        } => {
            let tool = Tool {
                name: name.clone(),
                description,
                parameters: serde_json::from_str(&parameters)
                    .map_err(|error| Rejection::Invalid(error.to_string()))?,
                constrained_sampling: None,
            };
            registry.add_tool(plugin, tool, Arc::new(ToolProxy { proxy, wakes }))?;
            registry.set_tool_prompt(&name, prompt)
        }
        Item::Command(Named { name, help }) => {
            registry.add_command(plugin, &name, &help, Arc::new(proxy))
        }
        Item::Flag(Named { name, help }) => registry.add_flag(plugin.name(), &name, &help),
        Item::Shortcut(Named { name, help }) => registry.add_shortcut(plugin.name(), &name, &help),
        Item::Provider {
            id,
            base_url,
            api_style,
            streams,
        } => {
            let backend = if streams {
                ProviderBackend::Streaming(Arc::new(proxy))
            } else {
                ProviderBackend::OneShot(Arc::new(proxy))
            };
            registry.add_provider(plugin, &id, &base_url, &api_style, backend)
        }
        Item::OAuth { manifest } => registry.add_oauth_provider(plugin, &manifest, Arc::new(proxy)),
        Item::Renderer(kind, name) => registry.add_renderer(plugin, kind, &name, Arc::new(proxy)),
        Item::Handler { tag } => {
            let unknown = || Rejection::Invalid(format!("unknown event tag {tag}"));
            let tag = event_tag(tag).ok_or_else(unknown)?;
            registry.add_handler(plugin, tag, Arc::new(HandlerProxy(proxy)))
        }
        Item::ResourcesDiscover => registry.add_resources_discover(plugin, Arc::new(proxy)),
        Item::BeforeAgentStart => registry.add_before_agent_start(plugin, Arc::new(proxy)),
    }
}
