//! The release builds that the benchmarks need.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use toml::Table;
use xtask::{cargo, root, run, target_dir};

pub(super) fn folder() -> PathBuf {
    target_dir("bench")
}

pub(super) fn plugin() -> Result<PathBuf> {
    run(build().args(["--package", "bench"]))?;
    Ok(folder().join(format!("release/{DLL_PREFIX}bench{DLL_SUFFIX}")))
}

/// Twelve published plugins, as a list like `PATH`. The rows on sessions take the first few.
pub(super) fn real_plugins() -> Result<OsString> {
    use xtask::corpus::*;
    let plugins = [
        TODO,
        PERMISSIONS,
        PLAN_MODE,
        GOAL,
        ASK_USER,
        SUBAGENTS,
        BTW,
        DURABLE,
        RUN_STATS,
        MEMORY,
        LENS,
        ORCHESTRATOR,
    ];
    let libraries: Result<Vec<_>> = plugins
        .into_iter()
        .map(Published::release_library)
        .collect();
    Ok(std::env::join_paths(libraries?)?)
}

/// The program that the published host gets too. With more code in it, ours would take longer to
/// start and have more pages in memory.
pub(super) fn ours() -> Result<PathBuf> {
    benchmark(build().args(["--package", "benchmarks", "--no-default-features"]))
}

/// With the benchmarks of what the published host lacks.
pub(super) fn ours_in_full() -> Result<PathBuf> {
    benchmark(build().args(["--package", "benchmarks"]))
}

/// The same source, in a package of its own, so that the published host stays out of our lock file.
pub(super) fn published() -> Result<PathBuf> {
    let package = folder().join("published");
    fs::create_dir_all(&package)?;
    fs::write(
        package.join("Cargo.toml"),
        published_manifest()?.to_string(),
    )?;
    // So that both hosts get the same versions of the dependencies that they share.
    fs::copy(root().join("Cargo.lock"), package.join("Cargo.lock"))?;
    benchmark(
        build()
            .arg("--manifest-path")
            .arg(package.join("Cargo.toml")),
    )
}

fn published_manifest() -> Result<Table> {
    let read = |path| anyhow::Ok(fs::read_to_string(root().join(path))?.parse::<Table>()?);
    let (workspace, ours) = (read("Cargo.toml")?, read("crates/bench/Cargo.toml")?);
    let mut dependencies = ours["dev-dependencies"].clone();
    for (name, dependency) in dependencies.as_table_mut().context("not a table")? {
        *dependency = match name.as_str() {
            "rpi-extensions" => "=0.16.0".into(),
            name => workspace["workspace"]["dependencies"][name].clone(),
        };
    }
    let source = root().join("crates/bench/benches/host/main.rs");
    let source = source
        .to_str()
        .context("the workspace's path is not UTF-8")?;
    Ok(toml::toml! {
        dev-dependencies = dependencies

        [package]
        name = "benchmarks-published"
        edition = "2024"

        [features]
        ours = []

        [[bench]]
        name = "host"
        path = source
        harness = false

        [workspace]
    })
}

fn build() -> Command {
    let mut build = cargo();
    build
        .args(["build", "--release", "--target-dir"])
        .arg(folder());
    build
}

fn benchmark(build: &mut Command) -> Result<PathBuf> {
    build.args([
        "--bench",
        "host",
        "--message-format=json-render-diagnostics",
    ]);
    let output = build.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{build:?} failed");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let program = |message: Value| message["executable"].as_str().map(PathBuf::from);
    messages
        .flatten()
        .find_map(program)
        .context("Cargo built no benchmark")
}
