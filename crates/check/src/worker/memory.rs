//! Finds out which handles a plugin has kept without running it, by reading its statics.
//!
//! The memory is read as a file, so a word that only looks like a pointer does no harm.

use std::collections::HashSet;
use std::fs::{self, File};
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::path::Path;

use object::{Object, ObjectSection, ObjectSymbol};
use rpi_plugin_sdk::PluginApi;

const WORD: usize = size_of::<usize>();
/// How much to read behind a pointer: a `PluginApi` in an `Arc`, with room to spare.
const WINDOW_BYTES: usize = 512;
const MAX_DEPTH: usize = 2;
const MAX_POINTERS: usize = 20_000;
const MAX_SECTION_BYTES: usize = 16 << 20;

/// What a plugin can keep of one registration.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub(super) handle: usize,
    /// The address of its `PluginApi`.
    pub(super) table: usize,
}

/// Which of `marks` the library, mapped with its entry point at `entry`, holds nearest to its
/// statics. `None` if they cannot be read.
pub(super) fn held(library: &Path, entry: usize, marks: [Mark; 2]) -> Option<[bool; 2]> {
    let memory = File::open("/proc/self/mem").ok()?;
    let slot = marks[0].table + offset_of!(PluginApi, runtime_action);
    let action = *words(&memory, slot, WORD).first()?;
    let sections = statics(library, entry)?.into_iter();
    let mut areas: Vec<_> = sections
        .map(|(at, size)| words(&memory, at, size))
        .collect();
    let mut seen = HashSet::new();

    for depth in 0..=MAX_DEPTH {
        let holds = |mark: Mark| {
            areas.iter().any(|area| {
                // A window on the heap may reach into our own records, which have handles too.
                // Only a plugin keeps the function to use them with.
                let is_plugins = depth == 0 || area.contains(&action);
                is_plugins && (area.contains(&mark.handle) || area.contains(&mark.table))
            })
        };
        let held = marks.map(holds);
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
    let symbol = file
        .dynamic_symbols()
        .find(|symbol| symbol.name() == Ok("rpi_plugin_register"))?;
    let base = entry.checked_sub(symbol.address() as usize)?;
    let sections = [".data", ".bss"].into_iter().filter_map(|name| {
        let section = file.section_by_name(name)?;
        let start = base.checked_add(section.address() as usize)?;
        let size = (section.size() as usize).min(MAX_SECTION_BYTES);
        Some((start - start % WORD, size + start % WORD))
    });
    Some(sections.collect())
}

/// As many of `size` bytes at `address` as are mapped.
fn words(memory: &File, address: usize, size: usize) -> Vec<usize> {
    let mut bytes = vec![0; size];
    let count = memory.read_at(&mut bytes, address as u64).unwrap_or(0);
    let words = bytes[..count].as_chunks().0.iter();
    words.map(|word| usize::from_ne_bytes(*word)).collect()
}
