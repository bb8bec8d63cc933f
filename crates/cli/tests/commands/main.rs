//! Every command but `check`, through the binary and real Cargo.
#![cfg(target_os = "linux")]

mod authoring;
mod dev;
mod doctor;
mod install;
mod install_sandbox;
mod running;
mod sandbox;
mod settings;
mod signals;
mod terminal;
mod update;
mod user;
