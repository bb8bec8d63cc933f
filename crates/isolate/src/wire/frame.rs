//! Frames: a mark, a length, and a `postcard` value.

use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use rpi_ext_registry::seam::MAX_PAYLOAD_BYTES;
use rustix::net::SendFlags;
use serde::{Deserialize, Serialize};

/// Tells stray bytes from a frame at once, where a length alone would be waited for.
const MARK: [u8; 4] = *b"\xF5rpi";
const HEADER_BYTES: usize = 8;
const MAX_FRAME_BYTES: usize = MAX_PAYLOAD_BYTES + (1 << 20);
/// What an idle channel may keep of a big frame's memory.
const KEPT_BYTES: usize = 64 << 10;

/// On Apple's systems, the standard library sets this on the socket.
#[cfg(target_vendor = "apple")]
pub(super) const NO_SIGPIPE: SendFlags = SendFlags::empty();
#[cfg(not(target_vendor = "apple"))]
pub(super) const NO_SIGPIPE: SendFlags = SendFlags::NOSIGNAL;

/// Why a channel is of no further use.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Broken {
    Closed,
    Garbage,
    /// The waiting side gave up, and says what the other did wrong.
    GaveUp(String),
    /// The same, over a call that the host itself had given up.
    Unwanted(String),
}

/// A frame of this size was not sent. The channel is unharmed.
pub(crate) struct TooBig(pub(crate) usize);

/// Asked whenever the socket's time-out passes.
pub(crate) type KeepWaiting<'a> = &'a mut dyn FnMut() -> Result<(), Broken>;

/// For a socket without a time-out.
pub(crate) fn forever() -> Result<(), Broken> {
    Ok(())
}

pub(crate) fn split(socket: UnixStream) -> (Sender, Receiver) {
    let socket = Arc::new(socket);
    let sender = Sender {
        socket: Arc::clone(&socket),
        queued: Vec::new(),
    };
    (sender, Receiver::new(Shared(socket)))
}

pub(crate) struct Sender {
    socket: Arc<UnixStream>,
    queued: Vec<u8>,
}

impl Sender {
    /// Adds a frame to those that [`flush`](Self::flush) will send.
    pub(crate) fn queue(&mut self, message: &impl Serialize) -> Result<(), TooBig> {
        encode(message, &mut self.queued)
    }

    pub(crate) fn queued_bytes(&self) -> usize {
        self.queued.len()
    }

    pub(crate) fn flush(&mut self, keep_waiting: KeepWaiting<'_>) -> Result<(), Broken> {
        let mut rest = &self.queued[..];
        while !rest.is_empty() {
            match rustix::net::send(&self.socket, rest, NO_SIGPIPE) {
                Ok(sent) => rest = &rest[sent..],
                Err(error) => go_on_after(&error.into(), keep_waiting)?,
            }
        }
        recycle(&mut self.queued);
        Ok(())
    }

    pub(crate) fn socket(&self) -> &Arc<UnixStream> {
        &self.socket
    }
}

pub(crate) struct Shared(Arc<UnixStream>);

impl Read for Shared {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(buffer)
    }
}

pub(crate) struct Receiver<R = Shared> {
    source: BufReader<R>,
    frame: Vec<u8>,
}

impl<R: Read> Receiver<R> {
    fn new(source: R) -> Self {
        Self {
            source: BufReader::with_capacity(32 << 10, source),
            frame: Vec::new(),
        }
    }

    pub(crate) fn receive<'a, T: Deserialize<'a>>(
        &'a mut self,
        keep_waiting: KeepWaiting<'_>,
    ) -> Result<T, Broken> {
        self.read(MARK.len(), keep_waiting)?;
        if self.frame != MARK {
            return Err(Broken::Garbage);
        }
        self.read(size_of::<u32>(), keep_waiting)?;
        let length = u32::from_le_bytes([0, 1, 2, 3].map(|i| self.frame[i])) as usize;
        if length > MAX_FRAME_BYTES {
            return Err(Broken::Garbage);
        }
        self.read(length, keep_waiting)?;
        postcard::from_bytes(&self.frame).map_err(|_| Broken::Garbage)
    }

    /// Frees the last frame.
    pub(crate) fn rest(&mut self) {
        recycle(&mut self.frame);
    }

    /// Memory grows with what arrives, not with what the header claims.
    fn read(&mut self, length: usize, keep_waiting: KeepWaiting<'_>) -> Result<(), Broken> {
        self.rest();
        while self.frame.len() < length {
            let missing = (length - self.frame.len()) as u64;
            match (&mut self.source)
                .take(missing)
                .read_to_end(&mut self.frame)
            {
                Ok(0) => return Err(Broken::Closed),
                Ok(_) => {}
                Err(error) => go_on_after(&error, keep_waiting)?,
            }
        }
        Ok(())
    }
}

fn encode(message: &impl Serialize, bytes: &mut Vec<u8>) -> Result<(), TooBig> {
    let start = bytes.len();
    bytes.extend(MARK);
    bytes.resize(start + HEADER_BYTES, 0);
    postcard::to_io(message, &mut *bytes).expect("messages are plain data");
    let length = bytes.len() - start - HEADER_BYTES;
    if length > MAX_FRAME_BYTES {
        bytes.truncate(start);
        bytes.shrink_to(KEPT_BYTES);
        return Err(TooBig(length));
    }
    bytes[start + MARK.len()..][..size_of::<u32>()].copy_from_slice(&(length as u32).to_le_bytes());
    Ok(())
}

fn go_on_after(error: &io::Error, keep_waiting: KeepWaiting<'_>) -> Result<(), Broken> {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted => keep_waiting(),
        _ => Err(Broken::Closed),
    }
}

fn recycle(buffer: &mut Vec<u8>) {
    buffer.clear();
    buffer.shrink_to(KEPT_BYTES);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::wire::{Loaded, Polled, Progress, ToHost};

    fn framed(length: usize, body: &[u8]) -> Vec<u8> {
        [&MARK, &(length as u32).to_le_bytes(), body].concat()
    }

    #[test]
    fn a_length_past_the_limit_is_garbage_and_one_within_costs_only_what_arrives() {
        let past = framed(MAX_FRAME_BYTES + 1, b"x");
        let received = Receiver::new(&past[..]).receive::<()>(&mut forever);
        assert_eq!(received, Err(Broken::Garbage));

        let within = framed(MAX_FRAME_BYTES, b"x");
        let mut receiver = Receiver::new(&within[..]);
        assert_eq!(receiver.receive::<()>(&mut forever), Err(Broken::Closed));
        assert!(receiver.frame.capacity() <= KEPT_BYTES);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn frames_before_a_cut_arrive_whole(texts: Vec<String>, cut: prop::sample::Index) {
            let (mut bytes, mut ends) = (Vec::new(), Vec::new());
            for text in &texts {
                prop_assert!(encode(text, &mut bytes).is_ok());
                ends.push(bytes.len());
            }
            let cut = cut.index(bytes.len() + 1);
            let mut receiver = Receiver::new(&bytes[..cut]);
            for (text, _) in texts.iter().zip(ends).filter(|(_, end)| *end <= cut) {
                prop_assert_eq!(receiver.receive::<&str>(&mut forever), Ok(text.as_str()));
            }
            prop_assert_eq!(receiver.receive::<&str>(&mut forever), Err(Broken::Closed));
        }

        #[test]
        fn any_whole_frame_is_a_message_or_garbage(
            body in prop::collection::vec(prop_oneof![0..6u8, any::<u8>()], 0..40),
        ) {
            let bytes = framed(body.len(), &body);
            let fresh = || Receiver::new(&bytes[..]);
            let failures = [
                fresh().receive::<Progress<'_>>(&mut forever).err(),
                fresh().receive::<ToHost<'_>>(&mut forever).err(),
                fresh().receive::<Polled>(&mut forever).err(),
                fresh().receive::<Loaded>(&mut forever).err(),
            ];
            prop_assert!(failures.iter().flatten().all(|failure| *failure == Broken::Garbage));
        }
    }
}
