//! The async half of a tool call: it hands the job to blocking threads and passes updates on.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use rpi_ext_registry::PluginToolHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::job::{CANCELLED, Invocation, Job, Outcome, Turn, Until};
use crate::round::Round;
use crate::updates::{OnUpdate, Updates};

/// How long a cancelled caller waits for the plugin to be cleaned up.
const CLEANUP_WAIT: Duration = Duration::from_millis(50);

/// `cancelled` belongs to this call alone: it is fired when the call ends or is dropped.
pub(crate) async fn drive(
    tool: &PluginToolHandle,
    round: &Arc<Round>,
    invocation: Invocation,
    cancelled: CancellationToken,
    on_update: OnUpdate<'_>,
) -> Outcome {
    let _end_of_call = cancelled.clone().drop_guard();
    let mut updates = Updates::new(tool.site(), &cancelled, on_update);
    let inbox = updates.inbox();
    let mut job = Job::new(tool, invocation, Arc::clone(&inbox), cancelled.clone());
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
