//! The host's end of a lane.

use std::os::unix::net::UnixStream;
use std::{io, thread};

use rpi_ext_actions::{ActionReply, invoke};
use rpi_ext_registry::seam::{ChunkSink, PatchSink, ToolSink};
use serde::de::DeserializeOwned;

use super::patience::{TICK, Waiting};
use crate::wire::frame::{self, Broken, Receiver, Sender, TooBig};
use crate::wire::{Action, Call, Outcome, Progress, door};

/// Who hears what the plugin says during a call.
#[derive(Clone, Copy)]
pub(super) enum Listener<'a> {
    Nobody,
    Tool(&'a dyn ToolSink),
    Chunks(&'a dyn ChunkSink),
    Patches(&'a PatchSink),
}

pub(super) struct Lane {
    sender: Sender,
    receiver: Receiver,
}

impl Lane {
    pub(super) fn through(door: &UnixStream) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(TICK))?;
        ours.set_write_timeout(Some(TICK))?;
        door::send(door, theirs)?;
        let (sender, receiver) = frame::split(ours);
        Ok(Self { sender, receiver })
    }

    /// Only the first lane has one.
    pub(super) fn greeting(&mut self, waiting: &mut Waiting<'_>) -> Result<String, Broken> {
        self.receiver.receive(&mut || waiting.tick())
    }

    pub(super) fn open(&mut self, call: Call<'_>) -> Result<(), TooBig> {
        self.sender.queue(&call)
    }

    pub(super) fn finish<T: DeserializeOwned>(
        &mut self,
        listener: Listener<'_>,
        waiting: &mut Waiting<'_>,
    ) -> Result<T, Broken> {
        loop {
            self.sender.flush(&mut || waiting.tick())?;
            match (self.receiver.receive(&mut || waiting.tick())?, listener) {
                (Progress::Answer, _) => break,
                (Progress::Action(action), _) => {
                    let outcome = waiting.excused(|| serve(&action));
                    if self.sender.queue(&outcome).is_err() {
                        let _ = self.sender.queue(&too_big());
                    }
                }
                (Progress::Patch(json), Listener::Patches(sink)) => {
                    _ = self.sender.queue(&sink(json))
                }
                (Progress::Partial(text), Listener::Tool(sink)) => {
                    sink.partial(text);
                    // Not reading holds the plugin back, even within one poll.
                    while sink.is_far_behind() && !waiting.is_abandoned() {
                        thread::sleep(TICK / 10);
                    }
                }
                (Progress::Wake, Listener::Tool(sink)) => sink.wake(),
                (Progress::Chunk(json), Listener::Chunks(sink)) => _ = sink.emit(json),
                _ => return Err(Broken::Garbage),
            }
            // A plugin that never stops talking lets no time-out pass.
            waiting.check()?;
        }
        let answer = self.receiver.receive(&mut || waiting.tick());
        self.receiver.rest();
        answer
    }
}

pub(super) fn serve(&Action { handle, id, args }: &Action<'_>) -> Outcome {
    let panicked = ActionReply::failure("runtime_action panicked");
    rpi_plugin_sdk::guard_or(panicked, || invoke(handle, id, args)).into()
}

pub(super) fn too_big() -> Outcome {
    ActionReply::failure("the answer is too big for an isolated plugin").into()
}
