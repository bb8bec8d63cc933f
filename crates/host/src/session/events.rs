//! What a session tells its embedder as it works.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::{Stream, stream};
use parking_lot::Mutex;
use rpi_agent::AgentEvent;
use tokio::sync::Notify;

use super::failure::RunFailure;
use super::history::Entry;
use super::outcome::RunReport;

/// A reader that falls further behind than this misses the oldest events.
const MAX_UNREAD_EVENTS: usize = 4096;

/// Something that has happened in a session.
#[derive(Debug, Clone)]
#[non_exhaustive]
#[expect(
    clippy::large_enum_variant,
    reason = "nearly every event is the large one"
)]
pub enum SessionEvent {
    /// An event of the agent loop, or of a message that a plugin has added.
    Agent(AgentEvent),
    /// The run with this id has begun, whoever started it. Runs take place one at a time.
    RunStarted(String),
    /// A run has ended.
    RunEnded(RunReport),
    /// A request has failed, and is sent again after a wait. Any part of its answer is void.
    #[non_exhaustive]
    Retry {
        /// The number of this retry, from 1.
        attempt: u32,
        /// How many retries there can be.
        max_attempts: u32,
        /// The wait.
        delay: Duration,
        /// Why the request has failed.
        failure: RunFailure,
    },
    /// The history has a new entry.
    EntryAdded(Entry),
    /// A side question, such as one of `/btw`, has been answered or has failed.
    #[non_exhaustive]
    SideAnswer {
        /// The question.
        question: String,
        /// The answer, or why there is none.
        answer: Result<String, String>,
    },
    /// The reader of a stream was so slow that it has missed this many events.
    Missed(u64),
}

pub(super) type EventHandler = Arc<dyn Fn(&SessionEvent) + Send + Sync>;
/// An event, with the id of the run that was under way.
type OfRun = (Option<String>, SessionEvent);

/// Gives each event to the embedder's handler and to the streams.
#[derive(Default)]
pub(super) struct Events {
    handler: Option<EventHandler>,
    streams: Mutex<Streams>,
}

#[derive(Default)]
struct Streams {
    readers: Vec<Weak<Reader>>,
    run: Option<String>,
    is_closed: bool,
}

#[derive(Default)]
struct Reader {
    unread: Mutex<Unread>,
    changed: Notify,
}

#[derive(Default)]
struct Unread {
    events: VecDeque<Arc<OfRun>>,
    missed: u64,
    is_closed: bool,
}

impl Events {
    pub(super) fn new(handler: Option<EventHandler>) -> Self {
        Self {
            handler,
            streams: Mutex::default(),
        }
    }

    pub(super) fn send(&self, event: SessionEvent) {
        if let Some(handler) = &self.handler {
            // The embedder's panic must not leave a run half recorded.
            let _ = rpi_plugin_sdk::guard(|| handler(&event));
        }
        let mut streams = self.streams.lock();
        let run = match &event {
            SessionEvent::RunStarted(id) => Some(streams.run.insert(id.clone()).clone()),
            SessionEvent::RunEnded(_) => streams.run.take(),
            SessionEvent::SideAnswer { .. } => None,
            _ if streams.readers.is_empty() => return,
            _ => streams.run.clone(),
        };
        let event = Arc::new((run, event));
        streams.tell_readers(|unread| {
            if unread.events.len() == MAX_UNREAD_EVENTS {
                unread.events.pop_front();
                unread.missed += 1;
            }
            unread.events.push_back(Arc::clone(&event));
        });
    }

    pub(super) fn subscribe(&self) -> impl Stream<Item = OfRun> + use<> {
        let reader = Arc::new(Reader::default());
        let mut streams = self.streams.lock();
        reader.unread.lock().is_closed = streams.is_closed;
        streams.readers.push(Arc::downgrade(&reader));
        stream::unfold(reader, async |reader| Some((reader.next().await?, reader)))
    }

    /// Ends the streams, once their readers have had what was sent.
    pub(super) fn close(&self) {
        let mut streams = self.streams.lock();
        streams.tell_readers(|unread| unread.is_closed = true);
        streams.readers.clear();
        streams.is_closed = true;
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.close();
    }
}

impl Streams {
    fn tell_readers(&mut self, change: impl Fn(&mut Unread)) {
        self.readers.retain(|reader| reader.strong_count() > 0);
        for reader in self.readers.iter().filter_map(Weak::upgrade) {
            change(&mut reader.unread.lock());
            reader.changed.notify_one();
        }
    }
}

impl Reader {
    async fn next(&self) -> Option<OfRun> {
        loop {
            {
                let mut unread = self.unread.lock();
                if unread.missed > 0 {
                    return Some((None, SessionEvent::Missed(mem::take(&mut unread.missed))));
                }
                match unread.events.pop_front() {
                    Some(event) => return Some(Arc::unwrap_or_clone(event)),
                    None if unread.is_closed => return None,
                    None => {}
                }
            }
            self.changed.notified().await;
        }
    }
}
