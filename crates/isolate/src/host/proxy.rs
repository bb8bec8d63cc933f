//! The seam over a socket.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use rpi_ext_registry::seam::{
    ChunkSink, Event, EventHandler, Fault, JsonCallback, PatchSink, Reply, Step, StreamCallback,
    ToolDriver, ToolRequest, ToolRun, ToolSink,
};
use rpi_ext_registry::{Descriptor, Target, TargetKind};
use rpi_plugin_sdk::{EVENT_HANDLER_CONTINUE, EventTag};
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use super::call_socket::Listener;
use super::connection::WorkerConnection;
use super::kill_policy::KillPolicy;
use super::supervisor::Supervisor;
use crate::wire::{Polled, Request, ToolStart, ToolStep};

/// Each kill ends a hang, so a routine call could otherwise stall the agent again and again.
const MAX_HANGS: u32 = 2;

/// Stands in for one of the things that the plugin registered.
struct Proxy {
    supervisor: Arc<Supervisor>,
    item: usize,
    /// The host calls it all the time, unasked. So its successes send little about the plugin.
    is_routine: bool,
    has_crashed: AtomicBool,
    /// In a row.
    hangs: AtomicU32,
}

/// The callback that passes calls of `descriptor` to the worker, which knows it as `item`.
pub(super) fn target(supervisor: &Arc<Supervisor>, item: usize, descriptor: &Descriptor) -> Target {
    let proxy = Proxy {
        supervisor: Arc::clone(supervisor),
        item,
        is_routine: match descriptor {
            Descriptor::Handler { tag } => *tag != EventTag::ToolCall as u32,
            other => matches!(
                other,
                Descriptor::Renderer { .. } | Descriptor::BeforeAgentStart
            ),
        },
        has_crashed: AtomicBool::new(false),
        hangs: AtomicU32::new(0),
    };
    match descriptor.target_kind() {
        TargetKind::None => Target::None,
        TargetKind::Tool { wakes } => Target::Tool(Arc::new(ToolProxy { proxy, wakes })),
        TargetKind::Json => Target::Json(Arc::new(proxy)),
        TargetKind::Stream => Target::Stream(Arc::new(proxy)),
        TargetKind::Handler => Target::Handler(Arc::new(HandlerProxy(proxy))),
    }
}

impl Proxy {
    fn connection(&self) -> Result<Arc<WorkerConnection>, Fault> {
        if self.is_routine && self.hangs.load(Ordering::Relaxed) >= MAX_HANGS {
            return Err(Fault::Unavailable(
                "hung here twice; reload to try it again".into(),
            ));
        }
        self.supervisor.connection()
    }

    fn ask<T: DeserializeOwned>(
        &self,
        connection: &WorkerConnection,
        request: Request<'_>,
        listener: Listener<'_>,
        policy: KillPolicy<'_>,
    ) -> Result<T, Fault> {
        let answer: Result<Result<T, Fault>, Fault> = connection.call(request, listener, policy);
        let had_crashed = self.has_crashed.swap(answer.is_err(), Ordering::Relaxed);
        if answer.is_ok() {
            self.hangs.store(0, Ordering::Relaxed);
            if had_crashed || !self.is_routine {
                self.supervisor.note_success();
            }
        } else if policy.is_abandoned() {
            self.hangs.fetch_add(1, Ordering::Relaxed);
        }
        answer?
    }
}

impl JsonCallback for Proxy {
    fn call(&self, input: &str, abandoned: &CancellationToken) -> Result<Reply, Fault> {
        let request = Request::Json {
            item: self.item,
            input: input.into(),
        };
        let policy = KillPolicy::until_unwanted(abandoned, self.supervisor.options().cancel_grace);
        self.ask(&*self.connection()?, request, Listener::Nobody, policy)
    }
}

impl StreamCallback for Proxy {
    fn call(&self, input: &str, sink: Arc<dyn ChunkSink>) -> Result<Reply, Fault> {
        let request = Request::Stream {
            item: self.item,
            input: input.into(),
        };
        let grace = self.supervisor.options().cancel_grace;
        self.ask(
            &*self.connection()?,
            request,
            Listener::Chunks(&*sink),
            KillPolicy::until_cancelled(sink.abandoned(), grace),
        )
    }
}

struct HandlerProxy(Proxy);

impl EventHandler for HandlerProxy {
    fn handle(
        &self,
        event: &Event,
        patches: Option<PatchSink>,
        abandoned: &CancellationToken,
    ) -> Result<i32, Fault> {
        let Proxy {
            supervisor, item, ..
        } = &self.0;
        if matches!(
            event.tag,
            EventTag::SessionStart | EventTag::SessionShutdown
        ) {
            supervisor.in_session.store(false, Ordering::SeqCst);
        }
        let connection = match (event.tag, supervisor.running()) {
            (EventTag::SessionShutdown, None) => return Ok(EVENT_HANDLER_CONTINUE),
            _ => self.0.connection(),
        };
        if event.tag == EventTag::SessionStart {
            supervisor.in_session.store(true, Ordering::SeqCst);
        }
        let request = Request::Event {
            item: *item,
            payload: Cow::Borrowed(&event.payload),
            takes_patches: patches.is_some(),
        };
        let listener = patches.as_ref().map_or(Listener::Nobody, Listener::Patches);
        let policy = KillPolicy::until_unwanted(abandoned, supervisor.options().cancel_grace);
        self.0.ask(&*connection?, request, listener, policy)
    }
}

struct ToolProxy {
    proxy: Proxy,
    wakes: bool,
}

impl ToolDriver for ToolProxy {
    fn wakes(&self) -> bool {
        self.wakes
    }

    fn execute(
        &self,
        ToolRequest {
            id,
            arguments,
            sink,
            abandoned,
        }: ToolRequest,
    ) -> Box<dyn ToolRun> {
        let Proxy {
            supervisor, item, ..
        } = &self.proxy;
        let place = supervisor.connection().map(|connection| {
            let run = connection.new_id();
            connection.runs.lock().insert(run, Arc::clone(&sink));
            (connection, run)
        });
        Box::new(RemoteRun {
            supervisor: Arc::clone(supervisor),
            place,
            start: Some(ToolStart {
                item: *item,
                id,
                arguments,
            }),
            last_step: Some(ToolStep::Destroy),
            sink,
            abandoned,
        })
    }
}

struct RemoteRun {
    supervisor: Arc<Supervisor>,
    /// A call stays with the worker that it began in: none is ever replayed.
    place: Result<(Arc<WorkerConnection>, u64), Fault>,
    start: Option<ToolStart>,
    /// `None` once the worker has destroyed the call.
    last_step: Option<ToolStep>,
    sink: Arc<dyn ToolSink>,
    abandoned: CancellationToken,
}

impl RemoteRun {
    fn take(&mut self, step: ToolStep) -> Result<Polled, Fault> {
        let (connection, run) = self.place.as_ref().map_err(Fault::clone)?;
        let grace = self.supervisor.options().cancel_grace;
        let policy = KillPolicy::until_cancelled(&self.abandoned, grace);
        let request = Request::Tool {
            run: *run,
            start: self.start.take(),
            step,
        };
        connection.call(request, Listener::Tool(&*self.sink), policy)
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
        if let Some(step) = self.last_step {
            let _ = self.take(step);
        }
        if let Ok((connection, run)) = &self.place {
            connection.runs.lock().remove(run);
        }
    }
}
