//! Real Cargo on small crates that need nothing from the network.
#![cfg(not(wine))] // Wine has no Cargo.

#[cfg(target_os = "linux")]
mod confined;
mod fetch;
mod install;
mod locate;
mod outputs;
mod scaffold;
mod watch;

use std::fs;
use std::path::Path;

fn write(path: impl AsRef<Path>, content: &str) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

const CDYLIB: &str = "[lib]\ncrate-type = [\"cdylib\"]\n";

/// A crate named after its folder, whose manifest ends with `rest`.
fn write_crate(folder: &Path, rest: &str) {
    let name = folder.file_name().unwrap().to_str().unwrap();
    let head = format!("[package]\nname = \"{name}\"\nversion = \"0.1.0\"\nedition = \"2021\"\n");
    write(folder.join("Cargo.toml"), &(head + rest));
    write(folder.join("src/lib.rs"), "");
}
