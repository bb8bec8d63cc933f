//! What the host refuses a sandboxed plugin, each beside the grant that lifts the refusal. The
//! CLI's tests cover what the kernel refuses.
//!
//! A sandbox isolates a plugin, whichever backend was chosen, so each test runs on both.
#![cfg(target_os = "linux")]

mod confinement;
mod steering;

use std::fs;
use std::path::Path;
use std::sync::Arc;

use rpi_extensions::{ExtensionHost, MemoryHost, Sandbox};
use serde_json::{Value, json};

use crate::fixture::Fixture;

fn sandbox(grants: &[&str]) -> Sandbox {
    grants.iter().map(|grant| grant.parse().unwrap()).collect()
}

async fn load(fixture: &Fixture, steps: &Value, grants: &[&str]) -> ExtensionHost {
    let builder = fixture.with(steps.clone()).sandbox(sandbox(grants));
    builder.actions(Arc::new(MemoryHost::new(""))).load().await
}

/// What `step` gives in the tool `t`.
async fn outcome(fixture: &Fixture, host: &ExtensionHost, step: Value) -> String {
    let steps = json!([step, ["done", "$last"]]);
    fixture.poll(host, "t", steps).await.unwrap()
}

fn write(path: &Path) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, "text").unwrap();
}
