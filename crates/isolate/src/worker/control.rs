//! The worker's end of the control channel.

use std::collections::HashMap;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;

use parking_lot::Mutex;

use super::Worker;
use crate::wire::frame::{self, Receiver, Sender, forever};
use crate::wire::{Action, Outcome, ToHost, ToWorker};

pub(super) struct Control {
    sender: Mutex<Sender>,
    /// The plugin's own threads that wait for an action.
    waiting: Mutex<HashMap<u64, mpsc::SyncSender<Outcome>>>,
    next_ticket: AtomicU64,
}

impl Control {
    pub(super) fn new(socket: UnixStream) -> (Self, Receiver) {
        let (sender, notices) = frame::split(socket);
        let control = Self {
            sender: Mutex::new(sender),
            waiting: Mutex::default(),
            next_ticket: AtomicU64::new(0),
        };
        (control, notices)
    }

    pub(super) fn send(&self, report: &ToHost<'_>) -> Option<()> {
        let mut sender = self.sender.lock();
        sender.queue(report).ok()?;
        sender.flush(&mut forever).ok()
    }

    pub(super) fn ask(&self, action: Action<'_>) -> Option<Outcome> {
        let ticket = self.next_ticket.fetch_add(1, Ordering::Relaxed);
        let (answer, answered) = mpsc::sync_channel(1);
        self.waiting.lock().insert(ticket, answer);
        self.send(&ToHost::Action { ticket, action })?;
        answered.recv().ok()
    }
}

pub(super) fn listen(worker: &Worker, mut notices: Receiver) {
    while let Ok(notice) = notices.receive(&mut forever) {
        match notice {
            ToWorker::Abandon { call } => {
                _ = worker.calls.lock().get(&call).inspect(|call| call.cancel())
            }
            ToWorker::Outcome { ticket, outcome } => {
                let answer = worker.control.waiting.lock().remove(&ticket);
                answer.map(|answer| answer.send(outcome));
            }
        }
    }
}
