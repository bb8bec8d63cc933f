//! The async half of a tool call: it hands the job to blocking threads and passes updates on.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use rpi_ext_registry::PluginToolHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::job::{CANCELLED, Invocation, Job, Outcome, Run, Until};
use crate::threads::{PollBatch, run_alone};
use crate::updates::{OnUpdate, Updates};

/// How long a cancelled caller waits for the plugin to be cleaned up.
const CLEANUP_WAIT: Duration = Duration::from_millis(50);

/// Runs one call to its end. `cancelled` must belong to this call alone, because it is fired when
/// the call ends or is dropped.
pub(crate) async fn drive(
    tool: &PluginToolHandle,
    batch: &Arc<PollBatch>,
    invocation: Invocation,
    cancelled: CancellationToken,
    on_update: OnUpdate<'_>,
) -> Outcome {
    let _end_of_call = cancelled.clone().drop_guard();
    let mut updates = Updates::new(tool.site(), &cancelled, on_update);
    let inbox = updates.inbox();
    let mut job = Job::new(tool, invocation, Arc::clone(&inbox), cancelled.clone());
    let reporter = tool.site().plugin().reporter();
    let mut shares_thread = true;
    loop {
        let mut running = pin!(async move {
            match shares_thread {
                true => batch.run(job, reporter).await,
                false => run_alone(job, reporter).await,
            }
        });
        let run = tokio::select! {
            biased;
            () = cancelled.cancelled() => match timeout(CLEANUP_WAIT, &mut running).await {
                Ok(Some(Run::Paused(paused, _))) => {
                    (job, shares_thread) = (paused, false);
                    continue;
                }
                _ => return Err(CANCELLED.into()),
            },
            run = updates.during(&mut running) => run,
        };
        let is_complete = updates.deliver_waiting().await;
        let until;
        (job, until) = match run {
            Some(Run::Paused(job, until)) => (job, until),
            Some(Run::Ended(outcome)) if is_complete => return outcome,
            Some(Run::Ended(_)) => return Err(CANCELLED.into()),
            None => return Err(format!("{} lost its thread", tool.site().what())),
        };
        shares_thread = matches!(until, Until::Elapsed(_));
        let pause = async {
            match until {
                Until::UpdatesDelivered => {}
                Until::Woken => inbox.woken().await,
                Until::Elapsed(pause) => sleep(pause).await,
            }
        };
        tokio::select! {
            biased;
            () = cancelled.cancelled() => shares_thread = false,
            () = updates.during(pause) => {}
        }
    }
}
