//! Writes verdicts as text and as JSON.

use std::fmt::Write as _;
use std::path::Path;

use anstyle::{AnsiColor, Style};
use rpi_ext_check::{Report, Status, Verdict};
use rpi_extensions::printable;
use serde_json::{Map, json};

const STATUSES: [Status; 5] = [
    Status::Passed,
    Status::Warning,
    Status::Failed,
    Status::Crashed,
    Status::Skipped,
];

pub(super) fn describe(verdict: &Verdict) -> String {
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

pub(super) fn summary(report: &Report) -> String {
    let counts = STATUSES
        .into_iter()
        .filter_map(|status| match (report.count(status), status) {
            (0, _) => None,
            (count @ 2.., Status::Warning) => Some(format!("{count} warnings")),
            (count, _) => Some(format!("{count} {status}")),
        });
    format!("\n{}", counts.collect::<Vec<_>>().join(", "))
}

pub(super) fn json(report: &Report, library: &Path) -> String {
    let counts = STATUSES.map(|status| (status.to_string(), report.count(status).into()));
    let report = json!({
        "library": library.to_string_lossy(),
        "ok": report.is_ok(),
        "counts": Map::from_iter(counts),
        "checks": report.verdicts,
    });
    format!("{report:#}")
}
