//! Follows the host's working directory and session id.

use std::env;

use parking_lot::Mutex;
use rpi_ext_process::current;
use rpi_plugin_sdk::SESSION_ID_ENV;

use crate::wire::CallEnv;

static APPLIED: Mutex<Option<CallEnv>> = Mutex::new(None);

/// Touches nothing unless the host's have changed, so a plugin's own changes stay.
pub(super) fn follow(hosts: CallEnv) {
    let mut applied = APPLIED.lock();
    if applied.as_ref() == Some(&hosts) {
        return;
    }
    if let Some(directory) = &hosts.directory {
        let _ = env::set_current_dir(directory);
    }
    if env::var_os(SESSION_ID_ENV) != hosts.session_id {
        current::set_variable(SESSION_ID_ENV, hosts.session_id.as_deref());
    }
    *applied = Some(hosts);
}
