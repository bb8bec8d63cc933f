//! The connection to one worker, from its start to its death.

use std::collections::HashMap;
use std::io;
use std::io::ErrorKind::{BrokenPipe, ConnectionReset, NotConnected};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rpi_ext_actions::SessionContext;
use rpi_ext_base::wait;
use rpi_ext_process::Child;
use rpi_ext_registry::seam::{Fault, MAX_PAYLOAD_BYTES, ToolSink};
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use super::Launch;
use super::call_socket::{CallSocket, Listener};
use super::control::Control;
use super::kill_policy::{CallTimer, KillPolicy};
use super::process;
use crate::wire::frame::{Broken, TooBig};
use crate::wire::{Call, CallEnv, Request, VERSION, fd_socket};

/// Each costs the worker a thread.
const MAX_IDLE_SOCKETS: usize = 8;

/// Told once how the worker ended, and why.
pub(super) type OnEnd = Box<dyn Fn(&WorkerConnection, &str, &Broken) + Send + Sync>;

pub(super) struct WorkerConnection {
    pub(super) process: Child,
    pub(super) control: Control,
    pub(super) context: SessionContext,
    /// The tool calls that have started and not been destroyed.
    pub(super) runs: Mutex<HashMap<u64, Arc<dyn ToolSink>>>,
    /// How many call sockets have a caller that still wants its answer.
    pub(super) wanted_calls: AtomicUsize,
    fd_socket: UnixStream,
    idle_sockets: Mutex<Vec<CallSocket>>,
    next_id: AtomicU64,
    on_end: OnEnd,
    exit_reason: OnceLock<String>,
    ended: CancellationToken,
}

impl WorkerConnection {
    /// Starts a worker, and checks that it speaks our protocol. An error reads "it is to be
    /// isolated, but …".
    pub(super) fn open(
        launch: &Launch,
        plugin: &str,
        context: &SessionContext,
        on_end: OnEnd,
    ) -> Result<Arc<Self>, String> {
        let worker = launch.program.display();
        let connection = Self::spawn(launch, plugin, context, on_end)
            .map_err(|error| format!("the worker {worker} cannot be started ({error})"))?;
        let policy = KillPolicy::limit(launch.options.registration_limit, "answer");
        let greeting = connection
            .call_socket()
            .map_err(|_| Broken::Closed)
            .and_then(|mut call_socket| {
                let version = call_socket.greeting(&mut CallTimer::new(&connection, 0, policy))?;
                connection.park(call_socket);
                Ok(version)
            });
        match greeting {
            Ok(version) if version == VERSION => Ok(connection),
            Ok(other) => {
                connection.end(Broken::Closed);
                Err(format!(
                    "the worker {worker} is version {other}, not {VERSION}"
                ))
            }
            Err(broken) => Err(format!(
                "{worker} is no worker: it {}",
                connection.end(broken)
            )),
        }
    }

    fn spawn(
        launch: &Launch,
        plugin: &str,
        context: &SessionContext,
        on_end: OnEnd,
    ) -> io::Result<Arc<Self>> {
        let (fd_socket, their_fd_socket) = UnixStream::pair()?;
        let (control, their_control) = UnixStream::pair()?;
        fd_socket.set_write_timeout(Some(
            launch.options.cancel_grace.max(Duration::from_secs(1)),
        ))?;
        fd_socket::send(&fd_socket, &launch.library)?;
        fd_socket::send(&fd_socket, their_control)?;
        let output = process::output(launch, plugin)?;
        fd_socket::send(&fd_socket, output.reader())?;
        let (control, reports) =
            Control::new(control, launch.options.cancel_grace, context.clone())?;
        let connection = Arc::new(Self {
            process: process::spawn(launch, plugin, their_fd_socket, output)?,
            control,
            context: context.clone(),
            runs: Mutex::default(),
            wanted_calls: AtomicUsize::new(0),
            fd_socket,
            idle_sockets: Mutex::default(),
            next_id: AtomicU64::new(1),
            on_end,
            exit_reason: OnceLock::new(),
            ended: CancellationToken::new(),
        });
        Control::listen(Arc::clone(&connection), reports)?;
        Ok(connection)
    }

    pub(super) fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// Makes one call on this thread, and serves what the plugin asks for meanwhile.
    pub(super) fn call<T: DeserializeOwned>(
        &self,
        request: Request<'_>,
        listener: Listener<'_>,
        policy: KillPolicy<'_>,
    ) -> Result<T, Fault> {
        let mut call_socket = self
            .call_socket()
            .map_err(|error| self.unreachable(&error))?;
        let call = Call {
            id: self.new_id(),
            is_abandoned: policy.is_abandoned(),
            call_env: CallEnv::of(&self.context),
            request,
        };
        let mut timer = CallTimer::new(self, call.id, policy);
        let answer = match call_socket.open(call) {
            Ok(()) => call_socket
                .finish(listener, &mut timer, &self.context)
                .map_err(|broken| self.fault(broken)),
            Err(TooBig(bytes)) => Err(Fault::Unavailable(format!(
                "is isolated, and cannot take {bytes} bytes at once; the limit is {MAX_PAYLOAD_BYTES}"
            ))),
        };
        self.park(call_socket);
        answer
    }

    fn call_socket(&self) -> io::Result<CallSocket> {
        let idle = self.idle_sockets.lock().pop();
        idle.map_or_else(|| CallSocket::through(&self.fd_socket), Ok)
    }

    fn park(&self, call_socket: CallSocket) {
        let mut idle = self.idle_sockets.lock();
        if idle.len() < MAX_IDLE_SOCKETS && !self.has_ended() {
            idle.push(call_socket);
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
        self.exit_reason.get_or_init(|| {
            let by_itself = self.process.kill();
            let how = match &broken {
                Broken::Closed => by_itself.to_string(),
                Broken::Garbage => "sent garbage to the host, and was killed".into(),
                Broken::GaveUp(why) | Broken::Unwanted(why) => format!("{why}, and was killed"),
            };
            let exit_reason = how + &process::output_tail(&self.process);
            let _ = rpi_plugin_sdk::guard(|| (self.on_end)(self, &exit_reason, &broken));

            self.ended.cancel();
            let _ = self.fd_socket.shutdown(Shutdown::Both);
            self.control.close();
            self.idle_sockets.lock().clear();
            // A sleeping wake tool learns of it from the poll that this brings about.
            let runs = std::mem::take(&mut *self.runs.lock());
            runs.values().for_each(|sink| sink.wake());
            exit_reason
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
        let launch = Launch {
            options: Default::default(),
            library: fs::File::open(&program).unwrap(),
            path: program.clone(),
            program,
        };
        let on_end = Box::new(|_: &_, _: &_, _: &_| {});
        let connection =
            WorkerConnection::spawn(&launch, "p", &Default::default(), on_end).unwrap();

        // As a dying worker is for a moment: its sockets are closed, and it has not yet exited.
        connection.fd_socket.shutdown(Shutdown::Both).unwrap();
        let policy = KillPolicy::limit(Duration::from_secs(600), "answer");
        let answer = connection.call::<()>(Request::BeginShutdown, Listener::Nobody, policy);

        let exit_reason = connection.end(Broken::Closed).to_owned();
        assert!(
            exit_reason.starts_with("crashed (signal: 9"),
            "{exit_reason}"
        );
        assert_eq!(answer, Err(Fault::Crashed(exit_reason)));
    }
}
