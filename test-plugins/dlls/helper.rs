//! A library that is no plugin.
#![cfg(windows)]

#[unsafe(no_mangle)]
extern "C" fn status() -> i32 {
    0
}
