//! A plugin that takes slots for thread-local data, as Rust's standard library does, only more.
#![cfg(windows)]

use windows_sys::Win32::System::Threading::{TLS_OUT_OF_INDEXES, TlsAlloc};

#[unsafe(no_mangle)]
extern "C" fn rpi_plugin_register() -> i32 {
    // SAFETY: this takes nothing.
    assert!((0..50).all(|_| unsafe { TlsAlloc() } != TLS_OUT_OF_INDEXES));
    0
}
