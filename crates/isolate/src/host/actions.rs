//! Serves the runtime actions of one plugin's workers.

use std::ffi::OsString;
use std::sync::Arc;

use rpi_ext_actions::{ActionReply, SessionContext};
use rpi_plugin_sdk::SUBAGENT_PARENT_ENV;

use crate::policy::Policy;
use crate::wire::{Action, CallEnv, Outcome};

/// A shared variable holds an id or a number, and is sent with every call.
const MAX_SHARED_BYTES: usize = 1024;

/// Every action from a worker goes through this, whichever channel it came on.
#[derive(Clone)]
pub(super) struct ActionServer {
    pub(super) context: SessionContext,
    pub(super) policy: Arc<Policy>,
}

impl ActionServer {
    pub(super) fn serve(&self, &Action { handle, id, args }: &Action<'_>) -> Outcome {
        let panicked = ActionReply::failure("runtime_action panicked");
        self.outcome(rpi_plugin_sdk::guard_or(panicked, || {
            self.policy.invoke(handle, id, args)
        }))
    }

    /// What to send in place of an outcome that does not fit in a frame.
    pub(super) fn too_big(&self) -> Outcome {
        self.outcome(ActionReply::failure(
            "the answer is too big for an isolated plugin",
        ))
    }

    pub(super) fn call_env(&self) -> CallEnv {
        let shared = self.context.shared_variables().into_iter();
        let shared = shared.filter(|(name, _)| self.policy.allows_variable(name.as_ref()));
        CallEnv {
            directory: self.context.cwd().map(Into::into),
            session_id: self.context.session_id().map(Into::into),
            shared: shared.map(|(name, value)| (name.into(), value)).collect(),
        }
    }

    /// Passes a variable that the plugin has changed on to the other plugins of its session.
    pub(super) fn share(&self, name: &str, value: Option<OsString>) {
        let is_short = value.as_ref().is_none_or(|it| it.len() <= MAX_SHARED_BYTES);
        if let Some(name) = SUBAGENT_PARENT_ENV.iter().find(|it| **it == name)
            && is_short
            && self.policy.allows_variable(name.as_ref())
        {
            self.context.share_variable(name, value);
        }
    }

    fn outcome(&self, ActionReply { status, output }: ActionReply) -> Outcome {
        let call_env = self.call_env();
        Outcome {
            status,
            output,
            call_env,
        }
    }
}
