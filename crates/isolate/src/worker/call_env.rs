//! Follows the host's working directory and session id, and the variables that a session shares.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;

use parking_lot::Mutex;
use rpi_ext_process::current;
use rpi_plugin_sdk::{SESSION_ID_ENV, SUBAGENT_PARENT_ENV};

use crate::wire::CallEnv;

static KNOWN: Mutex<Known> = Mutex::new(Known {
    applied: None,
    shared: BTreeMap::new(),
});

struct Known {
    applied: Option<CallEnv>,
    /// The values that the host has given or been told of. Any other value is the plugin's news.
    shared: BTreeMap<String, Option<OsString>>,
}

/// Touches nothing unless the host's have changed, so a plugin's own changes stay.
pub(super) fn follow(hosts: CallEnv) {
    let Known { applied, shared } = &mut *KNOWN.lock();
    if applied.is_none() {
        shared.extend(
            SUBAGENT_PARENT_ENV
                .iter()
                .map(|&name| (name.into(), env::var_os(name))),
        );
    }
    let old = applied.take().unwrap_or_default();
    if let Some(directory) = hosts
        .directory
        .as_ref()
        .filter(|_| hosts.directory != old.directory)
    {
        let _ = env::set_current_dir(directory);
    }
    if hosts.session_id != old.session_id && env::var_os(SESSION_ID_ENV) != hosts.session_id {
        current::set_variable(SESSION_ID_ENV, hosts.session_id.as_deref());
    }
    for (name, value) in &hosts.shared {
        if shared.get(name) != Some(value) {
            current::set_variable(name, value.as_deref());
            shared.insert(name.clone(), value.clone());
        }
    }
    *applied = Some(hosts);
}

/// Gives `tell` each shared variable that the plugin has changed since this was last called.
pub(super) fn take_changes(mut tell: impl FnMut(&str, Option<OsString>)) {
    for (name, known) in &mut KNOWN.lock().shared {
        let now = env::var_os(name);
        if now != *known {
            known.clone_from(&now);
            tell(name, now);
        }
    }
}
