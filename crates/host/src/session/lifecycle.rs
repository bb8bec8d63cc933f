//! Opening, starting, cancelling and closing a session.

use std::sync::Arc;
use std::time::Duration;
use std::{fs, io, path};

use futures::FutureExt;
use parking_lot::Mutex;
use rpi_ext_actions::SessionContext;
use rpi_ext_events::Veto;
use rpi_ext_registry::PluginLoadError;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;
use tracing::Instrument;

use super::actions::SessionActions;
use super::builder::SessionOptions;
use super::events::Events;
use super::history::{History, new_id};
use super::state::{Pending, State};
use super::{AgentSession, Session, SessionError};
use crate::host::finished;
use crate::{ExtensionHost, ExtensionHostBuilder};

/// How long closing waits for a cancelled run to end. An embedder's tool may ignore its signal.
const RUN_END_LIMIT: Duration = Duration::from_secs(3);

impl Session {
    pub(super) async fn open(
        mut plugins: ExtensionHostBuilder,
        options: SessionOptions,
    ) -> Result<AgentSession, SessionError> {
        let given = options.cwd.clone().unwrap_or_else(|| ".".into());
        let is_folder = |cwd| fs::read_dir(&cwd).map(|_| cwd);
        let cwd: io::Result<_> = path::absolute(&given).and_then(is_folder);
        let cwd = cwd.map_err(|source| SessionError::Directory {
            path: given,
            source,
        })?;

        let (mut id, mut history) = (
            options.id.clone().unwrap_or_else(new_id),
            History::default(),
        );
        if let Some(path) = options.file.clone() {
            let shown = path.display().to_string();
            let restored = finished(spawn_blocking(move || History::open(&path, &id))).await?;
            if restored.had_torn_line {
                let problem =
                    format!("the last line of {shown} was cut short, and has been dropped");
                plugins.settings.warn(&problem);
            }
            (id, history) = (restored.session_id, restored.history);
        }
        let context = SessionContext::new(&cwd);
        context.set_session_id(&id);
        plugins.settings.context = context.clone();

        let session = Arc::new(Self {
            id,
            cwd,
            runtime: Handle::current(),
            load_options: plugins.settings.clone(),
            events: Events::new(options.on_event.clone()),
            state: Mutex::new(State {
                history,
                default_thinking_level: options.thinking_level,
                ..State::default()
            }),
            options,
            plugins: Default::default(),
            start: Default::default(),
            close: Default::default(),
            closed: Default::default(),
            activity: Default::default(),
            skills: Default::default(),
            children: Default::default(),
            side_questions: Default::default(),
            dialog_turn: Default::default(),
        });
        // From here on, a caller who stops waiting closes the session by dropping the handle.
        let handle = AgentSession::new(Arc::clone(&session));
        let actions = Arc::new(SessionActions(Arc::downgrade(&session)));
        let counted = Arc::downgrade(&session);
        plugins.count_queued_messages = Some(Arc::new(move || {
            counted
                .upgrade()
                .map_or(0, |session| session.state.lock().queued_messages())
        }));
        let of_parent = plugins.parent_report();
        let host = plugins
            .actions(actions)
            .tool_context(context.into())
            .load_with(|bridge| {
                bridge.override_actions(session.options.overrides.clone());
                session
                    .options
                    .observer
                    .iter()
                    .for_each(|observer| bridge.observe(Arc::clone(observer)));
                if session.options.on_dialog.is_some() {
                    bridge.ui_dialog_mailbox().attach();
                }
            });
        let host = host.await;
        let host = session.plugins.get_or_init(|| host);
        if let Some(handler) = session.options.on_dialog.clone() {
            let dialogs = host.bridge().ui_dialog_mailbox();
            session
                .runtime
                .spawn(Arc::clone(&session).serve_dialogs(dialogs, handler));
        }
        session.warn_of_unused_options(host);
        // A session must not go on without a guard, say, that its host has.
        let is_new = |failure: &PluginLoadError| {
            of_parent
                .as_ref()
                .is_some_and(|report| !report.failed.contains(failure))
        };
        let missing = host.report().failed.into_iter().find(is_new);
        if let Err(error) = missing.map_or_else(
            || session.choose_first_model(),
            |failure| Err(failure.into()),
        ) {
            handle.close().await;
            return Err(error);
        }
        Ok(handle)
    }

    fn warn_of_unused_options(&self, host: &ExtensionHost) {
        let plugins = host.plugin_set();
        let tools = plugins
            .snapshot()
            .into_iter()
            .flat_map(|snapshot| snapshot.tools());
        for tool in tools.filter(|tool| self.has_own_tool(&tool.tool.name)) {
            let what = format!(
                "lost its tool `{}` to one of the program's own",
                tool.tool.name
            );
            tool.handle().site().plugin().reporter().warn(&what);
        }
        let registered = plugins
            .snapshot()
            .map(|snapshot| snapshot.flags())
            .unwrap_or_default();
        for name in self
            .options
            .flags
            .keys()
            .filter(|name| registered.iter().all(|flag| flag.name != **name))
        {
            self.warn(&format!(
                "no plugin has registered the flag `{name}`, so it may have no effect"
            ));
        }
    }

    /// Sends `SessionStart` the first time that it is called, and then lets queued runs begin.
    ///
    /// This is left until the session is used, because it starts the workers of its subscribers.
    pub(super) async fn ensure_started(self: &Arc<Self>) -> Result<(), SessionError> {
        if self.closed.is_cancelled() {
            return Err(SessionError::Closed);
        }
        let start = self.start.get_or_init(|| {
            let start = self
                .runtime
                .spawn(Arc::clone(self).start_plugins().in_current_span());
            finished(start).boxed().shared()
        });
        let signal = self.state.lock().signal.clone();
        Ok(signal
            .run_until_cancelled(start.clone())
            .await
            .ok_or(SessionError::Cancelled)??)
    }

    async fn start_plugins(self: Arc<Self>) -> Result<(), Veto> {
        let started = self.plugins().start().await;
        let mut state = self.state.lock();
        match started {
            Ok(()) => state.has_started = true,
            Err(_) => state.queued_runs.clear(),
        }
        self.start_runner(&mut state);
        started
    }

    pub(super) fn has_started(&self) -> bool {
        self.state.lock().has_started
    }

    /// Cancels the runs, calls, commands and dialogs of the main conversation, and with them its
    /// children. Gives the steering and follow-up messages that this drops.
    pub(super) fn cancel_main(&self) -> [Vec<Pending>; 2] {
        let dropped = self.state.lock().cancel();
        if let Some(plugins) = self.loaded_plugins() {
            plugins.bridge().ui_dialog_mailbox().cancel_all();
        }
        dropped
    }

    pub(super) fn cancel(&self) {
        self.cancel_main();
        self.side_questions.cancel_all();
    }

    /// Begins to close the session, unless that has begun. The future resolves once it is closed.
    pub(super) fn close(self: &Arc<Self>) -> impl Future<Output = ()> + use<> {
        let close = self.close.get_or_init(|| {
            self.closed.cancel();
            self.cancel();
            // If the runtime is gone, the plugins shut down as they are dropped.
            self.runtime
                .spawn(Arc::clone(self).shut_down().in_current_span())
                .map(drop)
                .boxed()
                .shared()
        });
        close.clone()
    }

    async fn shut_down(self: Arc<Self>) {
        if let Some(plugins) = self.loaded_plugins() {
            plugins.bridge().ui_dialog_mailbox().detach();
            let _ =
                tokio::time::timeout(RUN_END_LIMIT, self.activity.settled(Duration::ZERO)).await;
            plugins.shutdown().await;
        }
        // This comes last, because plugins save their state in `SessionShutdown`.
        let closed = self.state.lock().history.close();
        if let Err(error) = closed {
            self.warn(&error.to_string());
        }
        self.events.close();
    }
}
