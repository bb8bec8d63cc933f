//! What host and worker send to each other, over three kinds of socket pair.
//!
//! - The [`fd_socket`] carries only descriptors: the library, the control channel, the reading end
//!   of the worker's output, then call sockets.
//! - A *call socket* carries one call at a time, between one host thread and one worker thread. What the
//!   plugin does during the call comes back on it. So actions run on the caller's thread with its
//!   scope and clock, as they do in process, and a slow consumer holds up only its own call.
//! - The *control channel* carries what belongs to no call socket.

pub(crate) mod fd_socket;
pub(crate) mod frame;

use std::borrow::Cow;
use std::ffi::OsString;

use rpi_ext_actions::{ActionReply, SessionContext};
use rpi_ext_registry::seam::{Fault, Payload, Step};
use rpi_ext_registry::{Descriptor, LoadCause};
use serde::{Deserialize, Serialize};

pub(crate) const WORKER_ARGUMENT: &str = "__rpi-ext-worker";

/// The worker's first frame. Raise the last number with every change to this module.
pub(crate) const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), ", protocol 2");

/// Opens a call on a call socket.
#[derive(Serialize, Deserialize)]
pub(crate) struct Call<'a> {
    pub(crate) id: u64,
    pub(crate) is_abandoned: bool,
    pub(crate) call_env: CallEnv,
    pub(crate) request: Request<'a>,
}

/// What `rpi` changes as it runs, and plugins read.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CallEnv {
    pub(crate) directory: Option<OsString>,
    pub(crate) session_id: Option<OsString>,
}

impl CallEnv {
    pub(crate) fn of(context: &SessionContext) -> Self {
        Self {
            directory: context.cwd().map(Into::into),
            session_id: context.session_id().map(Into::into),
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

/// All that a plugin registered, and what it could not.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Offer {
    pub(crate) items: Vec<Descriptor>,
    pub(crate) rejections: Vec<String>,
}

impl Offer {
    /// Whether every call that is meant for an item of `other` fits the same item here.
    pub(crate) fn is_called_like(&self, other: &Self) -> bool {
        let mut pairs = self.items.iter().zip(&other.items);
        self.items.len() == other.items.len() && pairs.all(|(a, b)| a.is_called_like(b))
    }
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
    pub(crate) call_env: CallEnv,
}

impl Outcome {
    pub(crate) fn new(
        ActionReply { status, output }: ActionReply,
        context: &SessionContext,
    ) -> Self {
        Self {
            status,
            output,
            call_env: CallEnv::of(context),
        }
    }
}

/// From the worker, on the control channel.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToHost<'a> {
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
pub(crate) enum ToWorker {
    /// Repeated until the call ends, because it may overtake the call.
    Abandon {
        call: u64,
    },
    Outcome {
        ticket: u64,
        outcome: Outcome,
    },
}
