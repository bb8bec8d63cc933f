//! Commands, renderers and completions. A user interface blocks on these, so each has a limit.

use std::time::Duration;

use rpi_ext_actions::ActionClock;

use crate::seam::{Fault, Reply};
use crate::{CallError, Callback};

/// A call that takes longer than this is named in the footer, so the user knows what they wait for.
const SLOW: Duration = Duration::from_secs(1);

#[derive(Debug, Clone)]
pub(crate) struct UiCallback {
    pub(crate) callback: Callback,
    limit: Duration,
    /// A renderer is called for every frame. A command is tried again only if the user wants it.
    is_skipped_while_stuck: bool,
}

impl UiCallback {
    pub(crate) fn command(callback: Callback) -> Self {
        let limit = callback.site().plugin().limits().command;
        Self {
            callback,
            limit,
            is_skipped_while_stuck: false,
        }
    }

    pub(crate) fn renderer(callback: Callback) -> Self {
        let limit = callback.site().plugin().limits().renderer;
        Self {
            callback,
            limit,
            is_skipped_while_stuck: true,
        }
    }

    pub(crate) fn completer(callback: Callback) -> Self {
        let limit = callback.site().plugin().limits().completions;
        Self {
            limit,
            ..Self::renderer(callback)
        }
    }

    pub(crate) fn call(&self, input: String) -> Result<Reply, CallError> {
        let site = self.callback.site();
        if self.is_skipped_while_stuck && site.is_overdue() {
            return Err(site.error(Fault::Stuck(self.limit)));
        }
        let clock = ActionClock::for_blocked_caller();
        let call = self.callback.start(input, clock).shown_after(SLOW);
        self.callback.reply_of(call.block(self.limit), self.limit)
    }
}
