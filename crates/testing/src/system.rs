//! What tests do or expect differently on Unix and on Windows.

use std::time::{Duration, Instant};

pub use imp::*;

use crate::TIMEOUT;

/// Blocks until `is_so`. The system has no event for most of what tests wait for in this way.
pub fn until(what: &str, is_so: impl Fn() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !is_so() {
        assert!(Instant::now() < deadline, "it never came about that {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Blocks until the process has died.
pub fn wait_for_death(pid: u64) {
    until("it is dead", || is_dead(pid));
}

#[cfg(unix)]
mod imp {
    use std::fs;
    use std::process::Command;

    /// What a message says of a process that the probe's step `segfault` has ended.
    pub const SEGFAULT: &str = "SIGSEGV";
    /// The same for the step `abort`.
    pub const ABORT: &str = "SIGABRT";
    /// The same for [`kill`].
    pub const KILL: &str = "SIGKILL";
    /// The variable that names the user's home.
    pub const HOME: &str = "HOME";
    /// The variable that names the user's folder for caches.
    pub const CACHE_HOME: &str = "XDG_CACHE_HOME";
    /// The variable that names the folder for temporary files.
    pub const TEMP: &str = "TMPDIR";
    /// The program that the probe's step `spawn` starts.
    pub const SPAWNED: &str = "sleep";

    /// Ends a process without warning.
    pub fn kill(pid: u64) {
        signal(pid, "KILL");
    }

    /// Sends the signal `name` to a process or, if `target` is negative, to a group.
    pub fn signal(target: impl ToString, name: &str) {
        let script = format!("kill -s {name} -- {}", target.to_string());
        assert!(
            Command::new("sh")
                .args(["-c", &script])
                .status()
                .unwrap()
                .success()
        );
    }

    /// The line that `/proc` has for a process until it is reaped.
    pub fn stat(pid: u64) -> Option<String> {
        fs::read_to_string(format!("/proc/{pid}/stat")).ok()
    }

    /// An orphan is reaped by whatever adopts it, or never.
    pub(super) fn is_dead(pid: u64) -> bool {
        stat(pid).is_none_or(|stat| stat.contains(") Z "))
    }

    /// Whether the process is dead, and its parent has collected its status.
    pub fn is_reaped(pid: u64) -> bool {
        stat(pid).is_none()
    }
}

#[cfg(windows)]
mod imp {
    use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};

    use windows_sys::Win32::Foundation::WAIT_OBJECT_0;
    use windows_sys::Win32::System::Threading::{
        OpenProcess, PROCESS_SYNCHRONIZE, PROCESS_TERMINATE, TerminateProcess, WaitForSingleObject,
    };

    /// What a message says of a process that the probe's step `segfault` has ended.
    pub const SEGFAULT: &str = "exception 0xC0000005, access violation";
    /// The same for the step `abort`.
    pub const ABORT: &str = "exception 0xC0000409, abort";
    /// The same for [`kill`], which uses the code that `taskkill` does.
    pub const KILL: &str = "exited with code 1";
    /// The variable that names the user's home.
    pub const HOME: &str = "USERPROFILE";
    /// The variable that names the user's folder for caches.
    pub const CACHE_HOME: &str = "LOCALAPPDATA";
    /// The variable that names the folder for temporary files.
    pub const TEMP: &str = "TMP";
    /// The program that the probe's step `spawn` starts.
    pub const SPAWNED: &str = "cmd.exe";

    /// Ends a process without warning.
    pub fn kill(pid: u64) {
        let process = open(pid).expect("it runs");
        // SAFETY: `process` keeps the handle open.
        assert_ne!(unsafe { TerminateProcess(process.as_raw_handle(), 1) }, 0);
    }

    pub(super) fn is_dead(pid: u64) -> bool {
        // SAFETY: `it` keeps the handle open.
        open(pid)
            .is_none_or(|it| unsafe { WaitForSingleObject(it.as_raw_handle(), 0) } == WAIT_OBJECT_0)
    }

    /// Whether the process is dead. Windows leaves nothing to reap.
    pub fn is_reaped(pid: u64) -> bool {
        is_dead(pid)
    }

    fn open(pid: u64) -> Option<OwnedHandle> {
        let rights = PROCESS_SYNCHRONIZE | PROCESS_TERMINATE;
        // SAFETY: this takes numbers, and the handle is new or null.
        let process = unsafe { HandleOrNull::from_raw_handle(OpenProcess(rights, 0, pid as u32)) };
        process.try_into().ok()
    }
}
