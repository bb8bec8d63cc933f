//! The means to wait for one run, or to cancel it.

use std::fmt;
use std::sync::{Arc, Weak};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use rpi_ai::Usage;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::session::Session;
use crate::session::error::SessionError;
use crate::session::outcome::{RunOutcome, RunReport};
use crate::session::state::{Ended, QueuedRun};

/// A run that is queued, under way or over. Clones share it, and dropping them does not cancel it.
#[derive(Clone)]
pub struct Run {
    switch: Switch,
    report: Shared<BoxFuture<'static, RunReport>>,
}

/// A run, for the one caller who has queued it.
pub(in crate::session) struct RunTicket {
    switch: Switch,
    ended: oneshot::Receiver<Ended>,
}

#[derive(Clone)]
struct Switch {
    id: String,
    signal: CancellationToken,
    session: Weak<Session>,
}

impl Run {
    /// The id by which events name the run.
    pub fn id(&self) -> &str {
        &self.switch.id
    }

    /// Cancels this run with its tool calls and child agents. Other runs are not affected.
    pub fn cancel(&self) {
        self.switch.cancel();
    }

    /// Waits until the run has ended and is saved.
    pub async fn ended(&self) -> RunReport {
        self.report.clone().await
    }
}

impl RunTicket {
    pub(super) fn new(
        session: &Arc<Session>,
        run: &QueuedRun,
        ended: oneshot::Receiver<Ended>,
    ) -> Self {
        let switch = Switch {
            id: run.id.clone(),
            signal: run.signal.clone(),
            session: Arc::downgrade(session),
        };
        Self { switch, ended }
    }

    pub(in crate::session) fn id(&self) -> &str {
        &self.switch.id
    }

    /// It is an error if the run could not begin, or if its messages could not be saved.
    pub(in crate::session) async fn outcome(self) -> Result<RunOutcome, SessionError> {
        let (report, error) = self.ended().await;
        error.map_or(Ok(report.outcome), Err)
    }

    /// Waits for the answer. Dropping the future cancels the run.
    pub(in crate::session) async fn answer(self) -> Result<String, SessionError> {
        let cancel = scopeguard::guard(self.switch.clone(), |switch| switch.cancel());
        let outcome = self.outcome().await;
        scopeguard::ScopeGuard::into_inner(cancel);
        outcome?.into_text()
    }

    pub(in crate::session) fn into_run(self) -> Run {
        Run {
            switch: self.switch.clone(),
            report: self.ended().map(|(report, _)| report).boxed().shared(),
        }
    }

    async fn ended(self) -> Ended {
        // Cancelling drops the runs that are queued.
        let never_began = RunReport {
            id: self.switch.id,
            outcome: RunOutcome::Cancelled,
            usage: Usage::zero(),
        };
        self.ended.await.unwrap_or((never_began, None))
    }
}

impl Switch {
    fn cancel(&self) {
        self.signal.cancel();
        if let Some(session) = self.session.upgrade() {
            let mut state = session.state.lock();
            state.queued_runs.retain(|run| run.id != self.id);
        }
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Run").field(&self.switch.id).finish()
    }
}
