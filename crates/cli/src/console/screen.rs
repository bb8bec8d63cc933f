//! Turns changes of a session's statuses and panels into lines of text.

use std::collections::BTreeMap;

use rpi_extensions::AgentSession;

/// The statuses and panels as they were last shown.
#[derive(Default)]
pub(crate) struct Screen {
    statuses: BTreeMap<String, String>,
    /// The text of each panel, by its id.
    panels: BTreeMap<String, String>,
}

impl Screen {
    /// Returns a text for each status and panel that has appeared, changed or gone.
    pub(crate) fn update(&mut self, session: &AgentSession) -> Vec<String> {
        let mailbox = session.plugins().bridge().extension_status_mailbox();
        let panels = mailbox.panels().into_iter().map(|(key, panel)| {
            // The key is `component:ORDER:OWNER:ID`, and the owner changes with each reload.
            let id = key.splitn(4, ':').last().unwrap_or_default().to_owned();
            let lines = panel.lines.iter().map(|line| format!("\n  {line}"));
            (id, panel.title.clone() + &lines.collect::<String>())
        });
        let mut changes = changes("status", &mut self.statuses, mailbox.statuses());
        changes.extend(self::changes("panel", &mut self.panels, panels.collect()));
        changes
    }
}

/// Describes how `now` differs from `shown`, and then makes it what is shown.
fn changes(
    kind: &str,
    shown: &mut BTreeMap<String, String>,
    now: BTreeMap<String, String>,
) -> Vec<String> {
    let gone = shown.keys().filter(|key| !now.contains_key(*key));
    let gone = gone.map(|key| format!("[{kind} {key} removed]"));
    let changed = now
        .iter()
        .filter(|(key, text)| shown.get(*key) != Some(text));
    let changed = changed.map(|(key, text)| format!("[{kind} {key}] {text}"));
    let changes = gone.chain(changed).collect();
    *shown = now;
    changes
}
