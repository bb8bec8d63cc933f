//! Builds the plugin on a thread of its own, and again whenever a file that Cargo reads is saved.

use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use anyhow::{Error, Result};
use rpi_ext_packages::{Rebuilder, Stopper};
use rpi_extensions::Sandbox;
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
    /// The grants that the manifest states now, under `--sandbox`.
    pub(super) sandbox: Option<Sandbox>,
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
    /// `read_sandbox` is called after each build. New grants count as a new build.
    pub(super) fn start(
        rebuilder: Rebuilder,
        read_sandbox: impl Fn() -> Result<Option<Sandbox>> + Send + 'static,
    ) -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        Self {
            events,
            stopper: rebuilder.stopper(),
            thread: thread::spawn(move || build_on_each_change(rebuilder, read_sandbox, &sender)),
        }
    }

    /// Returns when Cargo is no longer running.
    pub(super) async fn stop(self) {
        drop(self.events);
        self.stopper.stop();
        let _ = tokio::task::spawn_blocking(|| self.thread.join()).await;
    }
}

fn build_on_each_change(
    mut rebuilder: Rebuilder,
    read_sandbox: impl Fn() -> Result<Option<Sandbox>>,
    events: &mpsc::UnboundedSender<BuildEvent>,
) {
    let send = |event| drop(events.send(event));
    let (mut newest, mut sent) = (None, None);
    loop {
        send(BuildEvent::Started);
        let built = rebuilder.build().map_err(Error::from).and_then(|library| {
            if library.is_some() {
                (newest, sent) = (library, None);
            }
            let build = newest.clone().zip(Some(read_sandbox()?));
            Ok(build.filter(|build| sent.as_ref() != Some(build)))
        });
        match built {
            Ok(Some((library, sandbox))) => {
                sent = Some((library.clone(), sandbox.clone()));
                let ((_in_use, released), at) = (oneshot::channel(), Instant::now());
                send(BuildEvent::Built(Built {
                    library,
                    sandbox,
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
            Err(error) => return send(BuildEvent::CannotWatch(error.into())),
        }
    }
}
