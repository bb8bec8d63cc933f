//! The async half of a tool call: it hands the job to blocking threads and passes updates on.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::channel::mpsc::UnboundedReceiver;
use futures::{Stream, StreamExt};
use rpi_agent::AgentToolResult;
use rpi_ext_registry::{CallSite, PluginToolHandle};
use tokio::task::coop::cooperative;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::inbox::{Inbox, Partial};
use crate::job::{CANCELLED, Invocation, Job, Outcome, Turn, Until};
use crate::round::Round;

/// How long a cancelled caller waits for the plugin to be cleaned up.
const CLEANUP_WAIT: Duration = Duration::from_millis(50);

type OnUpdate<'a> = &'a (dyn Fn(AgentToolResult) + Send + Sync);

/// `cancelled` belongs to this call alone: it is fired when the call ends or is dropped.
pub(crate) async fn drive(
    tool: &PluginToolHandle,
    round: &Arc<Round>,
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
    let mut is_idle = false;
    loop {
        let mut running = pin!(async move {
            match is_idle {
                true => round.take_turn(job).await,
                false => tokio::task::spawn_blocking(|| job.take_turn()).await.ok(),
            }
        });
        let turn = tokio::select! {
            biased;
            () = cancelled.cancelled() => match timeout(CLEANUP_WAIT, &mut running).await {
                Ok(Some(Turn::Paused(paused, _))) => {
                    (job, is_idle) = (paused, false);
                    continue;
                }
                _ => return Err(CANCELLED.into()),
            },
            turn = updates.during(&mut running) => turn,
        };
        let is_complete = updates.deliver_waiting().await;
        let until;
        (job, until) = match turn {
            Some(Turn::Paused(job, until)) => (job, until),
            Some(Turn::Ended(outcome)) if is_complete => return outcome,
            Some(Turn::Ended(_)) => return Err(CANCELLED.into()),
            None => return Err(format!("{} lost its thread", tool.site().what())),
        };
        is_idle = matches!(until, Until::Elapsed(_));
        let pause = async {
            match until {
                Until::UpdatesDelivered => {}
                Until::Woken => inbox.woken().await,
                Until::Elapsed(pause) => sleep(pause).await,
            }
        };
        tokio::select! {
            biased;
            () = cancelled.cancelled() => is_idle = false,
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
                Some(partial) = cooperative(self.partials.next()), if !self.cancelled.is_cancelled() => self.deliver(partial),
            }
        }
    }

    /// Tells whether it got through them before the call was cancelled.
    async fn deliver_waiting(&mut self) -> bool {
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
                "goes on with its {} unheard, because the host's `on_update` panicked",
                self.site.what()
            ));
        }
    }
}
