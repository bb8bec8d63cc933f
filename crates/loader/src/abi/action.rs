//! Serves the `runtime_action` slot, through which a plugin calls its host.

use std::ffi::c_void;
use std::sync::OnceLock;

use rpi_ext_actions::ActionReply;
use rpi_plugin_sdk::{StbString, StbStringRef, guard_or};

use super::strings;

type Invoke = fn(usize, u32, &[u8]) -> ActionReply;

/// In a worker, this function sends actions to the host's process.
static RELAYED: OnceLock<Invoke> = OnceLock::new();

/// Sends a plugin's runtime actions to a bridge in another process.
#[derive(Debug, Clone, Copy)]
pub struct Relay {
    /// The plugin's handle in that process.
    pub handle: usize,
    /// The function that takes the place of [`rpi_ext_actions::invoke()`] for all plugins of this process.
    pub invoke: Invoke,
    /// Answers the plugin's claim of standard input and output.
    pub claim_stdio: fn() -> Result<(), String>,
}

impl Relay {
    pub(super) fn install(self) -> usize {
        RELAYED.get_or_init(|| self.invoke);
        self.handle
    }
}

pub(super) extern "C" fn runtime_action(
    id: u32,
    args: StbStringRef,
    out: *mut StbString,
    handle: *mut c_void,
) -> i32 {
    let invoke = RELAYED.get().copied().unwrap_or(rpi_ext_actions::invoke);
    let reply = guard_or(None, || {
        // SAFETY: the plugin lends `args` for this call.
        Some(match unsafe { strings::bytes(args.ptr, args.len) } {
            Ok(args) => invoke(handle.addr(), id, args),
            Err(fault) => ActionReply::failure(&format!("the plugin {fault}")),
        })
    });
    let reply = reply.unwrap_or_else(|| ActionReply::failure("runtime_action panicked"));
    if let Some(output) = reply.output.filter(|_| !out.is_null()) {
        // SAFETY: `out` is not null, so the plugin lends it for writing.
        unsafe { out.write(StbString::from_string(output)) };
    }
    reply.status
}

/// Fills the slot for a plugin that was loaded without a bridge.
pub(super) extern "C" fn no_bridge(
    _: u32,
    _: StbStringRef,
    _: *mut StbString,
    _: *mut c_void,
) -> i32 {
    ActionReply::NO_HANDLE.status
}
