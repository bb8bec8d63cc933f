//! Idle calls whose pauses end together share a thread, because waking one costs far more than a
//! poll that finds nothing.

use std::collections::VecDeque;
use std::iter;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::job::{Job, Turn};

/// How long a call waits behind others before it fetches a thread of its own: their polls may block.
const PATIENCE: Duration = Duration::from_millis(2);

type Ticket = Mutex<Option<(Job, oneshot::Sender<Turn>)>>;

/// The calls of one tool that are due for a poll. Weak, so that a call that is dropped here is
/// cleaned up at once.
#[derive(Debug, Default)]
pub(crate) struct Round(Mutex<VecDeque<Weak<Ticket>>>);

impl Round {
    /// Like [`Job::take_turn`] on a blocking thread. `None` if that thread is lost.
    pub(crate) async fn take_turn(self: &Arc<Self>, job: Job) -> Option<Turn> {
        let (send, mut turn) = oneshot::channel();
        let ticket = Arc::new(Mutex::new(Some((job, send))));
        let is_first = {
            let mut due = self.0.lock();
            due.push_back(Arc::downgrade(&ticket));
            due.len() == 1
        };
        if is_first {
            self.fetch_thread(&ticket);
        }
        if let Ok(turn) = timeout(PATIENCE, &mut turn).await {
            return turn.ok();
        }
        if ticket.lock().is_some() {
            self.fetch_thread(&ticket);
        }
        turn.await.ok()
    }

    /// The thread serves `first` before the others, any of which could block it for good.
    fn fetch_thread(self: &Arc<Self>, first: &Arc<Ticket>) {
        let (round, first) = (Arc::clone(self), Arc::downgrade(first));
        spawn_blocking(move || {
            for ticket in iter::once(first).chain(iter::from_fn(|| round.0.lock().pop_front())) {
                if let Some((job, send)) = ticket.upgrade().and_then(|ticket| ticket.lock().take())
                {
                    let _ = send.send(job.take_turn());
                }
            }
        });
    }
}
