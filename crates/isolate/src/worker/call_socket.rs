//! The worker's end of a call socket: a thread that calls the plugin.

use std::cell::RefCell;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::Arc;

use parking_lot::Mutex;
use rpi_ext_actions::ActionReply;
use rpi_ext_base::in_background;
use rpi_ext_registry::seam::{Fault, MAX_PAYLOAD_BYTES};
use rpi_plugin_sdk::EVENT_HANDLER_ERROR;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use super::{WORKER, Worker, call_env};
use crate::wire::frame::{self, Receiver, Sender, forever};
use crate::wire::{Action, Call, Outcome, Polled, Progress};

/// Past this, [`CallSender::send_batched`] sends by itself, and so feels the host's back-pressure.
const BATCH_BYTES: usize = 32 << 10;

thread_local! {
    static THIS_THREADS: RefCell<Option<Rc<CallSocket>>> = const { RefCell::new(None) };
}

pub(super) struct CallSocket {
    pub(super) sender: CallSender,
    receiver: RefCell<Receiver>,
}

/// Sends on a call socket, from any thread. If the host is gone, the main thread sees to that.
#[derive(Clone)]
pub(super) struct CallSender(Arc<Mutex<Sender>>);

impl CallSender {
    pub(super) fn send(&self, message: &impl Serialize) {
        let mut sender = self.0.lock();
        let _ = sender.queue(message);
        let _ = sender.flush(&mut forever);
    }

    /// Leaves the sending to another thread, which takes along all that is said until it runs.
    pub(super) fn send_batched(&self, message: &Progress<'_>) {
        let mut sender = self.0.lock();
        let is_first = sender.queued_bytes() == 0;
        let _ = sender.queue(message);
        if sender.queued_bytes() >= BATCH_BYTES {
            let _ = sender.flush(&mut forever);
        } else if is_first {
            drop(sender);
            let sender = Arc::clone(&self.0);
            in_background(move || _ = sender.lock().flush(&mut forever));
        }
    }

    /// Goes with the next thing that is said.
    pub(super) fn queue(&self, message: &Progress<'_>) {
        let _ = self.0.lock().queue(message);
    }
}

impl CallSocket {
    pub(super) fn serve(worker: &'static Worker, socket: UnixStream, greeting: Option<&str>) {
        let (sender, receiver) = frame::split(socket);
        let call_socket = Rc::new(Self {
            sender: CallSender(Arc::new(Mutex::new(sender))),
            receiver: RefCell::new(receiver),
        });
        greeting.inspect(|greeting| call_socket.sender.send(greeting));
        THIS_THREADS.set(Some(Rc::clone(&call_socket)));
        while let Some(Call {
            id,
            is_abandoned,
            call_env,
            request,
        }) = call_socket.receive()
        {
            call_env::follow(call_env);
            let abandoned = CancellationToken::new();
            if is_abandoned {
                abandoned.cancel();
            }
            worker.calls.lock().insert(id, abandoned.clone());
            worker.answer(request, &call_socket, &abandoned);
            worker.calls.lock().remove(&id);
        }
        // The plugin's thread-local destructors may still call actions.
        THIS_THREADS.take();
    }

    fn receive<T: DeserializeOwned>(&self) -> Option<T> {
        let mut receiver = self.receiver.borrow_mut();
        let message = receiver.receive(&mut forever).ok();
        receiver.rest();
        message
    }

    fn ask<T: DeserializeOwned>(&self, question: &Progress<'_>) -> Option<T> {
        self.sender.send(question);
        self.receive()
    }

    pub(super) fn answer(&self, answer: &impl Serialize) {
        self.answer_or(answer, |_| ());
    }

    pub(super) fn answer_or_fault<T: Serialize>(&self, answer: Result<T, Fault>) {
        self.answer_or(&answer, Err::<T, Fault>);
    }

    pub(super) fn answer_poll(&self, polled: Polled) {
        let is_destroyed = polled.is_destroyed;
        self.answer_or(&polled, |fault| Polled {
            step: Err(fault),
            is_destroyed,
        });
    }

    /// Replacing invalid UTF-8 can take a string past the limit that it had kept.
    fn answer_or<T: Serialize>(&self, answer: &impl Serialize, instead: impl FnOnce(Fault) -> T) {
        let mut sender = self.sender.0.lock();
        let _ = sender.queue(&Progress::Answer);
        if sender.queue(answer).is_err() {
            let what = format!("answered with more than {MAX_PAYLOAD_BYTES} bytes");
            let _ = sender.queue(&instead(Fault::Misbehaved(what)));
        }
        let _ = sender.flush(&mut forever);
    }
}

fn this_threads_socket() -> Option<Rc<CallSocket>> {
    THIS_THREADS
        .try_with(|call_socket| call_socket.borrow().clone())
        .ok()?
}

pub(super) fn relay_action(handle: usize, id: u32, args: &[u8]) -> ActionReply {
    let action = Action { handle, id, args };
    let outcome: Option<Outcome> = match this_threads_socket() {
        Some(call_socket) => call_socket.ask(&Progress::Action(action)),
        None => WORKER.get().and_then(|worker| worker.control.ask(action)),
    };
    let Some(Outcome {
        status,
        output,
        call_env,
    }) = outcome
    else {
        return ActionReply::UNANSWERED;
    };
    call_env::follow(call_env);
    ActionReply { status, output }
}

pub(super) fn send_patch(json: &str) -> i32 {
    let status =
        this_threads_socket().and_then(|call_socket| call_socket.ask(&Progress::Patch(json)));
    status.unwrap_or(EVENT_HANDLER_ERROR)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_arrives_in_order_with_nothing_said_after_it() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let sender = CallSender(Arc::new(Mutex::new(frame::split(ours).0)));
        let chunks = || (0..50_001).map(|number| number.to_string());
        std::thread::spawn(move || {
            chunks().for_each(|c| sender.send_batched(&Progress::Chunk(&c)))
        });
        let (_, mut receiver) = frame::split(theirs);
        for sent in chunks() {
            let received = receiver.receive(&mut forever);
            assert!(matches!(received, Ok(Progress::Chunk(chunk)) if chunk == sent));
        }
    }
}
