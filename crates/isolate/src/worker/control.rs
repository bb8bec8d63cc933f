//! The worker's sending side of the control channel.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use rpi_ext_process::Channel;

use crate::wire::frame::{Sender, forever};
use crate::wire::limits::ActionLoad;
use crate::wire::{Action, Outcome, ToHost};

pub(super) struct Control {
    sender: Mutex<Sender>,
    /// The threads that wait for the outcome of an action, by ticket.
    waiting: Mutex<HashMap<u64, mpsc::SyncSender<Outcome>>>,
    next_ticket: AtomicU64,
    actions: Arc<ActionLoad>,
}

impl Control {
    pub(super) fn new(channel: Arc<Channel>) -> Self {
        Self {
            sender: Mutex::new(Sender::new(channel)),
            waiting: Mutex::default(),
            next_ticket: AtomicU64::new(0),
            actions: Arc::default(),
        }
    }

    /// Gives `None` if the message is too big, or the host is gone.
    pub(super) fn send(&self, message: &ToHost<'_>) -> Option<()> {
        let mut sender = self.sender.lock();
        sender.queue(message).ok()?;
        sender.flush(&mut forever).ok()
    }

    /// Has the host run `action`, for the tool call `run` if there is one, and waits for it.
    pub(super) fn ask(&self, action: Action<'_>, run: Option<u64>) -> Option<Outcome> {
        let _turn = self.actions.wait_for_turn(action.args.len());
        let ticket = self.next_ticket.fetch_add(1, Ordering::Relaxed);
        let (answer, answered) = mpsc::sync_channel(1);
        self.waiting.lock().insert(ticket, answer);
        if self
            .send(&ToHost::Action {
                ticket,
                run,
                action,
            })
            .is_none()
        {
            self.waiting.lock().remove(&ticket);
        }
        answered.recv().ok()
    }

    /// Gives the host's `outcome` to the thread that waits for it.
    pub(super) fn answer(&self, ticket: u64, outcome: Outcome) {
        if let Some(waiting) = self.waiting.lock().remove(&ticket) {
            let _ = waiting.send(outcome);
        }
    }
}
