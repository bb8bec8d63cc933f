//! A plugin that does what a test scripts, faults included.
//!
//! A script is a JSON array of steps, each `"name"` or `["name", arguments…]`. The test writes the
//! script for registration into `SCRIPT` in a copy of the library. `register.rs` has the steps
//! that register something, `tool.rs` the arguments of its tools, and `steps.rs` all other steps.
//!
//! The probe also watches the host. It notes `violation: …` in the test's journal for a call that
//! overlaps another or follows `destroy`, and for a string that is freed twice or is not its own.

#[cfg(unix)]
mod attempt;
mod fault;
mod journal;
mod later;
mod memory;
mod register;
mod steps;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;
mod tool;

use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::sync::{LazyLock, Mutex};

use rpi_plugin_sdk::{PluginApi, register_entrypoint};
use serde_json::Value;

use steps::Scene;

const MARK: &[u8] = b"<the probe's script goes here>";

/// `{"journal": socket, "steps": script}`, and zeros.
static mut SCRIPT: [u8; 1 << 16] = {
    let mut script = [0; 1 << 16];
    script.split_at_mut(MARK.len()).0.copy_from_slice(MARK);
    script[MARK.len()] = b'!';
    script
};

static SETUP: LazyLock<Value> = LazyLock::new(|| {
    // SAFETY: nothing writes it once the library is loaded. The compiler must not assume its content.
    let script = unsafe { &*std::hint::black_box(&raw const SCRIPT) };
    let length = script.iter().position(|&byte| byte == 0).unwrap_or(0);
    serde_json::from_slice(&script[..length]).unwrap_or_default()
});

static HOST: Mutex<Option<PluginApi>> = Mutex::new(None);

fn host() -> PluginApi {
    HOST.lock().unwrap().expect("set by registration")
}

/// Set by the step `keep_host`: later registrations leave [`HOST`] as it is.
static KEEPS_HOST: AtomicBool = AtomicBool::new(false);
/// The host's own table during a registration, of which the SDK shows only a copy.
static TABLE: AtomicPtr<PluginApi> = AtomicPtr::new(ptr::null_mut());

/// What `export_plugin!` writes, but for `TABLE`.
///
/// # Safety
/// `table` is the host's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rpi_plugin_register(table: *const PluginApi) -> i32 {
    let body = |api: &PluginApi| {
        if !KEEPS_HOST.load(Ordering::SeqCst) {
            *HOST.lock().unwrap() = Some(*api);
        }
        Scene::default().play(&SETUP["steps"]).status
    };
    TABLE.store(table.cast_mut(), Ordering::SeqCst);
    // SAFETY: the caller's promise.
    let status = unsafe { register_entrypoint(table, body) };
    TABLE.store(ptr::null_mut(), Ordering::SeqCst);
    status
}
