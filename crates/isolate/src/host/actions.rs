//! Serves the runtime actions of one plugin's workers.

use std::sync::Arc;

use rpi_ext_actions::{ActionReply, SessionContext};

use crate::policy::Policy;
use crate::wire::{Action, CallEnv, Outcome};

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

    fn outcome(&self, ActionReply { status, output }: ActionReply) -> Outcome {
        let call_env = CallEnv::of(&self.context);
        Outcome {
            status,
            output,
            call_env,
        }
    }
}
