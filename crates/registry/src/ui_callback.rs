//! Commands and renderers. A user interface blocks on these, so each has a limit.

use std::time::Duration;

use crate::seam::{Fault, Reply};
use crate::{CallError, Callback};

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

    pub(crate) fn call(&self, input: String) -> Result<Reply, CallError> {
        let site = self.callback.site();
        if self.is_skipped_while_stuck && site.is_overdue() {
            return Err(site.error(Fault::Stuck(self.limit)));
        }
        self.callback.call_within(input, self.limit)
    }
}
