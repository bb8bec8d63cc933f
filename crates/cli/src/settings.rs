//! The commands that edit `plugins.toml`: `enable`, `disable`, `set`, `unset`, `allow` and `revoke`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use rpi_ext_config::plugin_name;
use rpi_extensions::{Grant, SavedSettings, SettingsEditor, SettingsTable};

use crate::confinement::Confinement;
use crate::names::Names;
use crate::{install, signals, terminal};

const SWITCH_EXAMPLES: &str = "\
Examples:
  rpi-ext disable rpi-lens
  rpi-ext enable rpi-lens";

const SET_EXAMPLES: &str = "\
Keys:
  enabled, required, isolate, sandbox   true or false
  memory                                a size, such as 512MiB
  allow                                 grants, with commas between
  limits.handler, limits.command, limits.registration and others
                                        a time, such as 30s

Examples:
  rpi-ext set default isolate true
  rpi-ext set rpi-permissions required true
  rpi-ext set rpi-lens limits.registration 30s";

const UNSET_EXAMPLES: &str = "\
Examples:
  rpi-ext unset rpi-lens limits.registration";

const GRANT_EXAMPLES: &str = "\
Grants:
  read:PATH  write:PATH  net  env:NAME  env:PREFIX*  steer  provider:ID

Examples:
  rpi-ext allow rpi-lens read:~/.cargo write:target
  rpi-ext revoke rpi-lens write:target";

/// One change to the settings.
#[derive(Subcommand)]
pub(crate) enum Edit {
    /// Let plugins load again
    #[command(after_help = SWITCH_EXAMPLES)]
    Enable(Switch),
    /// Keep plugins from loading, without removing them
    #[command(after_help = SWITCH_EXAMPLES)]
    Disable(Switch),
    /// Save a setting of one plugin, or the default for all
    #[command(after_help = SET_EXAMPLES)]
    Set {
        #[command(flatten)]
        setting: Setting,
        /// Its new value
        #[arg(allow_hyphen_values = true)]
        value: String,
    },
    /// Remove a saved setting, so that the default applies
    #[command(after_help = UNSET_EXAMPLES)]
    Unset(Setting),
    /// Give a sandboxed plugin more grants
    #[command(after_help = GRANT_EXAMPLES)]
    Allow(Grants),
    /// Take grants from a sandboxed plugin
    #[command(after_help = GRANT_EXAMPLES)]
    Revoke(Grants),
}

#[derive(Args)]
pub(crate) struct Switch {
    /// The plugins, by any name that `list` shows
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
}

#[derive(Args)]
pub(crate) struct Setting {
    /// The plugin, by any name that `list` shows, or `default`
    name: String,
    /// The setting, such as `isolate` or `limits.handler`
    key: String,
}

#[derive(Args)]
pub(crate) struct Grants {
    /// The plugin, by any name that `list` shows, or `default`
    name: String,
    /// The grants
    #[arg(value_name = "GRANT", required = true)]
    grants: Vec<Grant>,
}

/// The table of one plugin's library, or else `[default]`.
struct Target(Option<PathBuf>);

impl Target {
    fn table(&self) -> SettingsTable<'_> {
        self.0
            .as_deref()
            .map_or(SettingsTable::Default, SettingsTable::Plugin)
    }

    fn name(&self) -> String {
        self.0.as_deref().map_or("default".into(), plugin_name::of)
    }
}

impl Edit {
    pub(crate) async fn run(self) -> Result<()> {
        // The edit waits for other editors, and a signal must end that wait.
        signals::unless_stopped(tokio::task::spawn_blocking(move || self.save())).await??
    }

    /// Changes the file for every named plugin, or for none.
    fn save(&self) -> Result<()> {
        let (known, mut targets) = (Names::from_env()?, Vec::new());
        for name in self.names() {
            match name.as_str() {
                "default" => targets.push(Target(None)),
                name => targets.extend(known.resolve(name)?.into_iter().map(Some).map(Target)),
            }
        }
        install::store()?.create()?;
        let mut editor = SettingsEditor::open(known.sources().settings().path())?;
        let changes = targets.iter().map(|target| self.apply(&mut editor, target));
        let changes = changes.collect::<Result<Vec<_>>>()?;
        let settings = editor.save()?;

        for (target, change) in targets.iter().zip(changes) {
            terminal::result(&format!("{}: {change}", target.name()));
            warn_of_surprises(&settings, target);
        }
        for mistake in settings.mistakes() {
            terminal::warning(&format!(
                "a mistake still keeps plugins from loading: {mistake}"
            ));
        }
        terminal::progress(&format!(
            "saved in {}; a running rpi obeys it after /reload",
            settings.path().display()
        ));
        Ok(())
    }

    fn names(&self) -> &[String] {
        match self {
            Self::Enable(switch) | Self::Disable(switch) => &switch.names,
            Self::Set { setting, .. } | Self::Unset(setting) => std::slice::from_ref(&setting.name),
            Self::Allow(grants) | Self::Revoke(grants) => std::slice::from_ref(&grants.name),
        }
    }

    /// Makes the change in one table, and describes what now holds.
    fn apply(&self, editor: &mut SettingsEditor, target: &Target) -> Result<String> {
        let table = target.table();
        Ok(match self {
            Self::Enable(_) => editor
                .set(table, "enabled", "true")
                .map(|()| "enabled".into())?,
            Self::Disable(_) => editor
                .set(table, "enabled", "false")
                .map(|()| "disabled".into())?,
            Self::Set { setting, value } => {
                editor.set(table, &setting.key, value)?;
                format!("{} = {value}", setting.key)
            }
            Self::Unset(Setting { key, .. }) => match editor.unset(table, key) {
                true => format!("{key} is no longer set"),
                false => bail!(
                    "{} has no setting `{key}`, so nothing was changed",
                    target.name()
                ),
            },
            Self::Allow(Grants { grants, .. }) => {
                let all = [editor.grants(table)?, grants.clone()].concat();
                editor.set_grants(table, &all)?;
                describe(&editor.grants(table)?)
            }
            Self::Revoke(Grants { grants, .. }) => {
                let left = without(editor.grants(table)?, grants, &target.name())?;
                editor.set_grants(table, &left)?;
                describe(&left)
            }
        })
    }
}

/// `held` without `revoked`. It fails if that would leave the plugin `name` with what the user
/// means to take, through a wider grant or a typing mistake.
fn without(mut held: Vec<Grant>, revoked: &[Grant], name: &str) -> Result<Vec<Grant>> {
    let (before, is_held) = (
        describe(&held),
        Vec::from_iter(revoked.iter().map(|it| held.contains(it))),
    );
    held.retain(|grant| !revoked.contains(grant));
    for (grant, is_held) in revoked.iter().zip(is_held) {
        if let Some(wider) = held.iter().find(|other| other.covers(grant)) {
            bail!(
                "{name} has `{grant}` through `{wider}`, so nothing was changed; revoke that one"
            );
        } else if !is_held {
            bail!("{name} does not have `{grant}`, so nothing was changed; it has {before}");
        }
    }
    Ok(held)
}

fn describe(grants: &[Grant]) -> String {
    match Vec::from_iter(grants.iter().map(Grant::to_string))
        .join(", ")
        .as_str()
    {
        "" => "no grants".into(),
        list => format!("the grants {list}"),
    }
}

/// Warns where the saved settings of `target` will not do what they seem to.
fn warn_of_surprises(settings: &SavedSettings, target: &Target) {
    // No table is for a library without a name, so it gets the defaults.
    let library = target.0.as_deref().unwrap_or(Path::new(""));
    let Ok(config) = settings.config_of(library) else {
        return;
    };
    let name = plugin_name::quoted(&target.name());
    for sentence in config.ineffective() {
        terminal::warning(&sentence.replace("NAME", &name));
    }
    if config.required && !config.enabled {
        terminal::warning(&format!(
            "{name} is required, so every tool call is blocked while it is disabled; to go without \
             it, run `rpi-ext set {name} required false`"
        ));
    }
    match (Confinement::of(library, settings, false), config.isolate) {
        (Confinement::Sandboxed(_), _) => {
            if let Err(lack) = rpi_ext_process::sandbox_support() {
                terminal::warning(&format!("a sandboxed plugin does not load here: {lack}"));
            }
        }
        (Confinement::InProcess, Some(true)) | (Confinement::Isolated, Some(false)) => {
            terminal::warning("RPI_EXT_ISOLATE wins over `isolate`; unset that variable");
        }
        _ => {}
    }
}
