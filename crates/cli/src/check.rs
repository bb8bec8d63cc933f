//! `rpi-ext check`: builds or finds a library, has it checked, and prints the verdicts.

use std::fmt::Write as _;
use std::path::PathBuf;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use anyhow::{Result, ensure};
use clap::Args;
use rpi_ext_check::{Checker, Exercise, Report, Status, Verdict};
use rpi_ext_packages::Cargo;
use rpi_extensions::printable;
use serde_json::{Map, json};

use crate::names::Names;
use crate::terminal;

const EXAMPLES: &str = "\
Examples:
  rpi-ext check
  rpi-ext check target/release/libgreeter.so --json
  rpi-ext check --call hello '{\"name\":\"Ada\"}' --call /greet ''
  rpi-ext check --event SessionStart --prompt sample/parrot Hello

Several checks run each call, event and prompt, with its side effects.";

const STATUSES: [Status; 5] = [
    Status::Passed,
    Status::Warning,
    Status::Failed,
    Status::Crashed,
    Status::Skipped,
];

/// Check that a plugin keeps the rules; exits with 1 if it does not
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Check {
    /// A built library, a crate to build, or a plugin by any name that `list` shows
    #[arg(value_name = "FILE|DIR|NAME", default_value = ".")]
    path: PathBuf,
    /// Check a plugin that has a sandbox, although the checks run it without
    #[arg(long)]
    no_sandbox: bool,
    /// The plugin to build, in a workspace of several
    #[arg(short, long, value_name = "P")]
    package: Option<String>,
    /// Build with the release profile
    #[arg(long)]
    release: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Also run this tool, or this command with its slash and text
    #[arg(long, num_args = 2, value_names = ["TOOL", "JSON"], allow_hyphen_values = true)]
    call: Vec<String>,
    /// Also run the handlers of this event, such as SessionStart
    #[arg(long, value_name = "TAG[=JSON]")]
    event: Vec<String>,
    /// Also send this message to a provider of the plugin
    #[arg(long, num_args = 2, value_names = ["PROVIDER[/MODEL]", "TEXT"], allow_hyphen_values = true)]
    prompt: Vec<String>,
    /// Run only these checks, and those that see the plugin load
    #[arg(long, value_name = "CHECKS", value_delimiter = ',')]
    only: Vec<rpi_ext_check::Check>,
    /// Leave these checks out
    #[arg(long, value_name = "CHECKS", value_delimiter = ',')]
    skip: Vec<rpi_ext_check::Check>,
    /// The time limit of each check
    #[arg(long, value_name = "SECONDS", default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=86_400))]
    timeout: u64,
}

impl Check {
    pub(crate) fn run(self) -> Result<()> {
        let exercises = self
            .exercises()
            .unwrap_or_else(|error| crate::usage_error("check", &error.into()));
        let library = self.library()?;
        let checker = Checker::new(&library).time_limit(Duration::from_secs(self.timeout));
        let checker = exercises.into_iter().fold(checker, Checker::exercise);
        let checker = self.only.iter().copied().fold(checker, Checker::only);
        let checker = self.skip.iter().copied().fold(checker, Checker::skip);

        terminal::progress(&format!("checking {}", library.display()));
        let report = checker.run(|verdict| {
            if !self.json {
                terminal::write_styled_result(&describe(verdict));
            }
        })?;
        terminal::result(&if self.json {
            let counts = STATUSES.map(|status| (status.to_string(), report.count(status).into()));
            let report = json!({
                "library": library.to_string_lossy(),
                "ok": report.is_ok(),
                "counts": Map::from_iter(counts),
                "checks": report.verdicts,
            });
            format!("{report:#}")
        } else {
            summary(&report)
        });
        ensure!(report.is_ok(), "{} did not pass", library.display());
        Ok(())
    }

    fn exercises(&self) -> Result<Vec<Exercise>, rpi_ext_check::Error> {
        let events = self.event.iter().map(|event| match event.split_once('=') {
            Some((name, content)) => Exercise::event(name, Some(content)),
            None => Exercise::event(event, None),
        });
        let calls = self
            .call
            .chunks(2)
            .map(|call| Exercise::call(&call[0], &call[1]));
        let prompts = self
            .prompt
            .chunks(2)
            .map(|prompt| Ok(Exercise::prompt(&prompt[0], &prompt[1])));
        events.chain(calls).chain(prompts).collect()
    }

    fn library(&self) -> Result<PathBuf> {
        if !self.path.is_dir() && !self.path.ends_with("Cargo.toml") {
            return self.built_library();
        }
        let cargo = Cargo::new().release(self.release).show_output(true);
        Ok(cargo.build(&cargo.locate(&self.path, self.package.as_deref())?)?)
    }

    /// The named file or plugin. One that the user has put in a sandbox is refused.
    fn built_library(&self) -> Result<PathBuf> {
        let Ok(names) = Names::from_env() else {
            return Ok(self.path.clone());
        };
        let mut known = names.libraries(&self.path.to_string_lossy())?.into_iter();
        // A file of that name in the working directory is meant before any installed plugin.
        let is_meant = |it: &PathBuf| {
            !self.path.exists() || same_file::is_same_file(it, &self.path).unwrap_or(false)
        };
        let Some(library) = known.find(is_meant) else {
            return Ok(self.path.clone());
        };
        ensure!(
            self.no_sandbox
                || names
                    .sources()
                    .settings()
                    .config_of(&library)?
                    .sandbox
                    .is_none(),
            "{} is sandboxed, and the checks would run it with your rights; if you trust it, pass --no-sandbox",
            library.display()
        );
        Ok(library)
    }
}

fn describe(verdict: &Verdict) -> String {
    let Verdict {
        check,
        status,
        note,
        ..
    } = verdict;
    let style = match status {
        Status::Passed => AnsiColor::Green.on_default(),
        Status::Skipped => Style::new().dimmed(),
        Status::Warning => AnsiColor::Yellow.on_default().bold(),
        _ => AnsiColor::Red.on_default().bold(),
    };
    let headline = verdict
        .subject
        .iter()
        .chain([note])
        .filter(|part| !part.is_empty());
    let headline = headline
        .map(|part| one_line(part))
        .collect::<Vec<_>>()
        .join(": ");
    let mut text = format!("{style}{status:8}{style:#} {check:13} {headline}")
        .trim_end()
        .to_owned();
    text.push('\n');
    let mut detail =
        |label: &str, line: &str| _ = writeln!(text, "{:9}{label}{}", "", one_line(line));
    let mut findings = verdict.findings.iter().peekable();
    while let Some(finding) = findings.next() {
        detail("- ", &finding.problem);
        if findings
            .peek()
            .is_none_or(|next| next.remedy != finding.remedy)
        {
            detail("  remedy: ", &finding.remedy);
        }
    }
    if !verdict.findings.is_empty() {
        verdict.output.lines().for_each(|line| detail("| ", line));
    }
    text
}

/// A plugin's text must not pass for a line of the report.
fn one_line(text: &str) -> String {
    printable(text).replace('\n', "\\n")
}

fn summary(report: &Report) -> String {
    let counts = STATUSES
        .into_iter()
        .filter_map(|status| match (report.count(status), status) {
            (0, _) => None,
            (count @ 2.., Status::Warning) => Some(format!("{count} warnings")),
            (count, _) => Some(format!("{count} {status}")),
        });
    format!("\n{}", counts.collect::<Vec<_>>().join(", "))
}
