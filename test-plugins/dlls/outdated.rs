//! A plugin for a retired ABI.
#![cfg(windows)]

#[unsafe(no_mangle)]
extern "C" fn rpi_plugin_register_v2() -> i32 {
    0
}
