//! Reading what children send unasked.

use std::io::{self, PipeReader};
use std::sync::Arc;
use std::time::Duration;

use crate::{Channel, system};

/// How often [`Listener::tick`] is called.
pub const LISTENER_TICK: Duration = Duration::from_millis(500);

/// Takes what a child sends. On Unix one thread calls the listeners of all children, so no method
/// may block.
pub trait Listener: Send + 'static {
    /// Takes the next bytes. After [`Flow::Pause`], no more come until `resume` is used.
    fn received(&mut self, bytes: &[u8], resume: Resume) -> Flow;

    /// Is told that the stream has ended. The listener is dropped afterwards.
    fn closed(&mut self);

    /// Is called about every [`LISTENER_TICK`]. Ticks are not made up for after a suspension, so
    /// counting them measures the time in which this process could run.
    fn tick(&mut self) {}
}

/// What a [`Listener`] wants next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    /// Go on reading.
    Continue,
    /// Stop reading, which makes the child wait once the system's buffer is full.
    Pause,
}

/// Ends the pause of one [`Listener`].
#[derive(Debug, Clone, Copy)]
pub struct Resume(pub(crate) usize);

impl Resume {
    /// Lets bytes come again. Any thread but the listeners' own may call it.
    pub fn resume(self) {
        system::resume(self.0);
    }
}

/// A stream that can be listened to.
#[derive(Debug)]
pub(crate) enum Source {
    Channel(Arc<Channel>),
    Pipe(PipeReader),
}

/// Gives `listener` all that arrives on `channel`, until either end closes it.
///
/// # Errors
/// If the system has no thread or descriptor to spare. On Unix, only the first call needs those.
pub fn listen(channel: Arc<Channel>, listener: impl Listener) -> io::Result<()> {
    system::listen(Source::Channel(channel), Box::new(listener))
}
