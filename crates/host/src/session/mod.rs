//! An agent session: one conversation with a model, and its own instance of each plugin.
//!
//! [`AgentSession`] is the embedder's handle to a [`Session`]. Some modules are plain data and
//! functions that know no `Session`: `content`, `failure`, `history`, `options`, `outcome`, `request`,
//! `state` and `usage` among them. Each of the others adds one group of methods to it.

mod actions;
mod activity;
mod args;
mod ask;
mod builder;
mod children;
mod content;
mod dialog;
mod error;
mod events;
mod failure;
mod handle;
mod history;
mod lifecycle;
mod list;
mod models;
mod options;
mod outcome;
mod progress;
mod reentry;
mod request;
mod run;
mod saving;
mod side_questions;
mod skills;
mod state;
mod system_prompt;
mod tools;
mod usage;

use std::path::PathBuf;
use std::sync::OnceLock;

use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use rpi_ext_events::Veto;
use rpi_ext_registry::LoadOptions;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

pub use ask::CommandReply;
pub use builder::AgentSessionBuilder;
pub use dialog::{Answer, Dialog, DialogOption};
pub use error::{FileProblem, SessionError};
pub use events::SessionEvent;
pub use failure::{FailureKind, RunFailure};
pub use handle::AgentSession;
pub use history::{Entry, EntryKind};
pub(crate) use list::SessionList;
pub use options::ModelChoice;
pub use outcome::{RunOutcome, RunReport};
pub use run::Run;
pub use tools::ToolReply;

use crate::ExtensionHost;

/// A step that happens once, and that several callers may wait for.
type Step<T> = OnceLock<Shared<BoxFuture<'static, T>>>;

/// No lock here is held across a call into a plugin or into the embedder.
struct Session {
    id: String,
    cwd: PathBuf,
    runtime: Handle,
    options: options::SessionOptions,
    load_options: LoadOptions,
    /// This is empty while the plugins register, which is when they may first call actions.
    plugins: OnceLock<ExtensionHost>,
    start: Step<Result<(), Veto>>,
    close: Step<()>,
    /// Fires when closing begins.
    closed: CancellationToken,
    state: Mutex<state::State>,
    activity: activity::Activity,
    events: events::Events,
    skills: Mutex<system_prompt::FoundSkills>,
    found_providers: Mutex<models::FoundProviders>,
    reentry: reentry::Reentry,
    children: children::Children,
    side_questions: side_questions::SideQuestions,
    /// Whoever holds this has a dialog in front of the user.
    dialog_turn: tokio::sync::Mutex<()>,
}

impl Session {
    fn loaded_plugins(&self) -> Option<&ExtensionHost> {
        self.plugins.get()
    }

    fn plugins(&self) -> &ExtensionHost {
        self.loaded_plugins()
            .expect("only actions reach a session before its plugins have loaded")
    }

    fn warn(&self, message: &str) {
        self.load_options.warn(message);
    }
}
