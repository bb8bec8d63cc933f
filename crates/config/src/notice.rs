//! What the host tells the user about a plugin or a setting.

use std::fmt;

use crate::Grant;

/// A problem, with what the user can do about it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Notice {
    /// The name of the plugin, if it concerns one.
    pub plugin: Option<String>,
    /// The id of the session, if it concerns one.
    pub session: Option<String>,
    /// How bad it is.
    pub severity: Severity,
    /// What has happened, as a whole sentence.
    pub cause: String,
    /// What the user can do. It is meant for whoever runs the host, and may name `rpi-ext`.
    pub remedy: Option<String>,
    /// The grants that the remedy would give a sandboxed plugin.
    pub missing_grants: Vec<Grant>,
    /// The last lines that a crashed plugin printed.
    pub last_output: Vec<String>,
}

/// What a [`Notice`] tells of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Severity {
    /// An isolated plugin printed a line. Only the log gets these.
    Output,
    /// Something was refused, skipped or had no effect.
    Warning,
    /// A plugin did not load.
    Failure,
    /// A running plugin crashed, hung or was killed.
    Alert,
    /// A plugin kept a prompt waiting, though within its limit. Only the log gets these.
    Delay,
}

impl Notice {
    /// A warning that concerns no single plugin.
    pub fn new(cause: impl Into<String>) -> Self {
        Self {
            plugin: None,
            session: None,
            severity: Severity::Warning,
            cause: cause.into(),
            remedy: None,
            missing_grants: Vec::new(),
            last_output: Vec::new(),
        }
    }

    /// A warning that `plugin` did `what`, a sentence without its subject.
    pub fn about(plugin: &str, what: &str) -> Self {
        Self::new(format!("plugin `{plugin}` {what}")).concerning(plugin)
    }

    /// The first line of the cause, with as few words before the verb as a footer has room for.
    pub fn headline(&self) -> String {
        let line = self.cause.lines().next().unwrap_or_default();
        let name = self.plugin.as_deref().unwrap_or_default();
        line.replacen(&Self::about(name, "").cause, &format!("{name} "), 1)
    }

    /// Names the plugin that it concerns, and leaves the text as it is.
    #[must_use]
    pub fn concerning(self, plugin: impl Into<String>) -> Self {
        let plugin = Some(plugin.into());
        Self { plugin, ..self }
    }

    /// Adds what the user can do.
    #[must_use]
    pub fn with_remedy(self, remedy: impl Into<String>) -> Self {
        let remedy = Some(remedy.into());
        Self { remedy, ..self }
    }

    /// Changes how bad it is.
    #[must_use]
    pub fn with_severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        if let Some(remedy) = &self.remedy {
            write!(f, "; {remedy}")?;
        }
        if !self.last_output.is_empty() {
            write!(f, "; its last output:\n  {}", self.last_output.join("\n  "))?;
        }
        Ok(())
    }
}
