//! A channel is one end of a named pipe.

use std::io::{self, ErrorKind, Read, Write};
use std::os::windows::io::{AsHandle, OwnedHandle};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use windows_sys::Win32::Foundation::ERROR_OPERATION_ABORTED;

use super::pipe::{self, Transfer};
use crate::{Attachment, Child};

/// One end of a two-way stream of bytes between a parent and its child.
///
/// One thread may read while another writes. Programs that either process starts do not inherit it.
#[derive(Debug)]
pub struct Channel {
    /// This is `None` once it is closed. A transfer begins under this lock, so `close` misses none.
    pipe: Mutex<Option<Arc<OwnedHandle>>>,
    timeout: Mutex<Option<Duration>>,
    /// Each is made at its first use, since many ends are only handed on.
    reading: Mutex<Option<Transfer>>,
    writing: Mutex<Option<Transfer>>,
}

impl Channel {
    /// Makes both ends.
    ///
    /// # Errors
    /// If the system has no memory to spare.
    pub fn pair() -> io::Result<(Self, Self)> {
        let (one, other) = pipe::pair()?;
        Ok((Self::new(one), Self::new(other)))
    }

    pub(super) fn new(pipe: OwnedHandle) -> Self {
        Self {
            pipe: Mutex::new(Some(Arc::new(pipe))),
            timeout: Mutex::default(),
            reading: Mutex::default(),
            writing: Mutex::default(),
        }
    }

    pub(super) fn handle(&self) -> io::Result<Arc<OwnedHandle>> {
        self.with_pipe(|pipe| Ok(Arc::clone(pipe)))
    }

    /// Makes each read or write that has waited for `limit` fail with `WouldBlock`. The next
    /// write must then repeat the same bytes, because Windows may have sent some of them.
    ///
    /// # Errors
    /// If `limit` is zero.
    pub fn set_timeout(&self, limit: Duration) -> io::Result<()> {
        if limit.is_zero() {
            return Err(ErrorKind::InvalidInput.into());
        }
        *self.timeout.lock() = Some(limit);
        Ok(())
    }

    /// Reads without waiting.
    ///
    /// # Errors
    /// `WouldBlock` if nothing has arrived.
    pub fn try_read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_within(buffer, Some(Duration::ZERO))
    }

    /// Writes at least one of `bytes`, and sends `attachment` with them. The child `to` reads both
    /// with an [`AttachmentReader`](crate::AttachmentReader).
    ///
    /// # Errors
    /// As for any write. After `WouldBlock`, repeat the call with the same arguments.
    pub fn write_attached(
        &self,
        bytes: &[u8],
        attachment: Attachment<'_>,
        to: &Child,
    ) -> io::Result<usize> {
        let is_repeat = (self.writing.lock().as_ref()).is_some_and(Transfer::is_under_way);
        if !is_repeat {
            let process = to.process.lock();
            let process = process.as_ref().ok_or(ErrorKind::BrokenPipe)?;
            match attachment {
                Attachment::File(file) => process.send(file.as_handle()),
                Attachment::Channel(channel) => process.send(channel.handle()?.as_handle()),
            }?;
        }
        (&*self).write(bytes).inspect_err(|error| {
            // The child would take this attachment for the next one.
            if error.kind() != ErrorKind::WouldBlock {
                self.close();
            }
        })
    }

    /// Ends the stream in both directions, also for the threads that are waiting on it.
    pub fn close(&self) {
        let pipe = self.pipe.lock().take();
        pipe.inspect(|pipe| pipe::cancel_all(pipe));
        // A write that has timed out still holds the handle.
        self.writing.lock().take();
    }

    pub(super) fn read_within(
        &self,
        buffer: &mut [u8],
        limit: Option<Duration>,
    ) -> io::Result<usize> {
        if buffer.is_empty() {
            return Ok(0);
        }
        let mut reading = self.reading.lock();
        let transfer = made(&mut reading)?;
        let begun = self.with_pipe(|pipe| transfer.begin_read(pipe, buffer.len()));
        let read = begun.and_then(|()| {
            // A read ends with its first bytes, so a cancelled one has taken none.
            if !transfer.ends_within(limit) {
                transfer.cancel();
            }
            transfer.finish()
        });
        match read {
            Ok(count) => {
                buffer[..count].copy_from_slice(&transfer.bytes()[..count]);
                Ok(count)
            }
            Err(error) if error.kind() == ErrorKind::BrokenPipe || self.pipe.lock().is_none() => {
                Ok(0)
            }
            Err(error) if is_cancelled(&error) => Err(ErrorKind::WouldBlock.into()),
            Err(error) => Err(error),
        }
    }

    fn with_pipe<T>(&self, work: impl FnOnce(&Arc<OwnedHandle>) -> io::Result<T>) -> io::Result<T> {
        work(self.pipe.lock().as_ref().ok_or(ErrorKind::BrokenPipe)?)
    }
}

fn made(transfer: &mut Option<Transfer>) -> io::Result<&mut Transfer> {
    Ok(match transfer {
        Some(transfer) => transfer,
        none => none.insert(Transfer::new()?),
    })
}

fn is_cancelled(error: &io::Error) -> bool {
    error.raw_os_error() == Some(ERROR_OPERATION_ABORTED.cast_signed())
}

impl Read for &Channel {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let limit = *self.timeout.lock();
        self.read_within(buffer, limit)
    }
}

impl Read for Channel {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self).read(buffer)
    }
}

/// A write that times out stays under way, because a cancelled one does not tell how much of it the
/// other side has read. The repeated write waits for it again.
impl Write for &Channel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // The other side would take an empty write for the end of the stream.
        if bytes.is_empty() {
            return Ok(0);
        }
        let limit = *self.timeout.lock();
        let mut writing = self.writing.lock();
        let transfer = made(&mut writing)?;
        if !transfer.is_under_way() {
            self.with_pipe(|pipe| transfer.begin_write(pipe, bytes))?;
        } else if !bytes.starts_with(transfer.bytes()) {
            return Err(io::Error::other("an earlier write was given up halfway"));
        }
        if !transfer.ends_within(limit) {
            return Err(ErrorKind::WouldBlock.into());
        }
        // Rust would report a cancelled write as a time-out, after which callers try again.
        transfer
            .finish()
            .map_err(|error| match is_cancelled(&error) {
                true => ErrorKind::BrokenPipe.into(),
                false => error,
            })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Write for Channel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
