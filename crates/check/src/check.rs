//! The list of checks, and what each one needs.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One thing that is checked. In each description, "it" is the plugin.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Check {
    /// The file is a whole library for this system, and everything that it imports is found.
    Imports,
    /// It exports the current entry point.
    Exports,
    /// The plugin's registration succeeds.
    Registration,
    /// The host accepted everything that it tried to register.
    Rejections,
    /// It registers, or refuses cleanly, on every shorter `PluginApi`.
    OlderHost,
    /// Model APIs accept the names of its tools.
    ToolNames,
    /// Its tools' parameters are JSON Schemas that model APIs accept.
    Schemas,
    /// What a tool, command, handler or provider answers has the right shape.
    Result,
    /// A tool's `execute` and `poll` return at once.
    Blocking,
    /// A wake tool finishes when it is polled only after a wake.
    Wakes,
    /// A streaming provider's chunks keep the protocol.
    Chunks,
    /// A cancelled tool or streaming provider stops.
    Cancellation,
    /// It registers twice in one process, and then uses its new handle.
    Reload,
    /// Its shutdown hooks succeed in time.
    Shutdown,
    /// No thread or process of it outlives its shutdown.
    Threads,
    /// Its renderers answer sample input with something that can be drawn.
    Renderers,
    /// Its `before_agent_start` hooks answer with a system prompt, or with no change.
    PromptHooks,
    /// Its `resources_discover` hooks answer with paths that exist.
    Resources,
    /// The first step of each of its OAuth flows starts a login.
    Oauth,
    /// Its hooks on tool results answer with changes that a host can apply.
    ResultHooks,
    /// Its completers answer at once, with items that a host can show.
    Completions,
    /// `rpi` can fire its shortcuts.
    Shortcuts,
    /// Its crate's manifest states its grants well, and lets it be published.
    Manifest,
    /// Its crate's copy of the kit is that of this release.
    Kit,
    /// The sandbox refuses it nothing.
    Grants,
}

impl Check {
    /// All checks, in the order in which they run.
    pub(crate) const ALL: [Self; 25] = [
        Self::Manifest,
        Self::Kit,
        Self::Imports,
        Self::Exports,
        Self::Registration,
        Self::Rejections,
        Self::OlderHost,
        Self::ToolNames,
        Self::Schemas,
        Self::Shortcuts,
        Self::Renderers,
        Self::PromptHooks,
        Self::Resources,
        Self::Oauth,
        Self::ResultHooks,
        Self::Completions,
        Self::Result,
        Self::Blocking,
        Self::Wakes,
        Self::Chunks,
        Self::Cancellation,
        Self::Reload,
        Self::Shutdown,
        Self::Threads,
        Self::Grants,
    ];

    /// The check's name in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Imports => "imports",
            Self::Exports => "exports",
            Self::Registration => "registration",
            Self::Rejections => "rejections",
            Self::OlderHost => "older-host",
            Self::ToolNames => "tool-names",
            Self::Schemas => "schemas",
            Self::Result => "result",
            Self::Blocking => "blocking",
            Self::Wakes => "wakes",
            Self::Chunks => "chunks",
            Self::Cancellation => "cancellation",
            Self::Reload => "reload",
            Self::Shutdown => "shutdown",
            Self::Threads => "threads",
            Self::Renderers => "renderers",
            Self::PromptHooks => "prompt-hooks",
            Self::Resources => "resources",
            Self::Oauth => "oauth",
            Self::ResultHooks => "result-hooks",
            Self::Completions => "completions",
            Self::Shortcuts => "shortcuts",
            Self::Manifest => "manifest",
            Self::Kit => "kit",
            Self::Grants => "grants",
        }
    }

    /// Whether a [`Checker`](crate::Checker) runs it. The others need a crate or a whole host.
    pub(crate) fn needs_only_library(self) -> bool {
        !matches!(self, Self::Manifest | Self::Kit | Self::Grants)
    }

    /// Whether every later check depends on it.
    pub(crate) fn is_prerequisite(self) -> bool {
        matches!(self, Self::Imports | Self::Exports | Self::Registration)
    }

    /// The flags that give it an exercise to judge, if it cannot run without one.
    pub(crate) fn needed_flags(self) -> Option<&'static str> {
        match self {
            Self::Result => Some("--call, --event or --prompt"),
            Self::Blocking | Self::Wakes => Some("--call"),
            Self::Chunks => Some("--prompt"),
            Self::Cancellation => Some("--call or --prompt"),
            _ => None,
        }
    }

    /// Whether it looks at what all the exercises leave behind.
    pub(crate) fn follows_exercises(self) -> bool {
        matches!(self, Self::Reload | Self::Shutdown | Self::Threads)
    }

    /// Whether it runs a kind of hook on sample input.
    pub(crate) fn runs_hooks(self) -> bool {
        self.is_repeatable_hook() || self == Self::Oauth
    }

    /// Whether later checks may run its hooks again. A login may open a browser, so it begins once.
    pub(crate) fn is_repeatable_hook(self) -> bool {
        matches!(
            self,
            Self::Renderers
                | Self::PromptHooks
                | Self::Resources
                | Self::ResultHooks
                | Self::Completions
        )
    }

    pub(crate) fn remedy_for_crash(self) -> &'static str {
        match self {
            Self::Imports | Self::Exports => {
                "move the work out of the library's initialisers, into its registration"
            }
            Self::OlderHost => {
                "read no slot past `struct_size`: use `export_plugin!` of the current SDK"
            }
            _ => {
                "let no panic leave an `extern \"C\"` function (wrap its body in `guard_or`) and \
                 never exit; `rpi-ext call --in-process` runs the plugin under a debugger"
            }
        }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_and_text_use_one_name() {
        for check in Check::ALL {
            assert_eq!(serde_json::to_value(check).unwrap(), check.name());
        }
    }
}
