//! The library's entry point, and the value with which the plugin registers.

use std::sync::Arc;

use rpi_plugin_sdk::{PluginApi, StbStringRef};

use super::load::{Callbacks, Load};
use super::{Context, log};

/// The status with which the SDK refuses a host whose `PluginApi` is too short.
const HOST_TOO_OLD: i32 = 3;
/// The status for a registration that failed in any other way.
const REFUSED: i32 = 4;

rpi_plugin_sdk::export_plugin!(|api| {
    let Some(load) = Load::begin(api) else {
        log("this plugin needs rpi 0.16 or newer");
        return HOST_TOO_OLD;
    };
    let mut plugin = Plugin {
        api: *api,
        load,
        callbacks: Callbacks::default(),
        has_failed: false,
    };
    crate::register(&mut plugin);
    if plugin.has_failed {
        return REFUSED;
    }
    plugin.load.serve(plugin.callbacks);
    0
});

/// Takes what the plugin offers. If the host refuses any of it, the plugin does not load.
pub struct Plugin {
    pub(super) api: PluginApi,
    pub(super) load: Arc<Load>,
    pub(super) callbacks: Callbacks,
    has_failed: bool,
}

impl Plugin {
    /// Adds the option `--name` to the host's command line. [`Context::flag`] reads it.
    pub fn flag(&mut self, name: &str, description: &str) {
        let [raw_name, description] = [name, description].map(StbStringRef::from_str);
        let register = self.api.register_flag;
        let status = register.map(|register| register(raw_name, description));
        self.require(&format!("the flag `{name}`"), status);
    }

    /// The means to call the host during registration, or to [spawn](Context::spawn) a thread.
    pub fn context(&self) -> Context {
        Context::of_load(&self.load)
    }

    /// The SDK's own table, for what this module does not wrap, such as renderers and OAuth.
    pub fn api(&self) -> &PluginApi {
        &self.api
    }

    /// Fails the load unless a registrar returned 0. `None` means that the host lacks it.
    pub(super) fn require(&mut self, what: &str, status: Option<i32>) {
        match status {
            Some(0) => {}
            Some(status) => self.fail(&format!("the host refused {what} with status {status}")),
            None => self.fail(&format!("this host is too old for {what}")),
        }
    }

    pub(super) fn fail(&mut self, problem: &str) {
        log(problem);
        self.has_failed = true;
    }
}
