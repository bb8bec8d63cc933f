//! Loading plugins as the flags say, with a session in memory.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use rpi_extensions::{
    Discovery, ExtensionHost, ExtensionHostBuilder, Isolation, MemoryHost, ToolCallContext,
};
use tokio_util::sync::CancellationToken;

use crate::{signals, terminal};

#[derive(Args)]
#[command(next_help_heading = "Plugins")]
pub(crate) struct PluginFlags {
    /// Also load this library
    #[arg(short, long = "extension", value_name = "FILE")]
    extensions: Vec<PathBuf>,
    /// Also load the libraries in this folder
    #[arg(long = "extensions-dir", value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// Leave out the project's plugins and the installed ones
    #[arg(long)]
    pub(crate) local_only: bool,
    /// Trust this project's plugins
    #[arg(short, long)]
    approve: bool,
    /// Run plugins in this process, for a debugger
    #[arg(long)]
    in_process: bool,
}

impl PluginFlags {
    pub(crate) fn builder(&self) -> Result<ExtensionHostBuilder> {
        let mut discovery = Discovery::from_env()?.local_only(self.local_only);
        if self.approve {
            discovery = discovery.approve(true);
        }
        let builder = builder(self.in_process).discover(discovery);
        let builder = self.folders.iter().fold(builder, ExtensionHostBuilder::dir);
        Ok(self
            .extensions
            .iter()
            .fold(builder, ExtensionHostBuilder::file))
    }
}

/// With nothing to load yet. It prints warnings, and what isolated plugins print.
pub(crate) fn builder(in_process: bool) -> ExtensionHostBuilder {
    let show = |plugin: &str, line: &str| terminal::progress(&format!("[{plugin}] {line}"));
    // Only Unix has workers.
    let isolation = if in_process || cfg!(not(unix)) {
        Isolation::none()
    } else {
        Isolation::all().on_output(show)
    };
    ExtensionHost::builder()
        .isolate(isolation)
        .diagnostics(Arc::new(terminal::Warnings))
}

pub(crate) struct Session {
    pub(crate) host: ExtensionHost,
    pub(crate) memory: Arc<MemoryHost>,
}

impl Session {
    pub(crate) async fn load(builder: ExtensionHostBuilder) -> Result<Self> {
        let cwd = std::env::current_dir()?.to_string_lossy().into_owned();
        let (memory, context) = (Arc::new(MemoryHost::new(&cwd)), ToolCallContext::new(cwd));
        context.set_session_id(memory.session_id());
        let builder = builder.actions(memory.clone()).tool_context(context);
        let host = signals::unless_stopped_for_long(builder.load()).await?;
        let session = Self { host, memory };
        session.activate_all_tools();
        Ok(session)
    }

    pub(crate) fn activate_all_tools(&self) {
        self.memory
            .activate(self.host.tools().iter().map(|tool| tool.label().to_owned()));
    }

    /// Runs `work` between the session's start and its shutdown. Its token says when to stop.
    pub(crate) async fn run(
        self,
        work: impl AsyncFnOnce(&Self, CancellationToken) -> Result<()>,
    ) -> Result<()> {
        let outcome = async {
            signals::unless_stopped(self.host.start()).await??;
            work(&self, signals::stopping()).await
        };
        let outcome = outcome.await;
        self.host.shutdown().await;
        outcome
    }
}
