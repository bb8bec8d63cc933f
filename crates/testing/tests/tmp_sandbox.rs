#![allow(dead_code, missing_docs)]
#[macro_use]
#[path = "host/fixture.rs"]
mod fixture;
#[path = "host/sandbox.rs"]
mod sandbox;
