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
}

impl Limits {
    /// Derives every limit from that of an event handler.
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
        }
    }
}
