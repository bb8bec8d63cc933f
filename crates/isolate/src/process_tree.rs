//! A worker leads a session of its own. That shields it from the terminal's Ctrl-C, and marks
//! its descendants, also those that make their own process groups.

use std::fs;
use std::path::Path;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

/// Kills the session that `leader` leads, the leader's own group last.
///
/// `leader` must be this process or an unreaped child, so that the number is still its own.
pub fn kill(leader: Pid) {
    // Without `/proc`, only the group is found.
    for pid in members(leader) {
        let _ = kill_process(pid, Signal::KILL);
    }
    let _ = kill_process_group(leader, Signal::KILL);
}

/// The other processes in the session that `leader` leads.
pub fn members(leader: Pid) -> impl Iterator<Item = Pid> {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    processes.filter_map(move |entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        (pid != leader && session_of(&entry.path()) == Some(leader)).then_some(pid)
    })
}

/// Not `rustix`'s `getsid`, which takes for granted that the answer is never 0. It is for kernel
/// threads.
fn session_of(process: &Path) -> Option<Pid> {
    // `pid (name) state parent group session …`, where the name may hold anything.
    let stat = fs::read(process.join("stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let session: u32 = stat
        .rsplit_once(')')?
        .1
        .split_whitespace()
        .nth(3)?
        .parse()
        .ok()?;
    Pid::from_raw(session.try_into().ok()?)
}
