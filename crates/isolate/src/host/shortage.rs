//! Waits for a lack of descriptors, threads or memory to pass.

use std::thread;
use std::time::Duration;

use rpi_ext_base::Shortage;

/// How long a call or a start waits before it fails. It is well within the limits of all calls, so
/// that the plugin is not reported as stuck.
pub(super) const SHORT_WAIT: Duration = Duration::from_secs(1);

const PAUSE: Duration = Duration::from_millis(20);

/// Why a worker could not be started or reached.
pub(super) enum Failure<E> {
    /// The system has run out of something, which is not the plugin's fault.
    Shortage(Shortage),
    Other(E),
}

/// Repeats `attempt` while it meets a shortage, for about `limit` or until `is_abandoned`.
pub(super) fn wait_out<T, E>(
    limit: Duration,
    is_abandoned: impl Fn() -> bool,
    mut attempt: impl FnMut() -> Result<T, Failure<E>>,
) -> Result<T, Failure<E>> {
    let mut waited = Duration::ZERO;
    loop {
        match attempt() {
            Err(Failure::Shortage(_)) if waited < limit && !is_abandoned() => {
                thread::sleep(PAUSE);
                waited += PAUSE;
            }
            outcome => return outcome,
        }
    }
}
