//! The chunks between the plugin's thread and the task that sends them on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Condvar, Mutex};
use rpi_ext_registry::Reporter;
use rpi_ext_registry::seam::{ChunkSink, emit_status_when_cancelled};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::chunk::{Chunk, Fields};

/// `emit` blocks while this many chunks, or bytes of them, wait. Merged deltas count as one chunk,
/// and a bigger chunk passes alone.
const MAX_WAITING_CHUNKS: usize = 64;
const MAX_WAITING_BYTES: usize = 4 << 20;

/// The receiving end. Dropping it cancels the plugin and unblocks its `emit`.
pub(crate) struct ChunkQueue(Arc<Shared>);

struct Shared {
    waiting: Mutex<Waiting>,
    room: Condvar,
    arrival: Notify,
    abandoned: CancellationToken,
    reporter: Reporter,
    has_warned: AtomicBool,
}

#[derive(Default)]
struct Waiting {
    chunks: Vec<Chunk>,
    bytes: usize,
}

impl ChunkQueue {
    pub(crate) fn new(
        abandoned: CancellationToken,
        reporter: Reporter,
    ) -> (Self, Arc<dyn ChunkSink>) {
        let shared = Arc::new(Shared {
            waiting: Mutex::default(),
            room: Condvar::new(),
            arrival: Notify::new(),
            abandoned,
            reporter,
            has_warned: AtomicBool::new(false),
        });
        (Self(Arc::clone(&shared)), shared)
    }

    /// Resolves if a chunk has come since [`take_all`](Self::take_all), and sometimes if not.
    pub(super) async fn arrival(&self) {
        self.0.arrival.notified().await;
    }

    pub(super) fn take_all(&self) -> Vec<Chunk> {
        let taken = std::mem::take(&mut *self.0.waiting.lock());
        self.0.room.notify_all();
        taken.chunks
    }

    pub(super) fn warn(&self, what: &str) {
        self.0.warn(what);
    }
}

impl Drop for ChunkQueue {
    fn drop(&mut self) {
        self.0.abandoned.cancel();
        self.take_all();
    }
}

impl Shared {
    /// Once for each request: a plugin that gets one chunk wrong gets thousands wrong.
    fn warn(&self, what: &str) {
        if !self.has_warned.swap(true, Ordering::Relaxed) {
            self.reporter
                .warn(&format!("{what}; such chunks are left out"));
        }
    }

    fn accept(&self, json: &str) -> Result<i32, String> {
        let fields = Fields::parse(json)?;
        let Some(type_name) = fields.type_name() else {
            return Ok(0);
        };
        let chunk = fields.chunk(&type_name)?;

        let mut waiting = self.waiting.lock();
        loop {
            if self.abandoned.is_cancelled() {
                return Ok(emit_status_when_cancelled(&type_name));
            }
            let fits = waiting.chunks.len() < MAX_WAITING_CHUNKS
                && waiting.bytes + json.len() <= MAX_WAITING_BYTES;
            if fits || waiting.chunks.is_empty() {
                break;
            }
            self.room.wait(&mut waiting);
        }
        waiting.bytes += json.len();
        match waiting.chunks.last_mut() {
            Some(last) => {
                let unmerged = last.merge(chunk);
                waiting.chunks.extend(unmerged);
            }
            None => {
                waiting.chunks.push(chunk);
                drop(waiting);
                self.arrival.notify_one();
            }
        }
        Ok(0)
    }
}

impl ChunkSink for Shared {
    fn emit(&self, json: &str) -> i32 {
        self.accept(json).unwrap_or_else(|why| {
            self.warn(&format!("streamed a bad chunk ({why})"));
            1
        })
    }

    fn abandoned(&self) -> &CancellationToken {
        &self.abandoned
    }
}
