//! Gets a blocking thread for a job, from Tokio if it has one and otherwise from the host's pool.

use std::collections::VecDeque;
use std::iter;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use rpi_ext_base::in_background;
use rpi_ext_registry::Reporter;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::job::{Job, Run};

/// How long a call waits behind others of its batch, whose polls may block, before it asks for a
/// thread of its own.
const BATCH_WAIT: Duration = Duration::from_millis(2);
/// It waits this much longer for each call ahead of it. A burst of quick calls then needs no more
/// threads, and calls that block get theirs about as fast as the system can start them.
const WAIT_PER_CALL_AHEAD: Duration = Duration::from_micros(200);
/// How long a job waits for a thread from Tokio. If the system refuses Tokio a thread, Tokio never
/// asks again. The host's pool does.
const TOKIO_WAIT: Duration = Duration::from_millis(100);

/// A job that waits for a thread. The first thread to come takes it.
struct Ticket(Mutex<Option<(Job, oneshot::Sender<Run>)>>);

impl Ticket {
    fn new(job: Job) -> (Arc<Self>, oneshot::Receiver<Run>) {
        let (send, run) = oneshot::channel();
        (Arc::new(Self(Mutex::new(Some((job, send))))), run)
    }

    fn is_waiting(&self) -> bool {
        self.0.lock().is_some()
    }

    fn serve(self: Arc<Self>) {
        let taken = self.0.lock().take();
        if let Some((job, send)) = taken {
            let _ = send.send(job.run_until_paused());
        }
    }

    /// Waits for the job's run, and hands the job to the host's pool if Tokio does not start it.
    async fn finish(
        self: Arc<Self>,
        mut run: oneshot::Receiver<Run>,
        reporter: &Reporter,
    ) -> Option<Run> {
        if let Ok(run) = timeout(TOKIO_WAIT, &mut run).await {
            return run.ok();
        }
        if self.is_waiting() {
            in_background(|| self.serve());
            reporter.check_for_thread_shortage();
        }
        run.await.ok()
    }
}

/// Runs `job` on a thread of its own until it pauses. It gives `None` if that thread panics.
pub(crate) async fn run_alone(job: Job, reporter: &Reporter) -> Option<Run> {
    let (ticket, run) = Ticket::new(job);
    let for_thread = Arc::clone(&ticket);
    spawn_blocking(|| for_thread.serve());
    ticket.finish(run, reporter).await
}

/// The calls of one tool that are new, or idle and due for a poll. They share a thread, because
/// waking one costs far more than a poll that finds nothing.
///
/// The references are weak, so that a call that is dropped while it waits is cleaned up at once.
#[derive(Debug, Default)]
pub(crate) struct PollBatch(Mutex<VecDeque<Weak<Ticket>>>);

impl PollBatch {
    /// Like [`run_alone`], on a thread that may serve other calls first.
    pub(crate) async fn run(self: &Arc<Self>, job: Job, reporter: &Reporter) -> Option<Run> {
        let (ticket, mut run) = Ticket::new(job);
        let ahead = self.join(&ticket);
        let wait = BATCH_WAIT + WAIT_PER_CALL_AHEAD * ahead;
        if ahead > 0
            && let Ok(run) = timeout(wait, &mut run).await
        {
            return run.ok();
        }
        if ticket.is_waiting() {
            self.start_thread(&ticket);
        }
        ticket.finish(run, reporter).await
    }

    /// Adds `ticket`, and gives the number of calls ahead of it.
    fn join(&self, ticket: &Arc<Ticket>) -> u32 {
        let mut due = self.0.lock();
        // While Tokio has no thread, the host's pool serves the tickets and leaves their entries.
        while due.front().is_some_and(|front| front.strong_count() == 0) {
            due.pop_front();
        }
        due.push_back(Arc::downgrade(ticket));
        u32::try_from(due.len() - 1).unwrap_or(u32::MAX)
    }

    /// The thread serves `first` before the others, because any of those could block it for good.
    fn start_thread(self: &Arc<Self>, first: &Arc<Ticket>) {
        let (batch, first) = (Arc::clone(self), Arc::downgrade(first));
        spawn_blocking(move || {
            let mut due = batch.0.lock();
            if due.front().is_some_and(|front| front.ptr_eq(&first)) {
                due.pop_front();
            }
            drop(due);
            let tickets = iter::once(first).chain(iter::from_fn(|| batch.0.lock().pop_front()));
            tickets.filter_map(|t| t.upgrade()).for_each(Ticket::serve);
        });
    }
}

/// Tokio panics if the system refuses it a first thread. [`Ticket::finish`] covers that case too.
fn spawn_blocking(work: impl FnOnce() + Send + 'static) {
    let _ = catch_unwind(AssertUnwindSafe(|| tokio::task::spawn_blocking(work)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_does_not_wait_behind_calls_that_are_over() {
        let (batch, ticket) = (PollBatch::default(), || Arc::new(Ticket(Mutex::new(None))));
        let (first, second) = (ticket(), ticket());
        assert_eq!([batch.join(&first), batch.join(&second)], [0, 1]);
        drop((first, second));
        assert_eq!(batch.join(&ticket()), 0);
    }
}
