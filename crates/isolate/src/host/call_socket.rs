//! The host's end of a call socket.

use std::os::unix::net::UnixStream;
use std::{io, thread};

use rpi_ext_actions::{ActionReply, SessionContext, invoke};
use rpi_ext_registry::seam::{ChunkSink, PatchSink, ToolSink};
use serde::de::DeserializeOwned;

use super::kill_policy::{CallTimer, TICK};
use crate::wire::frame::{self, Broken, Receiver, Sender, TooBig};
use crate::wire::{Action, Call, Outcome, Progress, fd_socket};

/// Who hears what the plugin says during a call.
#[derive(Clone, Copy)]
pub(super) enum Listener<'a> {
    Nobody,
    Tool(&'a dyn ToolSink),
    Chunks(&'a dyn ChunkSink),
    Patches(&'a PatchSink),
}

pub(super) struct CallSocket {
    sender: Sender,
    receiver: Receiver,
}

impl CallSocket {
    pub(super) fn through(fd_socket: &UnixStream) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(TICK))?;
        ours.set_write_timeout(Some(TICK))?;
        fd_socket::send(fd_socket, theirs)?;
        let (sender, receiver) = frame::split(ours);
        Ok(Self { sender, receiver })
    }

    /// Only the first call socket has one.
    pub(super) fn greeting(&mut self, timer: &mut CallTimer<'_>) -> Result<String, Broken> {
        self.receiver.receive(&mut || timer.tick())
    }

    pub(super) fn open(&mut self, call: Call<'_>) -> Result<(), TooBig> {
        self.sender.queue(&call)
    }

    pub(super) fn finish<T: DeserializeOwned>(
        &mut self,
        listener: Listener<'_>,
        timer: &mut CallTimer<'_>,
        context: &SessionContext,
    ) -> Result<T, Broken> {
        loop {
            self.sender.flush(&mut || timer.tick())?;
            match (self.receiver.receive(&mut || timer.tick())?, listener) {
                (Progress::Answer, _) => break,
                (Progress::Action(action), _) => {
                    let outcome = timer.excused(|| serve(&action, context));
                    if self.sender.queue(&outcome).is_err() {
                        let _ = self.sender.queue(&too_big(context));
                    }
                }
                (Progress::Patch(json), Listener::Patches(sink)) => {
                    _ = self.sender.queue(&sink(json))
                }
                (Progress::Partial(text), Listener::Tool(sink)) => {
                    sink.partial(text);
                    // Not reading holds the plugin back, even within one poll.
                    while sink.is_far_behind() && !timer.is_abandoned() {
                        thread::sleep(TICK / 10);
                    }
                }
                (Progress::Wake, Listener::Tool(sink)) => sink.wake(),
                (Progress::Chunk(json), Listener::Chunks(sink)) => _ = sink.emit(json),
                _ => return Err(Broken::Garbage),
            }
            // A plugin that never stops talking lets no time-out pass.
            timer.check()?;
        }
        let answer = self.receiver.receive(&mut || timer.tick());
        self.receiver.rest();
        answer
    }
}

pub(super) fn serve(
    &Action { handle, id, args }: &Action<'_>,
    context: &SessionContext,
) -> Outcome {
    let panicked = ActionReply::failure("runtime_action panicked");
    let reply = rpi_plugin_sdk::guard_or(panicked, || invoke(handle, id, args));
    Outcome::new(reply, context)
}

pub(super) fn too_big(context: &SessionContext) -> Outcome {
    let reply = ActionReply::failure("the answer is too big for an isolated plugin");
    Outcome::new(reply, context)
}
