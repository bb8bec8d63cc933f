//! Gets one tool call's partial results and wakes to the host.
//!
//! While the host is taking a step, they go out on that step's call socket. At other times they are
//! kept, and the host is woken to come for them. They never take the control channel, where the
//! call's result could overtake them.

use std::mem;

use parking_lot::{Condvar, Mutex};
use rpi_ext_base::pacing::Repeats;
use rpi_ext_registry::seam::ToolSink;

use super::call_socket::CallSender;
use super::control::Control;
use crate::wire::{Progress, ToHost};

/// With this much kept, a plugin that sends more has to wait for the host.
const MAX_KEPT_BYTES: usize = 1 << 20;

pub(super) struct Sink {
    control: &'static Control,
    run: u64,
    state: Mutex<State>,
    collected: Condvar,
}

#[derive(Default)]
struct State {
    /// The call socket of the step under way.
    sender: Option<CallSender>,
    kept: Vec<String>,
    kept_bytes: usize,
    repeats: Repeats,
    /// A partial result that counts as progress has come since the last poll ended.
    has_progressed: bool,
    /// A wake has come since the last poll, and the host has not been told of it.
    wants_poll: bool,
    /// The host has been woken since its last step began, so it will take another.
    is_host_coming: bool,
    /// The host will take no more steps.
    is_closed: bool,
}

impl Sink {
    pub(super) fn new(control: &'static Control, run: u64) -> Self {
        Self {
            control,
            run,
            state: Mutex::default(),
            collected: Condvar::new(),
        }
    }

    /// Begins a step of the host's, and sends what has been kept for it.
    pub(super) fn attach(&self, sender: &CallSender) {
        let mut state = self.state.lock();
        for partial in mem::take(&mut state.kept) {
            sender.send_soon(&Progress::Partial(&partial));
        }
        state.sender = Some(sender.clone());
        (state.kept_bytes, state.is_host_coming) = (0, false);
        self.collected.notify_all();
    }

    /// Ends the step. A wake that no poll has answered goes to the host with the step's answer.
    pub(super) fn detach(&self) {
        let mut state = self.state.lock();
        if let Some(sender) = state.sender.take()
            && mem::take(&mut state.wants_poll)
        {
            sender.queue(&Progress::Wake);
            state.is_host_coming = true;
        }
    }

    /// Drops all that the plugin sends from now on.
    pub(super) fn close(&self) {
        *self.state.lock() = State {
            is_closed: true,
            is_host_coming: true,
            ..State::default()
        };
        self.collected.notify_all();
    }

    /// Whether the plugin has asked for a poll since this was last called.
    pub(super) fn take_wake(&self) -> bool {
        mem::take(&mut self.state.lock().wants_poll)
    }

    /// Whether the tool has made progress since this was last called.
    pub(super) fn take_progress(&self) -> bool {
        mem::take(&mut self.state.lock().has_progressed)
    }

    pub(super) fn has_kept_partials(&self) -> bool {
        !self.state.lock().kept.is_empty()
    }

    fn wake_host(&self, state: &mut State) {
        if !mem::replace(&mut state.is_host_coming, true) {
            self.control.send(&ToHost::Wake { run: self.run });
        }
    }
}

impl ToolSink for Sink {
    fn partial(&self, result: &str) {
        let mut state = self.state.lock();
        self.collected
            .wait_while(&mut state, |state| state.kept_bytes > MAX_KEPT_BYTES);
        state.has_progressed |= state.repeats.is_progress(result);
        if let Some(sender) = &state.sender {
            sender.send_soon(&Progress::Partial(result));
        } else if !state.is_closed {
            state.kept.push(result.to_owned());
            state.kept_bytes += size_of::<String>() + result.len();
            self.wake_host(&mut state);
        }
    }

    fn wake(&self) {
        let mut state = self.state.lock();
        match state.sender {
            Some(_) => state.wants_poll = true,
            None => self.wake_host(&mut state),
        }
    }
}
