//! The published `rpi`, unmodified, built against this checkout.

use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use cargo_metadata::Message;
use rpi_ext_packages::{Cargo, CrateSpec};

use crate::{cargo, root, target_dir};

const VERSION: &str = "0.16.0";

/// Builds `rpi`, and gives its path. Later builds redo only what has changed here.
///
/// # Errors
/// If it cannot be fetched or built, or Cargo chose another `rpi-extensions` than ours.
pub fn build() -> Result<PathBuf> {
    let facade = root().join("crates/extensions");
    // A JSON string is a TOML string too.
    let patch = serde_json::to_string(&facade)?;
    let output = cargo()
        .current_dir(source()?)
        .args(["build", "--bin", "rpi", "--no-default-features"])
        .arg("--message-format=json-render-diagnostics")
        .arg("--config=profile.dev.debug=false")
        .arg(format!(
            "--config=patch.crates-io.rpi-extensions.path={patch}"
        ))
        .arg("--target-dir")
        .arg(target_dir("rpi/build"))
        .stderr(Stdio::inherit())
        .output()
        .context("cannot start Cargo")?;
    ensure!(output.status.success(), "rpi-cli {VERSION} did not build");

    let (mut hosts, mut program) = (Vec::new(), None);
    for message in Message::parse_stream(&output.stdout[..]) {
        match message? {
            Message::CompilerArtifact(built) if built.target.name == "rpi_extensions" => {
                hosts.push(built.manifest_path);
            }
            Message::CompilerArtifact(built) if built.target.name == "rpi" => {
                program = built.executable;
            }
            _ => {}
        }
    }
    // Cargo only warns when it leaves a patch unused.
    ensure!(
        hosts == [facade.join("Cargo.toml")],
        "the patch did not take: rpi was built on {hosts:?}; our version must match what rpi-cli {VERSION} asks for"
    );
    Ok(program.context("Cargo built no `rpi`")?.into())
}

fn source() -> Result<PathBuf> {
    let folder = target_dir("rpi");
    let source = folder.join(format!("rpi-cli-{VERSION}"));
    if source.exists() {
        return Ok(source);
    }
    let spec = CrateSpec::new("rpi-cli", Some(VERSION))?;
    Ok(Cargo::new().show_output(true).fetch_any(&spec, folder)?)
}
