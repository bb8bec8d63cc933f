//! An emitter that passes each event on to several others.

use std::fmt;
use std::sync::Arc;

use futures::future::BoxFuture;
use rpi_agent::{AgentEmitter, AgentEvent};

/// Gives each event to several emitters, in order, such as a user interface and the plugins.
pub struct TeeEmitter(Arc<[Arc<dyn AgentEmitter>]>);

type Emit = fn(&dyn AgentEmitter, AgentEvent) -> BoxFuture<'static, ()>;

impl TeeEmitter {
    /// Each of `emitters` gets an event once the one before has finished with it.
    pub fn new(emitters: Vec<Arc<dyn AgentEmitter>>) -> Self {
        Self(emitters.into())
    }

    fn in_turn(&self, event: AgentEvent, emit: Emit) -> BoxFuture<'static, ()> {
        let emitters = Arc::clone(&self.0);
        Box::pin(async move {
            if let Some((last, others)) = emitters.split_last() {
                for emitter in others {
                    emit(&**emitter, event.clone()).await;
                }
                emit(&**last, event).await;
            }
        })
    }
}

impl AgentEmitter for TeeEmitter {
    fn emit(&self, event: AgentEvent) -> BoxFuture<'static, ()> {
        self.in_turn(event, |emitter, event| emitter.emit(event))
    }

    fn emit_injected(&self, event: AgentEvent) -> BoxFuture<'static, ()> {
        self.in_turn(event, |emitter, event| emitter.emit_injected(event))
    }

    fn try_emit(&self, event: AgentEvent) {
        if let Some((last, others)) = self.0.split_last() {
            others
                .iter()
                .for_each(|emitter| emitter.try_emit(event.clone()));
            last.try_emit(event);
        }
    }
}

impl fmt::Debug for TeeEmitter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TeeEmitter").finish_non_exhaustive()
    }
}
