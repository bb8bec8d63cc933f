//! The connection to one worker, from its start to its death.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rpi_ext_config::Notice;
use rpi_ext_process::{Child, Exit};
use rpi_ext_registry::seam::{Fault, MAX_PAYLOAD_BYTES, ToolSink};
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use super::actions::ActionServer;
use super::call_socket::{CallSocket, IdleSockets, Sink};
use super::control::Control;
use super::kill_policy::{CallTimer, KillPolicy, TimedWorker};
use super::process::output_tail;
use super::shortage::{Failure, wait_out};
use crate::wire::frame::{Broken, TooBig};
use crate::wire::{Call, Message, Request, ToWorker};

/// A dying worker's sockets close a moment before it has exited. If it has not exited after this
/// long, it closed them by itself.
const EXIT_DELAY: Duration = Duration::from_secs(1);

/// The plugin's children see their input close when the worker exits, and get this long to finish.
const CHILDREN_GRACE: Duration = Duration::from_secs(1);

/// How a worker ended.
pub(super) struct Ending {
    /// What the host noticed first.
    pub(super) cause: Broken,
    pub(super) exit: Exit,
    /// Completes a sentence that starts with the plugin.
    pub(super) how: String,
    pub(super) last_output: Vec<String>,
}

impl Ending {
    /// Says how it ended, and quotes what it last printed.
    pub(super) fn description(&self) -> String {
        let mut text = Notice::new(&self.how);
        text.last_output.clone_from(&self.last_output);
        text.to_string()
    }
}

/// Is called once, when the worker has ended.
pub(super) type OnEnd = Box<dyn Fn(&WorkerConnection, &Ending) + Send + Sync>;

/// A tool call that the worker has not destroyed yet.
pub(super) struct OpenRun {
    pub(super) sink: Arc<dyn ToolSink>,
    pub(super) abandoned: CancellationToken,
    /// The handle of the call's scope, which applies to the actions that its polls make.
    pub(super) scope: Option<usize>,
    /// How many of those actions are being served from the control channel.
    pub(super) actions_under_way: AtomicUsize,
}

pub(super) struct WorkerConnection {
    pub(super) process: Child,
    pub(super) control: Control,
    pub(super) actions: ActionServer,
    pub(super) idle_sockets: IdleSockets,
    pub(super) runs: Mutex<HashMap<u64, Arc<OpenRun>>>,
    /// Once this is set, the listener kills the worker if it is still there after so long.
    pub(super) shutdown_grace: OnceLock<Duration>,
    /// A thread is in [`Self::exit`], so the listener need not start another to end the worker.
    pub(super) is_exiting: AtomicBool,
    wanted_calls: AtomicUsize,
    next_id: AtomicU64,
    on_end: OnEnd,
    ending: OnceLock<Ending>,
}

impl WorkerConnection {
    pub(super) fn new(
        process: Child,
        control: Control,
        actions: ActionServer,
        on_end: OnEnd,
    ) -> Self {
        Self {
            process,
            control,
            actions,
            idle_sockets: IdleSockets::default(),
            runs: Mutex::default(),
            shutdown_grace: OnceLock::new(),
            is_exiting: AtomicBool::new(false),
            wanted_calls: AtomicUsize::new(0),
            next_id: AtomicU64::new(1),
            on_end,
            ending: OnceLock::new(),
        }
    }

    pub(super) fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// Makes one call on this thread, and serves what the plugin asks for meanwhile.
    ///
    /// The error is `Crashed` if the worker has ended, and `Unavailable` if the call was not sent.
    pub(super) fn call<T: Message + DeserializeOwned>(
        &self,
        request: Request<'_>,
        sink: Sink<'_>,
        policy: KillPolicy<'_>,
    ) -> Result<T, Fault> {
        let id = self.new_id();
        let mut socket = self
            .call_socket(id, policy)
            .map_err(|failure| match failure {
                Failure::Shortage(lack) => {
                    Fault::Unavailable(format!("cannot be called now: {lack:#}"))
                }
                Failure::Other(broken) => self.fault(broken),
            })?;
        let call = Call {
            id,
            is_abandoned: policy.is_abandoned(),
            call_env: self.actions.call_env(),
            request,
        };
        let answer = match socket.begin(call) {
            Ok(()) => {
                let mut timer = CallTimer::new(self, id, policy);
                let answer = socket.finish(sink, &mut timer, &self.actions);
                Ok(answer.map_err(|broken| self.fault(broken))?)
            }
            Err(TooBig(bytes)) => Err(Fault::Unavailable(format!(
                "is isolated, and cannot take {bytes} bytes at once; the limit is {MAX_PAYLOAD_BYTES}, or less if memory is short"
            ))),
        };
        self.idle_sockets.put(socket);
        answer
    }

    /// Gives an idle call socket, or else a new one.
    pub(super) fn call_socket(
        &self,
        call: u64,
        policy: KillPolicy<'_>,
    ) -> Result<CallSocket, Failure<Broken>> {
        let attempt = || match self.idle_sockets.take() {
            Some(socket) => Ok(socket),
            None if self.ending.get().is_some() => Err(Failure::Other(Broken::Closed)),
            None => CallSocket::open(
                &self.control,
                &self.process,
                &mut CallTimer::new(self, call, policy),
            ),
        };
        wait_out(policy.shortage_wait, || policy.is_abandoned(), attempt)
    }

    /// Sends `request`, after which the worker exits, and gives it `grace` for each of the two.
    pub(super) fn exit<T: Message + DeserializeOwned>(
        &self,
        request: Request<'_>,
        grace: Duration,
    ) -> Result<T, Fault> {
        self.is_exiting.store(true, Ordering::SeqCst);
        let answer = self.call(request, Sink::None, KillPolicy::limit(grace, "shut down"));
        match &answer {
            Err(_) => _ = self.dismiss(),
            Ok(_) if self.process.exits_within(grace) => {
                self.process.wait_for_descendants(CHILDREN_GRACE.min(grace));
                self.end(Broken::Closed);
                self.process.wait_for_output(grace);
            }
            Ok(_) => _ = self.end(did_not_shut_down(grace)),
        }
        answer
    }

    fn fault(&self, broken: Broken) -> Fault {
        Fault::Crashed(self.end(broken).description())
    }

    /// Kills a worker that has done nothing wrong, but is not wanted.
    pub(super) fn dismiss(&self) -> &Ending {
        self.end(Broken::Dismissed)
    }

    /// Kills and reaps the worker, unless that has been done. Every caller gets the same ending.
    pub(super) fn end(&self, cause: Broken) -> &Ending {
        self.ending.get_or_init(|| {
            if cause == Broken::Closed {
                self.process.exits_within(EXIT_DELAY);
            }
            let exit = self.process.kill();
            let how = match (&cause, exit) {
                (Broken::Closed, Exit::Killed) => {
                    "closed its connection to the host, and was killed".into()
                }
                (Broken::Closed, exit) => exit.to_string(),
                (Broken::Garbage, _) => "sent garbage to the host, and was killed".into(),
                (Broken::OutOfMemory, _) => "was killed, because the host is out of memory".into(),
                (Broken::Dismissed, _) => "was stopped by the host".into(),
                (
                    Broken::TimedOut(failure)
                    | Broken::OverLimit(failure)
                    | Broken::IgnoredCancel(failure),
                    _,
                ) => {
                    format!("{failure}, and was killed")
                }
            };
            let ending = Ending {
                cause,
                exit,
                how,
                last_output: output_tail(&self.process),
            };
            let _ = rpi_plugin_sdk::guard(|| (self.on_end)(self, &ending));

            self.control.channel.close();
            self.idle_sockets.clear();
            // A tool call that is waiting learns of the end from the poll that this causes.
            let runs = std::mem::take(&mut *self.runs.lock());
            runs.values().for_each(|run| run.sink.wake());
            ending
        })
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ending.get().is_some()
    }
}

pub(super) fn did_not_shut_down(grace: Duration) -> Broken {
    Broken::TimedOut(format!("did not shut down within {grace:?}"))
}

impl TimedWorker for WorkerConnection {
    fn has_exited(&self) -> bool {
        self.process.has_exited()
    }

    fn is_held_back(&self) -> bool {
        self.process.is_output_paused()
    }

    fn has_wanted_tool_calls(&self) -> bool {
        self.runs
            .lock()
            .values()
            .any(|run| !run.abandoned.is_cancelled())
    }

    fn wanted_calls(&self) -> &AtomicUsize {
        &self.wanted_calls
    }

    fn abandon(&self, call: u64) -> Result<(), Broken> {
        self.control.send(&ToWorker::Abandon { call })
    }

    fn cut(&self, call: u64) -> Result<(), Broken> {
        self.control.send(&ToWorker::Cut { call })
    }
}
