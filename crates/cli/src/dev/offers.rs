//! Lists what a reload has changed in a plugin's registrations.

use std::collections::BTreeMap;

use rpi_extensions::{Registration, RegistrationKind, RegistrySnapshot};

use crate::console::Console;

/// Each registration, with what it tells the model or the user.
#[derive(Default)]
pub(super) struct Offers(BTreeMap<String, String>);

impl Offers {
    pub(super) fn of(console: &Console) -> Self {
        let (plugin, plugins) = (console.plugin(), console.session.plugins().plugin_set());
        let registrations = plugin.iter().flat_map(|plugin| &plugin.registrations);
        let describe = |registration: &Registration| {
            let details = plugins
                .snapshot()
                .and_then(|all| details(all, registration));
            (registration.to_string(), details.unwrap_or_default())
        };
        Self(registrations.map(describe).collect())
    }

    /// One line for each that was added, changed or removed.
    pub(super) fn changes_since(&self, before: &Self) -> Vec<String> {
        let present = self
            .0
            .iter()
            .filter_map(|(name, now)| match before.0.get(name) {
                None => Some(format!("+ {name}")),
                Some(then) => (then != now).then(|| format!("~ {name}")),
            });
        let removed = before.0.keys().filter(|name| !self.0.contains_key(*name));
        present
            .chain(removed.map(|name| format!("- {name}")))
            .collect()
    }
}

fn details(
    all: &RegistrySnapshot,
    Registration { kind, name, .. }: &Registration,
) -> Option<String> {
    Some(match kind {
        RegistrationKind::Tool => all
            .tool(name)
            .map(|t| format!("{:?}", (&t.tool, &t.prompt)))?,
        RegistrationKind::Command => all.command(name)?.description.clone(),
        RegistrationKind::Flag => all
            .flags()
            .iter()
            .find(|f| f.name == *name)?
            .description
            .clone(),
        RegistrationKind::Shortcut => all
            .shortcuts()
            .iter()
            .find(|s| s.key == *name)?
            .description
            .clone(),
        RegistrationKind::Provider => all
            .provider(name)
            .map(|p| format!("{:?}", (&p.base_url, &p.api_style, p.manifest())))?,
        _ => return None,
    })
}
