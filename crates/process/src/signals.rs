//! The signal settings that a Unix process inherits, and passing a signal on to its children.

use std::{fs, mem, process, ptr};

/// Whether the signal `number` is set to be ignored, as `nohup` does with SIGHUP.
pub fn is_ignored(number: i32) -> bool {
    // SAFETY: all zeros are a valid `sigaction`. With a null new action, the call only writes the
    // current one to `action`.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(number, ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Undoes the inherited settings that break programs: blocked signals, and an ignored SIGCHLD,
/// with which the system discards the exit status of every child.
///
/// Call it before starting any thread, because each thread inherits the mask of its creator.
pub fn restore_defaults() {
    stop_ignoring(libc::SIGCHLD);
    // SAFETY: `sigemptyset` initialises the set, and `pthread_sigmask` only reads it.
    unsafe {
        let mut none: libc::sigset_t = mem::zeroed();
        libc::sigemptyset(&raw mut none);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const none, ptr::null_mut());
    }
}

pub(crate) fn stop_ignoring(number: i32) {
    if is_ignored(number) {
        // SAFETY: the default action is no function of ours, so any signal may have it.
        unsafe { libc::signal(number, libc::SIG_DFL) };
    }
}

/// Sends the signal `number` to the descendants that a Ctrl-C would reach: those in this process's
/// group. The rest of a shell's pipeline is in that group too, and is left alone.
///
/// Only Linux lists descendants. Elsewhere this does nothing.
pub fn pass_on(number: i32) {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok());
    // SAFETY: `getpgid` takes a number and touches no memory.
    let group_of = |id| unsafe { libc::getpgid(id) };
    // All are found before any is signalled, because a dead parent no longer links its children to us.
    let found: Vec<_> = ids
        .filter(|&id| group_of(id) == group_of(0) && is_descendant(id))
        .collect();
    for id in found {
        // SAFETY: `kill` takes numbers and touches no memory.
        unsafe { libc::kill(id, number) };
    }
}

fn is_descendant(id: i32) -> bool {
    std::iter::successors(parent_of(id), |&ancestor| parent_of(ancestor))
        .any(|ancestor| ancestor == process::id().cast_signed())
}

fn parent_of(id: i32) -> Option<i32> {
    // The file reads `id (name) state parent …`, and the name may hold anything.
    let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let parent = stat.rsplit_once(')')?.1.split_whitespace().nth(1)?;
    parent.parse().ok()
}
