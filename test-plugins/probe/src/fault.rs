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

/// Installs a handler of SIGSEGV that passes the fault on to the one before it, as runtimes do.
#[cfg(target_os = "linux")]
pub(crate) fn chain_fault_handler() {
    type Handler = extern "C" fn(i32, *const u8, *const u8);
    static BEFORE: std::sync::OnceLock<Handler> = std::sync::OnceLock::new();
    unsafe extern "C" {
        fn signal(number: i32, handler: extern "C" fn(i32)) -> Option<Handler>;
    }
    extern "C" fn pass_on(number: i32) {
        let no_details = [0_u64; 16];
        BEFORE.wait()(number, no_details.as_ptr().cast(), ptr::null());
    }
    // SAFETY: `pass_on` has the type of a handler, and a worker's own handler takes three arguments.
    BEFORE.get_or_init(|| unsafe { signal(11, pass_on) }.expect("a worker has a handler"));
}
