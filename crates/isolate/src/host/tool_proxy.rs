//! The registry's callback for an isolated tool.
//!
//! The worker does the polling, and wakes the host when it has a partial result or the result. So
//! an idle call costs the host nothing.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use rpi_ext_actions::CallScope;
use rpi_ext_base::pacing::Share;
use rpi_ext_registry::seam::{Fault, Step, ToolDriver, ToolRequest, ToolRun};

use super::call_socket::Sink;
use super::connection::{OpenRun, WorkerConnection};
use super::kill_policy::KillPolicy;
use super::supervisor::Supervisor;
use crate::wire::{Polled, Request, ToWorker, ToolStart, ToolStep};

/// A call that has started waits this long for a shortage to pass, because failing loses its work.
const SHORTAGE_WAIT: Duration = Duration::from_secs(30);

pub(super) struct ToolProxy {
    supervisor: Arc<Supervisor>,
    item: usize,
    wakes: bool,
}

impl ToolProxy {
    pub(super) fn new(supervisor: &Arc<Supervisor>, item: usize, wakes: bool) -> Self {
        let supervisor = Arc::clone(supervisor);
        Self {
            supervisor,
            item,
            wakes,
        }
    }
}

impl ToolDriver for ToolProxy {
    fn wakes(&self) -> bool {
        self.wakes
    }

    fn polls_by_itself(&self) -> bool {
        true
    }

    fn execute(&self, request: ToolRequest) -> Box<dyn ToolRun> {
        let open = Arc::new(OpenRun {
            sink: request.sink,
            abandoned: request.abandoned,
            scope: CallScope::entered(),
            actions_under_way: AtomicUsize::new(0),
        });
        let place = self.supervisor.connection().map(|connection| {
            let run = connection.new_id();
            connection.runs.lock().insert(run, Arc::clone(&open));
            (connection, run)
        });
        let share = (!self.wakes).then(|| Share::take(0));
        Box::new(RemoteRun {
            supervisor: Arc::clone(&self.supervisor),
            place,
            open,
            start: Some(ToolStart {
                item: self.item,
                id: request.id,
                arguments: request.arguments,
                polled_calls: share.as_ref().map_or(0, |share| share.calls),
            }),
            _share: share,
            last_step: Some(ToolStep::Destroy),
        })
    }
}

struct RemoteRun {
    supervisor: Arc<Supervisor>,
    /// The worker and the call's id there. A call stays with that worker, so none is ever replayed.
    place: Result<(Arc<WorkerConnection>, u64), Fault>,
    open: Arc<OpenRun>,
    /// This is `None` once the first step has been taken.
    start: Option<ToolStart>,
    /// The step that will end the call. It is `None` once the worker has destroyed the call.
    last_step: Option<ToolStep>,
    _share: Option<Share>,
}

impl RemoteRun {
    fn take(&mut self, step: ToolStep) -> Result<Polled, Fault> {
        let (connection, run) = self.place.as_ref().map_err(Fault::clone)?;
        let grace = self.supervisor.limits().cancel_grace;
        let mut policy = KillPolicy::until_cancelled(&self.open.abandoned, grace);
        policy.actions_under_way = Some(&self.open.actions_under_way);
        if step != ToolStep::Poll {
            policy.shortage_wait = Duration::ZERO;
        } else if self.start.is_none() {
            policy.shortage_wait = SHORTAGE_WAIT;
        }
        let request = Request::Tool {
            run: *run,
            start: self.start.take(),
            step,
        };
        connection.call(request, Sink::Tool(&*self.open.sink), policy)
    }
}

impl ToolRun for RemoteRun {
    fn poll(&mut self) -> Result<Step, Fault> {
        let Polled { step, is_destroyed } = self.take(ToolStep::Poll)?;
        if is_destroyed {
            self.last_step = None;
            self.supervisor.note_success();
        }
        step
    }

    fn cancel(&mut self) {
        self.last_step = self.last_step.map(|_| ToolStep::CancelAndDestroy);
    }
}

impl Drop for RemoteRun {
    fn drop(&mut self) {
        // A call that has not reached the worker must not begin there just to be destroyed.
        let last_step = self.last_step.filter(|_| self.start.is_none());
        let ended = last_step.map(|step| self.take(step));
        let Ok((connection, run)) = &self.place else {
            return;
        };
        if let Some(Err(Fault::Unavailable(_))) = ended {
            // The control channel needs no new descriptor or thread.
            let _ = connection.control.send(&ToWorker::Discard { run: *run });
        }
        connection.runs.lock().remove(run);
    }
}
