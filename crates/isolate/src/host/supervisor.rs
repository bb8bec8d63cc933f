//! Manages one plugin's workers: it starts the first, replaces those that die, and ends the last.

use std::borrow::Cow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use parking_lot::{Condvar, Mutex};
use rpi_ext_base::{Stopwatch, in_background};
use rpi_ext_config::{Limits, Notice, Severity};
use rpi_ext_process::Exit;
use rpi_ext_registry::seam::{Fault, Payload, ShutdownHook};
use rpi_ext_registry::{Alert, Descriptor, ExitDelay, LoadCause, Plugin, RunState};
use rpi_plugin_sdk::EventTag;

use super::actions::ActionServer;
use super::call_socket::Sink;
use super::connection::{Ending, WorkerConnection};
use super::crashes::{Crashes, STABLE_AFTER};
use super::kill_policy::KillPolicy;
use super::process::Launch;
use super::shortage::{Failure, SHORT_WAIT, wait_out};
use super::start::Starter;
use crate::policy::Policy;
use crate::wire::frame::Broken;
use crate::wire::limits::{MAX_WARNING_CHARS, MAX_WARNINGS};
use crate::wire::{Loaded, Offer, Request, Warnings};

/// Other calls wait only this long for a repeated `SessionStart`, because it may be waiting for them.
const SESSION_START_WAIT: Duration = Duration::from_secs(1);

/// A program that cancels a subagent kills its workers first, and their host a moment later. Such a
/// death is no fault, so it is reported only by a host that is still alive after this long.
const TREE_KILL_TIME: Duration = Duration::from_millis(750);

pub(super) struct Supervisor {
    /// This is set between the plugin's `SessionStart` and its `SessionShutdown`.
    pub(super) in_session: AtomicBool,
    this: Weak<Self>,
    plugin: Weak<Plugin>,
    starter: Starter,
    /// What the plugin registered in its first worker. Every later worker has to match it.
    offer: OnceLock<Arc<Offer>>,
    state: Mutex<State>,
    started: Condvar,
}

#[derive(Default)]
struct State {
    /// The live worker, and when it started.
    worker: Option<(Arc<WorkerConnection>, Instant)>,
    /// This is set while one thread starts a worker. The others wait until the stopwatch has
    /// reached the duration.
    starting: Option<(Stopwatch, Duration)>,
    has_had_worker: bool,
    crashes: Crashes,
    alert: Option<Alert>,
    /// Shutdown has begun, so no worker is started.
    is_closing: bool,
}

impl Supervisor {
    /// A supervisor with no worker yet. Given the `offer` of an earlier load, it starts one at the
    /// first call.
    pub(super) fn new(
        plugin: &Arc<Plugin>,
        launch: Launch,
        offer: Option<Arc<Offer>>,
    ) -> Result<Arc<Self>, LoadCause> {
        let starter = Starter {
            launch,
            reporter: plugin.reporter().clone(),
            actions: ActionServer {
                context: plugin.context().clone(),
                policy: Arc::new(Policy::new(plugin)?),
            },
            handle: plugin.actions().map_or(0, |actions| actions.handle()),
        };
        let supervisor = Arc::new_cyclic(|this| Self {
            in_session: AtomicBool::new(false),
            this: this.clone(),
            plugin: Arc::downgrade(plugin),
            starter,
            offer: offer.map_or_else(OnceLock::new, OnceLock::from),
            state: Mutex::default(),
            started: Condvar::new(),
        });
        plugin.add_shutdown_hook(supervisor.clone());
        plugin.monitor().set_state(RunState::Idle);
        Ok(supervisor)
    }

    pub(super) fn policy(&self) -> &Policy {
        &self.starter.actions.policy
    }

    pub(super) fn limits(&self) -> &Limits {
        &self.starter.launch.plan.limits
    }

    /// Starts the worker of a load. It stays even if its plugin refuses, to run the shutdown hooks.
    pub(super) fn start(&self) -> Result<Arc<Offer>, LoadCause> {
        let (connection, Loaded { offer, warnings }) =
            self.launch().map_err(|failure| match failure {
                Failure::Shortage(lack) => LoadCause::Shortage(lack),
                Failure::Other(cause) => cause,
            })?;
        if (offer.as_ref()).is_ok_and(|offer| self.policy().learn_flags(&offer.items)) {
            connection.dismiss();
            return self.start();
        }
        self.pass_on(&warnings);
        if offer == Err(LoadCause::OwnsStdio) {
            connection.dismiss();
        } else {
            self.adopt(&connection);
        }
        let offer = Arc::new(offer?);
        Ok(Arc::clone(self.offer.get_or_init(|| offer)))
    }

    /// Gives the live worker, and starts one if there is none.
    pub(super) fn connection(&self) -> Result<Arc<WorkerConnection>, Fault> {
        self.end_outdated_worker();
        let mut state = self.state.lock();
        while (state.starting.as_mut()).is_some_and(|(watch, wait)| watch.elapsed() < *wait) {
            self.started.wait_for(&mut state, Stopwatch::TICK);
        }
        if let Some((connection, _)) = &state.worker {
            return Ok(Arc::clone(connection));
        } else if state.is_closing {
            return Err(Fault::ShutDown);
        } else if let Some(stopped) = state.crashes.stopped() {
            return Err(Fault::Unavailable(stopped));
        } else if state.starting.is_some() {
            return Err(Fault::Unavailable("is still starting; try again".into()));
        }
        let pause = state.crashes.pause_before_restart();
        let limit = self.limits().registration.min(STABLE_AFTER);
        state.starting = Some((Stopwatch::start(), pause + limit));
        let verb = if state.has_had_worker {
            "restarted"
        } else {
            "started"
        };
        drop(state);

        thread::sleep(pause);
        let started = self.start_again(verb);
        self.state.lock().starting = None;
        self.started.notify_all();
        started
    }

    /// Ends a sandboxed worker that could not run a program in a folder that is newer than its
    /// rules, unless it serves another call than the one that is about to start.
    fn end_outdated_worker(&self) {
        if let Some(plugin) = self.plugin.upgrade()
            && (plugin.refusals()).take_restart(|| plugin.calls_under_way().len() <= 1)
            && let Some((connection, _)) = { self.state.lock().worker.take() }
        {
            let _ = connection.exit::<Warnings>(Request::Exit, self.limits().shutdown_grace);
            plugin.actions().inspect(|actions| actions.reset());
        }
    }

    /// Gives the live worker, if there is one.
    pub(super) fn running(&self) -> Option<Arc<WorkerConnection>> {
        let state = self.state.lock();
        state.worker.as_ref().map(|(worker, _)| Arc::clone(worker))
    }

    /// Gives the live worker, unless it is still starting.
    pub(super) fn ready(&self) -> Option<Arc<WorkerConnection>> {
        let state = self.state.lock();
        let worker = state.worker.as_ref().filter(|_| state.starting.is_none());
        worker.map(|(worker, _)| Arc::clone(worker))
    }

    /// Records that a call has succeeded, which ends a row of crashes.
    pub(super) fn note_success(&self) {
        let mut state = self.state.lock();
        if state.worker.is_some()
            && let Some(alert) = state.alert.take()
        {
            state.crashes = Crashes::default();
            alert.withdraw();
        }
    }

    fn launch(&self) -> Result<(Arc<WorkerConnection>, Loaded), Failure<LoadCause>> {
        wait_out(
            SHORT_WAIT,
            || false,
            || {
                let this = self.this.clone();
                self.starter.start(Box::new(move |connection, ending| {
                    this.upgrade()
                        .inspect(|this| this.on_worker_exit(connection, ending));
                }))
            },
        )
    }

    fn adopt(&self, connection: &Arc<WorkerConnection>) {
        let mut state = self.state.lock();
        if state.is_closing {
            drop(state);
            connection.dismiss();
            return;
        }
        state.worker = Some((Arc::clone(connection), Instant::now()));
        state.has_had_worker = true;
        if let Some(starting) = &mut state.starting {
            *starting = (Stopwatch::start(), SESSION_START_WAIT);
        }
        drop(state);
        self.report_state(RunState::Running);
        // If it died before it was recorded above, its end was ignored.
        if connection.process.has_exited() {
            self.on_worker_exit(connection, connection.end(Broken::Closed));
        }
    }

    /// Starts a worker for a plugin whose registrations are already known.
    fn start_again(&self, verb: &str) -> Result<Arc<WorkerConnection>, Fault> {
        let failed = |why: String| {
            let problem = format!("could not be {verb}: {why}");
            self.state.lock().crashes.add(false);
            self.report_failure(self.starter.reporter.about(&problem), false);
            Fault::Unavailable(problem)
        };
        let (connection, loaded) = self.launch().map_err(|failure| match failure {
            Failure::Shortage(lack) => {
                let problem = format!("cannot be {verb} now: {lack:#}");
                self.starter.reporter.warn(&problem);
                Fault::Unavailable(problem)
            }
            Failure::Other(cause) => failed(cause.to_string()),
        })?;
        let first = self.offer.get().expect("only a loaded plugin is called");
        let difference = match loaded.offer {
            Ok(offer) if offer.is_called_like(first) => None,
            Ok(_) => Some("it registered other things than before; reload it".into()),
            Err(cause) => Some(cause.to_string()),
        };
        if let Some(difference) = difference {
            connection.dismiss();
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
        let tag = EventTag::SessionStart as u32;
        let plugin = self.plugin.upgrade().ok_or(Fault::ShutDown)?;
        let policy = KillPolicy::limit(plugin.handler_limit(), "handle SessionStart");
        for (item, descriptor) in offer.items.iter().enumerate() {
            if *descriptor == (Descriptor::Handler { tag }) {
                let request = Request::Event {
                    item,
                    payload: Cow::Owned(Payload::Empty),
                    takes_patches: false,
                };
                connection.call::<Result<i32, Fault>>(request, Sink::None, policy)??;
            }
        }
        Ok(())
    }

    fn on_worker_exit(&self, connection: &WorkerConnection, ending: &Ending) {
        let mut state = self.state.lock();
        let is_it = |(ours, _): &mut (Arc<_>, _)| ptr::eq(&**ours, connection);
        let Some((_, started)) = state.worker.take_if(is_it) else {
            return;
        };
        let plugin = self.plugin.upgrade();
        // This comes before the state is unlocked, and so before any call can reach a new worker.
        plugin.iter().for_each(|it| it.monitor().lose_state());
        if started.elapsed() >= STABLE_AFTER {
            state.crashes = Crashes::default();
        }
        // A user who cancels five slow calls has not caused a crash loop, nor has a shortage.
        if !matches!(ending.cause, Broken::IgnoredCancel(_) | Broken::OutOfMemory) {
            state.crashes.add(ending.exit == Exit::Killed);
        }
        let is_closing = state.is_closing;
        drop(state);
        if let Some(actions) = plugin.as_deref().and_then(Plugin::actions) {
            actions.reset();
        }
        let mut notice = self.starter.reporter.about(&ending.how);
        notice.last_output.clone_from(&ending.last_output);
        if !is_closing {
            self.report_failure(notice, ending.exit.is_kill_by_another());
        } else if !is_reported_by_finish(connection, ending) {
            self.starter.reporter.tell(notice);
        }
    }

    fn report_failure(&self, problem: Notice, is_killed_by_another: bool) {
        let stopped = self.state.lock().crashes.stopped();
        self.report_state(match stopped {
            Some(_) => RunState::Stopped,
            None => RunState::Crashed,
        });
        let reporter = &self.starter.reporter;
        let problem = problem.with_severity(Severity::Alert);
        let mut alert = reporter.show(&problem);
        if is_killed_by_another {
            let (reporter, exit) = (reporter.clone(), ExitDelay::begin());
            in_background(move || {
                thread::sleep(TREE_KILL_TIME);
                reporter.tell(problem);
                drop(exit);
            });
        } else {
            reporter.tell(problem);
        }
        if let Some(stopped) = stopped {
            alert = reporter.alert(reporter.about(&stopped).with_severity(Severity::Alert));
        }
        self.state.lock().alert = Some(alert);
    }

    fn report_state(&self, state: RunState) {
        if let Some(plugin) = self.plugin.upgrade() {
            plugin.monitor().set_state(state);
        }
    }

    /// Reports the worker's warnings as the plugin's own.
    fn pass_on(&self, Warnings(warnings): &Warnings) {
        let reporter = &self.starter.reporter;
        let subject = format!("plugin `{}` ", reporter.plugin());
        for warning in warnings.iter().take(MAX_WARNINGS) {
            let text = warning.strip_prefix(&subject).unwrap_or(warning);
            // A second line could pass for a warning about another plugin.
            reporter.warn(&format!("{text:.MAX_WARNING_CHARS$}").replace('\n', " "));
        }
    }
}

/// A worker that has been told to exit is expected to end. If it ends too early, the failed call in
/// `finish` reports that. Only a kill for misbehaving needs a warning of its own.
fn is_reported_by_finish(connection: &WorkerConnection, ending: &Ending) -> bool {
    connection.is_exiting.load(Ordering::SeqCst)
        && matches!(ending.cause, Broken::Closed | Broken::Dismissed)
}

impl ShutdownHook for Supervisor {
    fn begin(&self) {
        self.state.lock().is_closing = true;
        let policy = KillPolicy::limit(self.limits().shutdown_grace, "shut down");
        if let Some(connection) = self.running()
            && let Ok(warnings) = connection.call(Request::BeginShutdown, Sink::None, policy)
        {
            self.pass_on(&warnings);
        }
    }

    fn close(&self) {
        self.state.lock().is_closing = true;
        if let Some(connection) = self.running() {
            let _ = connection.shutdown_grace.set(self.limits().shutdown_grace);
        }
    }

    fn finish(&self) -> Result<(), Fault> {
        let Some(connection) = self.running() else {
            return Ok(());
        };
        match connection.exit(Request::Exit, self.limits().shutdown_grace) {
            Ok(warnings) => self.pass_on(&warnings),
            Err(fault) if is_reported_by_finish(&connection, connection.dismiss()) => {
                return Err(fault);
            }
            Err(_) => {}
        }
        Ok(())
    }
}
