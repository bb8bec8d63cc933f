//! Works out what has to hold for tools to run, from what became of the plugins of a load.

use std::path::PathBuf;

use rpi_ext_config::{Guards, Notice, Sources, plugin_name};
use rpi_ext_registry::{LoadReport, LoadedPlugin, Need, Requirements};

/// What tools wait for, given that `sources` held `files`, of which `plugins` are running.
pub(crate) fn of(
    sources: &Sources,
    files: &[PathBuf],
    plugins: &[LoadedPlugin],
    report: &LoadReport,
    guards: &Guards,
) -> Requirements {
    let (settings, mut requirements) = (sources.settings(), Requirements::default());
    if let Some(mistake) = settings.error() {
        requirements.block(format!(
            "the plugin settings are unusable ({mistake}); correct the file, then reload"
        ));
        return requirements;
    }
    let missing = match sources.is_local_only() {
        true => "is missing; load it too, or leave out --local-only",
        false => "is missing; see `rpi-ext doctor`, or install it",
    };
    for name in settings.missing_required(files) {
        requirements.block_for(name, Need::Required, missing);
    }
    for path in report
        .disabled
        .iter()
        .filter(|path| settings.requires(path))
    {
        let name = plugin_name::of(path);
        let problem = format!(
            "is disabled; run `rpi-ext enable {}`",
            plugin_name::quoted(&name)
        );
        requirements.block_for(&name, Need::Required, &problem);
    }
    let is_running = |path| {
        plugins
            .iter()
            .any(|it| plugin_name::is_same_plugin(&it.path, path))
    };
    for failure in report.failed.iter().filter(|it| !is_running(&it.path)) {
        let (path, cause) = (&failure.path, &failure.cause);
        let problem = format!("failed to load: {cause}; {}", failure.remedy());
        if files.contains(path) && settings.requires(path) {
            requirements.block_for(&plugin_name::of(path), Need::Required, &problem);
        }
        let is_wanted = |guard: &PathBuf| !settings.config_of(guard).is_ok_and(|it| !it.enabled);
        for guard in guards.lost_with(path).into_iter().filter(is_wanted) {
            requirements.block_for(&plugin_name::of(&guard), Need::Guard, &problem);
        }
    }
    for plugin in plugins {
        if plugin.registry.has_guard() {
            requirements.require(&plugin.path, Need::Guard);
        } else if plugin.plugin().plan().required {
            requirements.require(&plugin.path, Need::Required);
        }
    }
    requirements
}

/// A warning if the user has made `plugin` required by name, and may think that it guards something.
pub(crate) fn guards_nothing(plugin: &LoadedPlugin, sources: &Sources) -> Option<Notice> {
    let is_misleading =
        !plugin.registry.has_guard() && sources.settings().requires_by_name(&plugin.path);
    is_misleading.then(|| {
        let what = "is required, but guards nothing: it neither approves tool calls nor transforms results";
        let remedy = "if you count on it to block calls, see whether it needs a flag, or use a plugin such as rpi-permission-gate";
        plugin.plugin().reporter().about(what).with_remedy(remedy)
    })
}
