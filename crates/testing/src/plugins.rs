//! Builds the test plugins once, and finds their libraries.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

/// This runs the command, because `cargo package` refuses a library that depends on an unpublished one.
static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    // Under Wine and in a scratch home there is no Cargo, so the parent has built them.
    if let Some(folder) = std::env::var_os("RPI_EXT_TEST_PLUGINS") {
        return std::path::absolute(folder).unwrap();
    }
    let built = Command::new(env!("CARGO"))
        .args(["xtask", "plugins"])
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    assert!(built.status.success(), "the test plugins do not build");
    String::from_utf8(built.stdout).unwrap().trim_end().into()
});

/// The library of a package in `test-plugins/`, which the first call builds.
pub fn plugin(package: &str) -> PathBuf {
    let stem = package.replace('-', "_");
    FOLDER.join(format!("{DLL_PREFIX}{stem}{DLL_SUFFIX}"))
}

/// One of the libraries in `test-plugins/dlls`.
#[cfg(windows)]
pub fn dll(name: &str) -> PathBuf {
    FOLDER.join("examples").join(format!("{name}.dll"))
}
