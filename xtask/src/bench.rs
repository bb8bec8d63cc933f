//! `cargo xtask bench`: builds the benchmarks, runs them on each host in turn, and prints a table.

mod build;
mod rows;
mod table;

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use rows::{ROWS, Row};

/// The groups of benchmarks that are behind the feature `ours`.
const ONLY_OURS: [&str; 2] = ["sandbox/", "session/"];

/// What to measure.
#[derive(clap::Args)]
pub(crate) struct Options {
    /// Run only the rows whose name or benchmark contains this
    #[arg(default_value = "", hide_default_value = true)]
    filter: String,
    /// Run the published host too
    #[arg(long)]
    compare: bool,
    /// How often the hosts take turns; each figure is the median
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Host {
    Published,
    Ours,
    Isolated,
}

/// What the benchmarks run. The optional parts are built only for the rows that need them.
struct Inputs {
    plugin: PathBuf,
    real_plugins: Option<OsString>,
    rpi: Option<PathBuf>,
    published_rpi: Option<PathBuf>,
}

#[derive(Default)]
struct Figures {
    values: HashMap<(Host, String), Vec<f64>>,
    units: HashMap<String, String>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let filter = options.filter.to_lowercase();
    let is_chosen =
        |row: &&Row| row.name.to_lowercase().contains(&filter) || row.figure.contains(&filter);
    let rows: Vec<_> = ROWS.iter().filter(is_chosen).collect();
    ensure!(
        !rows.is_empty(),
        "no row matches `{filter}`; try rpi, tool, emit, stream, load, idle, session or sandbox"
    );

    let has = |group| rows.iter().any(|row| row.figure.starts_with(group));
    let rpi = |is_published_host| xtask::rpi::build_release(is_published_host);
    let inputs = Inputs {
        plugin: build::plugin()?,
        real_plugins: (has("session/") || has("rpi/") || has("sandbox/lens"))
            .then(build::real_plugins)
            .transpose()?,
        published_rpi: (has("rpi/") && options.compare)
            .then(|| rpi(true))
            .transpose()?,
        rpi: has("rpi/").then(|| rpi(false)).transpose()?,
    };
    let ours = build::ours()?;
    let in_full = (ONLY_OURS.into_iter().any(has))
        .then(build::ours_in_full)
        .transpose()?;
    let published = options.compare.then(build::published).transpose()?;
    // Sorted by benchmark, so that the figures that are compared are taken close together.
    let runs: BTreeSet<_> = rows.iter().flat_map(|row| row.runs()).collect();
    let mut figures = Figures::default();
    for round in 1..=options.rounds {
        eprintln!("round {round} of {}", options.rounds);
        for &(benchmark, host) in &runs {
            let program = match host {
                Host::Published => published.as_ref(),
                _ if ONLY_OURS.iter().any(|it| benchmark.starts_with(it)) => in_full.as_ref(),
                Host::Ours | Host::Isolated => Some(&ours),
            };
            if let Some(program) = program {
                figures.read(host, &measure(program, &inputs, benchmark, host)?)?;
            }
        }
    }
    print!("{}", table::render(&rows, &figures));
    Ok(())
}

fn measure(program: &Path, inputs: &Inputs, benchmark: &str, host: Host) -> Result<String> {
    // The user's settings must not change a figure, nor a plugin the user's files.
    let home = build::folder().join("home");
    fs::create_dir_all(&home)?;
    let real_home = std::env::home_dir().unwrap_or_default();
    let toolchain = [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")].map(|(name, usual)| {
        (
            name,
            std::env::var_os(name).unwrap_or_else(|| real_home.join(usual).into()),
        )
    });
    let rpi = match host {
        Host::Published => &inputs.published_rpi,
        Host::Ours | Host::Isolated => &inputs.rpi,
    };
    let output = Command::new(program)
        .args([benchmark, "--exact", "--bench", "--output-format=bencher"])
        .current_dir(&home)
        .envs(toolchain)
        .env("HOME", &home)
        .env("RPI_CODING_AGENT_DIR", home.join(".rpi/agent"))
        .env("RPI_OFFLINE", "1")
        .env("BENCH_PLUGIN", &inputs.plugin)
        .envs(
            inputs
                .real_plugins
                .iter()
                .map(|list| ("BENCH_REAL_PLUGINS", list)),
        )
        .envs(rpi.iter().map(|program| ("BENCH_RPI", program)))
        .env(
            "BENCH_HANDLERS",
            (benchmark.strip_prefix("emit/heard_"))
                .and_then(|rest| rest.rsplit('_').next())
                .unwrap_or("1"),
        )
        // On the file system where the floor of loading makes its copies.
        .env("TMPDIR", build::folder())
        .env("RPI_EXT_COPY_DIR", build::folder().join("copies"))
        .env(
            "CRITERION_HOME",
            build::folder().join(format!("criterion/{host:?}")),
        )
        .env(
            "RPI_EXT_ISOLATE",
            if host == Host::Isolated {
                "all"
            } else {
                "none"
            },
        )
        // Cargo sets this for us, and each start of a program would search its folders.
        .env_remove("LD_LIBRARY_PATH")
        .env_remove("RPI_EXT_WORKER")
        .env_remove("RPI_EVENT_LOG")
        .output()
        .with_context(|| format!("cannot start {}", program.display()))?;
    let printed = String::from_utf8_lossy(&output.stdout);
    ensure!(
        output.status.success() && printed.contains("bench:"),
        "{benchmark} failed on the host {host:?} ({}):\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(printed.into_owned())
}

impl Figures {
    /// Reads lines such as `test tool/wake ... bench:  1,234 ns/iter (+/- 56)`.
    fn read(&mut self, host: Host, printed: &str) -> Result<()> {
        for line in printed.lines() {
            let words: Vec<_> = line.split_whitespace().collect();
            if let ["test", name, "...", "bench:", value, unit, ..] = words[..] {
                let value = value.replace(',', "").parse().context(line.to_owned())?;
                self.values
                    .entry((host, name.into()))
                    .or_default()
                    .push(value);
                self.units
                    .insert(name.into(), unit.trim_end_matches("/iter").into());
            }
        }
        Ok(())
    }

    fn median(&self, host: Host, figure: &str) -> Option<f64> {
        let mut values = self.values.get(&(host, figure.to_owned()))?.clone();
        values.sort_by(f64::total_cmp);
        Some(values[values.len() / 2])
    }
}
