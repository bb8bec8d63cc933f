//! The emitter of the main conversation. It saves each finished message before anyone hears of it.

use std::sync::Arc;

use futures::future::BoxFuture;
use rpi_agent::{AgentEmitter, AgentEvent};
use tokio_util::sync::CancellationToken;

use crate::session::history::new_id;
use crate::session::state::Pending;
use crate::session::{Session, SessionEvent};

pub(super) struct Recorder {
    session: Arc<Session>,
    plugins: Arc<dyn AgentEmitter>,
    signal: CancellationToken,
}

impl Recorder {
    pub(super) fn new(session: &Arc<Session>, signal: &CancellationToken) -> Self {
        Self {
            session: Arc::clone(session),
            plugins: session.plugins().emitter(),
            signal: signal.clone(),
        }
    }

    fn record(&self, event: &AgentEvent) {
        if let AgentEvent::MessageEnd { message, .. } = event {
            let mut state = self.session.state.lock();
            // The loop reports the messages that it was given in order, and before its own.
            let reserved = state
                .active_run
                .as_mut()
                .and_then(|run| run.reserved_ids.pop_front());
            // The run reports it if this is still unsaved when it ends.
            let _ = state.append_message(Pending {
                id: reserved.unwrap_or_else(new_id),
                message: message.clone(),
                outbox_key: None,
            });
        }
        self.session.events.send(SessionEvent::Agent(event.clone()));
    }
}

impl AgentEmitter for Recorder {
    /// A cancelled run still queues its events for the plugins, but does not wait for them.
    fn emit(&self, event: AgentEvent) -> BoxFuture<'static, ()> {
        self.record(&event);
        let (delivered, signal) = (self.plugins.emit(event), self.signal.clone());
        Box::pin(async move { _ = signal.run_until_cancelled(delivered).await })
    }

    fn try_emit(&self, event: AgentEvent) {
        self.record(&event);
        self.plugins.try_emit(event);
    }
}
