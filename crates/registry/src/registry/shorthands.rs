//! One method for each kind of registration, for callers that have the parts at hand.

use std::sync::Arc;

use rpi_ai::Tool;
use rpi_plugin_sdk::EventTag;

use super::{ExtensionRegistry, Rejection};
use crate::seam::{EventHandler, JsonCallback, ToolDriver};
use crate::{
    Descriptor, Plugin, ProviderBackend, RegisteredRendererKind, Target, ToolPromptMetadata,
};

/// These are shorthands for [`register`](Self::register), and fail as it does.
impl ExtensionRegistry {
    /// Adds a tool, whose parameters must be a JSON object.
    pub fn add_tool(
        &mut self,
        plugin: &Arc<Plugin>,
        tool: Tool,
        driver: Arc<dyn ToolDriver>,
    ) -> Result<(), Rejection> {
        let wakes = driver.wakes();
        self.register(
            plugin,
            Descriptor::Tool { tool, wakes },
            Target::Tool(driver),
        )
    }

    /// Replaces what the tool `name` adds to the system prompt.
    pub fn set_tool_prompt(
        &mut self,
        name: &str,
        prompt: ToolPromptMetadata,
    ) -> Result<(), Rejection> {
        let descriptor = Descriptor::ToolPrompt {
            tool: name.into(),
            prompt: prompt.clone(),
        };
        self.record(descriptor, Target::None, |this, _, _| {
            this.accept_tool_prompt(name, &prompt)
        })
    }

    /// Adds a slash command.
    pub fn add_command(
        &mut self,
        plugin: &Arc<Plugin>,
        name: &str,
        description: &str,
        target: Arc<dyn JsonCallback>,
    ) -> Result<(), Rejection> {
        let (name, description) = (name.into(), description.into());
        self.register(
            plugin,
            Descriptor::Command { name, description },
            Target::Json(target),
        )
    }

    /// Adds a command-line flag, named without dashes.
    pub fn add_flag(
        &mut self,
        plugin: &str,
        name: &str,
        description: &str,
    ) -> Result<(), Rejection> {
        let descriptor = Descriptor::Flag {
            name: name.into(),
            description: description.into(),
        };
        self.record(descriptor, Target::None, |this, _, _| {
            this.accept_flag(plugin, name, description)
        })
    }

    /// Adds a key to send `Input` events for.
    pub fn add_shortcut(
        &mut self,
        plugin: &str,
        key: &str,
        description: &str,
    ) -> Result<(), Rejection> {
        let descriptor = Descriptor::Shortcut {
            key: key.into(),
            description: description.into(),
        };
        self.record(descriptor, Target::None, |this, _, _| {
            this.accept_shortcut(plugin, key, description)
        })
    }

    /// [`add_shortcut`](Self::add_shortcut) as `rpi` calls it: `true` means rejected.
    pub fn register_shortcut(&mut self, plugin: String, key: String, description: String) -> bool {
        self.add_shortcut(&plugin, &key, &description).is_err()
    }

    /// Adds a provider. A streaming one takes the place of a one-shot one with the same id.
    pub fn add_provider(
        &mut self,
        plugin: &Arc<Plugin>,
        id: &str,
        base_url: &str,
        api_style: &str,
        backend: ProviderBackend,
    ) -> Result<(), Rejection> {
        let (streams, target) = match backend {
            ProviderBackend::OneShot(target) => (false, Target::Json(target)),
            ProviderBackend::Streaming(target) => (true, Target::Stream(target)),
        };
        let descriptor = Descriptor::Provider {
            id: id.into(),
            base_url: base_url.into(),
            api_style: api_style.into(),
            streams,
        };
        self.register(plugin, descriptor, target)
    }

    /// Adds an OAuth flow, whose manifest needs an `id`.
    pub fn add_oauth_provider(
        &mut self,
        plugin: &Arc<Plugin>,
        manifest_json: &str,
        target: Arc<dyn JsonCallback>,
    ) -> Result<(), Rejection> {
        let manifest = manifest_json.into();
        self.register(
            plugin,
            Descriptor::OAuthProvider { manifest },
            Target::Json(target),
        )
    }

    /// Adds a renderer. Each kind has names of its own.
    pub fn add_renderer(
        &mut self,
        plugin: &Arc<Plugin>,
        kind: RegisteredRendererKind,
        name: &str,
        target: Arc<dyn JsonCallback>,
    ) -> Result<(), Rejection> {
        let name = name.into();
        self.register(
            plugin,
            Descriptor::Renderer { kind, name },
            Target::Json(target),
        )
    }

    /// Adds an event handler.
    pub fn add_handler(
        &mut self,
        plugin: &Arc<Plugin>,
        tag: EventTag,
        target: Arc<dyn EventHandler>,
    ) -> Result<(), Rejection> {
        let tag = tag as u32;
        self.register(plugin, Descriptor::Handler { tag }, Target::Handler(target))
    }

    /// Adds a callback that finds skills, prompts and themes.
    pub fn add_resources_discover(
        &mut self,
        plugin: &Arc<Plugin>,
        target: Arc<dyn JsonCallback>,
    ) -> Result<(), Rejection> {
        self.register(plugin, Descriptor::ResourcesDiscover, Target::Json(target))
    }

    /// Adds a callback that may replace the system prompt.
    pub fn add_before_agent_start(
        &mut self,
        plugin: &Arc<Plugin>,
        target: Arc<dyn JsonCallback>,
    ) -> Result<(), Rejection> {
        self.register(plugin, Descriptor::BeforeAgentStart, Target::Json(target))
    }

    /// Applies a plugin's `declare` to all that it has registered and will register.
    ///
    /// `claim_stdio` is asked if the plugin wants standard input and output.
    pub fn declare(
        &mut self,
        json: &str,
        claim_stdio: impl FnOnce() -> Result<(), String>,
    ) -> Result<(), Rejection> {
        let descriptor = Descriptor::Declaration { json: json.into() };
        self.record(descriptor, Target::None, |this, _, _| {
            this.accept_declaration(json, claim_stdio)
        })
    }

    /// [`declare`](Self::declare) as `rpi` calls it: `true` means accepted.
    pub fn apply_declaration_json(&mut self, json: &str) -> bool {
        self.declare(json, || Ok(())).is_ok()
    }
}
