//! One plugin's workers: the first, those that replace it after a crash, and the end of the last.

use std::borrow::Cow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use parking_lot::{Condvar, Mutex};
use rpi_ext_actions::SessionContext;
use rpi_ext_base::in_background;
use rpi_ext_loader::sweep_copies;
use rpi_ext_registry::seam::{Fault, Payload, ShutdownHook};
use rpi_ext_registry::{Alert, Descriptor, LoadCause, Plugin, Reporter, RunState};
use rpi_plugin_sdk::EventTag;

use super::Launch;
use super::call_socket::Listener;
use super::connection::WorkerConnection;
use super::kill_policy::KillPolicy;
use crate::WorkerOptions;
use crate::wire::frame::Broken;
use crate::wire::{Loaded, Offer, Request};

/// This many crashes in a row stop the plugin.
const MAX_CRASHES: u32 = 5;
/// The pause before the second restart in a row. It doubles with each further one.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// A worker that lives this long ends a row of crashes, as one that completes a call does.
const STABLE_AFTER: Duration = Duration::from_secs(60);
/// Other calls wait this long for a repeated `SessionStart`, which may be waiting for them.
const SESSION_START_HEAD_START: Duration = Duration::from_secs(1);

pub(super) struct Supervisor {
    /// Between the plugin's `SessionStart` and its `SessionShutdown`.
    pub(super) in_session: AtomicBool,
    this: Weak<Self>,
    plugin: Weak<Plugin>,
    reporter: Reporter,
    context: SessionContext,
    handle: usize,
    launch: Arc<Launch>,
    offer: OnceLock<Arc<Offer>>,
    state: Mutex<State>,
    restarted: Condvar,
}

#[derive(Default)]
struct State {
    /// The live worker, and when it started.
    worker: Option<(Arc<WorkerConnection>, Instant)>,
    /// While one thread restarts it: until when the others wait.
    restart: Option<Instant>,
    crashes: u32,
    alert: Option<Alert>,
    /// Shutdown has begun, so no worker is started.
    is_closing: bool,
    /// The worker has been told to exit, and has not had to be killed. Its end is then for
    /// `finish` to judge.
    is_exiting: bool,
}

impl Supervisor {
    /// A supervisor with no worker yet. Given the `offer` of an earlier load, it starts one at the
    /// first call.
    pub(super) fn new(
        plugin: &Arc<Plugin>,
        launch: Arc<Launch>,
        offer: Option<Arc<Offer>>,
    ) -> Arc<Self> {
        let supervisor = Arc::new_cyclic(|this| Self {
            in_session: AtomicBool::new(false),
            this: this.clone(),
            plugin: Arc::downgrade(plugin),
            reporter: plugin.reporter().clone(),
            context: plugin.context().clone(),
            handle: plugin.actions().map_or(0, |actions| actions.handle()),
            launch,
            offer: offer.map_or_else(OnceLock::new, OnceLock::from),
            state: Mutex::default(),
            restarted: Condvar::new(),
        });
        plugin.add_shutdown_hook(supervisor.clone());
        plugin.monitor().set_state(RunState::Idle);
        supervisor
    }

    pub(super) fn options(&self) -> &WorkerOptions {
        &self.launch.options
    }

    /// Starts the first worker. It stays even if its plugin refuses, for the shutdown hooks.
    pub(super) fn start(&self) -> Result<Arc<Offer>, LoadCause> {
        let (connection, Loaded { offer, warnings }) = self.launch()?;
        self.pass_on(&warnings);
        self.adopt(&connection);
        let offer = Arc::new(offer?);
        Ok(Arc::clone(self.offer.get_or_init(|| offer)))
    }

    fn report_state(&self, state: RunState) {
        if let Some(plugin) = self.plugin.upgrade() {
            plugin.monitor().set_state(state);
        }
    }

    /// The live worker, restarted if need be.
    pub(super) fn connection(&self) -> Result<Arc<WorkerConnection>, Fault> {
        let mut state = self.state.lock();
        while let Some(until) = state.restart.filter(|until| Instant::now() < *until) {
            self.restarted.wait_until(&mut state, until);
        }
        if let Some((connection, _)) = &state.worker {
            return Ok(Arc::clone(connection));
        } else if state.is_closing {
            return Err(Fault::ShutDown);
        } else if state.crashes >= MAX_CRASHES {
            return Err(Fault::Unavailable(stopped()));
        } else if state.restart.is_some() {
            return Err(Fault::Unavailable(
                "is restarting after a crash; try again".into(),
            ));
        }
        let pause = FIRST_PAUSE * ((1 << state.crashes) / 4);
        let limit = self.options().registration_limit.min(STABLE_AFTER);
        state.restart = Some(Instant::now() + pause + limit);
        drop(state);

        thread::sleep(pause);
        let restarted = self.restart();
        self.state.lock().restart = None;
        self.restarted.notify_all();
        restarted
    }

    /// The live worker, if there is one.
    pub(super) fn running(&self) -> Option<Arc<WorkerConnection>> {
        self.state
            .lock()
            .worker
            .as_ref()
            .map(|(connection, _)| Arc::clone(connection))
    }

    /// A call has shown that the plugin is in no crash loop.
    pub(super) fn note_success(&self) {
        let mut state = self.state.lock();
        if state.worker.is_some()
            && let Some(alert) = state.alert.take()
        {
            state.crashes = 0;
            alert.withdraw();
        }
    }

    fn launch(&self) -> Result<(Arc<WorkerConnection>, Loaded), LoadCause> {
        let this = self.this.clone();
        let on_end = Box::new(
            move |connection: &WorkerConnection, exit_reason: &str, broken: &Broken| {
                this.upgrade()
                    .inspect(|this| this.on_worker_exit(connection, exit_reason, broken));
            },
        );
        let name = self.reporter.plugin();
        let connection = WorkerConnection::open(&self.launch, name, &self.context, on_end)
            .map_err(LoadCause::NoWorker)?;
        let request = Request::Load {
            path: self.launch.path.clone().into(),
            handle: self.handle,
        };
        let policy = KillPolicy::limit(self.options().registration_limit, "finish");
        match connection.call(request, Listener::Nobody, policy) {
            Ok(loaded) => Ok((connection, loaded)),
            Err(fault) => {
                connection.end(Broken::Closed);
                sweep_copies();
                Err(LoadCause::Crashed(fault.to_string()))
            }
        }
    }

    fn adopt(&self, connection: &Arc<WorkerConnection>) {
        let mut state = self.state.lock();
        if state.is_closing {
            drop(state);
            connection.end(Broken::Closed);
            return;
        }
        state.worker = Some((Arc::clone(connection), Instant::now()));
        state.restart = state
            .restart
            .map(|_| Instant::now() + SESSION_START_HEAD_START);
        drop(state);
        self.report_state(RunState::Running);
        self.restarted.notify_all();
        // If it died before it was ours, nobody has mourned it.
        if connection.process.has_exited() {
            self.on_worker_exit(connection, connection.end(Broken::Closed), &Broken::Closed);
        }
    }

    fn restart(&self) -> Result<Arc<WorkerConnection>, Fault> {
        let failed = |why: String| {
            let what = format!("could not be restarted: {why}");
            self.count_crash(&what, true);
            Fault::Unavailable(what)
        };
        let (connection, loaded) = self.launch().map_err(|cause| failed(cause.to_string()))?;
        let first = self.offer.get().expect("only a loaded plugin is called");
        let difference = match loaded.offer {
            Ok(offer) if offer.is_called_like(first) => None,
            Ok(_) => Some("it registered other things than before; reload it".into()),
            Err(cause) => Some(cause.to_string()),
        };
        if let Some(difference) = difference {
            connection.end(Broken::Closed);
            return Err(failed(difference));
        }
        self.adopt(&connection);
        if self.in_session.load(Ordering::SeqCst) {
            self.repeat_session_start(&connection, first)?;
        }
        Ok(connection)
    }

    fn repeat_session_start(
        &self,
        connection: &WorkerConnection,
        offer: &Offer,
    ) -> Result<(), Fault> {
        let wanted = Descriptor::Handler {
            tag: EventTag::SessionStart as u32,
        };
        let limit = self
            .plugin
            .upgrade()
            .ok_or(Fault::ShutDown)?
            .handler_limit();
        for (item, _) in offer
            .items
            .iter()
            .enumerate()
            .filter(|(_, item)| **item == wanted)
        {
            let payload = Cow::Owned(Payload::Empty);
            let request = Request::Event {
                item,
                payload,
                takes_patches: false,
            };
            let policy = KillPolicy::limit(limit, "handle SessionStart");
            connection.call::<Result<i32, Fault>>(request, Listener::Nobody, policy)??;
        }
        Ok(())
    }

    fn on_worker_exit(&self, connection: &WorkerConnection, exit_reason: &str, broken: &Broken) {
        let mut state = self.state.lock();
        let Some((_, started)) = state
            .worker
            .take_if(|(ours, _)| ptr::eq(&**ours, connection))
        else {
            return;
        };
        if started.elapsed() >= STABLE_AFTER {
            state.crashes = 0;
        }
        state.is_exiting &= *broken == Broken::Closed;
        let (is_closing, is_exiting) = (state.is_closing, state.is_exiting);
        drop(state);
        if let Some(actions) = self.plugin.upgrade().as_deref().and_then(Plugin::actions) {
            actions.reset();
        }
        if !is_closing {
            // A user who cancels five slow calls has not caused a crash loop.
            self.count_crash(exit_reason, !matches!(broken, Broken::Unwanted(_)));
        } else if !is_exiting {
            self.reporter.warn(exit_reason);
        }
    }

    fn count_crash(&self, what: &str, counts: bool) {
        let mut state = self.state.lock();
        state.crashes += u32::from(counts);
        let is_stopped = state.crashes == MAX_CRASHES;
        drop(state);
        self.report_state(if is_stopped {
            RunState::Stopped
        } else {
            RunState::Crashed
        });
        let mut alert = self.reporter.alert(what);
        if is_stopped {
            alert = self.reporter.alert(&stopped());
        }
        self.state.lock().alert = Some(alert);
    }

    fn pass_on(&self, warnings: &[String]) {
        let subject = format!("plugin `{}` ", self.reporter.plugin());
        for warning in warnings {
            self.reporter
                .warn(warning.strip_prefix(&subject).unwrap_or(warning));
        }
    }

    fn shutdown_policy(&self) -> KillPolicy<'static> {
        KillPolicy::limit(self.options().shutdown_grace, "shut down")
    }
}

impl ShutdownHook for Supervisor {
    fn begin(&self) {
        self.state.lock().is_closing = true;
        if let Some(connection) = self.running() {
            let _ = connection.call::<()>(
                Request::BeginShutdown,
                Listener::Nobody,
                self.shutdown_policy(),
            );
        }
    }

    fn close(&self) {
        self.state.lock().is_closing = true;
        if let Some(connection) = self.running() {
            let grace = self.options().shutdown_grace;
            in_background(move || connection.end_within(grace));
        }
    }

    fn finish(&self) -> Result<(), Fault> {
        let Some(connection) = self.running() else {
            return Ok(());
        };
        self.state.lock().is_exiting = true;
        let exit =
            connection.call::<Vec<String>>(Request::Exit, Listener::Nobody, self.shutdown_policy());
        connection.end_within(self.options().shutdown_grace);
        match exit {
            Ok(warnings) => self.pass_on(&warnings),
            Err(_) if !self.state.lock().is_exiting => {}
            Err(fault) => return Err(fault),
        }
        Ok(())
    }
}

fn stopped() -> String {
    format!("is stopped after {MAX_CRASHES} crashes in a row; reload to try it again")
}
