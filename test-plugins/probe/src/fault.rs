//! Steps that do harm.

use std::ffi::c_void;
use std::{hint, ptr};

pub(crate) fn segfault() {
    unsafe extern "C" {
        fn memset(target: *mut c_void, byte: i32, length: usize) -> *mut c_void;
    }
    // SAFETY: none; this is the fault.
    unsafe { memset(hint::black_box(ptr::dangling_mut()), 0, hint::black_box(1)) };
}

/// Copies the host's table without a look at its `struct_size`.
pub(crate) fn read_whole_table() {
    let table = crate::TABLE.load(std::sync::atomic::Ordering::SeqCst);
    // SAFETY: none on an older host; this is the fault.
    hint::black_box(unsafe { table.read() });
}

pub(crate) fn spin() {
    loop {
        hint::spin_loop();
    }
}

pub(crate) fn overflow_stack(depth: u64) -> u64 {
    let frame = std::hint::black_box([depth; 128]);
    match frame[0] {
        u64::MAX => 0,
        _ => overflow_stack(depth + 1) + frame[1],
    }
}
