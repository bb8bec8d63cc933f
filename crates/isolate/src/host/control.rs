//! The host's end of the control channel.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::Mutex;
use rpi_ext_actions::SessionContext;
use rpi_ext_base::in_background;

use super::call_socket::{serve, too_big};
use super::connection::WorkerConnection;
use super::kill_policy::TICK;
use crate::wire::frame::{self, Broken, Receiver, Sender};
use crate::wire::{Action, ToHost, ToWorker};

/// How often an idle worker is looked at, in case a fork of it keeps the channel open.
const PULSE: Duration = Duration::from_secs(2);

pub(super) struct Control {
    sender: Mutex<Sender>,
    socket: Arc<UnixStream>,
    grace: Duration,
    context: SessionContext,
}

impl Control {
    pub(super) fn new(
        socket: UnixStream,
        grace: Duration,
        context: SessionContext,
    ) -> io::Result<(Self, Receiver)> {
        socket.set_write_timeout(Some(TICK))?;
        socket.set_read_timeout(Some(PULSE))?;
        let (sender, receiver) = frame::split(socket);
        let socket = Arc::clone(sender.socket());
        Ok((
            Self {
                sender: Mutex::new(sender),
                socket,
                grace,
                context,
            },
            receiver,
        ))
    }

    /// Serves the worker's reports on a thread, which is also what notices an idle worker's death.
    pub(super) fn listen(
        connection: Arc<WorkerConnection>,
        mut reports: Receiver,
    ) -> io::Result<()> {
        let listen = move || loop {
            let mut is_alive = || match connection.process.has_exited() {
                true => Err(Broken::Closed),
                false => Ok(()),
            };
            match reports.receive(&mut is_alive) {
                Ok(report) => handle_message(&connection, report),
                Err(broken) => {
                    connection.end(broken);
                    return;
                }
            }
        };
        thread::Builder::new()
            .name("rpi-ext-control".into())
            .spawn(listen)?;
        Ok(())
    }

    pub(super) fn send(&self, notice: &ToWorker) -> Result<(), Broken> {
        let mut sender = self.sender.lock();
        if let (Err(_), &ToWorker::Outcome { ticket, .. }) = (sender.queue(notice), notice) {
            let _ = sender.queue(&ToWorker::Outcome {
                ticket,
                outcome: too_big(&self.context),
            });
        }
        let since = Instant::now();
        sender.flush(&mut || match since.elapsed() < self.grace {
            true => Ok(()),
            false => Err(Broken::GaveUp("stopped listening to the host".into())),
        })
    }

    pub(super) fn close(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

fn handle_message(connection: &Arc<WorkerConnection>, report: ToHost<'_>) {
    match report {
        ToHost::Wake { run } => {
            let sink = connection.runs.lock().get(&run).cloned();
            sink.inspect(|sink| sink.wake());
        }
        ToHost::Action {
            ticket,
            action: Action { handle, id, args },
        } => {
            let (connection, args) = (Arc::clone(connection), args.to_vec());
            let answer = move || {
                let outcome = serve(
                    &Action {
                        handle,
                        id,
                        args: &args,
                    },
                    &connection.context,
                );
                if let Err(broken) = connection
                    .control
                    .send(&ToWorker::Outcome { ticket, outcome })
                {
                    connection.end(broken);
                }
            };
            in_background(answer);
        }
    }
}
