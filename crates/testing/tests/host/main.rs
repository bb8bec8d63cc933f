//! The host, through real libraries. Most tests run twice: `in_process::…` and `isolated::…`.

#[macro_use]
mod fixture;

mod actions;
mod crashes;
mod discovery;
mod embedding;
mod events;
mod hangs;
mod hooks;
mod interleavings;
mod later_sdks;
mod layering;
mod libraries;
mod limits;
mod loading;
mod mending;
mod parsers;
mod pressure;
mod processes;
mod providers;
mod registration;
mod sandbox;
mod sessions;
mod settings;
mod shutdown;
mod streams;
mod tools;
