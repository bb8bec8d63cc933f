use std::sync::Once;
use std::time::Duration;

const EXIT_GRACE: Duration = Duration::from_secs(2);

/// Makes a normal exit of this process give all plugins up to 2 s to shut down.
///
/// Every backend calls this after each load. Exit handlers run last first, so that puts ours ahead
/// of the clean-ups that the plugin has registered so far.
pub fn shut_down_at_exit() {
    extern "C" fn on_exit() {
        static RAN: Once = Once::new();
        let shut_down = || rpi_ext_registry::shut_down_all(EXIT_GRACE);
        RAN.call_once(|| _ = std::panic::catch_unwind(shut_down));
    }
    // SAFETY: `on_exit` takes nothing, does not unwind, and lives as long as the process.
    unsafe { libc::atexit(on_exit) };
}
