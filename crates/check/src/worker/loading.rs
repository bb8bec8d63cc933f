//! Checks that the library opens and registers.

use std::collections::BTreeMap;

use rpi_ext_loader::MappedLibrary;
use rpi_ext_registry::LoadCause;

use super::host::{Host, not_loaded, own_fault};
use super::{Checked, stage};
use crate::report::{Outcome, counted};

/// The optional slots of `PluginApi`, the newest first.
const SLOTS: [&str; 7] = [
    "register_tool_prompt",
    "register_plugin_lifecycle",
    "register_tool_with_wake",
    "register_streaming_provider",
    "register_oauth_provider",
    "register_before_agent_start",
    "declare",
];

pub(super) fn imports(host: &Host) -> Checked {
    match host.open() {
        Ok(_) | Err(LoadCause::NotAPlugin | LoadCause::Outdated(_)) => Ok(Outcome::passed(
            "every library and symbol that it needs is found",
        )),
        Err(cause) => Err(not_loaded(cause)),
    }
}

pub(super) fn exports(host: &Host) -> Checked {
    host.open().map_err(not_loaded)?;
    Ok(Outcome::passed("it exports `rpi_plugin_register`"))
}

pub(super) fn registration(host: &Host) -> Checked {
    let mut kinds = BTreeMap::new();
    for registration in host.load()?.loaded.registry.inventory() {
        *kinds.entry(registration.kind).or_default() += 1;
    }
    let kinds = kinds
        .into_iter()
        .map(|(kind, count)| counted(count, &kind.to_string()));
    Ok(Outcome::passed(
        match kinds.collect::<Vec<_>>().as_slice() {
            [] => "no tool, command, handler or provider".into(),
            kinds => kinds.join(", "),
        },
    ))
}

pub(super) fn rejections(host: &Host) -> Checked {
    let mut outcome = Outcome::passed("the host took every registration");
    for rejection in &host.load()?.loaded.rejections {
        outcome.fail(
            rejection,
            "correct or remove that call: the plugin loads, but without it",
        );
    }
    Ok(outcome)
}

/// Registers a fresh copy of the library on each shorter `PluginApi`.
pub(super) fn older_host(host: &Host) -> Checked {
    let (mut outcome, mut refusals) = (Outcome::default(), 0);
    for missing in 1..=MappedLibrary::OPTIONAL_SLOTS {
        // Slots are counted from the oldest, so that the names stay right when one is added.
        let slot = SLOTS
            .iter()
            .rev()
            .nth(MappedLibrary::OPTIONAL_SLOTS - missing);
        let older = format!(
            "a host whose `PluginApi` ends before `{}`",
            slot.unwrap_or(&"a newer slot")
        );
        let library = host.open().map_err(not_loaded)?;
        stage(format!("in its registration on {older}"));
        let attempt = library.register(host.new_plugin().0, missing, None);
        match attempt.map_err(own_fault)?.outcome {
            Ok(_) => {}
            Err(LoadCause::Panicked) => {
                outcome.fail(
                    format!("it panicked on {older}"),
                    "where a slot is `None`, do without it or return a nonzero status",
                );
                break;
            }
            Err(_) => refusals += 1,
        }
    }
    let all = MappedLibrary::OPTIONAL_SLOTS;
    Ok(outcome.noting(match refusals {
        0 => format!("it registers on all {all} older hosts"),
        _ => format!("it refuses {refusals} of {all} older hosts, cleanly"),
    }))
}
