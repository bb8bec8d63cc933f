//! Builds for Windows with MinGW, and runs the tests under Wine.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use crate::cross::{Purpose, flags_for_std};
use crate::{cargo, rpi, run, target_dir};

const TARGET: &str = "x86_64-pc-windows-gnu";
const COMPILER: &str = "x86_64-w64-mingw32-gcc";

/// Rust's standard library needs this function, which Wine has only after version 8.
const RANDOM_BYTES: &str = "char SystemFunction036(void *, int);
int ProcessPrng(void *bytes, int count) { return SystemFunction036(bytes, count); }
";

/// Runs the tests. `arguments` go to `cargo test`.
///
/// # Errors
/// If a tool is missing, or a build or a test fails.
pub fn test(arguments: &[OsString]) -> Result<()> {
    let wine = Wine::prepare()?;
    wine.run_tests(wine.test_command().args(arguments))
}

/// Builds the published `rpi` for Windows on this host, and runs its tests.
///
/// # Errors
/// As for [`test()`].
pub fn test_rpi() -> Result<()> {
    let wine = Wine::prepare()?;
    let program = rpi::build_with(wine.for_windows(&mut rpi::patched_cargo("build")?))?;
    let mut test = wine.test_command();
    test.args(["--", "--ignored", "corpus"]);
    wine.run_tests(test.env("RPI_EXT_TEST_RPI", program))
}

/// A Windows installation in the target folder. Dropping this ends the programs that run in it.
struct Wine {
    prefix: PathBuf,
    rustflags: String,
}

impl Wine {
    fn prepare() -> Result<Self> {
        let is_missing = |tool: &&str| Command::new(tool).arg("--version").output().is_err();
        let missing = Vec::from_iter(
            ["wine", "wineserver", COMPILER]
                .into_iter()
                .filter(is_missing),
        );
        ensure!(
            missing.is_empty(),
            "cannot find {}; install Wine and MinGW, which on Debian is\n  \
             apt-get install --no-install-recommends wine wine64 gcc-mingw-w64-x86-64-win32",
            missing.join(", ")
        );
        let mut flags = flags_for_std(&[TARGET], Purpose::Linking)?;
        flags.push("--cfg=wine".into());
        Ok(Self {
            prefix: target_dir("wine"),
            rustflags: flags.join("\x1f"),
        })
    }

    /// Makes a Cargo subcommand build for Windows, and run what it builds under Wine.
    fn for_windows<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        self.inside(command)
            .args(["--target", TARGET])
            .env("CARGO_ENCODED_RUSTFLAGS", &self.rustflags)
            .env("CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER", runner())
    }

    fn inside<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command
            .env("WINEPREFIX", &self.prefix)
            .env("WINEDEBUG", "-all")
            // These would offer downloads, open a debugger at each crash, or write to the user's home.
            .env(
                "WINEDLLOVERRIDES",
                "mscoree,mshtml,winedbg.exe,winemenubuilder.exe=",
            )
            .env("LC_ALL", "C.UTF-8")
    }

    /// Leaves out the examples in the docs, which need flags of their own and differ on no system.
    fn test_command(&self) -> Command {
        let mut test = cargo();
        self.for_windows(test.arg("test")).args([
            "--workspace",
            "--locked",
            "--tests",
            "--no-fail-fast",
        ]);
        test
    }

    /// Cargo cannot be run from inside Wine, so the plugins are built first. Both commands choose
    /// the whole workspace, which gives them the same features and builds nothing twice.
    fn run_tests(&self, test: &mut Command) -> Result<()> {
        run(self.for_windows(cargo().arg("build")).args([
            "--workspace",
            "--locked",
            "--lib",
            "--tests",
            "--examples",
        ]))?;
        self.boot()?;
        run(test.env("RPI_EXT_TEST_PLUGINS", target_dir(TARGET).join("debug")))
    }

    fn boot(&self) -> Result<()> {
        fs::create_dir_all(&self.prefix)?;
        // Otherwise the first test would start Wine's services, which then hold its output open.
        let _ = self.quiet("wineserver").arg("--persistent=600").status();
        run(self.quiet("wine").args(["wineboot", "--init"]))?;
        let library = self
            .prefix
            .join("drive_c/windows/system32/bcryptprimitives.dll");
        if !library.exists() {
            let source = self.prefix.join("random.c");
            fs::write(&source, RANDOM_BYTES)?;
            run(Command::new(COMPILER)
                .args(["-shared", "-o"])
                .args([library, source]))?;
        }
        Ok(())
    }

    fn quiet(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        self.inside(&mut command)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command
    }
}

/// Debian's Wine fails to start a process whose randomly placed heap covers an address that Windows
/// programs need. So addresses are not randomised, unless the system forbids that, as containers do.
fn runner() -> &'static str {
    match Command::new("setarch").args(["-R", "true"]).output() {
        Ok(output) if output.status.success() => "setarch -R wine",
        _ => "wine",
    }
}

impl Drop for Wine {
    fn drop(&mut self) {
        let _ = self.quiet("wineserver").arg("--kill").status();
    }
}
