//! Waiting a limited time for a lock on a file.

use std::fs::File;
use std::time::{Duration, Instant};
use std::{io, thread};

use fs4::{FileExt, TryLockError};

/// Who else may hold a lock at the same time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Others may hold shared locks.
    Shared,
    /// Nobody else may hold a lock.
    Exclusive,
}

/// Locks `file` until it is closed. Gives `false` if the lock is still taken after `timeout`.
///
/// # Errors
/// If the file system cannot lock the file.
pub fn acquire(file: &File, access: Access, timeout: Duration) -> io::Result<bool> {
    let started = Instant::now();
    loop {
        let attempt = match access {
            Access::Shared => FileExt::try_lock_shared(file),
            Access::Exclusive => FileExt::try_lock(file),
        };
        match attempt {
            Ok(()) => return Ok(true),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(_) if started.elapsed() >= timeout => return Ok(false),
            Err(_) => thread::sleep(Duration::from_millis(10)),
        }
    }
}
