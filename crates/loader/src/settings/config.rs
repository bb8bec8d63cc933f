//! The settings of one plugin, and how they reach its backend.

use std::collections::BTreeMap;
use std::time::Duration;

use rpi_ext_config::Sandbox;
use rpi_ext_registry::{Limits, LoadOptions};

use super::table::{Limit, Table};

/// What the saved settings say of one plugin.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PluginConfig {
    /// Whether it loads at all.
    pub enabled: bool,
    /// Whether tools are blocked while it is not running.
    pub required: bool,
    /// Whether it gets a process of its own. `None` leaves that to the host.
    pub isolate: Option<bool>,
    /// Its confinement. A sandboxed plugin is always isolated.
    pub sandbox: Option<Sandbox>,
    is_isolated_by_default: bool,
    limits: BTreeMap<Limit, Duration>,
    ineffective: Vec<&'static str>,
}

impl PluginConfig {
    pub(super) fn new(default: &Table, own: &Table) -> Self {
        let sandbox = (own.sandbox.or(default.sandbox) == Some(true)).then(|| {
            let grants = own.allow.as_ref().or(default.allow.as_ref());
            let sandbox: Sandbox = grants.into_iter().flatten().cloned().collect();
            let memory = own.memory.or(default.memory);
            memory.into_iter().fold(sandbox, Sandbox::memory)
        });
        // A user who writes `sandbox = false` has chosen to keep the grants for later.
        let is_forgotten = sandbox.is_none() && own.sandbox.is_none();
        let has_grants = own
            .allow
            .as_ref()
            .or(default.allow.as_ref())
            .is_some_and(|grants| !grants.is_empty());
        let ineffective = [
            (
                is_forgotten && has_grants,
                "`allow` has no effect without `sandbox = true`; run `rpi-ext set NAME sandbox true`",
            ),
            (
                is_forgotten && own.memory.or(default.memory).is_some(),
                "`memory` has no effect without `sandbox = true`; run `rpi-ext set NAME sandbox true`",
            ),
            (
                sandbox.is_some() && own.isolate == Some(false),
                "`isolate = false` has no effect while `sandbox = true`; run `rpi-ext unset NAME isolate`",
            ),
        ];
        let enabled = own.enabled.or(default.enabled).unwrap_or(true);
        Self {
            enabled,
            required: own
                .required
                .unwrap_or(enabled && default.required == Some(true)),
            isolate: own.isolate.or(default.isolate),
            is_isolated_by_default: own.isolate.is_none() && default.isolate == Some(true),
            limits: default
                .limits
                .iter()
                .chain(&own.limits)
                .map(|(k, v)| (*k, *v))
                .collect(),
            ineffective: ineffective
                .into_iter()
                .filter_map(|(holds, text)| holds.then_some(text))
                .collect(),
            sandbox,
        }
    }

    /// Whether only `[default]` isolates it. It then runs in process if it owns stdio.
    pub fn is_isolated_by_default(&self) -> bool {
        self.is_isolated_by_default
    }

    /// A sentence for each of its settings that has no effect, with the remedy after a semicolon.
    /// `NAME` stands for the plugin's name.
    pub fn ineffective(&self) -> &[&'static str] {
        &self.ineffective
    }

    /// Adds these settings to `options`. Limits that the caller has chosen stay, and a sandbox
    /// that it has chosen is never loosened.
    pub(crate) fn apply(&self, options: &mut LoadOptions) {
        let is_chosen = options.limits.is_some()
            || options.handler_limit != LoadOptions::default().handler_limit;
        let (mut limits, worker): (Limits, _) = (options.effective_limits(), &mut options.worker);
        for (limit, &time) in &self.limits {
            match limit {
                Limit::Handler => limits.handler = time,
                Limit::Renderer => limits.renderer = time,
                Limit::Command => limits.command = time,
                Limit::Approval => limits.approval = time,
                Limit::BeforeTuiStart => limits.before_tui_start = time,
                Limit::SessionShutdown => limits.session_shutdown = time,
                Limit::CancelledTool => limits.cancelled_tool = time,
                Limit::Registration => worker.registration_limit = Some(time),
                Limit::CancelGrace => worker.cancel_grace = Some(time),
                Limit::ShutdownGrace => worker.shutdown_grace = Some(time),
            }
        }
        worker.isolate = self.isolate;
        worker.except_stdio_owner = self.is_isolated_by_default;
        if !is_chosen {
            options.limits = Some(limits);
        }
        if let Some(sandbox) = &self.sandbox {
            options.confine(sandbox);
        }
    }
}
