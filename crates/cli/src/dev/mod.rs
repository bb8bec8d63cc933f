mod builds;
mod offers;
mod prompt;
mod serving;

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use clap::Args;
use rpi_ext_packages::Rebuilder;
use rpi_extensions::AgentSession;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use builds::{Builds, Event};
use prompt::Prompt;
use serving::Serving;

use crate::call::Request;
use crate::install::CargoFlags;
use crate::{signals, terminal};

const EXAMPLES: &str = "\
Type `TOOL [JSON]` or `/COMMAND [TEXT]`. Ctrl-C cancels a call; Ctrl-D ends the session.

Examples:
  rpi-ext dev
  rpi-ext dev --package greeter --call hello '{\"name\":\"Ada\"}'
  echo 'hello {\"name\":\"Ada\"}' | rpi-ext dev";

/// Build the plugin in this folder, take calls, and reload it on every save
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Dev {
    /// Which crate of the workspace
    #[arg(short, short_alias = 'P', long, value_name = "NAME")]
    package: Option<String>,
    /// Build with optimisations
    #[arg(long)]
    release: bool,
    /// Make this call after every build
    #[arg(long, num_args = 1..=2, value_names = ["TOOL", "JSON"], action = clap::ArgAction::Set)]
    call: Vec<String>,
    #[command(flatten)]
    cargo: CargoFlags,
}

impl Dev {
    pub(crate) async fn run(self) -> Result<()> {
        let repeated = self.call.first().map(|name| {
            let request = Request::parse(name, self.call.get(1).map_or("", String::as_str));
            Arc::new(request.unwrap_or_else(|error| crate::usage_error("dev", &error)))
        });
        let cargo = self.cargo.cargo().release(self.release);
        let plugin = cargo.locate(".", self.package.as_deref())?;
        terminal::progress(&format!(
            "watching {}; type `TOOL JSON` or `/COMMAND`, and Ctrl-D to end",
            plugin.name()
        ));
        let mut builds = Builds::start(Rebuilder::new(cargo, plugin)?);
        let (mut interrupts, mut serving) = (signals::take_ctrl_c(), Serving::default());

        let serve = serve(&mut builds, &mut serving, &mut interrupts, repeated);
        let outcome = signals::unless_stopped(serve).await.unwrap_or_else(Err);
        tokio::select! {
            _ = async { tokio::join!(serving.shut_down(), builds.stop()) } => outcome,
            Some(()) = interrupts.recv() => bail!("cancelled"),
        }
    }
}

/// Typed calls run one after another. Builds are taken up meanwhile.
async fn serve(
    builds: &mut Builds,
    serving: &mut Serving,
    interrupts: &mut mpsc::UnboundedReceiver<()>,
    repeated: Option<Arc<Request>>,
) -> Result<()> {
    let (mut prompt, mut calls) = (Prompt::open(), JoinSet::new());
    let mut signal = signals::stopping();
    let mut last_repeat = signal.child_token();
    let mut is_building = true;
    loop {
        // Input waits for a build only while there is none to answer it.
        let is_ready = calls.is_empty() && (serving.session().is_some() || !is_building);
        if is_ready && !is_building {
            prompt.show();
        }
        tokio::select! {
            biased;
            Some(()) = interrupts.recv() => {
                prompt.leave();
                if calls.is_empty() {
                    return Ok(());
                }
                std::mem::replace(&mut signal, signals::stopping()).cancel();
            }
            Some(event) = builds.events.recv() => {
                prompt.leave();
                is_building = matches!(event, Event::Started);
                if on_build(event, serving).await?
                    && let (Some(request), Some(session)) = (&repeated, serving.session())
                {
                    // One that hangs in the old code is of no more interest.
                    std::mem::replace(&mut last_repeat, signal.child_token()).cancel();
                    calls.spawn(call(request.clone(), session.clone(), last_repeat.clone()));
                }
            }
            Some(_) = calls.join_next() => {}
            line = prompt.lines.recv(), if is_ready => {
                let Some(line) = line else { break };
                prompt.answered();
                match (prompt::parse(&line), serving.session()) {
                    (Ok(None), _) => {}
                    (Ok(Some(request)), Some(session)) => {
                        calls.spawn(call(request.into(), session.clone(), signal.clone()));
                    }
                    (Ok(_), None) => terminal::error("no build has loaded yet; mend it and save"),
                    (Err(error), _) => terminal::error(&format!("{error:#}")),
                }
            }
        }
    }
    prompt.leave();
    ensure!(serving.session().is_some(), "no build of the plugin loaded");
    Ok(())
}

/// Whether new code serves now.
async fn on_build(event: Event, serving: &mut Serving) -> Result<bool> {
    match event {
        Event::Started => {}
        Event::Built(built) => return serving.take_up(built).await,
        Event::Unchanged => terminal::progress("the library is the same"),
        Event::Failed(error) if serving.session().is_some() => {
            terminal::error(&format!("{error} (the previous build keeps running)"));
        }
        Event::Failed(error) => terminal::error(&error.to_string()),
        Event::CannotWatch(error) => bail!(error),
    }
    Ok(false)
}

async fn call(request: Arc<Request>, session: AgentSession, signal: CancellationToken) {
    let outcome = signal
        .run_until_cancelled(request.run(&session, false))
        .await;
    if let Err(error) = outcome.unwrap_or_else(|| bail!("cancelled")) {
        terminal::error(&format!("{error:#}"));
    }
}
