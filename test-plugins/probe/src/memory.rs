//! An allocator that the host's does not match, and a count of the strings that the host holds.

use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::BTreeMap;
use std::sync::Mutex;

use rpi_plugin_sdk::{StbString, callbacks};

use crate::journal::violation;

/// Hands out addresses inside the system's blocks, so a free on the wrong side crashes.
struct Shifted;

#[global_allocator]
static ALLOCATOR: Shifted = Shifted;

/// The true length of each, by address.
static HANDED_OVER: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

fn shifted(layout: Layout) -> (Layout, usize) {
    let shift = layout.align().max(8);
    let block = Layout::from_size_align(layout.size() + shift, layout.align());
    (block.expect("a sane size"), shift)
}

// SAFETY: the shift is a multiple of the alignment, and the block is longer by just as much.
unsafe impl GlobalAlloc for Shifted {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (block, shift) = shifted(layout);
        // SAFETY: the block is never empty.
        let start = unsafe { System.alloc(block) };
        if start.is_null() {
            start
        } else {
            start.wrapping_add(shift)
        }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        let (block, shift) = shifted(layout);
        // SAFETY: this undoes `alloc`.
        unsafe { System.dealloc(pointer.sub(shift), block) }
    }
}

pub(crate) fn hand_over(bytes: impl Into<Vec<u8>>) -> StbString {
    let string = StbString::from_vec(bytes.into());
    if !string.is_empty() {
        HANDED_OVER
            .lock()
            .unwrap()
            .insert(string.ptr.addr(), string.len);
    }
    string
}

pub(crate) fn unfreed() -> usize {
    HANDED_OVER.lock().unwrap().len()
}

pub(crate) unsafe extern "C" fn free(string: StbString) {
    let Some(len) = HANDED_OVER.lock().unwrap().remove(&string.ptr.addr()) else {
        return violation("freed a string twice, or one that is not the plugin's");
    };
    // SAFETY: `hand_over` made it, and it was still out.
    unsafe { callbacks::free_string(StbString { len, ..string }) }
}
