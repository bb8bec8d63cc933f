//! Calls the plugin functions that write their answer to an `out` string, and the shutdown hooks.

use std::ffi::c_void;
use std::sync::{Arc, OnceLock};

use rpi_ext_registry::seam::{Fault, JsonCallback, Reply, ShutdownHook};
use rpi_plugin_sdk::{
    FreeStringFn, PluginBeginShutdownFn, PluginFinishShutdownFn, ResourcesDiscoverFn, StbString,
    StbStringRef,
};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::Opaque;
use super::strings::with_out;

/// The signature that commands, renderers, one-shot providers, OAuth and `before_agent_start` share.
pub(super) type JsonFn = extern "C" fn(StbStringRef, *mut StbString, *mut c_void) -> i32;

pub(super) struct Json {
    pub(super) call: JsonFn,
    pub(super) free: FreeStringFn,
    pub(super) data: Opaque,
}

impl JsonCallback for Json {
    fn call(&self, input: &str, _: &CancellationToken) -> Result<Reply, Fault> {
        let call = |out| (self.call)(StbStringRef::from_str(input), out, self.data.0);
        // SAFETY: the plugin registered `free` for the output of `call`.
        unsafe { with_out(Some(self.free), call) }
    }
}

pub(super) struct Command {
    pub(super) call: JsonFn,
    /// A command is registered without a deallocator, so it uses another of the same plugin. If
    /// there is none its outputs leak, because our allocator may not be the plugin's.
    pub(super) free: Arc<OnceLock<FreeStringFn>>,
    pub(super) handle: Opaque,
}

impl JsonCallback for Command {
    fn call(&self, input: &str, _: &CancellationToken) -> Result<Reply, Fault> {
        let call = |out| (self.call)(StbStringRef::from_str(input), out, self.handle.0);
        // SAFETY: the output is the plugin's, and so is the deallocator.
        unsafe { with_out(self.free.get().copied(), call) }
    }
}

pub(super) struct Discover {
    pub(super) call: ResourcesDiscoverFn,
    pub(super) free: FreeStringFn,
    pub(super) data: Opaque,
}

impl JsonCallback for Discover {
    fn call(&self, input: &str, _: &CancellationToken) -> Result<Reply, Fault> {
        let input: Value = serde_json::from_str(input).unwrap_or_default();
        let field = |key| StbStringRef::from_str(input[key].as_str().unwrap_or_default());
        let call = |out| (self.call)(field("cwd"), field("reason"), out, self.data.0);
        // SAFETY: the plugin registered `free` for the output of `call`.
        unsafe { with_out(Some(self.free), call) }
    }
}

pub(super) struct Lifecycle {
    pub(super) begin: PluginBeginShutdownFn,
    pub(super) finish: PluginFinishShutdownFn,
    pub(super) data: Opaque,
}

impl ShutdownHook for Lifecycle {
    fn begin(&self) {
        (self.begin)(self.data.0);
    }

    fn finish(&self) -> Result<(), Fault> {
        let output = String::new();
        match (self.finish)(self.data.0) {
            0 => Ok(()),
            status => Err(Fault::Status { status, output }),
        }
    }
}
