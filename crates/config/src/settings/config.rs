//! The settings of one plugin.

use std::collections::BTreeMap;
use std::time::Duration;

use super::table::{Table, Variables};
use crate::{Limit, Notice, Sandbox, plugin_name};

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
    /// The variables that its worker alone gets.
    pub variables: Variables,
    /// Its own table isolates it, which holds even if it owns standard input and output.
    pub(crate) insists_on_worker: bool,
    pub(crate) limits: BTreeMap<Limit, Duration>,
    /// It is a project's library, and the table of the user's plugin of that name loosens something.
    pub(super) misses_namesakes_settings: bool,
    idle_keys: Vec<IdleKey>,
}

/// A key that does nothing, given the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum IdleKey {
    NeedsSandbox(&'static str),
    Isolate,
}

impl Default for PluginConfig {
    fn default() -> Self {
        Self::new(&Table::default(), &Table::default())
    }
}

impl PluginConfig {
    pub(super) fn new(default: &Table, own: &Table) -> Self {
        let grants = own.allow.as_ref().or(default.allow.as_ref());
        let memory = own.memory.or(default.memory);
        let sandbox = (own.sandbox.or(default.sandbox) == Some(true)).then(|| {
            let sandbox: Sandbox = grants.into_iter().flatten().cloned().collect();
            memory.into_iter().fold(sandbox, Sandbox::memory)
        });
        // A user who writes `sandbox = false` has chosen to keep the grants for later.
        let is_forgotten = sandbox.is_none() && own.sandbox.is_none();
        let idle_keys = [
            (is_forgotten && grants.is_some_and(|it| !it.is_empty()))
                .then_some(IdleKey::NeedsSandbox("allow")),
            (is_forgotten && memory.is_some()).then_some(IdleKey::NeedsSandbox("memory")),
            (sandbox.is_some() && own.isolate == Some(false)).then_some(IdleKey::Isolate),
        ];
        let enabled = own.enabled.or(default.enabled).unwrap_or(true);
        let limits = default.limits.iter().chain(&own.limits);
        Self {
            enabled,
            required: own
                .required
                .unwrap_or(enabled && default.required == Some(true)),
            isolate: own.isolate.or(default.isolate),
            sandbox,
            variables: default.env.with(&own.env),
            insists_on_worker: own.isolate == Some(true),
            limits: limits.map(|(limit, time)| (*limit, *time)).collect(),
            misses_namesakes_settings: false,
            idle_keys: idle_keys.into_iter().flatten().collect(),
        }
    }

    /// A warning for each of these settings that does nothing for the plugin `name`.
    pub fn ineffective(&self, name: &str) -> Vec<Notice> {
        let word = plugin_name::quoted(name);
        let describe = |key: &IdleKey| {
            let (why, command) = match key {
                IdleKey::NeedsSandbox(key) => (
                    format!("`{key}` has no effect without `sandbox = true`"),
                    format!("set {word} sandbox true"),
                ),
                IdleKey::Isolate => (
                    "`isolate = false` has no effect while `sandbox = true`".into(),
                    format!("unset {word} isolate"),
                ),
            };
            Notice::about(
                name,
                &format!("has a setting in plugins.toml that does nothing: {why}"),
            )
            .with_remedy(format!("run `rpi-ext {command}`"))
        };
        let of_namesake = self.misses_namesakes_settings.then(|| {
            let what = "is a project's, so it takes only what tightens from the table with its name in plugins.toml";
            let remedy = "to give it more, pass the path of its library to `rpi-ext set` or `rpi-ext allow`";
            Notice::about(name, what).with_remedy(remedy)
        });
        self.idle_keys
            .iter()
            .map(describe)
            .chain(of_namesake)
            .collect()
    }
}
