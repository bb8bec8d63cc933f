//! Builds the plugin on a thread of its own, and again whenever a file that Cargo reads is saved.

use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use rpi_ext_packages::{Error, Rebuilder, Stopper};
use tokio::sync::{mpsc, oneshot};

pub(super) enum BuildEvent {
    Started,
    Built(Built),
    Unchanged,
    Failed(Error),
    /// No more builds follow.
    CannotWatch(Error),
}

pub(super) struct Built {
    pub(super) library: PathBuf,
    pub(super) at: Instant,
    /// The next build would replace the library, so it waits until this is dropped.
    _in_use: oneshot::Sender<()>,
}

pub(super) struct Builds {
    pub(super) events: mpsc::UnboundedReceiver<BuildEvent>,
    stopper: Stopper,
    thread: JoinHandle<()>,
}

impl Builds {
    pub(super) fn start(rebuilder: Rebuilder) -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        Self {
            events,
            stopper: rebuilder.stopper(),
            thread: thread::spawn(move || build_on_each_change(rebuilder, &sender)),
        }
    }

    /// Returns when Cargo is no longer running.
    pub(super) async fn stop(self) {
        drop(self.events);
        self.stopper.stop();
        let _ = tokio::task::spawn_blocking(|| self.thread.join()).await;
    }
}

fn build_on_each_change(mut rebuilder: Rebuilder, events: &mpsc::UnboundedSender<BuildEvent>) {
    let send = |event| drop(events.send(event));
    loop {
        send(BuildEvent::Started);
        match rebuilder.build() {
            Ok(Some(library)) => {
                let ((_in_use, released), at) = (oneshot::channel(), Instant::now());
                send(BuildEvent::Built(Built {
                    library,
                    at,
                    _in_use,
                }));
                let _ = released.blocking_recv();
            }
            Ok(None) => send(BuildEvent::Unchanged),
            Err(error) => send(BuildEvent::Failed(error)),
        }
        match rebuilder.wait() {
            Ok(true) => {}
            Ok(false) => return,
            Err(error) => return send(BuildEvent::CannotWatch(error)),
        }
    }
}
