//! Counts the runs and side questions of a session that are under way or queued.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

#[derive(Default)]
pub(super) struct Activity(watch::Sender<usize>);

/// One piece of work. The session is not settled until this is dropped.
pub(super) struct Busy(watch::Sender<usize>);

impl Activity {
    pub(super) fn begin(&self) -> Busy {
        self.0.send_modify(|count| *count += 1);
        Busy(self.0.clone())
    }

    /// Waits until there is no work, and none has begun for `quiet`.
    pub(super) async fn settled(&self, quiet: Duration) {
        let mut count = self.0.subscribe();
        loop {
            let _ = count.wait_for(|count| *count == 0).await;
            if quiet.is_zero() || timeout(quiet, count.changed()).await.is_err() {
                return;
            }
        }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}
