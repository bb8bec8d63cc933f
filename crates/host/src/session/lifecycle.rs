//! Opening, starting, cancelling and closing a session.

use std::sync::Arc;
use std::time::Duration;
use std::{fs, io, path};

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use rpi_ext_actions::SessionContext;
use rpi_ext_events::Veto;
use rpi_ext_registry::PluginLoadError;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;
use tracing::Instrument;

use super::actions::SessionActions;
use super::events::Events;
use super::history::{History, Pending, new_id};
use super::options::{SessionOptions, Source};
use super::state::State;
use super::{AgentSession, Session, SessionError};
use crate::host::finished;
use crate::{ExtensionHost, ExtensionHostBuilder};

/// How long closing waits for a cancelled run to end. An embedder's tool may ignore its signal.
const RUN_END_LIMIT: Duration = Duration::from_secs(3);
/// How long `close` waits while an `on_action` handler is under way, which may be waiting for it.
const REENTRY_LIMIT: Duration = Duration::from_secs(10);

impl Session {
    pub(super) async fn open(
        mut plugins: ExtensionHostBuilder,
        options: SessionOptions,
        source: Source,
    ) -> Result<AgentSession, SessionError> {
        let parent = plugins.parent().cloned();
        if let Some(parent) = &parent {
            parent.session_list().check_open()?;
        }
        let given = options.cwd.clone().unwrap_or_else(|| ".".into());
        let is_folder = |cwd| fs::read_dir(&cwd).map(|_| cwd);
        let cwd: io::Result<_> = path::absolute(&given).and_then(is_folder);
        let cwd = cwd.map_err(|source| SessionError::Directory {
            path: given,
            source,
        })?;

        let id = options.id.clone().unwrap_or_else(new_id);
        let restore = move || match source {
            Source::File(path) => History::open(&path, &id),
            Source::Entries(entries) => Ok((History::of(entries), id)),
        };
        let (history, id) = finished(spawn_blocking(restore)).await?;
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
                with_next_prompt: history.queued(),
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
            found_providers: Default::default(),
            reentry: Default::default(),
            children: Default::default(),
            side_questions: Default::default(),
            dialog_turn: Default::default(),
        });
        // From here on, a caller who stops waiting closes the session by dropping the handle.
        let handle = AgentSession::new(Arc::clone(&session));
        // This gives the warnings about the file.
        session.change(|_| ());
        let actions = Arc::new(SessionActions(Arc::downgrade(&session)));
        let counted = Arc::downgrade(&session);
        plugins.count_queued_messages = Some(Arc::new(move || {
            counted
                .upgrade()
                .map_or(0, |session| session.state.lock().queued_messages())
        }));
        let of_parent = parent.as_ref().map(ExtensionHost::report);
        let host = plugins
            .actions(actions)
            .tool_context(context.into())
            .load_with(|bridge| {
                bridge.override_actions(session.reentry.watch(&session.options.overrides));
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
        session.update_restored_tools();
        // A session must not go on without a guard, say, that its host has.
        let is_new = |failure: &PluginLoadError| {
            of_parent
                .as_ref()
                .is_some_and(|report| !report.failed.contains(failure))
        };
        let missing = host.report().failed.into_iter().find(is_new);
        let opened = async {
            missing.map_or(Ok(()), Err)?;
            session.find_providers().await?;
            session.check_first_model()?;
            parent.map_or(Ok(()), |parent| parent.session_list().add(&handle))
        };
        if let Err(error) = opened.await {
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
        // The start may be waiting for the caller.
        if self.reentry.is_inside() && start.peek().is_none() {
            return Ok(());
        }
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
            Err(_) => {
                state.is_draining = true;
                state.queued_runs.clear();
            }
        }
        self.start_runner(&mut state);
        started
    }

    /// Like [`ensure_started`](Self::ensure_started), for a caller who will wait for a run.
    pub(super) async fn ensure_can_wait(self: &Arc<Self>) -> Result<(), SessionError> {
        self.ensure_started().await?;
        let state = self.state.lock();
        match self.reentry.is_inside() && (state.has_runner || !state.has_started) {
            true => Err(SessionError::WouldDeadlock),
            false => Ok(()),
        }
    }

    pub(super) async fn settled_for(self: &Arc<Self>, quiet: Duration) {
        // A plugin may have queued a run as it registered, which waits for the start.
        if !self.state.lock().queued_runs.is_empty() {
            let _ = self.ensure_started().await;
        }
        if !self.reentry.is_inside() {
            self.activity.settled(quiet).await;
        }
    }

    pub(super) fn has_started(&self) -> bool {
        self.state.lock().has_started
    }

    /// Cancels the runs, calls, commands and dialogs of the main conversation, and with them its
    /// children. Gives the steering and follow-up messages that this drops.
    pub(super) fn cancel_main(&self) -> [Vec<Pending>; 2] {
        let dropped = self.change(State::cancel);
        if let Some(plugins) = self.loaded_plugins() {
            plugins.bridge().ui_dialog_mailbox().cancel_all();
        }
        dropped
    }

    pub(super) fn cancel(&self) {
        self.cancel_main();
        self.side_questions.cancel_all();
    }

    /// Begins to close the session, unless that has begun. The future resolves once it is closed,
    /// or at once for an `on_action` handler.
    pub(super) fn close(self: &Arc<Self>) -> BoxFuture<'static, ()> {
        let close = self.close.get_or_init(|| {
            self.closed.cancel();
            self.state.lock().interrupt();
            self.cancel();
            // If the runtime is gone, the plugins shut down as they are dropped.
            self.runtime
                .spawn(Arc::clone(self).shut_down().in_current_span())
                .map(drop)
                .boxed()
                .shared()
        });
        let limit = match &self.reentry {
            reentry if reentry.is_inside() => Some(Duration::ZERO),
            reentry => reentry.is_serving().then_some(REENTRY_LIMIT),
        };
        let close = close.clone();
        Box::pin(async move {
            match limit {
                Some(limit) => _ = tokio::time::timeout(limit, close).await,
                None => close.await,
            }
        })
    }

    async fn shut_down(self: Arc<Self>) {
        if let Some(plugins) = self.loaded_plugins() {
            plugins.bridge().ui_dialog_mailbox().detach();
            let _ =
                tokio::time::timeout(RUN_END_LIMIT, self.activity.settled(Duration::ZERO)).await;
            plugins.shutdown().await;
        }
        // This comes last, because plugins save their state in `SessionShutdown`.
        let saved = self.change(|state| state.history.close());
        if let Err(error) = saved.and(self.sync().await) {
            self.warn(&error.to_string());
        }
        self.state.lock().history.release();
        self.events.close();
    }
}
