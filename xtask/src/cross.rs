//! Builds and type checks for other systems, and with an older Rust.
//!
//! The former use the standard library that `rustup target add` has installed. Without that, it is built
//! from its source, once for each version of Rust.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{cargo, root, run, target_dir};

/// The targets that are only type-checked.
const CHECKED: [&str; 2] = ["aarch64-apple-darwin", "x86_64-pc-windows-msvc"];
const SOURCE: &str = "lib/rustlib/src/rust/library";

/// What a standard library is needed for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Linking,
    Checking,
}

/// Runs Clippy on `rpi-ext`, and so on every published crate, for macOS and for Windows with MSVC.
///
/// # Errors
/// If a standard library cannot be had, or Clippy finds something.
pub fn check() -> Result<()> {
    let flags = flags_for_std(&CHECKED, Purpose::Checking)?;
    // A type check needs none of the C code that `ring` would compile with each target's own tools.
    let packages = cargo_metadata::MetadataCommand::new().exec()?.packages;
    let ring = packages.into_iter().find(|it| *it.name == "ring");
    let links = ring
        .and_then(|it| it.links)
        .context("`ring` has no `links`")?;
    run(cargo()
        .args(["clippy", "--package", "rpi-ext-cli", "--locked"])
        .args(CHECKED.map(|target| format!("--target={target}")))
        .args(CHECKED.map(|target| format!("--config=target.{target}.{links}.rustc-link-lib=[]")))
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .args(["--", "-D", "warnings"]))
}

/// Type-checks `rpi-ext` with the stated `rust-version`: rustup's if it has that, or else conda-forge's.
///
/// # Errors
/// If that Rust cannot be had, or does not accept the code.
pub fn check_rust_version() -> Result<()> {
    const VERSION: &str = env!("CARGO_PKG_RUST_VERSION");
    let folder = target_dir("oldest-rust");
    let of_rustup = Command::new("rustup")
        .args(["which", "--toolchain", VERSION, "rustc"])
        .env("RUSTUP_AUTO_INSTALL", "0")
        .output();
    let rustc = match of_rustup {
        Ok(found) if found.status.success() => String::from_utf8(found.stdout)?.trim_end().into(),
        _ => folder.join(VERSION).join("bin/rustc"),
    };
    if !rustc.exists() {
        fetch(&format!("rust={VERSION}"), &folder.join(VERSION))
            .with_context(|| format!("run `rustup toolchain install {VERSION}`"))?;
    }
    run(Command::new(rustc.with_file_name("cargo"))
        .args(["check", "--package", "rpi-ext-cli", "--locked"])
        .current_dir(root())
        .env("RUSTC", &rustc)
        .env("CARGO_TARGET_DIR", folder.join("build")))
}

/// The flags with which `rustc` finds a standard library for each of `targets`.
pub(crate) fn flags_for_std(targets: &[&str], purpose: Purpose) -> Result<Vec<String>> {
    let toolchain = PathBuf::from(ask_rustc("--print=sysroot")?);
    let is_in = |sysroot: &Path| targets.iter().all(|it| libraries(sysroot, it).exists());
    if is_in(&toolchain) {
        return Ok(Vec::new());
    }
    let version = ask_rustc("--version")?;
    let version = version
        .split(' ')
        .nth(1)
        .context("rustc names no version")?;
    let sysroot = target_dir("cross").join(version);
    if !is_in(&sysroot) {
        let remedy = || format!("run `rustup target add {}`", targets.join(" "));
        let source = source(&toolchain, &sysroot, version).with_context(remedy)?;
        build_std(&source, &sysroot, targets, purpose).with_context(remedy)?;
    }
    Ok(vec![format!("--sysroot={}", sysroot.display())])
}

fn libraries(sysroot: &Path, target: &str) -> PathBuf {
    sysroot.join("lib/rustlib").join(target).join("lib")
}

/// The source of the standard library: the toolchain's, or else that of conda-forge.
fn source(toolchain: &Path, sysroot: &Path, version: &str) -> Result<PathBuf> {
    let installed = [toolchain, sysroot].map(|root| root.join(SOURCE));
    if let Some(source) = installed.into_iter().find(|source| source.exists()) {
        return Ok(source);
    }
    fetch(&format!("rust-src={version}"), sysroot)
        .context("the toolchain has neither that standard library nor its source")?;
    Ok(sysroot.join(SOURCE))
}

/// Installs a package of conda-forge in `folder`.
fn fetch(package: &str, folder: &Path) -> Result<()> {
    let mut create = Command::new("micromamba");
    create.args(["create", "--quiet", "--yes", "--channel=conda-forge"]);
    run(create.arg("--prefix").arg(folder).arg(package))
}

fn build_std(source: &Path, sysroot: &Path, targets: &[&str], purpose: Purpose) -> Result<()> {
    eprintln!(
        "building the standard library for {}",
        targets.join(" and ")
    );
    let (build, is_linked) = (sysroot.join("build"), purpose == Purpose::Linking);
    run(cargo()
        .arg(if is_linked { "build" } else { "check" })
        .args(["--quiet", "--release", "--features=backtrace,panic-unwind"])
        .args(targets.iter().map(|target| format!("--target={target}")))
        .arg("--manifest-path")
        .arg(source.join("sysroot/Cargo.toml"))
        .arg("--target-dir")
        .arg(&build)
        .env("RUSTC_BOOTSTRAP", "1")
        .env(
            "CARGO_ENCODED_RUSTFLAGS",
            "-Zforce-unstable-if-unmarked\x1f--cap-lints=allow",
        ))?;
    for target in targets {
        let built = build.join(target).join("release/deps");
        // The GNU linker for Windows needs these at the two ends of every program.
        for name in ["rsbegin", "rsend"].iter().filter(|_| is_linked) {
            run(Command::new("rustc")
                .args(["--emit=obj", "--target", target, "--out-dir"])
                .arg(&built)
                .arg(source.join(format!("rtstartup/{name}.rs")))
                .env("RUSTC_BOOTSTRAP", "1"))?;
        }
        // One rename makes the library appear whole, or not at all.
        let place = libraries(sysroot, target);
        fs::create_dir_all(&place)?;
        fs::remove_dir_all(&place)?;
        fs::rename(built, place)?;
    }
    Ok(fs::remove_dir_all(build)?)
}

fn ask_rustc(question: &str) -> Result<String> {
    let output = Command::new("rustc").arg(question).output();
    let output = output.context("cannot start rustc")?;
    ensure!(output.status.success(), "`rustc {question}` failed");
    Ok(String::from_utf8(output.stdout)?.trim_end().to_owned())
}
