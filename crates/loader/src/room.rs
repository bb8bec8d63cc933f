//! Code is never unmapped, so a process has room for only so many loads.

use rpi_ext_registry::LoadCause;

/// What stays free for the host, and for loaded plugins that have yet to take theirs.
#[cfg(unix)]
const SPARE_THREAD_KEYS: usize = 96;

/// Each load of a Rust library may take one of the process's thread keys (1,024 with glibc) for
/// good, and aborts the process if there is none.
#[cfg(unix)]
pub(crate) fn check() -> Result<(), LoadCause> {
    static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());
    // Where a process has few to begin with, as with musl's 128, a share of them is spared.
    // SAFETY: `sysconf` only reads.
    let total = usize::try_from(unsafe { libc::sysconf(libc::_SC_THREAD_KEYS_MAX) });
    let wanted = total.map_or(0, |total| SPARE_THREAD_KEYS.min(total / 8));

    let _alone = ONE_AT_A_TIME.lock();
    let create = || {
        let mut key = 0;
        // SAFETY: `key` is writable, and there is no destructor.
        (unsafe { libc::pthread_key_create(&raw mut key, None) } == 0).then_some(key)
    };
    let keys: Vec<_> = std::iter::from_fn(create).take(wanted).collect();
    for &key in &keys {
        // SAFETY: created above, and never used.
        unsafe { libc::pthread_key_delete(key) };
    }
    (keys.len() == wanted)
        .then_some(())
        .ok_or(LoadCause::TooManyLoads)
}

#[cfg(not(unix))]
pub(crate) fn check() -> Result<(), LoadCause> {
    Ok(())
}
