use std::sync::Once;
use std::time::Duration;

const EXIT_GRACE: Duration = Duration::from_secs(2);

/// Makes a normal exit of this process give all plugins up to 2 s to shut down.
///
/// Every backend calls this when it loads a plugin.
pub fn shut_down_at_exit() {
    static INSTALLED: Once = Once::new();
    extern "C" fn on_exit() {
        let _ = std::panic::catch_unwind(|| rpi_ext_registry::shut_down_all(EXIT_GRACE));
    }
    // SAFETY: `on_exit` takes nothing, does not unwind, and lives as long as the process.
    INSTALLED.call_once(|| _ = unsafe { libc::atexit(on_exit) });
}
