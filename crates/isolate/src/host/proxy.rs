//! The registry's callbacks for an isolated plugin. Each passes its calls on to the worker.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rpi_ext_registry::seam::{
    Batch, ChunkSink, Event, EventHandler, Fault, JsonCallback, PatchSink, Reply, StreamCallback,
};
use rpi_ext_registry::{Descriptor, Target, TargetKind};
use rpi_plugin_sdk::{EVENT_HANDLER_CONTINUE, EventTag};
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use super::call_socket::Sink;
use super::connection::WorkerConnection;
use super::kill_policy::KillPolicy;
use super::supervisor::Supervisor;
use super::tool_proxy::ToolProxy;
use crate::wire::{Message, Offer, Request, Statuses};

/// Makes the stand-ins for one instance of a plugin.
pub(super) struct Proxies {
    supervisor: Arc<Supervisor>,
    /// There is one for each item of the plugin's offer.
    records: Arc<[Record]>,
}

/// Stands in for one callback that the plugin registered.
struct Proxy {
    supervisor: Arc<Supervisor>,
    records: Arc<[Record]>,
    item: usize,
}

/// How the calls of one callback have ended lately.
struct Record {
    /// The host calls it all the time without being asked to, so its success does not show that the
    /// plugin has recovered from a crash elsewhere.
    is_routine: bool,
    /// Whether its last call ended with the worker's death.
    has_crashed: AtomicBool,
}

impl Proxies {
    pub(super) fn new(supervisor: &Arc<Supervisor>, offer: &Offer) -> Self {
        Self {
            supervisor: Arc::clone(supervisor),
            records: offer.items.iter().map(Record::new).collect(),
        }
    }

    /// The callback that passes calls of `descriptor` to the worker, which knows it as `item`.
    pub(super) fn target(&self, item: usize, descriptor: &Descriptor) -> Target {
        let proxy = || {
            Arc::new(Proxy {
                supervisor: Arc::clone(&self.supervisor),
                records: Arc::clone(&self.records),
                item,
            })
        };
        match descriptor.target_kind() {
            TargetKind::None => Target::None,
            TargetKind::Tool { wakes } => {
                Target::Tool(Arc::new(ToolProxy::new(&self.supervisor, item, wakes)))
            }
            TargetKind::Json => Target::Json(proxy()),
            TargetKind::Stream => Target::Stream(proxy()),
            TargetKind::Handler => Target::Handler(proxy()),
        }
    }
}

impl Record {
    fn new(descriptor: &Descriptor) -> Self {
        Self {
            is_routine: match descriptor {
                Descriptor::Handler { tag } => *tag != EventTag::ToolCall as u32,
                other => matches!(
                    other,
                    Descriptor::Renderer { .. } | Descriptor::BeforeAgentStart
                ),
            },
            has_crashed: AtomicBool::new(false),
        }
    }

    fn note_answer(&self, supervisor: &Supervisor) {
        if self.has_crashed.swap(false, Ordering::Relaxed) || !self.is_routine {
            supervisor.note_success();
        }
    }

    fn note_fault(&self, fault: &Fault) {
        if let Fault::Crashed(_) = fault {
            self.has_crashed.store(true, Ordering::Relaxed);
        }
    }
}

impl Proxy {
    fn record(&self) -> &Record {
        &self.records[self.item]
    }

    /// Makes a call, and records what its outcome says about the plugin.
    fn ask<T>(
        &self,
        connection: &WorkerConnection,
        request: Request<'_>,
        sink: Sink<'_>,
        policy: KillPolicy<'_>,
    ) -> Result<T, Fault>
    where
        Result<T, Fault>: Message + DeserializeOwned,
    {
        let answer: Result<Result<T, Fault>, Fault> = connection.call(request, sink, policy);
        match &answer {
            Ok(_) => self.record().note_answer(&self.supervisor),
            Err(fault) => self.record().note_fault(fault),
        }
        answer?
    }
}

impl JsonCallback for Proxy {
    fn call(&self, input: &str, abandoned: &CancellationToken) -> Result<Reply, Fault> {
        let item = self.item;
        let policy = KillPolicy::until_unwanted(abandoned, self.supervisor.limits().hang_grace);
        self.ask(
            &*self.supervisor.connection()?,
            Request::Json { item, input },
            Sink::None,
            policy,
        )
    }
}

impl StreamCallback for Proxy {
    fn call(&self, input: &str, sink: Arc<dyn ChunkSink>) -> Result<Reply, Fault> {
        let (item, grace) = (self.item, self.supervisor.limits().cancel_grace);
        let policy = KillPolicy::until_cancelled(sink.abandoned(), grace);
        let request = Request::Stream { item, input };
        self.ask(
            &*self.supervisor.connection()?,
            request,
            Sink::Chunks(&*sink),
            policy,
        )
    }
}

impl EventHandler for Proxy {
    fn handle(
        &self,
        event: &Event,
        patches: Option<PatchSink>,
        abandoned: &CancellationToken,
    ) -> Result<i32, Fault> {
        let supervisor = &self.supervisor;
        // A worker that is started for one of these two must not be sent a `SessionStart` first.
        if matches!(
            event.tag,
            EventTag::SessionStart | EventTag::SessionShutdown
        ) {
            supervisor.in_session.store(false, Ordering::SeqCst);
        }
        if event.tag == EventTag::SessionShutdown && supervisor.running().is_none() {
            return Ok(EVENT_HANDLER_CONTINUE);
        }
        let connection = self.supervisor.connection();
        if event.tag == EventTag::SessionStart {
            supervisor.in_session.store(true, Ordering::SeqCst);
        }
        let request = Request::Event {
            item: self.item,
            payload: Cow::Borrowed(&event.payload),
            takes_patches: patches.is_some(),
        };
        let sink = match &patches {
            Some(sink) if event.tag == EventTag::ToolCall => Sink::Reason(sink),
            Some(sink) => Sink::Patches(sink),
            None => Sink::None,
        };
        let policy = KillPolicy::until_unwanted(abandoned, supervisor.limits().hang_grace);
        self.ask(&*connection?, request, sink, policy)
    }

    fn number_in_batches(&self) -> Option<usize> {
        Some(self.item)
    }

    fn handle_batch(
        &self,
        batch: &Batch<'_>,
        abandoned: &CancellationToken,
    ) -> Result<Vec<i32>, Fault> {
        // Starting a worker can take long, and the caller may have to go on without this call.
        let Some(connection) = self.supervisor.ready() else {
            (batch.on_cut)(0);
            return Ok(vec![self.handle(batch.events[0], None, abandoned)?]);
        };
        let payloads = batch.events.iter().map(|event| &event.payload);
        let request = Request::Batch {
            items: Cow::Borrowed(batch.handlers),
            payloads: payloads.map(Cow::Borrowed).collect(),
        };
        let mut policy = KillPolicy::until_unwanted(abandoned, self.supervisor.limits().hang_grace);
        policy.asks_for_cut = true;
        // Until the worker names the call under way, a crash is blamed on the first.
        let under_way = Cell::new(0);
        let sink = Sink::Batch {
            on_cut: batch.on_cut,
            under_way: &under_way,
        };
        let answer: Result<Result<Statuses, Fault>, Fault> = connection.call(request, sink, policy);
        if answer.is_err() && batch.events.len() == 1 {
            // The worker has named each call that it came to, so the later ones can still be made.
            (batch.on_cut)(under_way.get());
        }
        let record = |index: usize| &self.records[batch.handlers[index % batch.handlers.len()]];
        let Statuses(statuses) =
            answer.inspect_err(|fault| record(under_way.get()).note_fault(fault))??;
        for index in 0..statuses.len().min(batch.handlers.len()) {
            record(index).note_answer(&self.supervisor);
        }
        Ok(statuses)
    }
}
