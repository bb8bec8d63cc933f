//! Checks each registration, and turns it into the record that the bridges read.

use std::sync::Arc;

use rpi_ai::{Schema, Tool};
use rpi_ext_actions::{drawable, make_drawable};
use serde_json::{Map, Value};

use super::{ExtensionRegistry, MAX_REGISTRATIONS, Rejection};
use crate::declaration::Declaration;
use crate::seam::{EventHandler, JsonCallback, ToolDriver};
use crate::{
    CallSite, Callback, Descriptor, EventKind, ExtensionTool, Plugin, PluginToolHandle,
    ProviderCallback, RegisteredCommand, RegisteredFlag, RegisteredHandler,
    RegisteredOAuthProvider, RegisteredProvider, RegisteredRenderer, RegisteredShortcut,
    Registration, RegistrationKind as Kind, StreamingCallback, Target, ToolPromptMetadata,
    normalise,
};

const DEFAULT_PRIORITY: i32 = 100;
/// A tool's description and schema are sent with every request, and must leave room for the rest.
const MAX_TOOL_BYTES: usize = 256 << 10;

impl ExtensionRegistry {
    /// Adds one registration of `plugin`, whose calls go to `target`.
    ///
    /// A declaration that asks for standard input and output is not checked against other plugins;
    /// [`declare`](Self::declare) does that.
    ///
    /// # Errors
    /// If it is malformed, or its name is taken. Nothing has changed then.
    pub fn register(
        &mut self,
        plugin: &Arc<Plugin>,
        descriptor: Descriptor,
        target: Target,
    ) -> Result<(), Rejection> {
        self.record(descriptor, target, |this, descriptor, target| {
            this.accept(plugin, descriptor, target)
        })
    }

    /// Applies a plugin's `declare` to all that it has registered and will register.
    ///
    /// # Errors
    /// If it is malformed, or asks for standard input and output and `claim_stdio` refuses.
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

    /// [`declare`](Self::declare) as `rpi`'s tests call it: `true` means accepted.
    pub fn apply_declaration_json(&mut self, json: &str) -> bool {
        self.declare(json, || Ok(())).is_ok()
    }

    /// Adds a shortcut as `rpi`'s tests do: `true` means rejected.
    pub fn register_shortcut(&mut self, plugin: String, key: String, description: String) -> bool {
        self.accept_shortcut(&plugin, &key, &description).is_err()
    }

    /// Runs `accept`, and adds the registration to the list of entries if that succeeds.
    fn record(
        &mut self,
        descriptor: Descriptor,
        target: Target,
        accept: impl FnOnce(&mut Self, &Descriptor, Target) -> Result<(), Rejection>,
    ) -> Result<(), Rejection> {
        // A tool's prompt is an entry too, so each registration may need two.
        if self.inventory.len() + self.declarations.len() >= MAX_REGISTRATIONS
            || self.entries.len() >= 2 * MAX_REGISTRATIONS
        {
            return Err(Rejection::TooMany);
        }
        accept(self, &descriptor, target.clone())?;
        self.entries.push((descriptor, target));
        Ok(())
    }

    fn accept(
        &mut self,
        plugin: &Arc<Plugin>,
        descriptor: &Descriptor,
        target: Target,
    ) -> Result<(), Rejection> {
        let mismatch =
            || Rejection::Invalid("a registration has the wrong kind of callback".into());
        let json = |what: String| match &target {
            Target::Json(target) => Ok(Callback::new(plugin, what, Arc::clone(target))),
            _ => Err(mismatch()),
        };
        match descriptor {
            Descriptor::Tool { tool, .. } => match target {
                Target::Tool(driver) => self.accept_tool(plugin, tool, driver),
                _ => Err(mismatch()),
            },
            Descriptor::ToolPrompt { tool, prompt } => self.accept_tool_prompt(tool, prompt),
            Descriptor::Command { name, description } => {
                let (name, description) = (&*drawable(name), &*drawable(description));
                self.add(Kind::Command, name, |this, what| {
                    let record = RegisteredCommand::new(name, description, json(what)?);
                    Ok(this.commands.insert(name.trim_start_matches('/'), record))
                })
            }
            Descriptor::Flag { name, description } => {
                self.accept_flag(plugin.name(), name, description)
            }
            Descriptor::Shortcut { key, description } => {
                self.accept_shortcut(plugin.name(), key, description)
            }
            Descriptor::Provider {
                id,
                base_url,
                api_style,
                ..
            } => {
                let what = Registration::new(Kind::Provider, id).to_string();
                let callback = match &target {
                    Target::Stream(target) => ProviderCallback::Streaming(StreamingCallback {
                        site: CallSite::new(plugin, what),
                        target: Arc::clone(target),
                    }),
                    _ => ProviderCallback::OneShot(json(what)?),
                };
                self.accept_provider(RegisteredProvider {
                    provider_id: id.clone(),
                    base_url: base_url.clone(),
                    api_style: api_style.clone(),
                    manifest: self.manifests.get(id).cloned(),
                    callback,
                })
            }
            Descriptor::OAuthProvider { manifest } => match target {
                Target::Json(target) => self.accept_oauth_provider(plugin, manifest, target),
                _ => Err(mismatch()),
            },
            Descriptor::Renderer { kind, name } => self.add((*kind).into(), name, |this, what| {
                // The description includes the kind, so each kind has names of its own.
                let record = RegisteredRenderer::new(*kind, name, json(what.clone())?);
                Ok(this.renderers.insert(&what, record))
            }),
            Descriptor::Handler { tag } => match target {
                Target::Handler(target) => self.accept_handler(plugin, *tag, target),
                _ => Err(mismatch()),
            },
            Descriptor::ResourcesDiscover => {
                self.add(Kind::Hook, "resources_discover", |this, what| {
                    this.resources_discover.push(json(what)?);
                    Ok(true)
                })
            }
            Descriptor::BeforeAgentStart => {
                self.add(Kind::Hook, "before_agent_start", |this, what| {
                    this.before_agent_start.push(json(what)?);
                    Ok(true)
                })
            }
            Descriptor::ResultTransform => self.add(Kind::Hook, "tool_result", |this, what| {
                this.result_transforms.push(json(what)?);
                Ok(true)
            }),
            Descriptor::Autocomplete => self.add(Kind::Hook, "autocomplete", |this, what| {
                this.completers.add_for_any_text(json(what)?);
                Ok(true)
            }),
            Descriptor::CommandCompletions { command } => {
                let command = command.trim_start_matches('/');
                if self.commands.get(command).is_none() {
                    return Err(Rejection::UnknownCommand(command.to_owned()));
                }
                let name = format!("completions for /{command}");
                self.add(Kind::Hook, &name, |this, what| {
                    this.completers.set_for_command(command, json(what)?);
                    Ok(true)
                })
            }
            Descriptor::ArgumentSuggester { command } => {
                let name = format!("suggestions for /{}", command.trim_start_matches('/'));
                self.add(Kind::Hook, &name, |this, what| {
                    this.completers.set_suggester(command, json(what)?);
                    Ok(true)
                })
            }
            Descriptor::Declaration { json } => self.accept_declaration(json, || Ok(())),
        }
    }

    fn accept_tool(
        &mut self,
        plugin: &Arc<Plugin>,
        tool: &Tool,
        driver: Arc<dyn ToolDriver>,
    ) -> Result<(), Rejection> {
        let name = &tool.name;
        if name.trim().is_empty() {
            return Err(Rejection::Invalid("a tool has a blank name".into()));
        }
        if !tool.parameters.as_value().is_object() {
            let why = format!("the parameters of the tool `{name}` are not a JSON object");
            return Err(Rejection::Invalid(why));
        }
        if tool.description.len() + tool.parameters.as_value().to_string().len() > MAX_TOOL_BYTES {
            return Err(Rejection::Invalid(format!(
                "the description and schema of the tool `{name}` exceed {MAX_TOOL_BYTES} bytes"
            )));
        }
        let offered = normalise::tool_name(name);
        self.add(Kind::Tool, &offered, |this, what| {
            let (parameters, arguments) =
                normalise::parameters(&offered, tool.parameters.as_value());
            let record = ExtensionTool {
                tool: Tool {
                    name: offered.to_string(),
                    description: tool.description.clone(),
                    parameters: Schema(parameters),
                    constrained_sampling: tool.constrained_sampling.clone(),
                },
                prompt: ToolPromptMetadata::default(),
                registered: Arc::new(tool.clone()),
                handle: PluginToolHandle {
                    site: CallSite::new(plugin, what),
                    driver,
                    arguments: Arc::new(arguments),
                },
            };
            Ok(this.tools.insert(&offered, record))
        })
    }

    fn accept_tool_prompt(
        &mut self,
        name: &str,
        prompt: &ToolPromptMetadata,
    ) -> Result<(), Rejection> {
        let tool = self.tools.get_mut(&normalise::tool_name(name));
        let tool = tool.ok_or_else(|| Rejection::UnknownTool(name.to_owned()))?;
        tool.prompt = prompt.clone().normalized();
        Ok(())
    }

    fn accept_flag(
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
        let name = &*drawable(name);
        let record = RegisteredFlag {
            plugin: plugin.to_owned(),
            name: name.to_owned(),
            description: drawable(description).into_owned(),
        };
        self.add(Kind::Flag, name, |this, _| {
            Ok(this.flags.insert(name, record))
        })
    }

    fn accept_shortcut(
        &mut self,
        plugin: &str,
        key: &str,
        description: &str,
    ) -> Result<(), Rejection> {
        let record = RegisteredShortcut {
            plugin: plugin.to_owned(),
            key: key.to_owned(),
            description: drawable(description).into_owned(),
        };
        self.add(Kind::Shortcut, key, |this, _| {
            Ok(this.shortcuts.insert(key, record))
        })
    }

    /// A plugin may offer one id both ways, to serve hosts that cannot stream. Streaming wins.
    fn accept_provider(&mut self, record: RegisteredProvider) -> Result<(), Rejection> {
        use ProviderCallback::{OneShot, Streaming};
        let id = record.provider_id.clone();
        if let Some(earlier) = self.providers.get_mut(&id) {
            match (&earlier.callback, &record.callback) {
                (OneShot(_), Streaming(_)) => {
                    *earlier = record;
                    return Ok(());
                }
                (Streaming(_), OneShot(_)) => return Ok(()),
                _ => {}
            }
        }
        self.add(Kind::Provider, &id, |this, _| {
            Ok(this.providers.insert(&id, record))
        })
    }

    fn accept_oauth_provider(
        &mut self,
        plugin: &Arc<Plugin>,
        manifest: &str,
        target: Arc<dyn JsonCallback>,
    ) -> Result<(), Rejection> {
        let mut manifest: Map<String, Value> = serde_json::from_str(manifest)
            .map_err(|error| Rejection::Invalid(format!("bad OAuth manifest: {error}")))?;
        let id = match manifest.shift_remove("id") {
            Some(Value::String(id)) if !id.trim().is_empty() => id,
            _ => return Err(Rejection::Invalid("an OAuth manifest has no `id`".into())),
        };
        manifest
            .values_mut()
            .for_each(|value| _ = make_drawable(value));
        self.add(Kind::OAuthProvider, &id, |this, what| {
            let record = RegisteredOAuthProvider {
                id: id.clone(),
                manifest,
                callback: Callback::new(plugin, what, target),
            };
            Ok(this.oauth_providers.insert(&id, record))
        })
    }

    fn accept_handler(
        &mut self,
        plugin: &Arc<Plugin>,
        tag: u32,
        target: Arc<dyn EventHandler>,
    ) -> Result<(), Rejection> {
        let unknown = || Rejection::Invalid(format!("this host knows no event tag {tag}"));
        let kind = EventKind::from_number(tag).ok_or_else(unknown)?;
        self.add(Kind::Handler, &kind.to_string(), |this, what| {
            this.handlers.push(RegisteredHandler {
                kind,
                priority: this.priority.unwrap_or(DEFAULT_PRIORITY),
                runs_here: !this.skips_handlers,
                site: CallSite::new(plugin, what),
                target,
            });
            Ok(true)
        })
    }

    fn accept_declaration(
        &mut self,
        json: &str,
        claim_stdio: impl FnOnce() -> Result<(), String>,
    ) -> Result<(), Rejection> {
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

    /// Adds a registration to the inventory. `insert` is given its description, such as
    /// ``tool `todo` ``, stores its record, and tells whether the name was free.
    fn add(
        &mut self,
        kind: Kind,
        name: &str,
        insert: impl FnOnce(&mut Self, String) -> Result<bool, Rejection>,
    ) -> Result<(), Rejection> {
        let registration = Registration::new(kind, name);
        if !insert(self, registration.to_string())? {
            return Err(Rejection::Duplicate(registration));
        }
        self.inventory.push(registration);
        Ok(())
    }
}
