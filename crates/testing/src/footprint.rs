//! Reads how much memory, and how many threads and descriptors, a process holds.

use std::fs;

/// What a process holds.
#[derive(Debug, Default, Clone, Copy)]
pub struct Footprint {
    /// Its resident memory that no file backs.
    pub private_kib: u64,
    /// How many threads the process has.
    pub threads: usize,
    /// How many descriptors the process has open.
    pub descriptors: usize,
}

impl Footprint {
    /// Reads `/proc`.
    pub fn of(pid: u32) -> Self {
        let count = |folder| {
            fs::read_dir(format!("/proc/{pid}/{folder}"))
                .unwrap()
                .count()
        };
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let private = status
            .lines()
            .find(|line| line.starts_with("RssAnon:"))
            .unwrap();
        Self {
            private_kib: private.split_whitespace().nth(1).unwrap().parse().unwrap(),
            threads: count("task"),
            descriptors: count("fd"),
        }
    }
}
