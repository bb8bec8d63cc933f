//! Builds the system prompt: the embedder's, then what the active tools add, then the skills.

use std::collections::HashSet;
use std::sync::{Arc, Weak};

use rpi_ext_events::emit_resources_discover;
use rpi_ext_registry::RegistrySnapshot;
use tracing::Span;

use super::Session;
use super::skills::{self, Skill};
use crate::host::finished;

/// The skills of one load of plugins.
#[derive(Default)]
pub(super) struct FoundSkills {
    /// The load that named them. This is `None` until the plugins have been asked.
    asked: Option<Weak<RegistrySnapshot>>,
    skills: Vec<Skill>,
}

impl Session {
    /// Asks the plugins for their skills, unless these plugins have been asked.
    pub(super) async fn discover_skills(self: &Arc<Self>) {
        let Some(snapshot) = self.plugins().started_plugin_set().await.snapshot_arc() else {
            return self.skills.lock().skills.clear();
        };
        let load = Arc::downgrade(&snapshot);
        let reason = match &self.skills.lock().asked {
            Some(asked) if asked.ptr_eq(&load) => return,
            Some(_) => "reload",
            None => "startup",
        };
        let (this, caller) = (Arc::clone(self), Span::current());
        let discover = move || {
            let found = caller.in_scope(|| {
                emit_resources_discover(&this.cwd.to_string_lossy(), reason, &snapshot)
            });
            let roots = found.skill_paths.iter().map(|path| this.cwd.join(path));
            let skills = skills::find(roots, &|problem| this.warn(problem));
            *this.skills.lock() = FoundSkills {
                asked: Some(load),
                skills,
            };
        };
        finished(tokio::task::spawn_blocking(discover)).await;
    }

    /// The system prompt for a request that offers `tools`, before any hook has seen it.
    pub(super) fn system_prompt_for(&self, tools: &[String]) -> String {
        let plugins = self.plugins().plugin_set();
        let of_plugins = tools
            .iter()
            .filter_map(|name| plugins.snapshot()?.tool(name));
        // Where the embedder has a tool of the same name, the model gets that one.
        let offered: Vec<_> = of_plugins
            .filter(|tool| !self.has_own_tool(&tool.tool.name))
            .collect();

        let snippets = offered.iter().filter_map(|tool| {
            let snippet = tool.prompt.prompt_snippet.as_ref()?;
            Some(format!("- {}: {snippet}", tool.tool.name))
        });
        let mut seen = HashSet::new();
        let guidelines = offered
            .iter()
            .flat_map(|tool| &tool.prompt.prompt_guidelines);
        let guidelines = guidelines
            .filter(|rule| seen.insert(*rule))
            .map(|rule| format!("- {rule}"));
        let sections = [
            self.options.system_prompt.clone(),
            section("Tools:", snippets),
            section("Guidelines:", guidelines),
            section(
                SKILLS_HEADING,
                self.skills.lock().skills.iter().map(describe),
            ),
        ];
        let sections: Vec<_> = sections
            .into_iter()
            .filter(|text| !text.is_empty())
            .collect();
        sections.join("\n\n")
    }
}

const SKILLS_HEADING: &str = "Skills (when a task fits one, read its file first; paths in a skill are relative to its folder):";

/// `heading` above `lines`, or nothing if there are no lines.
fn section(heading: &str, lines: impl Iterator<Item = String>) -> String {
    let lines: String = lines.flat_map(|line| ["\n".into(), line]).collect();
    match lines.is_empty() {
        true => lines,
        false => format!("{heading}{lines}"),
    }
}

/// A skill takes one line, so that its description cannot pass for another part of the prompt.
fn describe(
    Skill {
        name,
        description,
        path,
        ..
    }: &Skill,
) -> String {
    let text = format!("{name}: {description}");
    let words: Vec<_> = text.split_whitespace().collect();
    format!("- {} (file: {})", words.join(" "), path.display())
}
