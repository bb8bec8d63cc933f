//! Carries chunks from the plugin's thread to the task that sends them on.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rpi_ext_registry::Reporter;
use rpi_ext_registry::seam::{ChunkSink, emit_status_when_cancelled};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::chunk::{self, Chunk, LONG_STREAM_BYTES, MAX_MERGED_BYTES, MAX_STREAM_BYTES, SplitPair};

/// `emit` blocks while this many chunks, or bytes of them, wait. Merged deltas count as one chunk,
/// and a bigger chunk passes alone.
const MAX_WAITING_CHUNKS: usize = 64;
const MAX_WAITING_BYTES: usize = 4 << 20;
/// When the deltas of a long stream come so fast that they merge, the next ones gather for this long.
/// The plugin then has no task to wake, and a quick consumer drops each snapshot before the next.
const GATHERING_TIME: Duration = Duration::from_millis(1);

/// The receiving end. Dropping it cancels the plugin and unblocks its `emit`.
pub(crate) struct ChunkQueue(Arc<Shared>);

struct Shared {
    waiting: Mutex<Waiting>,
    room: Condvar,
    arrival: Notify,
    abandoned: CancellationToken,
    reporter: Reporter,
    has_warned: AtomicBool,
    split_pair: SplitPair,
}

#[derive(Default)]
struct Waiting {
    chunks: Vec<Chunk>,
    bytes: usize,
    /// The size of all chunks of the stream so far, whether or not they still wait.
    stream_bytes: usize,
    /// How much of that is the text of deltas.
    delta_bytes: usize,
    /// Two of the waiting deltas have merged.
    has_merged: bool,
    /// Only a full queue wakes the receiver, which comes by itself after [`GATHERING_TIME`].
    is_gathering: bool,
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
            split_pair: SplitPair::default(),
        });
        (Self(Arc::clone(&shared)), shared)
    }

    /// Resolves when it is time for [`take_all`](Self::take_all): once a chunk has come or, while
    /// deltas gather, once they have. It may also resolve early.
    pub(super) async fn arrival(&self) {
        let arrival = self.0.arrival.notified();
        let is_gathering = self.0.waiting.lock().is_gathering;
        match is_gathering {
            true => _ = tokio::time::timeout(GATHERING_TIME, arrival).await,
            false => arrival.await,
        }
    }

    pub(super) fn take_all(&self) -> Vec<Chunk> {
        let mut waiting = self.0.waiting.lock();
        waiting.bytes = 0;
        waiting.is_gathering =
            mem::take(&mut waiting.has_merged) && waiting.delta_bytes > LONG_STREAM_BYTES;
        let chunks = mem::take(&mut waiting.chunks);
        drop(waiting);
        self.0.room.notify_all();
        chunks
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
    /// Warns only once for each request, because a plugin that gets one chunk wrong usually gets
    /// thousands wrong.
    fn warn(&self, what: &str) {
        if !self.has_warned.swap(true, Ordering::Relaxed) {
            self.reporter
                .warn(&format!("{what}; such chunks are left out"));
        }
    }

    fn accept(&self, json: &str) -> Result<i32, String> {
        let Some(parsed) = chunk::parse(json, &self.split_pair)? else {
            return Ok(0);
        };
        let mut waiting = self.waiting.lock();
        loop {
            if self.abandoned.is_cancelled() {
                return Ok(emit_status_when_cancelled(&parsed.type_name));
            }
            let fits = waiting.chunks.len() < MAX_WAITING_CHUNKS
                && waiting.bytes + json.len() <= MAX_WAITING_BYTES;
            if fits || waiting.chunks.is_empty() {
                break;
            }
            if waiting.is_gathering {
                self.arrival.notify_one();
            }
            self.room.wait(&mut waiting);
        }
        waiting.bytes += json.len();
        waiting.stream_bytes = waiting.stream_bytes.saturating_add(parsed.size);
        waiting.delta_bytes = (waiting.delta_bytes).saturating_add(parsed.chunk.delta_bytes());
        let chunk = match waiting.stream_bytes {
            ..=MAX_STREAM_BYTES => parsed.chunk,
            _ => Chunk::PastLimit,
        };
        match waiting.chunks.last_mut() {
            Some(last) => {
                let unmerged = last.merge(chunk, MAX_MERGED_BYTES);
                waiting.has_merged |= unmerged.is_none();
                waiting.chunks.extend(unmerged);
            }
            None => {
                waiting.chunks.push(chunk);
                if !waiting.is_gathering {
                    drop(waiting);
                    self.arrival.notify_one();
                }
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
