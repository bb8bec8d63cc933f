//! The figures as a Markdown table.

use super::rows::Row;
use super::{Figures, Host};

const COLUMNS: usize = 7;

pub(super) fn render(rows: &[&Row], figures: &Figures) -> String {
    let head = [
        "Work",
        "Published",
        "Isolated",
        "Ratio",
        "In process",
        "Ratio",
        "Floor",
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
    let widths: [usize; COLUMNS] = std::array::from_fn(width);
    lines.insert(1, widths.map(|width| "-".repeat(width)));
    let line = |cells: &[String; COLUMNS]| {
        let padded = cells
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("| {cell:width$} "));
        padded.collect::<String>() + "|\n"
    };
    lines.iter().map(line).collect()
}

fn cells(row: &Row, figures: &Figures) -> [String; COLUMNS] {
    let unit = figures.units.get(row.figure).map_or("", String::as_str);
    let [published, ours, isolated] =
        [Host::Published, Host::Ours, Host::Isolated].map(|host| figures.median(host, row.figure));
    let floor = row
        .floor
        .and_then(|floor| figures.median(Host::Ours, floor));
    let shown = |value: Option<f64>| value.map(|value| show(value, unit)).unwrap_or_default();
    // Above 1 we are ahead of the published host.
    let ratio = |ours: Option<f64>| {
        let ratio = published
            .zip(ours)
            .map(|(published, ours)| published / ours);
        let ratio = ratio.filter(|ratio| ratio.is_finite() && unit != "calls");
        ratio.map(|ratio| digits(ratio) + "×").unwrap_or_default()
    };
    [
        row.name.into(),
        shown(published),
        shown(isolated),
        ratio(isolated),
        shown(ours),
        ratio(ours),
        shown(floor),
    ]
}

fn show(value: f64, unit: &str) -> String {
    let (scale, unit) = match (unit, value) {
        (_, f64::INFINITY) => return "starves".into(),
        ("calls" | "threads", _) => return value.to_string(),
        ("descriptors" | "workers", _) => return digits(value),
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
