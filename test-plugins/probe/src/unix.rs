//! The steps that do harm in ways of Unix.

use std::io::Write;
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::process::CommandExt;
use std::{fs, process};

/// Writes to every socket of the process, so this is for a worker only.
pub(crate) fn garbage() {
    for entry in fs::read_dir("/proc/self/fd").unwrap().flatten() {
        if fs::metadata(entry.path()).is_ok_and(|file| file.file_type().is_socket()) {
            let number = entry.file_name().to_string_lossy().parse().unwrap();
            // SAFETY: it is open, and it is not closed here.
            let mut socket = ManuallyDrop::new(unsafe { fs::File::from_raw_fd(number) });
            let _ = socket.write_all(b"garbage");
        }
    }
}

/// Leaves a child running in a process group of its own, as the SDK's `ProcessTree` makes them.
pub(crate) fn spawn() -> u32 {
    process::Command::new("sleep")
        .arg("600")
        .process_group(0)
        .spawn()
        .unwrap()
        .id()
}

/// Leaves a copy of the process asleep, holding all its descriptors.
pub(crate) fn fork() {
    unsafe extern "C" {
        fn fork() -> i32;
        fn pause() -> i32;
    }
    // SAFETY: the child calls nothing but `pause`.
    unsafe {
        if fork() == 0 {
            loop {
                pause();
            }
        }
    }
}
