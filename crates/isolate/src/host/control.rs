//! The host's end of the control channel.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::Mutex;
use rpi_ext_actions::in_background;

use super::lane::{serve, too_big};
use super::link::Link;
use super::patience::TICK;
use crate::wire::frame::{self, Broken, Receiver, Sender};
use crate::wire::{Action, Notice, Report};

/// How often an idle worker is looked at, in case a fork of it keeps the channel open.
const PULSE: Duration = Duration::from_secs(2);

pub(super) struct Control {
    sender: Mutex<Sender>,
    socket: Arc<UnixStream>,
    grace: Duration,
}

impl Control {
    pub(super) fn new(socket: UnixStream, grace: Duration) -> io::Result<(Self, Receiver)> {
        socket.set_write_timeout(Some(TICK))?;
        socket.set_read_timeout(Some(PULSE))?;
        let (sender, receiver) = frame::split(socket);
        let socket = Arc::clone(sender.socket());
        Ok((
            Self {
                sender: Mutex::new(sender),
                socket,
                grace,
            },
            receiver,
        ))
    }

    /// Serves the worker's reports on a thread, which is also what notices an idle worker's death.
    pub(super) fn listen(link: Arc<Link>, mut reports: Receiver) -> io::Result<()> {
        let listen = move || loop {
            let mut is_alive = || match link.process.has_exited() {
                true => Err(Broken::Closed),
                false => Ok(()),
            };
            match reports.receive(&mut is_alive) {
                Ok(report) => heed(&link, report),
                Err(broken) => {
                    link.end(broken);
                    return;
                }
            }
        };
        thread::Builder::new()
            .name("rpi-ext-control".into())
            .spawn(listen)?;
        Ok(())
    }

    pub(super) fn send(&self, notice: &Notice) -> Result<(), Broken> {
        let mut sender = self.sender.lock();
        if let (Err(_), &Notice::Outcome { ticket, .. }) = (sender.queue(notice), notice) {
            let _ = sender.queue(&Notice::Outcome {
                ticket,
                outcome: too_big(),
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

fn heed(link: &Arc<Link>, report: Report<'_>) {
    match report {
        Report::Wake { run } => {
            let sink = link.runs.lock().get(&run).cloned();
            sink.inspect(|sink| sink.wake());
        }
        Report::Action {
            ticket,
            action: Action { handle, id, args },
        } => {
            let (link, args) = (Arc::clone(link), args.to_vec());
            let answer = move || {
                let outcome = serve(&Action {
                    handle,
                    id,
                    args: &args,
                });
                if let Err(broken) = link.control.send(&Notice::Outcome { ticket, outcome }) {
                    link.end(broken);
                }
            };
            in_background(answer);
        }
    }
}
