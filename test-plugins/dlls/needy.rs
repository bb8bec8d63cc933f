//! A plugin that links to `helper.dll`.
#![cfg(windows)]

#[link(name = "helper", kind = "raw-dylib")]
unsafe extern "C" {
    safe fn status() -> i32;
}

#[unsafe(no_mangle)]
extern "C" fn rpi_plugin_register() -> i32 {
    status()
}
