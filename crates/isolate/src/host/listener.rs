//! The host's receiving side of the control channel, which also watches over an idle worker.
//!
//! One thread runs the listeners of all workers, so whatever may block is done in the background.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rpi_ext_actions::CallScope;
use rpi_ext_base::in_background;
use rpi_ext_process::{Flow, LISTENER_TICK, Listener, Resume};
use rpi_ext_registry::Reporter;

use super::connection::{WorkerConnection, did_not_shut_down};
use crate::wire::frame::{Broken, Inbox, forever};
use crate::wire::limits::ActionLoad;
use crate::wire::{Action, ToHost, ToWorker};

/// A fork of the worker keeps the channel open after its death, so the process is checked too.
const TICKS_PER_EXIT_CHECK: u32 = 4;
const KEPT_BYTES: usize = 16 << 10;

pub(super) struct ControlListener {
    connection: Arc<WorkerConnection>,
    reporter: Reporter,
    inbox: Inbox,
    actions: Arc<ActionLoad>,
    ticks: u32,
    /// How long the worker has been shutting down, counted from the first tick after the start.
    time_in_shutdown: Duration,
    is_ending: bool,
}

impl ControlListener {
    pub(super) fn new(connection: Arc<WorkerConnection>, reporter: Reporter) -> Self {
        Self {
            connection,
            reporter,
            inbox: Inbox::default(),
            actions: Arc::default(),
            ticks: 0,
            time_in_shutdown: Duration::ZERO,
            is_ending: false,
        }
    }

    fn end(&mut self, cause: Broken) {
        let is_seen_to =
            self.connection.is_exiting.load(Ordering::SeqCst) && cause == Broken::Closed;
        if !is_seen_to && !self.is_ending && !self.connection.has_ended() {
            self.is_ending = true;
            let connection = Arc::clone(&self.connection);
            in_background(move || _ = connection.end(cause));
        }
    }
}

impl Listener for ControlListener {
    fn received(&mut self, mut bytes: &[u8], _: Resume) -> Flow {
        while !self.is_ending {
            let message = self.inbox.receive(&mut bytes, &mut forever);
            match message.and_then(|message| handle(&self.connection, &self.actions, message)) {
                Ok(()) => {}
                // The rest of the frame has yet to come.
                Err(Broken::Closed) => break,
                Err(broken) => {
                    self.end(broken);
                    break;
                }
            }
        }
        self.inbox.shrink_to(KEPT_BYTES);
        Flow::Continue
    }

    fn closed(&mut self) {
        self.end(Broken::Closed);
    }

    fn tick(&mut self) {
        self.reporter.check_for_thread_shortage();
        self.connection.idle_sockets.trim();
        self.ticks = (self.ticks + 1) % TICKS_PER_EXIT_CHECK;
        if self.ticks == 0 && self.connection.process.has_exited() {
            self.end(Broken::Closed);
        }
        if let Some(&grace) = self.connection.shutdown_grace.get() {
            if self.time_in_shutdown >= grace {
                self.end(did_not_shut_down(grace));
            }
            self.time_in_shutdown += LISTENER_TICK;
        }
    }
}

fn handle(
    connection: &Arc<WorkerConnection>,
    load: &Arc<ActionLoad>,
    message: ToHost<'_>,
) -> Result<(), Broken> {
    let find = |run: u64| connection.runs.lock().get(&run).cloned();
    match message {
        ToHost::Wake { run } => _ = find(run).inspect(|run| run.sink.wake()),
        ToHost::Action {
            ticket,
            run,
            action: Action { handle, id, args },
        } => {
            let turn = load.take_turn(args.len()).map_err(Broken::OverLimit)?;
            let (connection, run, args) =
                (Arc::clone(connection), run.and_then(find), args.to_vec());
            in_background(move || {
                let (_turn, args) = (turn, &args);
                let serve = || connection.actions.serve(&Action { handle, id, args });
                let outcome = match run {
                    Some(run) => {
                        run.actions_under_way.fetch_add(1, Ordering::Relaxed);
                        let outcome = CallScope::reenter(run.scope, serve);
                        run.actions_under_way.fetch_sub(1, Ordering::Relaxed);
                        outcome
                    }
                    None => serve(),
                };
                let sent = (connection.control)
                    .send_if_it_fits(&ToWorker::Outcome { ticket, outcome })
                    .unwrap_or_else(|_| {
                        let outcome = connection.actions.too_big();
                        connection
                            .control
                            .send(&ToWorker::Outcome { ticket, outcome })
                    });
                if let Err(broken) = sent {
                    connection.end(broken);
                }
            });
        }
    }
    Ok(())
}
