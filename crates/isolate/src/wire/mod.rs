//! What host and worker say to each other, over three kinds of socket pair.
//!
//! - The [`door`] carries only descriptors: the library, the control channel, the reading end
//!   of the worker's output, then lanes.
//! - A *lane* carries one call at a time, between one host thread and one worker thread. What the
//!   plugin does during the call comes back on it. So actions run on the caller's thread with its
//!   scope and clock, as they do in process, and a slow consumer holds up only its own call.
//! - The *control channel* carries what belongs to no lane.

pub(crate) mod door;
pub(crate) mod frame;

use std::borrow::Cow;
use std::ffi::OsString;
use std::mem::{Discriminant, discriminant};

use rpi_ext_actions::ActionReply;
use rpi_ext_registry::seam::{Fault, Payload, Step};
use rpi_ext_registry::{LoadCause, RegisteredRendererKind, ToolPromptMetadata};
use serde::{Deserialize, Serialize};

pub(crate) const WORKER_ARGUMENT: &str = "__rpi-ext-worker";

/// The worker's first frame. Raise the last number with every change to this module.
pub(crate) const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), ", protocol 1");

/// Opens a call on a lane.
#[derive(Serialize, Deserialize)]
pub(crate) struct Call<'a> {
    pub(crate) id: u64,
    pub(crate) is_abandoned: bool,
    pub(crate) surroundings: Surroundings,
    pub(crate) request: Request<'a>,
}

/// What `rpi` changes as it runs, and plugins read.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Surroundings {
    pub(crate) directory: Option<OsString>,
    pub(crate) session_id: Option<OsString>,
}

impl Surroundings {
    pub(crate) fn current() -> Self {
        Self {
            directory: std::env::current_dir().ok().map(Into::into),
            session_id: std::env::var_os(rpi_plugin_sdk::SESSION_ID_ENV),
        }
    }
}

/// Each says what answers it. `item` is an index into [`Offer::items`].
#[derive(Serialize, Deserialize)]
pub(crate) enum Request<'a> {
    /// [`Loaded`]. `handle` is the plugin's in the host, or 0.
    Load { path: OsString, handle: usize },
    /// `Result<Reply, Fault>`.
    Json { item: usize, input: Cow<'a, str> },
    /// `Result<Reply, Fault>`.
    Stream { item: usize, input: Cow<'a, str> },
    /// `Result<i32, Fault>`.
    Event {
        item: usize,
        payload: Cow<'a, Payload>,
        takes_patches: bool,
    },
    /// [`Polled`]. `execute` travels with the first step, so a quick tool is one round trip.
    Tool {
        run: u64,
        start: Option<ToolStart>,
        step: ToolStep,
    },
    /// `()`.
    BeginShutdown,
    /// The warnings of the finish hooks. Then the worker exits.
    Exit,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ToolStart {
    pub(crate) item: usize,
    pub(crate) id: String,
    pub(crate) arguments: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum ToolStep {
    Poll,
    Destroy,
    CancelAndDestroy,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Polled {
    pub(crate) step: Result<Step, Fault>,
    pub(crate) is_destroyed: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Loaded {
    pub(crate) offer: Result<Offer, LoadCause>,
    pub(crate) warnings: Vec<String>,
}

/// All that a plugin registered.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Offer {
    pub(crate) items: Vec<Item>,
    pub(crate) declarations: Vec<String>,
    pub(crate) rejections: Vec<String>,
}

impl Offer {
    /// Whether the same calls fit both. Texts and addresses may differ from run to run.
    pub(crate) fn is_called_like(&self, other: &Self) -> bool {
        fn key(item: &Item) -> (Discriminant<Item>, &str, u32) {
            let (name, detail) = match item {
                Item::Tool { name, wakes, .. } => (name.as_str(), u32::from(*wakes)),
                Item::Provider { id, streams, .. } => (id.as_str(), u32::from(*streams)),
                Item::Renderer(kind, name) => (name.as_str(), *kind as u32),
                Item::Command(named) => (named.name.as_str(), 0),
                Item::Handler { tag } => ("", *tag),
                _ => ("", 0),
            };
            (discriminant(item), name, detail)
        }
        self.items.iter().map(key).eq(other.items.iter().map(key))
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Item {
    Tool {
        name: String,
        description: String,
        parameters: String,
        prompt: ToolPromptMetadata,
        wakes: bool,
    },
    Command(Named),
    Flag(Named),
    Shortcut(Named),
    Provider {
        id: String,
        base_url: String,
        api_style: String,
        streams: bool,
    },
    OAuth {
        manifest: String,
    },
    Renderer(RegisteredRendererKind, String),
    Handler {
        tag: u32,
    },
    ResourcesDiscover,
    BeforeAgentStart,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Named {
    pub(crate) name: String,
    pub(crate) help: String,
}

/// From the worker, during a call.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Progress<'a> {
    /// The next frame is the answer.
    Answer,
    /// Waits for an [`Outcome`].
    Action(#[serde(borrow)] Action<'a>),
    /// Waits for a status.
    Patch(&'a str),
    Partial(&'a str),
    Chunk(&'a str),
    Wake,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Action<'a> {
    pub(crate) handle: usize,
    pub(crate) id: u32,
    pub(crate) args: &'a [u8],
}

/// An [`ActionReply`], and the surroundings that the action may have changed.
#[derive(Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub(crate) status: i32,
    pub(crate) output: Option<String>,
    pub(crate) surroundings: Surroundings,
}

impl From<ActionReply> for Outcome {
    fn from(ActionReply { status, output }: ActionReply) -> Self {
        Self {
            status,
            output,
            surroundings: Surroundings::current(),
        }
    }
}

/// From the worker, on the control channel.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Report<'a> {
    Wake {
        run: u64,
    },
    /// From a thread of the plugin's own.
    Action {
        ticket: u64,
        #[serde(borrow)]
        action: Action<'a>,
    },
}

/// From the host, on the control channel.
#[derive(Serialize, Deserialize)]
pub(crate) enum Notice {
    /// Repeated until the call ends, because it may overtake the call.
    Abandon {
        call: u64,
    },
    Outcome {
        ticket: u64,
        outcome: Outcome,
    },
}
