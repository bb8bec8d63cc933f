//! Finds out which handles a plugin has kept without running it, by reading its statics.
//!
//! The memory is read by way of the system, so a word that only looks like a pointer does no harm.

use std::collections::HashSet;
use std::fs;
use std::mem::offset_of;
use std::path::Path;

use object::{Object, ObjectSection};
use rpi_ext_process::current::Memory;
use rpi_plugin_sdk::PluginApi;

const WORD: usize = size_of::<usize>();
/// How much to read behind a pointer: a `PluginApi` in an `Arc`, with room to spare.
const WINDOW_BYTES: usize = 512;
const MAX_DEPTH: usize = 2;
const MAX_POINTERS: usize = 20_000;
const MAX_SECTION_BYTES: usize = 16 << 20;

/// The values by which one registration can be recognised in the plugin's memory.
#[derive(Clone, Copy)]
pub(super) struct Fingerprint {
    pub(super) handle: usize,
    /// The address of its `PluginApi`.
    pub(super) table: usize,
}

/// Searches the library's statics, and then what they point to, for each of `prints`. The search
/// stops at the first depth that holds one. `entry` is the address of the mapped entry point.
///
/// Returns `None` if the statics cannot be read.
pub(super) fn held(library: &Path, entry: usize, prints: [Fingerprint; 2]) -> Option<[bool; 2]> {
    let memory = Memory::open()?;
    let slot = prints[0].table + offset_of!(PluginApi, runtime_action);
    let action = *words(&memory, slot, WORD).first()?;
    let sections = statics(library, entry)?.into_iter();
    let mut areas: Vec<_> = sections
        .map(|(at, size)| words(&memory, at, size))
        .collect();
    let mut seen = HashSet::new();

    for depth in 0..=MAX_DEPTH {
        let holds = |print: Fingerprint| {
            areas.iter().any(|area| {
                // A read on the heap may reach the host's own records, which hold handles too. Only
                // the plugin keeps the address of `runtime_action` beside its handle.
                let is_plugins = depth == 0 || area.contains(&action);
                is_plugins && (area.contains(&print.handle) || area.contains(&print.table))
            })
        };
        let held = prints.map(holds);
        if held.contains(&true) {
            return Some(held);
        }
        let pointers = areas.iter().flatten().copied();
        areas = pointers
            .filter(|word| *word > u16::MAX.into() && word % WORD == 0 && seen.insert(*word))
            .take(MAX_POINTERS)
            .map(|pointer| words(&memory, pointer, WINDOW_BYTES))
            .collect();
    }
    Some([false; 2])
}

/// The address and size of each section of writable statics.
fn statics(library: &Path, entry: usize) -> Option<Vec<(usize, usize)>> {
    let bytes = fs::read(library).ok()?;
    let file = object::File::parse(&*bytes).ok()?;
    let mut exports = file.exports().ok()?.into_iter();
    let symbol = exports.find(|export| export.name() == b"rpi_plugin_register")?;
    let base = entry.checked_sub(symbol.address() as usize)?;
    let sections = [".data", ".bss"].into_iter().filter_map(|name| {
        let section = file.section_by_name(name)?;
        let start = base.checked_add(section.address() as usize)?;
        let size = (section.size() as usize).min(MAX_SECTION_BYTES);
        Some((start - start % WORD, size + start % WORD))
    });
    Some(sections.collect())
}

/// Reads up to `size` bytes at `address`, as far as they are mapped.
fn words(memory: &Memory, address: usize, size: usize) -> Vec<usize> {
    let mut bytes = vec![0; size];
    let count = memory.read(address, &mut bytes);
    let words = bytes[..count].as_chunks().0.iter();
    words.map(|word| usize::from_ne_bytes(*word)).collect()
}
