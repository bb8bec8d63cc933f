use std::collections::HashMap;
use std::sync::Arc;

use rpi_ai::Tool;
use rpi_plugin_sdk::EventTag;
use serde_json::{Map, Value};

use crate::declaration::Declaration;
use crate::keyed::Keyed;
use crate::seam::{EventHandler, JsonCallback, ToolDriver};
use crate::{
    CallSite, Callback, ExtensionTool, Plugin, PluginToolHandle, ProviderBackend, ProviderCallback,
    ProviderManifest, RegisteredCommand, RegisteredFlag, RegisteredHandler,
    RegisteredOAuthProvider, RegisteredProvider, RegisteredRenderer, RegisteredRendererKind,
    RegisteredShortcut, Registration, RegistrationKind as Kind, RegistrySnapshot,
    StreamingCallback, ToolPromptMetadata,
};

/// How many registrations and declarations one plugin may make.
pub const MAX_REGISTRATIONS: usize = 10_000;

const DEFAULT_PRIORITY: i32 = 100;

/// Why a registration was not taken.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Rejection {
    /// The name is taken, and the earlier registration stays.
    #[error("{0} is registered twice; the first one stays")]
    Duplicate(Registration),
    /// Prompt metadata came for a tool that the plugin has not registered.
    #[error("there is no tool `{0}`; register the tool before its prompt")]
    UnknownTool(String),
    /// The registration is malformed.
    #[error("{0}")]
    Invalid(String),
    /// The plugin is past [`MAX_REGISTRATIONS`].
    #[error("a plugin may register at most {MAX_REGISTRATIONS} things")]
    TooMany,
}

/// What one plugin has registered, or several merged. The first to take a name keeps it.
#[derive(Debug, Clone, Default)]
pub struct ExtensionRegistry {
    pub(crate) tools: Keyed<ExtensionTool>,
    pub(crate) commands: Keyed<RegisteredCommand>,
    pub(crate) flags: Keyed<RegisteredFlag>,
    pub(crate) shortcuts: Keyed<RegisteredShortcut>,
    pub(crate) providers: Keyed<RegisteredProvider>,
    pub(crate) oauth_providers: Keyed<RegisteredOAuthProvider>,
    pub(crate) renderers: Keyed<RegisteredRenderer>,
    pub(crate) handlers: Vec<RegisteredHandler>,
    pub(crate) resources_discover: Vec<Callback>,
    pub(crate) before_agent_start: Vec<Callback>,
    pub(crate) owns_stdio: bool,
    inventory: Vec<Registration>,
    declarations: Vec<String>,
    priority: Option<i32>,
    skips_handlers: bool,
    manifests: HashMap<String, ProviderManifest>,
}

/// Every `add_*` method fails with a [`Rejection`] and then changes nothing.
impl ExtensionRegistry {
    /// An empty registry.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tool, whose parameters must be a JSON object.
    pub fn add_tool(
        &mut self,
        plugin: &Arc<Plugin>,
        tool: Tool,
        driver: Arc<dyn ToolDriver>,
    ) -> Result<(), Rejection> {
        let name = tool.name.clone();
        if name.trim().is_empty() {
            return Err(Rejection::Invalid("a tool has a blank name".into()));
        }
        if !tool.parameters.as_value().is_object() {
            let why = format!("the parameters of the tool `{name}` are not a JSON object");
            return Err(Rejection::Invalid(why));
        }
        self.add(Kind::Tool, &name, |this, what| {
            let site = CallSite::new(plugin, what);
            let record = ExtensionTool {
                tool,
                prompt: ToolPromptMetadata::default(),
                handle: PluginToolHandle { site, driver },
            };
            this.tools.insert(&name, record)
        })
    }

    /// Replaces what the tool `name` adds to the system prompt.
    pub fn set_tool_prompt(
        &mut self,
        name: &str,
        prompt: ToolPromptMetadata,
    ) -> Result<(), Rejection> {
        let tool = self.tools.get_mut(name);
        let tool = tool.ok_or_else(|| Rejection::UnknownTool(name.to_owned()))?;
        tool.prompt = prompt.normalized();
        Ok(())
    }

    /// Adds a slash command.
    pub fn add_command(
        &mut self,
        plugin: &Arc<Plugin>,
        name: &str,
        description: &str,
        target: Arc<dyn JsonCallback>,
    ) -> Result<(), Rejection> {
        self.add(Kind::Command, name, |this, what| {
            let callback = Callback::new(plugin, what, target);
            let record = RegisteredCommand::new(name, description, callback);
            this.commands.insert(name, record)
        })
    }

    /// Adds a command-line flag, named without dashes.
    pub fn add_flag(
        &mut self,
        plugin: &str,
        name: &str,
        description: &str,
    ) -> Result<(), Rejection> {
        if name.trim().is_empty() || name.starts_with('-') || name.contains(['=', ' ']) {
            return Err(Rejection::Invalid(format!(
                "the flag `{name}` needs a name without leading dashes, `=` or spaces"
            )));
        }
        let record = RegisteredFlag {
            plugin: plugin.to_owned(),
            name: name.to_owned(),
            description: description.to_owned(),
        };
        self.add(Kind::Flag, name, |this, _| this.flags.insert(name, record))
    }

    /// Adds a key to send `Input` events for.
    pub fn add_shortcut(
        &mut self,
        plugin: &str,
        key: &str,
        description: &str,
    ) -> Result<(), Rejection> {
        let record = RegisteredShortcut {
            plugin: plugin.to_owned(),
            key: key.to_owned(),
            description: description.to_owned(),
        };
        self.add(Kind::Shortcut, key, |this, _| {
            this.shortcuts.insert(key, record)
        })
    }

    /// [`add_shortcut`](Self::add_shortcut) as `rpi` calls it: `true` means rejected.
    pub fn register_shortcut(&mut self, plugin: String, key: String, description: String) -> bool {
        self.add_shortcut(&plugin, &key, &description).is_err()
    }

    /// Adds a provider. A streaming one takes the place of a one-shot one with its id.
    pub fn add_provider(
        &mut self,
        plugin: &Arc<Plugin>,
        id: &str,
        base_url: &str,
        api_style: &str,
        backend: ProviderBackend,
    ) -> Result<(), Rejection> {
        let what = Registration::new(Kind::Provider, id).to_string();
        let streams = matches!(backend, ProviderBackend::Streaming(_));
        let record = RegisteredProvider {
            provider_id: id.to_owned(),
            base_url: base_url.to_owned(),
            api_style: api_style.to_owned(),
            manifest: self.manifests.get(id).cloned(),
            callback: match backend {
                ProviderBackend::OneShot(target) => {
                    ProviderCallback::OneShot(Callback::new(plugin, what, target))
                }
                ProviderBackend::Streaming(target) => {
                    let site = CallSite::new(plugin, what);
                    ProviderCallback::Streaming(StreamingCallback { site, target })
                }
            },
        };
        if let Some(earlier) = self.providers.get_mut(id) {
            // Offering both kinds is how a plugin serves hosts that cannot stream.
            match (&earlier.callback, streams) {
                (ProviderCallback::OneShot(_), true) => {
                    *earlier = record;
                    return Ok(());
                }
                (ProviderCallback::Streaming(_), false) => return Ok(()),
                _ => {}
            }
        }
        self.add(Kind::Provider, id, |this, _| {
            this.providers.insert(id, record)
        })
    }

    /// Adds an OAuth flow, whose manifest needs an `id`.
    pub fn add_oauth_provider(
        &mut self,
        plugin: &Arc<Plugin>,
        manifest_json: &str,
        target: Arc<dyn JsonCallback>,
    ) -> Result<(), Rejection> {
        let mut manifest: Map<String, Value> = serde_json::from_str(manifest_json)
            .map_err(|error| Rejection::Invalid(format!("bad OAuth manifest: {error}")))?;
        let id = match manifest.shift_remove("id") {
            Some(Value::String(id)) if !id.trim().is_empty() => id,
            _ => return Err(Rejection::Invalid("an OAuth manifest has no `id`".into())),
        };
        self.add(Kind::OAuthProvider, &id, |this, what| {
            let record = RegisteredOAuthProvider {
                id: id.clone(),
                manifest,
                callback: Callback::new(plugin, what, target),
            };
            this.oauth_providers.insert(&id, record)
        })
    }

    /// Adds a renderer. Each kind has names of its own.
    pub fn add_renderer(
        &mut self,
        plugin: &Arc<Plugin>,
        kind: RegisteredRendererKind,
        name: &str,
        target: Arc<dyn JsonCallback>,
    ) -> Result<(), Rejection> {
        self.add(kind.into(), name, |this, what| {
            let callback = Callback::new(plugin, what.clone(), target);
            let record = RegisteredRenderer::new(kind, name, callback);
            this.renderers.insert(&what, record)
        })
    }

    /// Adds an event handler.
    pub fn add_handler(
        &mut self,
        plugin: &Arc<Plugin>,
        tag: EventTag,
        target: Arc<dyn EventHandler>,
    ) -> Result<(), Rejection> {
        self.add(Kind::Handler, &format!("{tag:?}"), |this, what| {
            this.handlers.push(RegisteredHandler {
                tag,
                priority: this.priority.unwrap_or(DEFAULT_PRIORITY),
                runs_here: !this.skips_handlers,
                site: CallSite::new(plugin, what),
                target,
            });
            true
        })
    }

    /// Adds a callback that finds skills, prompts and themes.
    pub fn add_resources_discover(
        &mut self,
        plugin: &Arc<Plugin>,
        target: Arc<dyn JsonCallback>,
    ) -> Result<(), Rejection> {
        self.add(Kind::Hook, "resources_discover", |this, what| {
            this.resources_discover
                .push(Callback::new(plugin, what, target));
            true
        })
    }

    /// Adds a callback that may replace the system prompt.
    pub fn add_before_agent_start(
        &mut self,
        plugin: &Arc<Plugin>,
        target: Arc<dyn JsonCallback>,
    ) -> Result<(), Rejection> {
        self.add(Kind::Hook, "before_agent_start", |this, what| {
            this.before_agent_start
                .push(Callback::new(plugin, what, target));
            true
        })
    }

    /// Applies a plugin's `declare` to all that it has registered and will register.
    ///
    /// `claim_stdio` is asked if the plugin wants standard input and output.
    pub fn declare(
        &mut self,
        json: &str,
        claim_stdio: impl FnOnce() -> Result<(), String>,
    ) -> Result<(), Rejection> {
        self.check_room()?;
        let invalid = |why| Rejection::Invalid(format!("bad declaration: {why}"));
        let declared = Declaration::parse(json).map_err(invalid)?;
        if declared.owns_stdio {
            claim_stdio().map_err(Rejection::Invalid)?;
            self.owns_stdio = true;
        }
        self.declarations.push(json.to_owned());
        self.priority = declared.priority.or(self.priority);
        self.skips_handlers = declared.runs_here.map_or(self.skips_handlers, |runs| !runs);
        for handler in &mut self.handlers {
            handler.priority = self.priority.unwrap_or(DEFAULT_PRIORITY);
            handler.runs_here = !self.skips_handlers;
        }
        for manifest in declared.manifests {
            if let Some(provider) = self.providers.get_mut(&manifest.id) {
                provider.manifest = Some(manifest.clone());
            }
            self.manifests.insert(manifest.id.clone(), manifest);
        }
        Ok(())
    }

    /// [`declare`](Self::declare) as `rpi` calls it: `true` means accepted.
    pub fn apply_declaration_json(&mut self, json: &str) -> bool {
        self.declare(json, || Ok(())).is_ok()
    }

    /// The declarations that were accepted, in order.
    pub fn declarations(&self) -> &[String] {
        &self.declarations
    }

    /// The registrations that were accepted, in order.
    pub fn inventory(&self) -> &[Registration] {
        &self.inventory
    }

    /// A fixed view for the bridges, with an active flag of its own.
    pub fn snapshot(&self) -> RegistrySnapshot {
        RegistrySnapshot::new(self.clone())
    }

    /// Appends what a later plugin registered, but for names that are taken.
    pub(crate) fn absorb(&mut self, later: &Self) {
        self.tools.absorb(&later.tools);
        self.commands.absorb(&later.commands);
        self.flags.absorb(&later.flags);
        self.shortcuts.absorb(&later.shortcuts);
        self.providers.absorb(&later.providers);
        self.oauth_providers.absorb(&later.oauth_providers);
        self.renderers.absorb(&later.renderers);
        self.handlers.extend_from_slice(&later.handlers);
        self.resources_discover
            .extend_from_slice(&later.resources_discover);
        self.before_agent_start
            .extend_from_slice(&later.before_agent_start);
        self.inventory.extend_from_slice(&later.inventory);
        self.owns_stdio |= later.owns_stdio;
    }

    /// `insert` gets the registration's description, and tells whether its name was free.
    fn add(
        &mut self,
        kind: Kind,
        name: &str,
        insert: impl FnOnce(&mut Self, String) -> bool,
    ) -> Result<(), Rejection> {
        self.check_room()?;
        let registration = Registration::new(kind, name);
        if !insert(self, registration.to_string()) {
            return Err(Rejection::Duplicate(registration));
        }
        self.inventory.push(registration);
        Ok(())
    }

    fn check_room(&self) -> Result<(), Rejection> {
        let has_room = self.inventory.len() + self.declarations.len() < MAX_REGISTRATIONS;
        has_room.then_some(()).ok_or(Rejection::TooMany)
    }
}
