//! The figures as a Markdown table, with each target and whether it is reached.

use super::rows::{Row, Target};
use super::{Figures, Host};

/// How much slower than linear still counts as linear.
const NOISE: f64 = 1.2;

pub(super) fn render(rows: &[&Row], figures: &Figures) -> String {
    let head = [
        "Work",
        "Published",
        "Ours",
        "Ratio",
        "Floor",
        "Target",
        "Isolated",
        "Its target",
    ];
    let mut lines = vec![head.map(String::from)];
    lines.extend(rows.iter().map(|row| cells(row, figures)));
    let width = |column: usize| {
        lines
            .iter()
            .map(|l| l[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: [usize; 8] = std::array::from_fn(width);
    lines.insert(1, widths.map(|width| "-".repeat(width)));
    let line = |cells: &[String; 8]| {
        let padded = cells
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("| {cell:width$} "));
        padded.collect::<String>() + "|\n"
    };
    lines.iter().map(line).collect()
}

fn cells(row: &Row, figures: &Figures) -> [String; 8] {
    let unit = figures.units.get(row.figure).map_or("", String::as_str);
    let [published, ours, isolated] =
        [Host::Published, Host::Ours, Host::Isolated].map(|host| figures.median(host, row.figure));
    let floor = row
        .floor
        .and_then(|floor| figures.median(Host::Ours, floor));
    let shown = |value: Option<f64>| value.map(|value| show(value, unit)).unwrap_or_default();
    let ratio = published
        .zip(ours)
        .map(|(published, ours)| published / ours);
    let ratio = ratio.filter(|ratio| ratio.is_finite() && unit != "calls");

    let verdict = |target: &Target, value: Option<f64>| {
        let is_within = |factor: f64, other: Option<f64>| Some(value? <= factor * other?);
        let (goal, is_reached) = match *target {
            Target::Faster(1.0) => ("no slower".into(), is_within(1.0, published)),
            Target::Faster(times) => (format!("{times}×"), is_within(1.0 / times, published)),
            Target::AtMost(most) => (format!("≤ {}", show(most, unit)), value.map(|v| v <= most)),
            Target::AtLeast(least) => ("all".into(), value.map(|v| v >= least)),
            Target::NearFloor(times) => (format!("≤ {times}× floor"), is_within(times, floor)),
            Target::NearInProcess(times) => (format!("≤ {times}× ours"), is_within(times, ours)),
            Target::TenTimes(shorter) => {
                let shorter = figures.median(Host::Ours, shorter);
                let growth = value
                    .zip(shorter)
                    .map_or(f64::NAN, |(long, short)| long / short);
                (
                    format!("linear ({growth:.1}×)"),
                    is_within(10.0 * NOISE, shorter),
                )
            }
        };
        match is_reached {
            Some(true) => format!("{goal}: yes"),
            Some(false) => format!("{goal}: **no**"),
            None => format!("{goal}: not compared"),
        }
    };
    let verdicts = |targets: &[Target], value| {
        Vec::from_iter(targets.iter().map(|target| verdict(target, value))).join("; ")
    };
    [
        row.name.into(),
        shown(published),
        shown(ours),
        ratio.map(|ratio| digits(ratio) + "×").unwrap_or_default(),
        shown(floor),
        verdicts(row.in_process, ours),
        shown(isolated),
        verdicts(row.isolated, isolated),
    ]
}

fn show(value: f64, unit: &str) -> String {
    let (scale, unit) = match (unit, value) {
        (_, f64::INFINITY) => return "starves".into(),
        ("calls" | "threads", _) => return value.to_string(),
        ("cores", _) => return format!("{value:.3} cores"),
        ("ns", 1e6..) => (1e6, "ms"),
        ("ns", 1e3..) => (1e3, "µs"),
        ("bytes", 1e6..) => (1e6, "MB"),
        ("bytes", _) => (1024.0, "KiB"),
        _ => (1.0, unit),
    };
    format!("{} {unit}", digits(value / scale))
}

fn digits(value: f64) -> String {
    match value {
        100.0.. => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}
