use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use clap::Args;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use rpi_agent::{AgentContext, AgentEmitter, AgentEvent, AgentMessage, run_agent_loop};
use rpi_ai::{AssistantMessageEvent, Content, Model, StopReason, UserMessage};
use rpi_extensions::{ExtensionHost, ExtensionStatusMailbox, TeeEmitter};
use tokio_util::sync::CancellationToken;

use crate::call::{text_of, unknown};
use crate::session::{PluginFlags, Session};
use crate::terminal;

/// Run an agent on a plugin's model, with all loaded tools, hooks and handlers; Ctrl-C cancels
#[derive(Args)]
pub(crate) struct Run {
    /// The model; by default the first that has the key it needs
    #[arg(short, long, value_name = "PROVIDER/MODEL")]
    model: Option<String>,
    /// What to ask
    prompt: String,
    #[command(flatten)]
    plugins: PluginFlags,
}

impl Run {
    pub(crate) async fn run(self) -> Result<()> {
        let session = Session::load(self.plugins.builder()?).await?;
        session
            .run(async |session, signal| self.converse(session, signal).await)
            .await
    }

    async fn converse(
        &self,
        Session { host, memory }: &Session,
        signal: CancellationToken,
    ) -> Result<()> {
        let model = choose_model(host, self.model.as_deref())?;
        memory.use_model(&model);
        let mut config = host.loop_config(model);
        config.api_key = api_key(host, &config.model)?;
        config.signal = signal.clone();

        let (mut tools, active) = (host.tools(), memory.active_tools());
        tools.retain(|tool| active.iter().any(|name| name == tool.label()));
        let context = AgentContext {
            tools,
            ..Default::default()
        };
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_millis().try_into()?;
        let prompt = vec![UserMessage::new(self.prompt.as_str(), now).into()];
        let screen = Screen {
            statuses: host.bridge().extension_status_mailbox(),
            shown: Mutex::default(),
        };
        let emitter = Arc::new(TeeEmitter::new(vec![Arc::new(screen), host.emitter()]));

        let messages =
            run_agent_loop(prompt, context, config, emitter, host.stream_fn(Vec::new())).await?;
        match messages.iter().rev().find_map(AgentMessage::as_assistant) {
            _ if signal.is_cancelled() => bail!("cancelled"),
            Some(last) if matches!(last.stop_reason, StopReason::Error | StopReason::Aborted) => {
                bail!(
                    "{}",
                    last.error_message
                        .as_deref()
                        .unwrap_or("the provider gave up")
                )
            }
            _ => Ok(()),
        }
    }
}

fn choose_model(host: &ExtensionHost, wanted: Option<&str>) -> Result<Model> {
    let models = host.models();
    let names: Vec<_> = models
        .iter()
        .map(|model| format!("{}/{}", model.provider, model.id))
        .collect();
    let chosen = match wanted {
        Some(wanted) => names
            .iter()
            .position(|name| name == wanted)
            .map(|index| &models[index]),
        None => models
            .iter()
            .find(|model| api_key(host, model).is_ok())
            .or(models.first()),
    };
    let missing = || {
        unknown(
            "model",
            wanted.unwrap_or_default(),
            names.iter().map(String::as_str),
        )
    };
    chosen.cloned().ok_or_else(missing)
}

fn api_key(host: &ExtensionHost, model: &Model) -> Result<Option<String>> {
    let (session, provider) = (host.plugin_set(), &model.provider);
    let manifest = session
        .snapshot()
        .and_then(|snapshot| snapshot.provider_manifest(provider));
    let manifest = manifest.context("the model has been reloaded away")?;
    let variable = manifest.api_key_env.as_deref();
    let key = variable
        .and_then(|name| std::env::var(name).ok())
        .filter(|key| !key.is_empty());
    match variable {
        _ if key.is_some() || !manifest.requires_auth => Ok(key),
        Some(variable) => bail!("the provider `{provider}` needs an API key; set {variable}"),
        None => bail!("the provider `{provider}` needs a sign-in; use it from rpi"),
    }
}

/// The answer goes to stdout; thinking, tools and statuses go to stderr.
struct Screen {
    statuses: ExtensionStatusMailbox,
    shown: Mutex<Shown>,
}

#[derive(Default)]
struct Shown {
    status: String,
    /// Of the message that is coming in.
    text: String,
}

impl AgentEmitter for Screen {
    fn emit(&self, event: AgentEvent) -> BoxFuture<'static, ()> {
        self.try_emit(event);
        Box::pin(async {})
    }

    fn try_emit(&self, event: AgentEvent) {
        let (mut shown, status) = (self.shown.lock(), self.statuses.text_except(&[]));
        if shown.text.is_empty() && !status.is_empty() && status != shown.status {
            terminal::progress(&format!("status: {status}"));
            shown.status = status;
        }
        match event {
            AgentEvent::MessageUpdate {
                assistant_message_event,
                ..
            } => match assistant_message_event {
                AssistantMessageEvent::TextDelta { delta, .. } => {
                    terminal::write_result(&delta);
                    shown.text += &delta;
                }
                AssistantMessageEvent::ThinkingEnd { content, .. } => terminal::progress(&content),
                _ => {}
            },
            AgentEvent::MessageEnd {
                message: AgentMessage::Assistant(message),
                ..
            } => {
                // A one-shot provider streams nothing.
                let (streamed, whole) = (
                    std::mem::take(&mut shown.text),
                    Content::text_only(&message.content, ""),
                );
                if !(streamed.is_empty() && whole.is_empty()) {
                    terminal::result(whole.strip_prefix(&streamed).unwrap_or_default());
                }
            }
            AgentEvent::ToolExecutionStart {
                tool_name, args, ..
            } => {
                terminal::progress(&format!("{tool_name} {args}"));
            }
            AgentEvent::ToolExecutionUpdate { partial_result, .. } => {
                terminal::progress(&format!("  {}", text_of(&partial_result)));
            }
            AgentEvent::ToolExecutionEnd {
                result, is_error, ..
            } => {
                let outcome = if is_error { "failed" } else { "done" };
                terminal::progress(&format!("  {outcome}: {}", text_of(&result)));
            }
            _ => {}
        }
    }
}
