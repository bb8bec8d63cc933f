use std::env::{self, consts::DLL_EXTENSION};
use std::path::{self, PathBuf};

use cargo_metadata::Message;

use super::{Cargo, PluginCrate, run};
use crate::error::At;
use crate::{Error, Result};

impl Cargo {
    /// Builds the plugin's library and returns its path, which the next build may overwrite.
    ///
    /// # Errors
    /// If the build fails.
    pub fn build(&self, plugin: &PluginCrate) -> Result<PathBuf> {
        let mut command = self.command("build", &plugin.folder);
        command.args(["--lib", "--message-format=json-render-diagnostics"]);
        command.args(["--package", &plugin.id.repr]);
        command.args(self.release.then_some("--release"));
        let from_env = env::var_os("CARGO_TARGET_DIR").filter(|folder| !folder.is_empty());
        if let Some(folder) = &self.target_dir.clone().or(from_env.map(PathBuf::from)) {
            // Cargo runs in another folder than we do.
            let folder = path::absolute(folder).at("find", folder)?;
            command.arg("--target-dir").arg(folder);
        }
        let messages = run(&mut command, &format!("build {}", plugin.name))?;
        Message::parse_stream(&messages[..])
            .filter_map(|message| match message {
                Ok(Message::CompilerArtifact(artifact)) => Some(artifact),
                _ => None,
            })
            .filter(|artifact| artifact.package_id == plugin.id && artifact.target.is_cdylib())
            .flat_map(|artifact| artifact.filenames)
            .find(|file| file.extension() == Some(DLL_EXTENSION))
            .map(PathBuf::from)
            .ok_or_else(|| Error::NotAPlugin(plugin.name.clone()))
    }
}
