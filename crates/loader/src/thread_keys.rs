//! Refuses a load before the process runs out of thread keys.
//!
//! A process has few keys for thread-local data: 1,024 with glibc. Each copy of Rust's standard
//! library takes one for good, and aborts the process if there is none. It takes the key when it
//! first needs it, which can be long after the load, so a key is set aside for each running instance.

use std::sync::atomic::{AtomicUsize, Ordering};

use rpi_ext_registry::LoadCause;

/// How many keys stay free for the host and for the libraries that plugins use.
const SPARE_KEYS: usize = 96;

static RUNNING: AtomicUsize = AtomicUsize::new(0);

/// The key that is set aside for one instance, until this value is dropped.
#[derive(Debug)]
pub(crate) struct Reservation(());

impl Reservation {
    pub(crate) fn new() -> Result<Self, LoadCause> {
        let (others, reservation) = (RUNNING.fetch_add(1, Ordering::Relaxed), Self(()));
        has_keys_for(others + 1)
            .then_some(reservation)
            .ok_or(LoadCause::TooManyLoads)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, Ordering::Relaxed);
    }
}

/// The system has no count of free keys, so this takes as many as are wanted and gives them back.
#[cfg(unix)]
fn has_keys_for(instances: usize) -> bool {
    static ONE_AT_A_TIME: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    // SAFETY: `sysconf` only reads.
    let Ok(total) = usize::try_from(unsafe { libc::sysconf(libc::_SC_THREAD_KEYS_MAX) }) else {
        return true;
    };
    // Where a process has few keys to begin with, as with musl's 128, a share of them is spared.
    let spare = SPARE_KEYS.min(total / 8);
    // Holding the last key even for a moment would abort a plugin that wants one just then. glibc
    // hands out the lowest free number, so there the count stops well before the last.
    let (wanted, ceiling) = match cfg!(all(target_os = "linux", target_env = "gnu")) {
        true => (instances + spare / 2, total - spare / 2),
        false => (instances + spare, usize::MAX),
    };
    let _alone = ONE_AT_A_TIME.lock();
    let mut keys = Vec::with_capacity(wanted);
    let has_enough = (0..wanted).all(|_| {
        let mut key = 0;
        // SAFETY: `key` is writable, and there is no destructor.
        let is_created = unsafe { libc::pthread_key_create(&raw mut key, None) } == 0;
        keys.extend(is_created.then_some(key));
        is_created && (key as usize) < ceiling
    });
    for key in keys {
        // SAFETY: the key was created above, and never used.
        unsafe { libc::pthread_key_delete(key) };
    }
    has_enough
}

/// Windows hands out the lowest free of its 1,088 keys, so the next one tells how many are taken.
/// Built with MinGW, the standard library takes one for each thread-local variable.
#[cfg(windows)]
fn has_keys_for(instances: usize) -> bool {
    use windows_sys::Win32::System::Threading::{TlsAlloc, TlsFree};
    const TOTAL: usize = 1088;
    // SAFETY: the key is never used. If there is none, it is `u32::MAX`, which `TlsFree` refuses.
    let next = unsafe {
        let key = TlsAlloc();
        TlsFree(key);
        key as usize
    };
    next < TOTAL.saturating_sub(SPARE_KEYS + instances)
}
