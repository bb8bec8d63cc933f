//! `rpi` moves its old files from `~/.rpi` into `~/.rpi/agent` only while that folder is missing.
//! Whoever creates the folder must therefore do the move.

use std::path::{Path, PathBuf};
use std::{env, fs};

use super::files;
use crate::Result;
use crate::error::At;

const OLD_FILES: [&str; 3] = ["auth.json", "models.json", ".setup_done"];

/// The folder that `rpi` would move its files from, on creating `agent_dir`.
pub(super) fn folder_for(agent_dir: &Path) -> Option<PathBuf> {
    let is_chosen = env::var_os("RPI_CODING_AGENT_DIR").is_some_and(|dir| !dir.is_empty());
    let old = env::home_dir()?.join(".rpi");
    (!is_chosen && agent_dir == old.join("agent")).then_some(old)
}

/// Creates `agent_dir` with the files of `old` already in it, or not at all.
pub(super) fn carry_over(old: &Path, agent_dir: &Path) -> Result<()> {
    let mut present = OLD_FILES.to_vec();
    present.retain(|name| old.join(name).exists());
    if present.is_empty() || agent_dir.exists() {
        return Ok(());
    }
    let stage = tempfile::TempDir::with_prefix_in(".rpi-ext-agent-", old).at("write in", old)?;
    let moved = present
        .iter()
        .try_for_each(|name| {
            let file = old.join(name);
            fs::hard_link(&file, stage.path().join(name)).at("move", &file)
        })
        .and_then(|()| files::rename(stage.path(), agent_dir));
    match moved {
        Ok(()) => present
            .iter()
            .try_for_each(|name| files::remove(&old.join(name))),
        // Another process was quicker.
        Err(_) if agent_dir.exists() => Ok(()),
        Err(error) => Err(error),
    }
}
