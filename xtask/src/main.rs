//! `cargo xtask`: the project's development tasks.

mod api;
mod bench;
mod install;
mod suite;

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ffi::OsString;

use anyhow::Result;
use clap::Parser;
use xtask::{SAMPLES, build_plugins, cargo, run, wine};

const DEMO_PROMPT: &str = "call count {\"to\":3}\ncall timer {\"ms\":200}";

/// Development tasks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install `rpi-ext`, and `rpi` built on this host
    Install(install::Options),
    /// Run an agent turn on the sample plugins
    Demo,
    /// Build the test plugins, and print their folder
    Plugins,
    /// Run the tests
    Test {
        /// Build for Windows, and run under Wine
        #[arg(long)]
        windows: bool,
        /// More arguments for `cargo test`, such as a part of a test's name
        #[arg(trailing_var_arg = true)]
        arguments: Vec<OsString>,
    },
    /// Compare the promised names with their snapshot
    Api {
        /// Write the snapshot anew
        #[arg(long)]
        record: bool,
    },
    /// Type-check for macOS, and for Windows with MSVC
    CheckTargets,
    /// Type-check with the oldest Rust that the crates claim to support
    CheckRustVersion,
    /// Build published plugins from the Cargo registry, and run their tests
    Corpus {
        /// Instead, build `rpi` for Windows, and run its tests under Wine
        #[arg(long)]
        windows: bool,
    },
    /// Build the published `rpi` against this checkout, and print where it is
    Rpi,
    /// Run mixed calls, streams and events on both backends, with cancels, reloads and kills
    Soak {
        /// How many in all
        #[arg(default_value_t = 1_000_000)]
        operations: u64,
    },
    /// Run the benchmarks, and print the figures as a table
    Bench(bench::Options),
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Bench(options) => bench::run(&options),
        Task::Install(options) => install::install(&options),
        Task::Demo => demo(),
        Task::Plugins => build_plugins().map(|folder| println!("{}", folder.display())),
        Task::Test { windows, arguments } if windows && cfg!(not(windows)) => {
            wine::test(&arguments)
        }
        Task::Test { arguments, .. } => suite::test(&arguments),
        Task::Soak { operations } => run(cargo()
            .args(["run", "--package", "testing", "--example", "soak"])
            .arg(operations.to_string())),
        Task::Api { record } => api::check(record),
        Task::CheckTargets => xtask::cross::check(),
        Task::CheckRustVersion => xtask::cross::check_rust_version(),
        Task::Corpus { windows: true } => wine::test_rpi(),
        Task::Corpus { windows: false } => xtask::corpus::test(),
        Task::Rpi => xtask::rpi::build().map(|program| println!("{}", program.display())),
    }
}

fn demo() -> Result<()> {
    eprintln!("building the sample plugins");
    let (folder, mut demo) = (build_plugins()?, cargo());
    demo.args([
        "run",
        "--package",
        "rpi-ext-cli",
        "--",
        "run",
        "--local-only",
    ]);
    for sample in SAMPLES {
        let file = format!("{DLL_PREFIX}{}{DLL_SUFFIX}", sample.replace('-', "_"));
        demo.arg("--extension").arg(folder.join(file));
    }
    run(demo.arg(DEMO_PROMPT))
}
