use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use rpi_agent::{AgentError, AgentToolResult, TextContentOrImage};
use rpi_extensions::{ExtensionHost, dispatch_tool_call_event};
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use crate::session::{PluginFlags, Session};
use crate::terminal;

const EXAMPLES: &str = "\
Examples:
  rpi-ext call todo '{\"action\":\"add\",\"text\":\"write tests\"}'
  rpi-ext call /todos";

/// Run one tool or slash command; Ctrl-C cancels it
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Call {
    /// A tool, or a command with its slash
    tool: String,
    /// The tool's arguments as a JSON object, or the command's as text
    #[arg(value_name = "JSON", default_value = "", hide_default_value = true)]
    input: String,
    #[command(flatten)]
    plugins: PluginFlags,
}

impl Call {
    pub(crate) async fn run(self) -> Result<()> {
        let request = Request::parse(&self.tool, &self.input)
            .unwrap_or_else(|error| crate::usage_error("call", &error));
        let session = Session::load(self.plugins.builder()?).await?;
        session
            .run(async |session, signal| request.run(&session.host, signal).await)
            .await
    }
}

/// A call as the user typed it.
pub(crate) enum Request {
    Tool { name: String, arguments: Value },
    Command { name: String, args: String },
}

impl Request {
    pub(crate) fn parse(name: &str, input: &str) -> Result<Self> {
        if let Some(name) = name.strip_prefix('/') {
            return Ok(Self::Command {
                name: name.into(),
                args: input.into(),
            });
        }
        let input = if input.trim().is_empty() { "{}" } else { input };
        let arguments: Map<String, Value> = serde_json::from_str(input)
            .context(r#"the arguments must be a JSON object, such as '{"to":3}'"#)?;
        Ok(Self::Tool {
            name: name.into(),
            arguments: arguments.into(),
        })
    }

    /// Prints progress as it comes, then the result.
    pub(crate) async fn run(&self, host: &ExtensionHost, signal: CancellationToken) -> Result<()> {
        terminal::result(&match self {
            Self::Tool { name, arguments } => call_tool(host, name, arguments, signal).await?,
            Self::Command { name, args } => {
                let called = signal.run_until_cancelled(call_command(host, name, args.clone()));
                called.await.context("cancelled")??
            }
        });
        Ok(())
    }
}

async fn call_tool(
    host: &ExtensionHost,
    name: &str,
    arguments: &Value,
    signal: CancellationToken,
) -> Result<String> {
    static CALLS: AtomicU64 = AtomicU64::new(1);
    let tools = host.tools();
    let tool = tools.iter().find(|tool| tool.label() == name);
    let tool = tool.ok_or_else(|| unknown("tool", name, tools.iter().map(|tool| tool.label())))?;

    let id = format!("call-{}", CALLS.fetch_add(1, Ordering::Relaxed));
    let dialogs = host.bridge().ui_dialog_mailbox();
    if let Some(reason) =
        dispatch_tool_call_event(&host.plugin_set(), &id, name, arguments, &signal, &dialogs).await
    {
        bail!(reason);
    }
    let on_update = Arc::new(|partial: AgentToolResult| terminal::progress(&text_of(&partial)));
    match tool
        .execute(&id, arguments.clone(), signal, on_update)
        .await
    {
        Ok(result) => Ok(text_of(&result)),
        Err(AgentError::Tool(message)) => Err(anyhow!(message)),
        Err(other) => Err(other.into()),
    }
}

async fn call_command(host: &ExtensionHost, name: &str, args: String) -> Result<String> {
    let snapshot = host.plugin_set().snapshot_arc();
    let commands = snapshot.iter().flat_map(|snapshot| snapshot.commands());
    let command = snapshot
        .as_ref()
        .and_then(|snapshot| snapshot.command(name))
        .cloned();
    let command =
        command.ok_or_else(|| unknown("command", name, commands.map(|c| c.name.as_str())))?;
    let output = tokio::task::spawn_blocking(move || command.call(&args)).await??;
    let text = output.as_str().or_else(|| output["text"].as_str());
    Ok(text.map_or_else(|| output.to_string(), str::to_owned))
}

pub(crate) fn unknown<'a>(
    kind: &str,
    name: &str,
    known: impl Iterator<Item = &'a str>,
) -> anyhow::Error {
    match known.collect::<Vec<_>>().as_slice() {
        [] => anyhow!("no loaded plugin has a {kind}; install one, or name a library with -e"),
        known => anyhow!(
            "there is no {kind} `{name}`; choose from {}",
            known.join(", ")
        ),
    }
}

pub(crate) fn text_of(result: &AgentToolResult) -> String {
    if result.content.is_empty() && !result.details.is_null() {
        return result.details.to_string();
    }
    let blocks = result.content.iter().map(|block| match block {
        TextContentOrImage::Text(text) => text.text.clone(),
        TextContentOrImage::Image(image) => format!("[an image, {}]", image.mime_type),
    });
    blocks.collect::<Vec<_>>().join("\n")
}
