//! A process tree is a Unix session. That also marks the descendants that make their own process
//! groups.

use std::collections::HashSet;
use std::{fs, io, process};

use rustix::process::{Pid, Signal, kill_process, kill_process_group, setsid};

/// A descendant can fork while the others are killed, so the search is repeated up to this often.
const MAX_SEARCHES: usize = 64;

pub(crate) fn lead_tree() -> io::Result<()> {
    // A sandboxed process is made the leader before it starts, and may not call `setsid`.
    if !is_in_session(process::id(), process::id()) {
        setsid()?;
    }
    Ok(())
}

/// Kills the session of `leader`, its own group last.
///
/// `leader` must be this process or an unreaped child, so that the id is still its own.
pub(crate) fn kill_tree(leader: u32) {
    let pid = |id: u32| Pid::from_raw(id.try_into().ok()?);
    let mut killed = HashSet::new();
    for _ in 0..MAX_SEARCHES {
        let before = killed.len();
        let found = descendants(leader).filter(|id| killed.insert(*id));
        for descendant in found.filter_map(pid) {
            let _ = kill_process(descendant, Signal::KILL);
        }
        if killed.len() == before {
            break;
        }
    }
    // Without `/proc`, only the group is found.
    if let Some(leader) = pid(leader) {
        let _ = kill_process_group(leader, Signal::KILL);
    }
}

/// Uses only the names in `/proc`, because a sandboxed process may not read its files.
pub(crate) fn descendants(leader: u32) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(move |&id| id != leader && is_in_session(id, leader))
}

/// Avoids `rustix`'s `getsid`, which assumes that the answer is never 0. It is 0 for kernel threads.
fn is_in_session(id: u32, leader: u32) -> bool {
    // SAFETY: `getsid` takes a number and touches no memory.
    let session = unsafe { libc::getsid(id.cast_signed()) };
    session == leader.cast_signed()
}
