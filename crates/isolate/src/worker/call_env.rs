//! Follows the host's working directory and session id.

use std::env;

use parking_lot::Mutex;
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
        // SAFETY: this races only with a plugin thread that reads the environment at this moment.
        // The ABI has plugins read the variable while `rpi` sets it, so in process they run the
        // same race; here the worst outcome is a crash that is contained.
        unsafe {
            match &hosts.session_id {
                Some(id) => env::set_var(SESSION_ID_ENV, id),
                None => env::remove_var(SESSION_ID_ENV),
            }
        }
    }
    *applied = Some(hosts);
}
