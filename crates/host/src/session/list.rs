//! The sessions that a host has opened, and what an operator does with all of them.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use rpi_ext_events::Veto;
use rpi_ext_registry::{LoadReport, PluginHealth, RunState};

use super::handle::{AgentSession, WeakHandle};
use super::{Session, SessionError};
use crate::ExtensionHost;

#[derive(Default)]
pub(crate) struct SessionList(Mutex<Listed>);

#[derive(Default)]
struct Listed {
    /// A session outlives its handles for as long as it takes to close.
    sessions: Vec<(Weak<Session>, WeakHandle)>,
    is_shut: bool,
}

impl SessionList {
    /// Fails once the host has begun to shut down.
    pub(super) fn check_open(&self) -> Result<(), SessionError> {
        self.0.lock().check_open()
    }

    pub(super) fn add(&self, handle: &AgentSession) -> Result<(), SessionError> {
        let mut listed = self.0.lock();
        listed.check_open()?;
        listed.sessions.retain(|(it, _)| it.strong_count() > 0);
        let session = Arc::downgrade(handle.session());
        listed.sessions.push((session, handle.downgrade()));
        Ok(())
    }

    fn all(&self) -> Vec<Arc<Session>> {
        let listed = self.0.lock();
        (listed.sessions.iter().filter_map(|(it, _)| it.upgrade())).collect()
    }

    fn shut(&self) -> Vec<Arc<Session>> {
        self.0.lock().is_shut = true;
        self.all()
    }

    /// Refuses new sessions, and begins to close those that are open.
    pub(crate) fn close_all(&self) -> impl Future + Send + use<> {
        join_all(self.shut().iter().map(Session::close))
    }

    /// Adds the figures of the open sessions' instances to those of the host's own.
    pub(crate) fn add_health(&self, mut totals: Vec<PluginHealth>) -> Vec<PluginHealth> {
        let urgency = |state| {
            let order = [
                RunState::Idle,
                RunState::Running,
                RunState::Crashed,
                RunState::Stopped,
            ];
            order.iter().position(|it| *it == state)
        };
        let open = self
            .all()
            .into_iter()
            .filter(|it| !it.closed.is_cancelled());
        for one in open.flat_map(|session| session.plugins().health()) {
            if let Some(total) = totals.iter_mut().find(|it| it.plugin == one.plugin) {
                total.state = std::cmp::max_by_key(total.state, one.state, |it| urgency(*it));
                total.restarts += one.restarts;
                total.calls += one.calls;
                total.failures += one.failures;
                total.time += one.time;
            }
        }
        totals
    }
}

impl Listed {
    fn check_open(&self) -> Result<(), SessionError> {
        match self.is_shut {
            true => Err(Veto::host_has_shut_down().into()),
            false => Ok(()),
        }
    }
}

impl ExtensionHost {
    /// The open sessions that [`agent`](Self::agent) has set up, oldest first.
    pub fn sessions(&self) -> Vec<AgentSession> {
        let listed = self.session_list().0.lock();
        let handles = listed.sessions.iter().filter_map(|(_, it)| it.upgrade());
        let mut handles: Vec<_> = handles.collect();
        drop(listed);
        handles.retain(|handle| !handle.session().closed.is_cancelled());
        handles
    }

    /// Reloads the host's plugins, and then those of each open session. Gives the host's report.
    pub async fn roll_out(&self) -> LoadReport {
        let report = self.reload().await;
        let sessions = self.sessions();
        join_all(sessions.iter().map(|session| session.plugins().reload())).await;
        report
    }

    /// Refuses new sessions and new runs, gives the runs that are under way or queued up to `grace`
    /// to end, and then [shuts down](Self::shutdown).
    pub async fn shutdown_gracefully(&self, grace: Duration) {
        let sessions = self.session_list().shut();
        for session in &sessions {
            session.state.lock().is_draining = true;
        }
        let settled = sessions.iter().map(|it| it.settled_for(Duration::ZERO));
        let _ = tokio::time::timeout(grace, join_all(settled)).await;
        self.shutdown().await;
    }
}
