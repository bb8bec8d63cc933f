//! Passes the partial results in a call's [`Inbox`] to the agent's `on_update`.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;

use futures::channel::mpsc::{UnboundedReceiver, unbounded};
use futures::{Stream, StreamExt};
use rpi_agent::AgentToolResult;
use rpi_ext_config::Severity;
use rpi_ext_registry::CallSite;
use tokio::runtime::Handle;
use tokio::task::coop::cooperative;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::inbox::{Inbox, Partial};

pub(crate) type OnUpdate<'a> = &'a (dyn Fn(AgentToolResult) + Send + Sync);

pub(crate) struct Updates<'a> {
    inbox: Arc<Inbox>,
    partials: UnboundedReceiver<Partial>,
    /// This is `None` once the callback has panicked.
    on_update: Option<OnUpdate<'a>>,
    site: &'a Arc<CallSite>,
    cancelled: &'a CancellationToken,
}

impl<'a> Updates<'a> {
    pub(crate) fn new(
        site: &'a Arc<CallSite>,
        cancelled: &'a CancellationToken,
        on_update: OnUpdate<'a>,
    ) -> Self {
        let (inbox, partials) = Inbox::new();
        Self {
            inbox,
            partials,
            on_update: Some(on_update),
            site,
            cancelled,
        }
    }

    pub(crate) fn inbox(&self) -> Arc<Inbox> {
        Arc::clone(&self.inbox)
    }

    /// Awaits `work`, and delivers the partials that come meanwhile.
    pub(crate) async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                biased;
                done = &mut work => return done,
                Some(partial) = cooperative(self.partials.next()), if !self.cancelled.is_cancelled() => self.deliver(partial),
            }
        }
    }

    /// Delivers the partials that wait now. It returns `false` if the call is cancelled first.
    pub(crate) async fn deliver_waiting(&mut self) -> bool {
        for _ in 0..self.partials.size_hint().0 {
            match cooperative(self.partials.next()).await {
                Some(partial) if !self.cancelled.is_cancelled() => self.deliver(partial),
                _ => return false,
            }
        }
        true
    }

    fn deliver(&mut self, partial: Partial) {
        let update = self.inbox.open(partial);
        if let Some(on_update) = self.on_update
            && catch_unwind(AssertUnwindSafe(|| on_update(update))).is_err()
        {
            self.on_update = None;
            self.site.plugin().reporter().warn(&format!(
                "goes on with its {} but its progress is not shown, because the host's `on_update` panicked",
                self.site.what()
            ));
        }
    }
}

impl Drop for Updates<'_> {
    fn drop(&mut self) {
        if self.inbox.has_overflowed() {
            self.site.plugin().reporter().warn(&format!(
                "sent partial results from its {} far faster than they were used, so some were \
                 dropped",
                self.site.what()
            ));
        }
        let is_call_open = Arc::strong_count(&self.inbox) > 1;
        if is_call_open && let Ok(runtime) = Handle::try_current() {
            let partials = mem::replace(&mut self.partials, unbounded().1);
            runtime.spawn(report_if_stuck(Arc::clone(self.site), partials));
        }
    }
}

/// Reports a call that is still running long after its caller has left. The stream of partials
/// ends when the call is destroyed, which is how this learns of it.
async fn report_if_stuck(site: Arc<CallSite>, partials: UnboundedReceiver<Partial>) {
    let (mut destroyed, limit) = (
        pin!(partials.count()),
        site.plugin().limits().cancelled_tool,
    );
    if timeout(limit, &mut destroyed).await.is_err() {
        let reporter = site.plugin().reporter();
        let stuck = reporter.about(&format!(
            "is stuck in its {}, {limit:?} after it was cancelled",
            site.what()
        ));
        let stuck = stuck.with_remedy("isolate it, so that it can be stopped");
        let alert = reporter.alert(stuck.with_severity(Severity::Alert));
        destroyed.await;
        alert.withdraw();
    }
}
