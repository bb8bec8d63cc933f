//! What came of giving an event to one handler.

use std::time::Duration;

use rpi_ext_registry::watch::{Answer, NoAnswer};
use rpi_ext_registry::{CallError, RegisteredHandler};
use rpi_plugin_sdk::{EVENT_HANDLER_ABORT, EVENT_HANDLER_CLAIMED, EVENT_HANDLER_CONTINUE};

#[derive(Debug, PartialEq)]
pub(crate) enum HandlerOutcome {
    /// The handler returned 0.
    Continued,
    /// The handler claimed an event that can be claimed.
    Claimed,
    /// The handler refused an event that can be refused.
    Vetoed,
    /// The handler returned a status that means nothing for this event.
    Status(i32),
    /// The plugin crashed, or has been shut down.
    Failed(CallError),
    /// The host stopped waiting for the handler, which had this limit.
    TimedOut(Duration),
    /// The host's own code around the call panicked.
    Panicked,
    /// The caller was cancelled before the handler returned.
    Cancelled,
    /// The handler was not called, because its plugin declared other platforms only.
    OtherPlatform,
    /// The handler was not called, because an earlier call of it has yet to return.
    Overdue,
}

/// What a handler may do about an event, besides letting it pass.
#[derive(Clone, Copy)]
pub(crate) enum May {
    Claim,
    Veto,
}

impl HandlerOutcome {
    /// Judges the answer of a handler that was given `limit`.
    pub(crate) fn of(answer: Answer<i32>, limit: Duration, may: May) -> Self {
        match (answer, may) {
            (Ok(Ok(EVENT_HANDLER_CONTINUE)), _) => Self::Continued,
            (Ok(Ok(EVENT_HANDLER_CLAIMED)), May::Claim) => Self::Claimed,
            (Ok(Ok(EVENT_HANDLER_ABORT)), May::Veto) => Self::Vetoed,
            (Ok(Ok(status)), _) => Self::Status(status),
            (Ok(Err(error)), _) => Self::Failed(error),
            (Err(NoAnswer::TimedOut), _) => Self::TimedOut(limit),
            (Err(NoAnswer::Panicked), _) => Self::Panicked,
        }
    }

    /// The reason to leave `handler` out of an event, if there is one.
    pub(crate) fn if_skipped(handler: &RegisteredHandler) -> Option<Self> {
        if handler.runs_here() {
            handler.site().is_overdue().then_some(Self::Overdue)
        } else {
            Some(Self::OtherPlatform)
        }
    }
}
