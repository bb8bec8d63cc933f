//! `plugins.log`, beside the event log.

use std::fs::{self, File};
use std::io::{self, Write};

use rpi_ext_events::event_log_path;

/// A log of this size becomes `plugins.old.log`, so that a talkative plugin cannot fill the disk.
const MAX_BYTES: u64 = 8 << 20;

pub(crate) fn append(plugin: &str, line: &str) {
    // The line has reached `tracing`, and there is nobody else to tell.
    let _ = try_append(&format!("{plugin}: {line}\n"));
}

fn try_append(entry: &str) -> io::Result<()> {
    let path = event_log_path()
        .ok_or(io::ErrorKind::NotFound)?
        .with_file_name("plugins.log");
    path.parent().map(fs::create_dir_all).transpose()?;
    let mut log = File::options().create(true).append(true).open(&path)?;
    log.write_all(entry.as_bytes())?;
    if log.metadata()?.len() > MAX_BYTES {
        fs::rename(&path, path.with_extension("old.log"))?;
    }
    Ok(())
}
