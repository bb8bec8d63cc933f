//! The worker's end of a lane: a thread that calls the plugin.

use std::cell::RefCell;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::Arc;

use parking_lot::Mutex;
use rpi_ext_actions::ActionReply;
use rpi_ext_registry::seam::{ChunkSink, Fault, MAX_PAYLOAD_BYTES, emit_status_when_cancelled};
use rpi_plugin_sdk::EVENT_HANDLER_ERROR;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;

use super::{WORKER, Worker, surroundings};
use crate::wire::frame::{self, Receiver, Sender, forever};
use crate::wire::{Action, Call, Outcome, Polled, Progress};

thread_local! {
    static THIS_THREADS: RefCell<Option<Rc<Lane>>> = const { RefCell::new(None) };
}

pub(super) struct Lane {
    pub(super) voice: Voice,
    receiver: RefCell<Receiver>,
}

/// Sends on a lane, from any thread. If the host is gone, the main thread sees to that.
#[derive(Clone)]
pub(super) struct Voice(Arc<Mutex<Sender>>);

impl Voice {
    pub(super) fn say(&self, message: &impl Serialize) {
        let mut sender = self.0.lock();
        let _ = sender.queue(message);
        let _ = sender.flush(&mut forever);
    }

    /// Goes with the next thing that is said.
    pub(super) fn say_later(&self, message: &Progress<'_>) {
        let _ = self.0.lock().queue(message);
    }
}

impl Lane {
    pub(super) fn serve(worker: &'static Worker, socket: UnixStream, greeting: Option<&str>) {
        let (sender, receiver) = frame::split(socket);
        let lane = Rc::new(Self {
            voice: Voice(Arc::new(Mutex::new(sender))),
            receiver: RefCell::new(receiver),
        });
        greeting.inspect(|greeting| lane.voice.say(greeting));
        THIS_THREADS.set(Some(Rc::clone(&lane)));
        while let Some(Call {
            id,
            is_abandoned,
            surroundings,
            request,
        }) = lane.receive()
        {
            surroundings::follow(surroundings);
            let abandoned = CancellationToken::new();
            if is_abandoned {
                abandoned.cancel();
            }
            worker.calls.lock().insert(id, abandoned.clone());
            worker.answer(request, &lane, &abandoned);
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
        self.voice.say(question);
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
        let mut sender = self.voice.0.lock();
        let _ = sender.queue(&Progress::Answer);
        if sender.queue(answer).is_err() {
            let what = format!("answered with more than {MAX_PAYLOAD_BYTES} bytes");
            let _ = sender.queue(&instead(Fault::Misbehaved(what)));
        }
        let _ = sender.flush(&mut forever);
    }

    pub(super) fn chunk_sink(&self, abandoned: CancellationToken) -> Arc<Chunks> {
        let voice = Mutex::new(Some(self.voice.clone()));
        Arc::new(Chunks { voice, abandoned })
    }
}

fn this_threads_lane() -> Option<Rc<Lane>> {
    THIS_THREADS.try_with(|lane| lane.borrow().clone()).ok()?
}

pub(super) fn relay_action(handle: usize, id: u32, args: &[u8]) -> ActionReply {
    let action = Action { handle, id, args };
    let outcome: Option<Outcome> = match this_threads_lane() {
        Some(lane) => lane.ask(&Progress::Action(action)),
        None => WORKER.get().and_then(|worker| worker.control.ask(action)),
    };
    let Some(Outcome {
        status,
        output,
        surroundings,
    }) = outcome
    else {
        return ActionReply::UNANSWERED;
    };
    surroundings::follow(surroundings);
    ActionReply { status, output }
}

pub(super) fn send_patch(json: &str) -> i32 {
    let status = this_threads_lane().and_then(|lane| lane.ask(&Progress::Patch(json)));
    status.unwrap_or(EVENT_HANDLER_ERROR)
}

/// Works out `emit`'s status here, so that a chunk needs no round trip. The socket's buffer gives
/// the back-pressure.
pub(super) struct Chunks {
    /// `None` once the request has returned, and the lane may carry another call.
    voice: Mutex<Option<Voice>>,
    abandoned: CancellationToken,
}

impl Chunks {
    pub(super) fn close(&self) {
        self.voice.lock().take();
    }
}

impl ChunkSink for Chunks {
    fn emit(&self, chunk: &str) -> i32 {
        #[derive(Deserialize)]
        struct Typed<'a> {
            #[serde(borrow)]
            r#type: Option<&'a RawValue>,
        }
        let is_object = chunk.trim_start().starts_with('{');
        let parsed = serde_json::from_str::<Typed<'_>>(chunk)
            .ok()
            .filter(|_| is_object);
        if let Some(Typed { r#type }) = parsed.as_ref().filter(|_| self.abandoned.is_cancelled()) {
            return emit_status_when_cancelled(
                r#type.map_or("", |raw| raw.get().trim_matches('"')),
            );
        }
        // A bad chunk goes too, for the host to report.
        self.voice
            .lock()
            .iter()
            .for_each(|voice| voice.say(&Progress::Chunk(chunk)));
        parsed.is_none().into()
    }

    fn abandoned(&self) -> &CancellationToken {
        &self.abandoned
    }
}
