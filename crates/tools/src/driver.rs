//! The async half of a tool call: it hands the job to blocking threads and passes updates on.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use rpi_agent::AgentToolResult;
use rpi_ext_registry::{CallSite, PluginToolHandle};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::inbox::{Inbox, Partial};
use crate::job::{CANCELLED, Invocation, Job, Outcome, Turn, Until};

/// How long a cancelled caller waits for the plugin to be cleaned up.
const CLEANUP_WAIT: Duration = Duration::from_millis(50);

type OnUpdate<'a> = &'a (dyn Fn(AgentToolResult) + Send + Sync);

/// `cancelled` belongs to this call alone: it is fired when the call ends or is dropped.
pub(crate) async fn drive(
    tool: &PluginToolHandle,
    invocation: Invocation,
    cancelled: CancellationToken,
    on_update: OnUpdate<'_>,
) -> Outcome {
    let _end_of_call = cancelled.clone().drop_guard();
    let (inbox, partials) = Inbox::new();
    let mut job = Job::new(tool, invocation, Arc::clone(&inbox), cancelled.clone());
    let mut updates = Updates {
        inbox: &inbox,
        partials,
        on_update: Some(on_update),
        site: tool.site(),
        cancelled: &cancelled,
    };
    loop {
        let mut running = tokio::task::spawn_blocking(move || job.take_turn());
        let turn = tokio::select! {
            biased;
            () = cancelled.cancelled() => match timeout(CLEANUP_WAIT, &mut running).await {
                Ok(Ok(Turn::Paused(paused, _))) => {
                    job = paused;
                    continue;
                }
                _ => return Err(CANCELLED.into()),
            },
            turn = updates.during(&mut running) => turn,
        };
        let is_complete = updates.deliver_waiting().await;
        let until;
        (job, until) = match turn {
            Ok(Turn::Paused(job, until)) => (job, until),
            Ok(Turn::Ended(outcome)) if is_complete => return outcome,
            Ok(Turn::Ended(_)) => return Err(CANCELLED.into()),
            Err(lost) => return Err(format!("{} lost its thread: {lost}", tool.site().what())),
        };
        let pause = async {
            match until {
                Until::UpdatesDelivered => {}
                Until::Woken => inbox.woken().await,
                Until::Elapsed(pause) => sleep(pause).await,
            }
        };
        tokio::select! {
            biased;
            () = cancelled.cancelled() => {}
            () = updates.during(pause) => {}
        }
    }
}

struct Updates<'a> {
    inbox: &'a Inbox,
    partials: UnboundedReceiver<Partial>,
    /// `None` once it has panicked.
    on_update: Option<OnUpdate<'a>>,
    site: &'a CallSite,
    cancelled: &'a CancellationToken,
}

impl Updates<'_> {
    async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                biased;
                done = &mut work => return done,
                Some(partial) = self.partials.recv(), if !self.cancelled.is_cancelled() => self.deliver(partial),
            }
        }
    }

    /// Tells whether it got through them before the call was cancelled.
    async fn deliver_waiting(&mut self) -> bool {
        for _ in 0..self.partials.len() {
            match self.partials.recv().await {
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
                "goes on with its {} unheard, because the host's `on_update` panicked",
                self.site.what()
            ));
        }
    }
}
