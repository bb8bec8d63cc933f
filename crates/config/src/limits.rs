//! How long each kind of call into a plugin may take.

use std::time::Duration;

/// A plugin's time limits. Time that it spends in runtime actions does not count against them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The limit for an event handler or a hook, unless a field below covers it.
    pub handler: Duration,
    /// The limit for a renderer. It is short because a user interface calls one for every frame.
    pub renderer: Duration,
    /// The limit for a `BeforeTuiStart` handler.
    pub before_tui_start: Duration,
    /// The limit for a `SessionShutdown` handler.
    pub session_shutdown: Duration,
    /// The limit for a slash command.
    pub command: Duration,
    /// The limit for a `ToolCall` handler. It is long because an approval may wait for the user.
    pub approval: Duration,
    /// How long a tool call may go on after it was cancelled before that is reported.
    pub cancelled_tool: Duration,
    /// How long the host waits for a handler or hook once the run is cancelled, or while another
    /// call of the plugin is stuck.
    pub grace: Duration,
    /// The limit for a callback that offers completions, for which the user waits at a prompt.
    pub completions: Duration,
    /// How long a worker may take to load and register its plugin.
    pub registration: Duration,
    /// How long a cancelled tool or stream may go on before its worker is killed.
    pub cancel_grace: Duration,
    /// How long any other call may go on after the host has stopped waiting for it, before its
    /// worker is killed. It is long because such a call cannot be told to stop, and may be only slow.
    pub hang_grace: Duration,
    /// How long a plugin may take to shut down before its worker is killed.
    pub shutdown_grace: Duration,
}

/// One of the [`Limits`] that the user or the caller can set.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "the fields of `Limits` explain them")]
pub enum Limit {
    Handler,
    Renderer,
    Command,
    Approval,
    BeforeTuiStart,
    SessionShutdown,
    CancelledTool,
    Registration,
    CancelGrace,
    HangGrace,
    ShutdownGrace,
}

impl Limit {
    /// Whether it says when a worker is killed, and so does nothing in the host's process.
    pub(crate) fn is_for_workers(self) -> bool {
        self >= Self::Registration
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self::new(Duration::from_secs(10))
    }
}

impl Limits {
    /// Derives the limit of every call from that of an event handler.
    pub fn new(handler: Duration) -> Self {
        Self {
            handler,
            renderer: handler / 5,
            before_tui_start: handler / 2,
            session_shutdown: (handler / 2).saturating_mul(3),
            command: handler.saturating_mul(6),
            approval: handler.saturating_mul(60),
            cancelled_tool: handler,
            grace: handler / 50,
            completions: handler / 20,
            registration: Duration::from_secs(5),
            cancel_grace: Duration::from_secs(5),
            hang_grace: Duration::from_secs(5 * 60),
            shutdown_grace: Duration::from_secs(2),
        }
    }

    /// `CancelGrace` also sets `HangGrace`, which therefore has to be set after it.
    pub(crate) fn set(&mut self, limit: Limit, time: Duration) {
        if limit == Limit::CancelGrace {
            self.hang_grace = time;
        }
        *match limit {
            Limit::Handler => &mut self.handler,
            Limit::Renderer => &mut self.renderer,
            Limit::Command => &mut self.command,
            Limit::Approval => &mut self.approval,
            Limit::BeforeTuiStart => &mut self.before_tui_start,
            Limit::SessionShutdown => &mut self.session_shutdown,
            Limit::CancelledTool => &mut self.cancelled_tool,
            Limit::Registration => &mut self.registration,
            Limit::CancelGrace => &mut self.cancel_grace,
            Limit::HangGrace => &mut self.hang_grace,
            Limit::ShutdownGrace => &mut self.shutdown_grace,
        } = time;
    }
}
