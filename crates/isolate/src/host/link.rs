//! The connection to one worker, from its start to its death.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::io::ErrorKind::{BrokenPipe, ConnectionReset, NotConnected};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rpi_ext_actions::wait;
use rpi_ext_registry::seam::{Fault, MAX_PAYLOAD_BYTES, ToolSink};
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use super::control::Control;
use super::lane::{Lane, Listener};
use super::patience::{Patience, Waiting};
use super::process::Process;
use crate::Isolation;
use crate::wire::frame::{Broken, TooBig};
use crate::wire::{Call, Request, Surroundings, VERSION, door};

/// Each costs the worker a thread.
const MAX_IDLE_LANES: usize = 8;

/// Told once how the worker ended, and why.
pub(super) type OnEnd = Box<dyn Fn(&Link, &str, &Broken) + Send + Sync>;

pub(super) struct Link {
    pub(super) process: Process,
    pub(super) control: Control,
    /// The tool calls that have started and not been destroyed.
    pub(super) runs: Mutex<HashMap<u64, Arc<dyn ToolSink>>>,
    /// How many lanes have a caller that still wants its answer.
    pub(super) wanted_calls: AtomicUsize,
    door: UnixStream,
    idle_lanes: Mutex<Vec<Lane>>,
    next_id: AtomicU64,
    on_end: OnEnd,
    obituary: OnceLock<String>,
    ended: CancellationToken,
}

impl Link {
    /// Starts a worker, and checks that it speaks our protocol. An error reads "it is to be
    /// isolated, but …".
    pub(super) fn open(
        program: &Path,
        plugin: &str,
        library: &File,
        isolation: &Isolation,
        on_end: OnEnd,
    ) -> Result<Arc<Self>, String> {
        let worker = program.display();
        let link = Self::spawn(program, plugin, library, isolation, on_end)
            .map_err(|error| format!("the worker {worker} cannot be started ({error})"))?;
        let patience = Patience::limit(isolation.registration_limit, "answer");
        let greeting = link
            .lane()
            .map_err(|_| Broken::Closed)
            .and_then(|mut lane| {
                let version = lane.greeting(&mut Waiting::new(&link, 0, patience))?;
                link.park(lane);
                Ok(version)
            });
        match greeting {
            Ok(version) if version == VERSION => Ok(link),
            Ok(other) => {
                link.end(Broken::Closed);
                Err(format!(
                    "the worker {worker} is version {other}, not {VERSION}"
                ))
            }
            Err(broken) => Err(format!("{worker} is no worker: it {}", link.end(broken))),
        }
    }

    fn spawn(
        program: &Path,
        plugin: &str,
        library: &File,
        isolation: &Isolation,
        on_end: OnEnd,
    ) -> io::Result<Arc<Self>> {
        let (door, their_door) = UnixStream::pair()?;
        let (control, their_control) = UnixStream::pair()?;
        door.set_write_timeout(Some(isolation.cancel_grace.max(Duration::from_secs(1))))?;
        door::send(&door, library)?;
        door::send(&door, their_control)?;
        let output = io::pipe()?;
        door::send(&door, &output.0)?;
        let (control, reports) = Control::new(control, isolation.cancel_grace)?;
        let link = Arc::new(Self {
            process: Process::spawn(
                program,
                plugin,
                their_door,
                output,
                isolation.on_output.clone(),
            )?,
            control,
            runs: Mutex::default(),
            wanted_calls: AtomicUsize::new(0),
            door,
            idle_lanes: Mutex::default(),
            next_id: AtomicU64::new(1),
            on_end,
            obituary: OnceLock::new(),
            ended: CancellationToken::new(),
        });
        Control::listen(Arc::clone(&link), reports)?;
        Ok(link)
    }

    pub(super) fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// Makes one call on this thread, and serves what the plugin asks for meanwhile.
    pub(super) fn call<T: DeserializeOwned>(
        &self,
        request: Request<'_>,
        listener: Listener<'_>,
        patience: Patience<'_>,
    ) -> Result<T, Fault> {
        let mut lane = self.lane().map_err(|error| self.unreachable(&error))?;
        let call = Call {
            id: self.new_id(),
            is_abandoned: patience.is_abandoned(),
            surroundings: Surroundings::current(),
            request,
        };
        let mut waiting = Waiting::new(self, call.id, patience);
        let answer = match lane.open(call) {
            Ok(()) => lane
                .finish(listener, &mut waiting)
                .map_err(|broken| self.fault(broken)),
            Err(TooBig(bytes)) => Err(Fault::Unavailable(format!(
                "is isolated, and cannot take {bytes} bytes at once; the limit is {MAX_PAYLOAD_BYTES}"
            ))),
        };
        self.park(lane);
        answer
    }

    fn lane(&self) -> io::Result<Lane> {
        let idle = self.idle_lanes.lock().pop();
        idle.map_or_else(|| Lane::through(&self.door), Ok)
    }

    fn park(&self, lane: Lane) {
        let mut idle = self.idle_lanes.lock();
        if idle.len() < MAX_IDLE_LANES && !self.has_ended() {
            idle.push(lane);
        }
    }

    fn unreachable(&self, error: &io::Error) -> Fault {
        // A dying worker's sockets close before it counts as exited.
        let is_closed = matches!(error.kind(), BrokenPipe | ConnectionReset | NotConnected);
        match is_closed || self.process.has_exited() {
            true => self.fault(Broken::Closed),
            false => Fault::Unavailable(format!("cannot be reached ({error}); try again")),
        }
    }

    fn fault(&self, broken: Broken) -> Fault {
        Fault::Crashed(self.end(broken).to_owned())
    }

    /// Kills and reaps the worker. Gives what became of it, the same to everyone who asks.
    pub(super) fn end(&self, broken: Broken) -> &str {
        self.obituary.get_or_init(|| {
            let by_itself = self.process.reap();
            let how = match &broken {
                Broken::Closed => by_itself,
                Broken::Garbage => "sent garbage to the host, and was killed".into(),
                Broken::GaveUp(why) | Broken::Unwanted(why) => format!("{why}, and was killed"),
            };
            let obituary = how + &self.process.output.last_words();
            let _ = rpi_plugin_sdk::guard(|| (self.on_end)(self, &obituary, &broken));

            self.ended.cancel();
            let _ = self.door.shutdown(Shutdown::Both);
            self.control.close();
            self.idle_lanes.lock().clear();
            // A sleeping wake tool learns of it from the poll that this brings about.
            let runs = std::mem::take(&mut *self.runs.lock());
            runs.values().for_each(|sink| sink.wake());
            obituary
        })
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    /// Waits for the worker to end, and kills it after `grace`.
    pub(super) fn end_within(&self, grace: Duration) {
        if wait::block_on_for(pin!(self.ended.cancelled()), grace).is_none() {
            self.end(Broken::GaveUp(format!(
                "did not shut down within {grace:?}"
            )));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_call_that_finds_the_door_closed_learns_how_the_worker_ended() {
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join("worker");
        fs::write(&program, "#!/bin/sh\nexec sleep 600\n").unwrap();
        fs::set_permissions(&program, fs::Permissions::from_mode(0o700)).unwrap();
        let (library, on_end) = (
            File::open(&program).unwrap(),
            Box::new(|_: &_, _: &_, _: &_| {}),
        );
        let link = Link::spawn(&program, "p", &library, &Isolation::all(), on_end).unwrap();

        // As a dying worker is for a moment: its sockets are closed, and it has not yet exited.
        link.door.shutdown(Shutdown::Both).unwrap();
        let patience = Patience::limit(Duration::from_secs(600), "answer");
        let answer = link.call::<()>(Request::BeginShutdown, Listener::Nobody, patience);

        let obituary = link.end(Broken::Closed).to_owned();
        assert!(obituary.starts_with("crashed (signal: 9"), "{obituary}");
        assert_eq!(answer, Err(Fault::Crashed(obituary)));
    }
}
