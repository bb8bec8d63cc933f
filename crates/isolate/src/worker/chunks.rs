//! A streaming provider's chunks, on their way to the host.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rpi_ext_registry::seam::{ChunkSink, emit_status_when_cancelled};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;

use super::call_socket::CallSender;
use crate::wire::Progress;

/// Chunks that come closer than this share a system call, which takes longer than making them.
const BURST: Duration = Duration::from_micros(5);

/// Works out `emit`'s status here, so that a chunk needs no round trip. The socket's buffer gives
/// the back-pressure.
pub(super) struct Chunks {
    /// `None` once the request has returned, and the call socket may carry another call.
    chunk_sender: Mutex<Option<ChunkSender>>,
    abandoned: CancellationToken,
}

struct ChunkSender {
    sender: CallSender,
    last_chunk: Option<Instant>,
}

impl Chunks {
    pub(super) fn new(sender: &CallSender, abandoned: CancellationToken) -> Arc<Self> {
        let chunk_sender = Mutex::new(Some(ChunkSender {
            sender: sender.clone(),
            last_chunk: None,
        }));
        Arc::new(Self {
            chunk_sender,
            abandoned,
        })
    }

    pub(super) fn close(&self) {
        self.chunk_sender.lock().take();
    }
}

impl ChunkSender {
    fn send(&mut self, chunk: &str) {
        match self.last_chunk {
            Some(last) if last.elapsed() < BURST => {
                self.sender.send_batched(&Progress::Chunk(chunk))
            }
            _ => self.sender.send(&Progress::Chunk(chunk)),
        }
        self.last_chunk = Some(Instant::now());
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
        if let Some(chunk_sender) = &mut *self.chunk_sender.lock() {
            chunk_sender.send(chunk);
        }
        parsed.is_none().into()
    }

    fn abandoned(&self) -> &CancellationToken {
        &self.abandoned
    }
}
