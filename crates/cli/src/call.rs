//! `rpi-ext call`: one tool or slash command, without a model.

use anyhow::{Context, Result, bail};
use clap::Args;
use rpi_agent::{AgentToolResult, TextContentOrImage};
use rpi_extensions::{AgentSession, ModelChoice, SessionError, SessionEvent};
use serde_json::{Map, Value};

use crate::run::tool_result_json;
use crate::session::{self, PluginFlags, SessionFlags};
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
    /// Print the whole result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    session: SessionFlags,
    #[command(flatten)]
    plugins: PluginFlags,
}

impl Call {
    pub(crate) async fn run(self) -> Result<()> {
        let request = Request::parse(&self.tool, &self.input)
            .unwrap_or_else(|error| crate::usage_error("call", &error));
        let builder = self.plugins.builder()?.agent(ModelChoice::FirstAvailable);
        session::run(
            self.session.apply(builder).on_event(show_answer),
            async |session| {
                request.run(session, self.json).await?;
                session::wait_for_late_runs(session, matches!(request, Request::Command(_))).await;
                Ok(())
            },
        )
        .await
    }
}

/// Shows how a run or a side question that the plugin started has ended.
fn show_answer(event: &SessionEvent) {
    let warn = |error: &str| {
        terminal::warning(&format!("a run that a plugin started has failed: {error}"));
    };
    match event {
        SessionEvent::RunEnded(run) => match run.outcome.clone().into_text() {
            Ok(text) => terminal::progress(&text),
            Err(SessionError::Cancelled) => {}
            Err(error) => warn(&error.to_string()),
        },
        SessionEvent::SideAnswer { answer, .. } => match answer {
            Ok(text) => terminal::progress(text),
            Err(error) => warn(error),
        },
        _ => {}
    }
}

/// A call as the user typed it.
enum Request {
    Tool {
        name: String,
        arguments: Value,
    },
    /// The whole line, with the slash.
    Command(String),
}

impl Request {
    fn parse(name: &str, input: &str) -> Result<Self> {
        if name.starts_with('/') {
            return Ok(Self::Command(format!("{name} {input}")));
        }
        Ok(Self::Tool {
            name: name.into(),
            arguments: parse_arguments(input)?,
        })
    }

    /// Prints progress as it comes, then the result. Dropping the future cancels the call.
    async fn run(&self, session: &AgentSession, as_json: bool) -> Result<()> {
        match self {
            Self::Command(line) => {
                let reply = session.command(line).await?;
                terminal::result(&if as_json {
                    reply.raw.to_string()
                } else {
                    reply.text
                });
            }
            Self::Tool { name, arguments } => {
                let on_update = |partial| terminal::progress(&text_of(&partial));
                let reply = session
                    .call_tool(name, arguments.clone(), on_update)
                    .await?;
                if as_json {
                    terminal::result(&tool_result_json(&reply.result, reply.is_error).to_string());
                } else if !reply.is_error {
                    terminal::result(&text_of(&reply.result));
                }
                if reply.is_error {
                    bail!(text_of(&reply.result));
                }
            }
        }
        Ok(())
    }
}

/// Reads a tool's arguments. Blank text stands for none.
pub(crate) fn parse_arguments(json: &str) -> Result<Value> {
    let json = if json.trim().is_empty() { "{}" } else { json };
    let arguments: Map<String, Value> = serde_json::from_str(json)
        .context(r#"the arguments must be a JSON object, such as '{"to":3}'"#)?;
    Ok(arguments.into())
}

/// A result as a person reads it.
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
