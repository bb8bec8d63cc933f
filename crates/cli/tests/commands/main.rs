//! Every command but `check`, through the binary and real Cargo.
#![cfg(any(target_os = "linux", windows))]
// The tests that are left out on Windows have helpers that nothing else uses.
#![cfg_attr(windows, allow(dead_code, unused_imports))]

#[cfg(unix)] // It drives a terminal through tmux.
mod authoring;
#[cfg(unix)] // It sends signals.
mod dev;
mod doctor;
#[cfg(target_os = "linux")] // It needs Cargo and the sandbox.
mod going_back;
mod install;
#[cfg(target_os = "linux")] // Only Linux has the sandbox.
mod install_sandbox;
#[cfg(target_os = "linux")] // It needs Cargo and the sandbox.
mod like_cargo;
#[cfg(target_os = "linux")]
mod local_registry;
mod manual;
#[cfg(target_os = "linux")] // It mounts files.
mod own_files;
mod providers;
#[cfg(wine)] // `cargo xtask corpus --windows` builds its `rpi`.
mod rpi_on_windows;
mod running;
#[cfg(target_os = "linux")] // Only Linux has the sandbox.
mod sandbox;
mod sessions;
#[cfg(target_os = "linux")] // It needs Cargo and the sandbox.
mod sets;
mod settings;
#[cfg(unix)] // It sends signals.
mod signals;
#[cfg(unix)] // It drives a terminal through tmux.
mod terminal;
#[cfg(not(wine))] // It needs Cargo.
mod update;
mod user;
