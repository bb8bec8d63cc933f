//! Carries the partial results and wakes of a running tool to the task that awaits it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use futures::channel::mpsc;
use parking_lot::Mutex;
use rpi_agent::AgentToolResult;
use rpi_ext_base::pacing::Repeats;
use rpi_ext_registry::seam::ToolSink;
use tokio::sync::Notify;

use crate::output;

/// Polling pauses while this much waits for `on_update`.
const FAR_BEHIND_BYTES: usize = 4 << 20;
/// A tool in this process can go on sending within one poll. Past this much, partials are dropped.
const MAX_WAITING_BYTES: usize = 64 << 20;
/// Each partial counts for this much more than its text, so that empty ones pause polling too.
const BYTES_PER_PARTIAL: usize = 1024;
/// A partial up to this size is parsed by the task that uses it, because memory that one thread
/// allocates is slow to free on another. A larger one would hold up that task's runtime.
const MAX_UNPARSED_BYTES: usize = 4096;

pub(crate) struct Inbox {
    /// This is the channel of `futures`, because Tokio's allocates over a kilobyte for each call.
    partials: mpsc::UnboundedSender<Partial>,
    waiting_bytes: AtomicUsize,
    has_overflowed: AtomicBool,
    progressed: AtomicBool,
    repeats: Mutex<Repeats>,
    woken: AtomicBool,
    wakes: Notify,
}

pub(crate) struct Partial {
    content: Content,
    bytes: usize,
}

enum Content {
    Text(String),
    Parsed(Box<AgentToolResult>),
}

impl Inbox {
    pub(crate) fn new() -> (Arc<Self>, mpsc::UnboundedReceiver<Partial>) {
        let (partials, received) = mpsc::unbounded();
        let inbox = Self {
            partials,
            waiting_bytes: AtomicUsize::new(0),
            has_overflowed: AtomicBool::new(false),
            progressed: AtomicBool::new(false),
            repeats: Mutex::default(),
            woken: AtomicBool::new(false),
            wakes: Notify::new(),
        };
        (Arc::new(inbox), received)
    }

    pub(crate) fn has_overflowed(&self) -> bool {
        self.has_overflowed.load(Ordering::Relaxed)
    }

    /// Records that `partial` no longer waits, and gives its content.
    pub(crate) fn open(&self, partial: Partial) -> AgentToolResult {
        self.waiting_bytes
            .fetch_sub(partial.bytes, Ordering::Relaxed);
        match partial.content {
            Content::Text(text) => output::partial(&text),
            Content::Parsed(result) => *result,
        }
    }

    /// Whether a partial has come since the last time this was asked.
    pub(crate) fn take_progress(&self) -> bool {
        self.progressed.swap(false, Ordering::Relaxed)
    }

    /// This is called before each poll. The poll answers all earlier wakes, but a wake that comes
    /// during it needs another poll.
    pub(crate) fn forget_wakes(&self) {
        self.woken.swap(false, Ordering::AcqRel);
    }

    pub(crate) fn is_woken(&self) -> bool {
        self.woken.load(Ordering::Acquire)
    }

    pub(crate) async fn woken(&self) {
        // `notify_one` leaves a permit, so a wake between the check and the wait is not lost.
        while !self.is_woken() {
            self.wakes.notified().await;
        }
    }
}

impl ToolSink for Inbox {
    fn partial(&self, text: &str) {
        if self.waiting_bytes.load(Ordering::Relaxed) > MAX_WAITING_BYTES {
            self.has_overflowed.store(true, Ordering::Relaxed);
            return;
        }
        let bytes = text.len() + BYTES_PER_PARTIAL;
        self.waiting_bytes.fetch_add(bytes, Ordering::Relaxed);
        if self.repeats.lock().is_progress(text) {
            self.progressed.store(true, Ordering::Relaxed);
        }
        let content = match text.len() <= MAX_UNPARSED_BYTES {
            true => Content::Text(text.to_owned()),
            false => Content::Parsed(Box::new(output::partial(text))),
        };
        let _ = self.partials.unbounded_send(Partial { content, bytes });
    }

    fn is_far_behind(&self) -> bool {
        self.waiting_bytes.load(Ordering::Relaxed) > FAR_BEHIND_BYTES
    }

    fn wake(&self) {
        self.woken.store(true, Ordering::Release);
        self.wakes.notify_one();
    }
}
