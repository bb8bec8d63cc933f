//! Commands, renderers and completions. A user interface blocks on these, so each has a limit.

use std::time::Duration;

use rpi_ext_actions::{ActionClock, drawable, make_drawable};
use serde_json::{Value, json};

use crate::normalise::parse_json;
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
    renders_entries: bool,
}

impl UiCallback {
    pub(crate) fn command(callback: Callback) -> Self {
        let limit = callback.site().plugin().limits().command;
        Self {
            callback,
            limit,
            is_skipped_while_stuck: false,
            renders_entries: false,
        }
    }

    pub(crate) fn renderer(callback: Callback) -> Self {
        let limit = callback.site().plugin().limits().renderer;
        Self {
            callback,
            limit,
            is_skipped_while_stuck: true,
            renders_entries: false,
        }
    }

    pub(crate) fn entry_renderer(callback: Callback) -> Self {
        Self {
            renders_entries: true,
            ..Self::renderer(callback)
        }
    }

    pub(crate) fn completer(callback: Callback) -> Self {
        let limit = callback.site().plugin().limits().completions;
        Self {
            limit,
            ..Self::renderer(callback)
        }
    }

    /// Like [`call`](Self::call), with the answer in a form that `rpi` 0.16 understands and can draw.
    ///
    /// That version does not know `{"display": false}`, and would print the entry in its own way.
    /// It shows nothing for an empty list of lines.
    pub(crate) fn call_for_rpi(&self, input: String) -> Result<Reply, CallError> {
        let mut reply = self.call(input)?;
        let Ok(mut answer) = parse_json::<Value>(&reply.output) else {
            reply.output = drawable(&reply.output).into_owned();
            return Ok(reply);
        };
        if self.renders_entries && answer["display"] == false {
            reply.output = json!({"display": false, "lines": []}).to_string();
        } else if make_drawable(&mut answer) {
            reply.output = answer.to_string();
        }
        Ok(reply)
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
