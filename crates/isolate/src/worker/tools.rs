//! The tool calls that are open in the worker.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rpi_ext_registry::Target;
use rpi_ext_registry::seam::{Fault, Step, ToolRequest, ToolRun, ToolSink};
use tokio_util::sync::CancellationToken;

use super::call_socket::{CallSender, CallSocket};
use super::control::Control;
use super::{Worker, corrupted};
use crate::wire::{Polled, Progress, ToHost, ToolStart, ToolStep};

/// Those between two steps.
#[derive(Default)]
pub(super) struct Runs(Mutex<HashMap<u64, Run>>);

type Run = (Box<dyn ToolRun>, Arc<Sink>);

impl Runs {
    pub(super) fn step(
        &self,
        worker: &'static Worker,
        run: u64,
        start: Option<ToolStart>,
        step: ToolStep,
        call_socket: &CallSocket,
        abandoned: &CancellationToken,
    ) -> Polled {
        let ended = |step| Polled {
            step,
            is_destroyed: true,
        };
        let (mut call, sink) = match self.resume(worker, run, start, call_socket) {
            Ok(resumed) => resumed,
            Err(fault) => return ended(Err(fault)),
        };
        let polled = (step == ToolStep::Poll).then(|| call.poll());
        let is_finished = |step: &_| matches!(step, Ok(Step::Done(_) | Step::Failed(_)));
        match polled {
            // The host cancels an abandoned call even if it has finished.
            Some(step) if !is_finished(&step) || abandoned.is_cancelled() => {
                sink.detach();
                self.0.lock().insert(run, (call, sink));
                return Polled {
                    step,
                    is_destroyed: false,
                };
            }
            None if step == ToolStep::CancelAndDestroy => call.cancel(),
            _ => {}
        }
        drop(call);
        sink.detach();
        ended(polled.unwrap_or(Ok(Step::Done(String::new()))))
    }

    fn resume(
        &self,
        worker: &'static Worker,
        run: u64,
        start: Option<ToolStart>,
        call_socket: &CallSocket,
    ) -> Result<Run, Fault> {
        let Some(ToolStart {
            item,
            id,
            arguments,
        }) = start
        else {
            // The host ends a call whose start it could not send.
            let (call, sink) = self.0.lock().remove(&run).ok_or(Fault::NullHandle)?;
            sink.attach(&call_socket.sender);
            return Ok((call, sink));
        };
        let (_, Target::Tool(tool)) = worker.entry(item) else {
            corrupted()
        };
        let sink = Arc::new(Sink {
            control: &worker.control,
            run,
            route: Mutex::default(),
        });
        sink.attach(&call_socket.sender);
        let abandoned = CancellationToken::new();
        let call = tool.execute(ToolRequest {
            id,
            arguments,
            sink: sink.clone(),
            abandoned,
        });
        Ok((call, sink))
    }
}

struct Sink {
    control: &'static Control,
    run: u64,
    route: Mutex<Route>,
}

#[derive(Default)]
struct Route {
    /// The call socket of the step under way.
    sender: Option<CallSender>,
    /// Partials from between steps. On the control channel, the result could overtake them.
    held: Vec<String>,
    /// The host has been woken since the step began, so it will poll again.
    has_woken: bool,
}

impl Sink {
    fn attach(&self, sender: &CallSender) {
        let mut route = self.route.lock();
        for partial in std::mem::take(&mut route.held) {
            sender.send(&Progress::Partial(&partial));
        }
        route.sender = Some(sender.clone());
        route.has_woken = false;
    }

    fn detach(&self) {
        self.route.lock().sender = None;
    }

    fn wake_by(&self, route: &mut Route) {
        if std::mem::replace(&mut route.has_woken, true) {
            return;
        }
        match &route.sender {
            Some(sender) => sender.queue(&Progress::Wake),
            None => _ = self.control.send(&ToHost::Wake { run: self.run }),
        }
    }
}

impl ToolSink for Sink {
    fn partial(&self, result: &str) {
        let mut route = self.route.lock();
        if let Some(sender) = &route.sender {
            return sender.send(&Progress::Partial(result));
        }
        route.held.push(result.to_owned());
        self.wake_by(&mut route);
    }

    fn wake(&self) {
        self.wake_by(&mut self.route.lock());
    }
}
