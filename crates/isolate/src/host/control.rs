//! The host's sending side of the control channel.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rpi_ext_base::{Shortage, Stopwatch};
use rpi_ext_process::{Attachment, Channel, Child};

use super::shortage::Failure;
use crate::wire::ToWorker;
use crate::wire::frame::{self, Broken, TooBig};

pub(super) struct Control {
    pub(super) channel: Arc<Channel>,
    /// This is held for the whole of a frame, so that two frames never mix.
    writing: Mutex<()>,
    /// How long the worker may leave the channel full.
    grace: Duration,
}

impl Control {
    pub(super) fn new(channel: Channel, grace: Duration) -> Self {
        Self {
            channel: Arc::new(channel),
            writing: Mutex::new(()),
            grace: grace.max(Duration::from_secs(1)),
        }
    }

    /// Sends a message that is known to be small.
    pub(super) fn send(&self, message: &ToWorker) -> Result<(), Broken> {
        self.send_if_it_fits(message)
            .unwrap_or(Err(Broken::OutOfMemory))
    }

    pub(super) fn send_if_it_fits(&self, message: &ToWorker) -> Result<Result<(), Broken>, TooBig> {
        let mut bytes = Vec::new();
        frame::encode(message, &mut bytes)?;
        let _writing = self.writing.lock();
        Ok(frame::write_all(
            &self.channel,
            &bytes,
            &mut self.within_grace(),
        ))
    }

    pub(super) fn send_attached(
        &self,
        message: &ToWorker,
        attachment: Attachment<'_>,
        worker: &Child,
    ) -> Result<(), Failure<Broken>> {
        let mut bytes = Vec::new();
        frame::encode(message, &mut bytes).map_err(|_| Failure::Shortage(Shortage::Memory))?;
        let (_writing, mut keep_waiting) = (self.writing.lock(), self.within_grace());
        loop {
            let error = match self.channel.write_attached(&bytes, attachment, worker) {
                Ok(sent) => {
                    let rest = frame::write_all(&self.channel, &bytes[sent..], &mut keep_waiting);
                    return rest.map_err(Failure::Other);
                }
                Err(error) => error,
            };
            if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) {
                return Err(
                    Shortage::of(&error).map_or(Failure::Other(Broken::Closed), Failure::Shortage)
                );
            }
            keep_waiting().map_err(Failure::Other)?;
        }
    }

    fn within_grace(&self) -> impl FnMut() -> Result<(), Broken> {
        let mut stopwatch = Stopwatch::start();
        move || match stopwatch.elapsed() < self.grace {
            true => Ok(()),
            false => Err(Broken::TimedOut("stopped listening to the host".into())),
        }
    }
}
