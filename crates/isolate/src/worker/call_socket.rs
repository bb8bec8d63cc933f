//! The worker's end of a call socket.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rpi_ext_base::in_background;
use rpi_ext_process::Channel;
use rpi_ext_process::current::{self, Original};
use rpi_ext_registry::seam::{Fault, MAX_PAYLOAD_BYTES};
use serde::de::DeserializeOwned;

use super::call_env;
use crate::wire::frame::{Receiver, Sender, forever};
use crate::wire::{Call, Greeting, Message, Progress};

/// Messages that come closer together than this share a system call, which takes longer than
/// making them.
const BURST: Duration = Duration::from_micros(5);
/// This many messages of a burst are still sent at once, because waking another thread costs more.
const BURST_LEAD: u32 = 4;
/// A burst that has grown to this size is sent by the plugin's own thread. So a plugin that is
/// faster than the host has to wait for it.
const BATCH_BYTES: usize = 32 << 10;

/// This is first used before the plugin is loaded.
static THIS_PROCESS: LazyLock<Original> = LazyLock::new(Original::mark);

thread_local! {
    static SERVED_SOCKET: RefCell<Option<Rc<CallSocket>>> = const { RefCell::new(None) };
}

/// Whether this process is a fork that the plugin has made. It shares the worker's sockets, and
/// would confuse the host if it used them.
pub(super) fn is_fork() -> bool {
    THIS_PROCESS.is_forked()
}

pub(super) struct CallSocket {
    pub(super) sender: CallSender,
    /// Calls have a receiver of their own, so that a call can borrow from its frame while replies
    /// arrive. The host sends nothing unasked during a call, so neither reads the other's bytes.
    replies: RefCell<Receiver>,
}

impl CallSocket {
    /// Gives each call on `channel` to `answer`, until the host closes it.
    pub(super) fn serve(channel: Channel, answer: impl Fn(Call<'_>, &Self)) {
        LazyLock::force(&THIS_PROCESS);
        let channel = Arc::new(channel);
        let socket = Rc::new(Self {
            sender: CallSender::new(Arc::clone(&channel)),
            replies: RefCell::new(Receiver::for_replies(Arc::clone(&channel))),
        });
        let mut calls = Receiver::for_calls(channel);
        socket.sender.send(&Greeting::Ready);
        SERVED_SOCKET.set(Some(Rc::clone(&socket)));
        while let Ok(call) = calls.receive(&mut forever) {
            answer(call, &socket);
            calls.shrink();
        }
        // Actions from the plugin's thread-local destructors then take the control channel.
        SERVED_SOCKET.take();
    }

    /// The socket that this thread serves, if it serves one.
    pub(super) fn of_this_thread() -> Option<Rc<Self>> {
        SERVED_SOCKET
            .try_with(|socket| socket.borrow().clone())
            .ok()?
    }

    /// Sends `question`, and waits for the reply. It gives `None` if that is too big, or the host is
    /// gone.
    pub(super) fn ask<T: Message + DeserializeOwned>(&self, question: &Progress<'_>) -> Option<T> {
        let mut outbox = self.sender.0.lock();
        outbox.frames.queue(question).ok()?;
        outbox.flush();
        drop(outbox);
        let mut replies = self.replies.borrow_mut();
        let reply = replies.receive(&mut forever).ok();
        replies.shrink();
        reply
    }

    /// Ends the call with an answer that is known to fit in a frame.
    pub(super) fn answer<T: Message>(&self, answer: &T) {
        self.send_answer(|frames| _ = frames.queue(answer));
    }

    /// Ends the call with `answer`, or with a fault if it is too big. Replacing invalid UTF-8 can
    /// take a string past the limit that the plugin had kept to.
    pub(super) fn answer_or<T: Message>(&self, answer: &T, instead: impl FnOnce(Fault) -> T) {
        self.send_answer(|frames| {
            if frames.queue(answer).is_err() {
                let what = format!(
                    "answered with more than {MAX_PAYLOAD_BYTES} bytes, or than its memory allows"
                );
                let _ = frames.queue(&instead(Fault::Misbehaved(what)));
            }
        });
    }

    fn send_answer(&self, queue: impl FnOnce(&mut Sender)) {
        if is_fork() {
            // The fork has returned from the plugin's callback, and the worker answers too.
            current::exit_at_once(0);
        }
        let mut outbox = self.sender.0.lock();
        call_env::take_changes(|name, value| {
            _ = outbox.frames.queue(&Progress::Variable(name, value))
        });
        let _ = outbox.frames.queue(&Progress::Answer);
        queue(&mut outbox.frames);
        outbox.last_in_burst = None;
        outbox.flush();
    }
}

/// Sends on a call socket, from any thread.
#[derive(Clone)]
pub(super) struct CallSender(Arc<Mutex<Outbox>>);

struct Outbox {
    frames: Sender,
    /// When the latest message of this call came, or the system call that followed it ended.
    last_in_burst: Option<Instant>,
    /// How many messages of the burst came before the latest.
    burst_length: u32,
    /// A background job is going to flush.
    is_flush_planned: bool,
}

impl Outbox {
    /// An error is ignored: if the host is gone, the control thread ends the worker.
    fn flush(&mut self) {
        let _ = self.frames.flush(&mut forever);
        self.prolong_burst();
    }

    /// The time that a system call of ours takes is no pause of the plugin's.
    fn prolong_burst(&mut self) {
        self.last_in_burst = self.last_in_burst.map(|_| Instant::now());
    }
}

impl CallSender {
    pub(super) fn new(channel: Arc<Channel>) -> Self {
        Self(Arc::new(Mutex::new(Outbox {
            frames: Sender::new(channel),
            last_in_burst: None,
            burst_length: 0,
            is_flush_planned: false,
        })))
    }

    /// Sends `message` now, with all that is queued.
    pub(super) fn send(&self, message: &impl Message) {
        let mut outbox = self.0.lock();
        let _ = outbox.frames.queue(message);
        outbox.flush();
    }

    /// Sends `message` now, unless it is part of a burst. Then another thread sends it, together
    /// with all that follows before that thread runs.
    pub(super) fn send_soon(&self, message: &Progress<'_>) {
        let mut outbox = self.0.lock();
        let now = Instant::now();
        let is_burst = (outbox.last_in_burst.replace(now)).is_some_and(|last| now - last < BURST);
        outbox.burst_length = match is_burst {
            true => outbox.burst_length.saturating_add(1),
            false => 0,
        };
        let _ = outbox.frames.queue(message);
        if outbox.burst_length < BURST_LEAD || outbox.frames.queued_bytes() >= BATCH_BYTES {
            outbox.flush();
        } else if !std::mem::replace(&mut outbox.is_flush_planned, true) {
            let shared = Arc::clone(&self.0);
            in_background(move || {
                let mut outbox = shared.lock();
                outbox.is_flush_planned = false;
                outbox.flush();
            });
            outbox.prolong_burst();
        }
    }

    /// Keeps `message` until something else is sent.
    pub(super) fn queue(&self, message: &Progress<'_>) {
        let _ = self.0.lock().frames.queue(message);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_arrives_in_order_with_nothing_sent_after_it() {
        let (ours, theirs) = Channel::pair().unwrap();
        let sender = CallSender::new(Arc::new(ours));
        let chunks = || (0..50_001).map(|number| number.to_string());
        std::thread::spawn(move || chunks().for_each(|c| sender.send_soon(&Progress::Chunk(&c))));
        let mut receiver = Receiver::for_replies(Arc::new(theirs));
        for sent in chunks() {
            let received = receiver.receive(&mut forever);
            assert!(matches!(received, Ok(Progress::Chunk(chunk)) if chunk == sent));
        }
    }
}
