//! Loads every enabled plugin in a worker, and reports how that went.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rpi_ext_config::{Choices, OffLimits, SavedSettings, plugin_name};
use rpi_extensions::{
    Discovery, ExtensionHost, Isolation, LoadCause, LoadReport, Notice, Plan, PluginDiagnostics,
    PluginLoadError, PluginSummary, Sources,
};

use super::Finding;

const TOPIC: &str = "plugin";
/// `rpi` waits for every plugin before it starts, and a user notices a wait of this length.
const SLOW_START: Duration = Duration::from_secs(1);

/// What came of the load.
pub(super) struct Loaded {
    pub(super) findings: Vec<Finding>,
    /// The libraries that loaded.
    pub(super) libraries: Vec<PathBuf>,
}

#[derive(Default)]
struct Warnings(Mutex<Vec<Notice>>);

impl PluginDiagnostics for Warnings {
    fn notice(&self, notice: &Notice) {
        self.0.lock().push(notice.clone());
    }

    fn warn(&self, _: &str) {}

    fn unsupported(&self, _: &str) {}
}

/// Leaves out what the `earlier` findings have said already.
pub(super) async fn check(discovery: Discovery, sources: &Sources, earlier: &[Finding]) -> Loaded {
    let (settings, warnings) = (sources.settings(), Arc::new(Warnings::default()));
    // A crash must not end the report, and a check is no event for the log.
    let builder = ExtensionHost::builder()
        .isolate(Isolation::all().on_output(|_, _| {}))
        .log(None);
    let host = builder
        .discover(discovery)
        .diagnostics(warnings.clone())
        .load()
        .await;
    let (report, blocked) = (host.report(), host.plugin_set().tool_block_reason());
    host.shutdown().await;

    let mut findings = Vec::new();
    for plugin in &report.loaded {
        findings.extend(check_loaded(plugin, settings));
    }
    for path in &report.disabled {
        findings.push(Finding::ok(
            TOPIC,
            format!("{} is disabled", plugin_name::of(path)),
        ));
    }
    findings.extend(report.failed.iter().map(|it| check_failed(it, settings)));
    findings.extend(clashes(&report));

    let mut warnings = std::mem::take(&mut *warnings.0.lock());
    let told = Vec::from_iter(
        report
            .notices()
            .into_iter()
            .map(|it| it.cause)
            .chain(blocked.clone()),
    );
    warnings.retain(|it| !told.contains(&it.cause));
    for notice in report.notes.iter().chain(&warnings) {
        let finding = Finding::from_notice(TOPIC, notice);
        if !earlier
            .iter()
            .chain(&findings)
            .any(|it| it.text == finding.text)
        {
            findings.push(finding);
        }
    }
    // A plugin that works only in rpi's process has not loaded here, and blocks nothing there.
    let is_only_here = |failure| plan_for_stdio(failure, settings).is_some();
    if let Some(reason) = blocked.filter(|_| !report.failed.iter().any(is_only_here)) {
        findings.push(Finding::broken(
            "tools",
            reason,
            "do as that says, then /reload in rpi",
        ));
    }
    let libraries = report
        .loaded
        .into_iter()
        .map(|plugin| plugin.path)
        .collect();
    Loaded {
        findings,
        libraries,
    }
}

fn check_loaded(plugin: &PluginSummary, settings: &SavedSettings) -> Vec<Finding> {
    let PluginSummary {
        name, load_time, ..
    } = plugin;
    let plan = plan_under_rpi(&plugin.path, settings).unwrap_or_else(|| plugin.plan.clone());
    let mut findings = vec![Finding::ok(TOPIC, format!("{name} loads, and runs {plan}"))];
    if *load_time >= SLOW_START {
        let text = format!("{name} is slow to start, and delays rpi by {load_time:.1?}");
        let name = plugin_name::quoted(name);
        let remedy = format!("update it, or run `rpi-ext disable {name}` while you do not need it");
        findings.push(Finding::warning(TOPIC, text, remedy));
    }
    findings
}

fn check_failed(failure: &PluginLoadError, settings: &SavedSettings) -> Finding {
    if let Some(plan) = plan_for_stdio(failure, settings) {
        return Finding::ok(TOPIC, format!("{} runs {plan}", plan.name()));
    }
    let text = format!(
        "{} does not load: {}",
        failure.path.display(),
        failure.cause
    );
    Finding::broken(TOPIC, text, failure.remedy())
}

/// This check gives every plugin a worker, which `rpi` may not.
fn plan_under_rpi(library: &Path, settings: &SavedSettings) -> Option<Plan> {
    let config = settings.config_of(library).ok()?;
    Some(Plan::new(
        library,
        &config,
        &Choices::from_env(),
        &OffLimits::default(),
    ))
}

/// How `rpi` runs the plugin, if it has failed only because this check gave it a worker.
fn plan_for_stdio(failure: &PluginLoadError, settings: &SavedSettings) -> Option<Plan> {
    let plan = plan_under_rpi(&failure.path, settings)?.for_stdio_owner();
    plan.filter(|_| failure.cause == LoadCause::OwnsStdio)
}

fn clashes(report: &LoadReport) -> impl Iterator<Item = Finding> {
    report.clashes.iter().map(|clash| {
        let lost = Vec::from_iter(clash.lost.iter().map(ToString::to_string)).join(", ");
        let (winner, loser) = (clash.winner.display(), clash.loser.display());
        let text = format!("{loser} loses {lost} to {winner}, which loads first");
        Finding::warning(
            TOPIC,
            text,
            "disable or remove the one that you do not want",
        )
    })
}
