//! The plugin's registrations by number, as the host names them.

use std::collections::HashMap;
use std::sync::Arc;

use rpi_ext_registry::seam::EVENT_TAGS;
use rpi_ext_registry::{
    Callback, LoadedPlugin, Plugin, PluginToolHandle, ProviderCallback, RegisteredHandler,
    Registration, RegistrationKind as Kind, RegistrySnapshot, StreamingCallback,
};
use rpi_plugin_sdk::EventTag;
use serde_json::Value;

use crate::wire::{Item, Named, Offer};

pub(super) struct Catalog {
    pub(super) plugin: Arc<Plugin>,
    pub(super) targets: Vec<Target>,
}

pub(super) enum Target {
    /// Flags and shortcuts are never called.
    None,
    Tool(PluginToolHandle),
    Json(Callback),
    Stream(StreamingCallback),
    Handler(EventTag, RegisteredHandler),
}

impl Catalog {
    pub(super) fn of(loaded: &LoadedPlugin) -> (Self, Offer) {
        let snapshot = loaded.registry.snapshot();
        let (mut of_kind, mut of_name) = (HashMap::new(), HashMap::new());
        let entry = |registration: &'_ Registration| {
            let kind = is_renderer(registration.kind).then_some(Kind::EntryRenderer);
            let place = count(
                of_kind
                    .entry(kind.unwrap_or(registration.kind))
                    .or_default(),
            );
            let repeat = count(of_name.entry(registration.clone()).or_default());
            describe(&snapshot, registration, place, repeat)
        };
        let (items, targets) = loaded.registry.inventory().iter().filter_map(entry).unzip();
        let offer = Offer {
            items,
            declarations: loaded.registry.declarations().to_vec(),
            rejections: loaded.rejections.clone(),
        };
        (
            Self {
                plugin: Arc::clone(loaded.plugin()),
                targets,
            },
            offer,
        )
    }
}

fn count(counter: &mut usize) -> usize {
    std::mem::replace(counter, *counter + 1)
}

/// The snapshot keeps these in one list.
fn is_renderer(kind: Kind) -> bool {
    matches!(
        kind,
        Kind::MessageRenderer | Kind::MarkdownTransformer | Kind::EntryRenderer
    )
}

/// `place` counts the earlier registrations of its kind, `repeat` those of its name too.
fn describe(
    snapshot: &RegistrySnapshot,
    Registration { kind, name, .. }: &Registration,
    place: usize,
    repeat: usize,
) -> Option<(Item, Target)> {
    let named = |help: &str| Named {
        name: name.clone(),
        help: help.to_owned(),
    };
    let json = |callback: &Callback| Target::Json(callback.clone());
    Some(match kind {
        Kind::Tool => {
            let tool = &snapshot.tools()[place];
            let item = Item::Tool {
                name: name.clone(),
                description: tool.tool.description.clone(),
                parameters: tool.tool.parameters.as_value().to_string(),
                prompt: tool.prompt.clone(),
                wakes: tool.handle().wakes(),
            };
            (item, Target::Tool(tool.handle()))
        }
        Kind::Command => {
            let command = &snapshot.commands()[place];
            (
                Item::Command(named(&command.description)),
                json(command.callback()),
            )
        }
        Kind::Flag => (
            Item::Flag(named(&snapshot.flags()[place].description)),
            Target::None,
        ),
        Kind::Shortcut => (
            Item::Shortcut(named(&snapshot.shortcuts()[place].description)),
            Target::None,
        ),
        Kind::Provider => {
            let provider = &snapshot.providers()[place];
            let target = match provider.callback() {
                ProviderCallback::OneShot(callback) => json(callback),
                ProviderCallback::Streaming(callback) => Target::Stream(callback.clone()),
            };
            let item = Item::Provider {
                id: name.clone(),
                base_url: provider.base_url.clone(),
                api_style: provider.api_style.clone(),
                streams: matches!(target, Target::Stream(_)),
            };
            (item, target)
        }
        Kind::OAuthProvider => {
            let flow = &snapshot.oauth_providers()[place];
            let mut manifest = Value::from(flow.manifest.clone());
            manifest["id"] = name.as_str().into();
            (
                Item::OAuth {
                    manifest: manifest.to_string(),
                },
                json(&flow.callback),
            )
        }
        Kind::Handler => {
            let tag = EVENT_TAGS
                .into_iter()
                .find(|tag| format!("{tag:?}") == *name)?;
            let handler = snapshot.handlers_for(tag)[repeat].clone();
            (
                Item::Handler { tag: tag as u32 },
                Target::Handler(tag, handler),
            )
        }
        Kind::Hook if name == "resources_discover" => (
            Item::ResourcesDiscover,
            json(&snapshot.resources_discover()[repeat]),
        ),
        Kind::Hook => (
            Item::BeforeAgentStart,
            json(&snapshot.before_agent_start()[repeat]),
        ),
        _ => {
            let renderer = snapshot
                .renderers()
                .get(place)
                .filter(|_| is_renderer(*kind))?;
            (
                Item::Renderer(renderer.kind, name.clone()),
                json(renderer.callback()),
            )
        }
    })
}
