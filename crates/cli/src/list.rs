use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use clap::Args;
use rpi_extensions::{LoadReport, PluginSummary, Registration, Sources};
use serde_json::{Value, json};

use crate::session::{PluginFlags, Session};
use crate::terminal;

/// Show each plugin, what it registers, and what failed to load
#[derive(Args)]
pub(crate) struct List {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    plugins: PluginFlags,
}

impl List {
    pub(crate) async fn run(self) -> Result<()> {
        let builder = self.plugins.builder()?;
        let sources = builder.sources();
        let host = Session::load(builder).await?.host;
        let report = host.report();
        if self.json {
            terminal::result(&format!("{:#}", to_json(&report, &sources)));
        } else if report.loaded.is_empty() {
            terminal::progress("no plugin is loaded; install one, or name a library with -e");
        } else {
            let entries: Vec<_> = report
                .loaded
                .iter()
                .map(|p| describe(p, &sources))
                .collect();
            terminal::result(&entries.join("\n\n"));
        }
        host.shutdown().await;
        let failed = report.failed.len();
        ensure!(
            failed == 0,
            "{failed} of {} failed to load",
            failed + report.loaded.len()
        );
        Ok(())
    }
}

fn describe(plugin: &PluginSummary, sources: &Sources) -> String {
    let mut by_kind = BTreeMap::<_, Vec<&str>>::new();
    for Registration { kind, name, .. } in &plugin.registrations {
        by_kind.entry(kind).or_default().push(name);
    }
    let mut lines = vec![
        format!(
            "{} ({}, {:.1?})",
            plugin.name,
            origin(plugin, sources),
            plugin.load_time
        ),
        format!("  file: {}", plugin.path.display()),
    ];
    lines.extend(
        by_kind
            .iter()
            .map(|(kind, names)| format!("  {kind}s: {}", names.join(", "))),
    );
    lines.join("\n")
}

fn origin(plugin: &PluginSummary, sources: &Sources) -> String {
    sources
        .origin_of(&plugin.path)
        .map(|origin| origin.to_string())
        .unwrap_or_default()
}

fn to_json(report: &LoadReport, sources: &Sources) -> Value {
    let named = |all: &[Registration]| -> Value {
        all.iter()
            .map(|r| json!({"kind": r.kind.to_string(), "name": r.name}))
            .collect()
    };
    let plugins = report.loaded.iter().map(|plugin| {
        json!({
            "name": plugin.name,
            "path": plugin.path.to_string_lossy(),
            "origin": origin(plugin, sources),
            "loadMs": plugin.load_time.as_secs_f64() * 1e3,
            "registrations": named(&plugin.registrations),
            "rejections": plugin.rejections,
        })
    });
    let failed = report.failed.iter().map(|failure| {
        json!({
            "path": failure.path.to_string_lossy(),
            "cause": failure.cause.to_string(),
            "remedy": failure.cause.remedy(),
        })
    });
    let clashes = report.clashes.iter().map(|clash| {
        json!({
            "winner": clash.winner.to_string_lossy(),
            "loser": clash.loser.to_string_lossy(),
            "lost": named(&clash.lost),
        })
    });
    json!({
        "plugins": Value::from_iter(plugins),
        "failed": Value::from_iter(failed),
        "clashes": Value::from_iter(clashes),
        "notes": report.notes,
    })
}
