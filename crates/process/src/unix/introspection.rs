//! This process's memory, threads and descendants, as `/proc` shows them on Linux.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process;

use crate::current::Task;

#[derive(Debug)]
pub(crate) struct Memory(File);

impl Memory {
    pub(crate) fn open() -> Option<Self> {
        File::open("/proc/self/mem").ok().map(Self)
    }

    pub(crate) fn read(&self, address: usize, buffer: &mut [u8]) -> usize {
        self.0.read_at(buffer, address as u64).unwrap_or(0)
    }
}

pub(crate) fn other_threads() -> Option<Vec<Task>> {
    let this = fs::read_link("/proc/thread-self").ok()?;
    let main = if_running("/proc", process::id())?;
    let entries = fs::read_dir("/proc/self/task").ok()?.flatten();
    let threads = entries
        .filter(|entry| !this.ends_with(entry.file_name()))
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(|id| *id != main.id)
        .filter_map(|id| if_running("/proc/self/task", id))
        // A thread without a name has its parent's.
        .map(|Task { id, name }| {
            let name = name.filter(|name| Some(name) != main.name.as_ref());
            Task { id, name }
        });
    Some(threads.collect())
}

pub(crate) fn descendant_tasks() -> Vec<Task> {
    let ids = super::descendants();
    ids.filter_map(|id| if_running("/proc", id)).collect()
}

fn if_running(folder: &str, id: u32) -> Option<Task> {
    // The file reads `id (name) state …`, where the name may hold anything.
    let stat = fs::read(format!("{folder}/{id}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
    let name = Some(name.to_owned());
    (!rest.starts_with(['Z', 'X'])).then_some(Task { id, name })
}
