//! Streaming providers: the plugin's thread parses each [`chunk`] into a bounded [`queue`], and a
//! task folds them into the running [`message`] and sends the events on.

mod assembler;
mod chunk;
mod message;
mod queue;

use std::pin::pin;

use rpi_ai::{Api, AssistantMessage};

pub(crate) use queue::ChunkQueue;

use crate::outlet::Outlet;
use crate::reply::Running;
use assembler::{Applied, Assembler, MAX_BLOCKS};

/// `registered_api` labels the errors that the host makes.
pub(crate) async fn forward(
    queue: ChunkQueue,
    running: Running,
    mut outlet: Outlet,
    registered_api: Api,
) {
    let assembler = Assembler::new(outlet.labels.empty());
    outlet.labels.api = registered_api;
    let cancelled = outlet.producer.cancellation_token();
    let relayed = cancelled.run_until_cancelled(relay(&queue, running, assembler, &mut outlet));
    let message = relayed.await.unwrap_or_else(|| outlet.labels.cancelled());
    outlet.end(message);
}

/// Gives the final message.
async fn relay(
    queue: &ChunkQueue,
    running: Running,
    mut assembler: Assembler,
    outlet: &mut Outlet,
) -> AssistantMessage {
    let mut running = pin!(running);
    loop {
        let returned = tokio::select! {
            biased;
            returned = &mut running => Some(returned),
            () = queue.arrival() => None,
        };
        let chunks = queue.take_all();
        if (returned.is_some() || !chunks.is_empty())
            && let Some(start) = assembler.start()
        {
            outlet.producer.push(start).await;
        }
        for chunk in chunks {
            match assembler.apply(chunk) {
                Applied::Event(event) => _ = outlet.producer.push(event).await,
                Applied::Usage => outlet.producer.commit_metadata(assembler.message()),
                Applied::Nothing => {}
                // The final message does not depend on the chunks, so the request can go on.
                Applied::WrongKind(index) => {
                    queue.warn(&format!(
                        "streamed text of one kind into block {index} of another"
                    ));
                }
                Applied::PastLimit => {
                    return outlet.labels.failure(format!(
                        "plugin provider {} streamed a contentIndex past the limit of {MAX_BLOCKS} blocks",
                        outlet.labels.provider
                    ));
                }
            }
        }
        if let Some(returned) = returned {
            let message = outlet
                .labels
                .message(returned, "streaming request returned");
            return outlet.labels.with_recordings(message, assembler.recorded());
        }
    }
}
