//! `rpi-ext doctor`: checks the whole set-up, and gives a remedy for each finding.

mod history;
mod plugins;
mod programs;

use std::fmt::Write as _;

use anstyle::AnsiColor;
use anyhow::{Result, ensure};
use clap::Args;
use rpi_ext_packages::Store;
use rpi_extensions::{Discovery, Loader, Notice, PluginLog, Sources, printable};
use serde_json::{Value, json};

use crate::{signals, terminal};

const EXAMPLES: &str = "\
Examples:
  rpi-ext doctor
  rpi-ext doctor --approve --json";

/// Check rpi, the settings, the plugins and the store; exits with 1 if something is broken
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Doctor {
    /// Trust this project's plugins, and check them too
    #[arg(short, long)]
    approve: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// One line of the report.
struct Finding {
    severity: Severity,
    /// The part of the set-up that it is about.
    topic: &'static str,
    text: String,
    /// Every finding but a sound one has a remedy.
    remedy: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Severity {
    Ok,
    Warning,
    Broken,
}

impl Finding {
    fn ok(topic: &'static str, text: String) -> Self {
        let (severity, remedy) = (Severity::Ok, None);
        Self {
            severity,
            topic,
            text,
            remedy,
        }
    }

    fn problem(
        is_broken: bool,
        topic: &'static str,
        text: String,
        remedy: impl Into<String>,
    ) -> Self {
        let severity = if is_broken {
            Severity::Broken
        } else {
            Severity::Warning
        };
        let remedy = Some(remedy.into());
        Self {
            severity,
            topic,
            text,
            remedy,
        }
    }

    fn broken(topic: &'static str, text: String, remedy: impl Into<String>) -> Self {
        Self::problem(true, topic, text, remedy)
    }

    fn warning(topic: &'static str, text: String, remedy: impl Into<String>) -> Self {
        Self::problem(false, topic, text, remedy)
    }

    fn from_notice(topic: &'static str, notice: &Notice) -> Self {
        let remedy = notice.remedy.as_deref();
        let remedy = remedy.unwrap_or("change its settings, update it, or tell its author");
        Self::warning(topic, notice.cause.clone(), remedy)
    }

    fn label(&self) -> &'static str {
        match self.severity {
            Severity::Ok => "ok",
            Severity::Warning => "warning",
            Severity::Broken => "broken",
        }
    }

    fn describe(&self) -> String {
        let style = match self.severity {
            Severity::Ok => AnsiColor::Green.on_default(),
            Severity::Warning => AnsiColor::Yellow.on_default().bold(),
            Severity::Broken => AnsiColor::Red.on_default().bold(),
        };
        // Indenting keeps a plugin's text from passing for a finding.
        let indent = format!("\n{:17}", "");
        let indented = |text: &str| printable(text).replace('\n', &indent);
        let (label, topic) = (self.label(), self.topic);
        let mut lines = format!(
            "{style}{label:7}{style:#} {topic:8} {}",
            indented(&self.text)
        );
        if let Some(remedy) = &self.remedy {
            let _ = write!(lines, "{indent}remedy: {}", indented(remedy));
        }
        lines + "\n"
    }

    fn to_json(&self) -> Value {
        json!({"status": self.label(), "topic": self.topic, "text": self.text, "remedy": self.remedy})
    }
}

impl Doctor {
    pub(crate) async fn run(self) -> Result<()> {
        let mut discovery = Discovery::from_env()?;
        if self.approve {
            discovery = discovery.approve(true);
        }
        let (sources, agent_dir) = (discovery.sources(), discovery.agent_dir());
        let (libraries, settings) = (Loader::scan(&sources).0, sources.settings());
        let mut findings = programs::check(settings.path().exists());
        findings.push(sandbox());
        findings.extend(check_settings(&sources, &libraries));
        findings.extend(check_store(&Store::new(agent_dir)));
        let loading = plugins::check(discovery.clone(), &sources, &findings);
        let loaded = signals::unless_stopped_for_long(loading).await?;
        let log = PluginLog::for_agent_dir(agent_dir);
        findings.extend(loaded.findings);
        findings.extend(history::check(&log, &loaded.libraries, settings.path()));

        let count = |severity| findings.iter().filter(|it| it.severity == severity).count();
        let (broken, warnings) = (count(Severity::Broken), count(Severity::Warning));
        if self.json {
            let findings = Value::from_iter(findings.iter().map(Finding::to_json));
            terminal::result(&format!(
                "{:#}",
                json!({"ok": broken == 0, "findings": findings})
            ));
        } else {
            terminal::write_styled_result(&String::from_iter(
                findings.iter().map(Finding::describe),
            ));
            terminal::result(&format!("\nbroken: {broken}, warnings: {warnings}"));
        }
        ensure!(
            broken == 0,
            "the set-up is not sound; each finding has its remedy"
        );
        Ok(())
    }
}

/// A system without the sandbox is sound. A plugin that needs it fails to load, and that is broken.
fn sandbox() -> Finding {
    match rpi_ext_process::try_sandbox() {
        Ok(None) => Finding::ok(
            "sandbox",
            "this kernel can confine plugins, with Landlock and seccomp".into(),
        ),
        Ok(Some(lack)) => Finding::warning(
            "sandbox",
            format!("plugins are confined here, but {lack}"),
            "grant whole folders that exist, and `net` in place of `net:HOST`",
        ),
        Err(lack) => Finding::warning(
            "sandbox",
            format!("plugins cannot be confined here: {lack}"),
            "install only plugins that you trust, or use such a kernel",
        ),
    }
}

fn check_settings(sources: &Sources, libraries: &[std::path::PathBuf]) -> Vec<Finding> {
    let settings = sources.settings();
    let remedy = "correct that line; until then, the plugins that it may concern do not load";
    let mistake = |error: &rpi_ext_config::SettingsError| {
        Finding::broken("settings", error.to_string(), remedy)
    };
    let unmatched = settings.unmatched(libraries);
    let unmatched = unmatched
        .iter()
        .map(|it| Finding::from_notice("settings", it));
    let mut findings: Vec<_> = settings.mistakes().map(mistake).chain(unmatched).collect();
    if findings.is_empty() {
        let state = if settings.path().exists() {
            "has no mistake"
        } else {
            "does not exist, so the defaults apply"
        };
        findings.push(Finding::ok(
            "settings",
            format!("{} {state}", settings.path().display()),
        ));
    }
    findings
}

fn check_store(store: &Store) -> Vec<Finding> {
    let audit = store.audit().into_iter();
    let mut findings: Vec<_> = audit
        .map(|it| Finding::problem(it.is_broken, "store", it.problem, it.remedy))
        .collect();
    if findings.is_empty() {
        let text = format!(
            "the records agree with the files in {}",
            store.libraries().display()
        );
        findings.push(Finding::ok("store", text));
    }
    findings
}
