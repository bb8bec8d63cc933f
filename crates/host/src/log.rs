//! `plugins.log`: what went wrong with plugins, and what isolated ones printed.
//!
//! Each line is `TIME KIND PLUGIN: TEXT`. Every host of one user appends to the same file.

use std::fmt;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fs4::FileExt;
use rpi_ext_base::file::give_to_folders_owner;
use rpi_ext_base::printable;
use rpi_ext_config::AgentDir;
use rpi_ext_events::event_log_path;
use same_file::Handle;

/// A log of this size becomes the older log, so that a talkative plugin cannot fill the disk.
const MAX_BYTES: u64 = 8 << 20;
/// The rest of a longer text is left out.
const MAX_ENTRY_CHARS: usize = 16 << 10;

/// The user's plugin log. Only the user can read it, since plugins print secrets too.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PluginLog {
    path: PathBuf,
}

/// One line of a [`PluginLog`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogEntry {
    /// When it was written. Logs of earlier releases have no times.
    pub time: Option<SystemTime>,
    /// The kind of problem or output.
    pub kind: LogKind,
    /// The plugin's name, or `-` if the line concerns no single plugin.
    pub plugin: String,
    /// The line itself. The later lines of a longer text are indented.
    pub text: String,
}

/// What a [`LogEntry`] tells of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogKind {
    /// An isolated plugin printed it.
    Output,
    /// Something was refused, skipped or had no effect.
    Warning,
    /// A plugin did not load.
    Failure,
    /// A running plugin crashed, hung or was killed.
    Alert,
    /// A plugin was installed, updated, rolled back or removed.
    Change,
}

impl PluginLog {
    /// The log in the file `path`.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        // The host may change its working directory later.
        Self {
            path: std::path::absolute(&path).unwrap_or(path),
        }
    }

    /// `plugins.log` beside the event log, or `None` if there is no home folder.
    pub fn from_env() -> Option<Self> {
        Some(Self::at(event_log_path()?.with_file_name("plugins.log")))
    }

    /// The log of the user whose agent folder is `agent_dir`.
    pub fn for_agent_dir(agent_dir: &Path) -> Self {
        let is_from_env = AgentDir::from_env().is_some_and(|ours| ours.path() == agent_dir);
        let beside = || {
            Self::at(
                agent_dir
                    .parent()
                    .unwrap_or(agent_dir)
                    .join("logs/plugins.log"),
            )
        };
        Self::from_env()
            .filter(|_| is_from_env)
            .unwrap_or_else(beside)
    }

    /// The file that new entries go to.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The file with the entries before those.
    pub fn older_path(&self) -> PathBuf {
        self.path.with_extension("old.log")
    }

    /// All entries, oldest first.
    ///
    /// # Errors
    /// If one of the two files exists and cannot be read.
    pub fn entries(&self) -> io::Result<Vec<LogEntry>> {
        self.reader().read_new()
    }

    /// A reader that gives each entry once, from the oldest on, while hosts keep writing.
    pub fn reader(&self) -> LogReader {
        LogReader {
            log: self.clone(),
            current: None,
            unfinished: Vec::new(),
        }
    }

    /// Notes a change to the installed build of `plugin`, such as an update.
    pub fn note_change(&self, plugin: &str, text: &str) {
        self.write(LogKind::Change, plugin, text);
    }

    pub(crate) fn write(&self, kind: LogKind, plugin: &str, text: &str) {
        let text: String = printable(text).chars().take(MAX_ENTRY_CHARS).collect();
        let (time, plugin) = (
            Some(SystemTime::now()),
            printable(plugin).replace('\n', " "),
        );
        let line = |(number, line): (usize, &str)| {
            let text = if number == 0 {
                line.to_owned()
            } else {
                format!("  {line}")
            };
            format!(
                "{}\n",
                LogEntry {
                    time,
                    kind,
                    plugin: plugin.clone(),
                    text
                }
            )
        };
        // The text has also reached `tracing`, so a log that cannot be written loses little.
        // `rpi-ext doctor` reports it.
        let _ = self.append(&text.lines().enumerate().map(line).collect::<String>());
    }

    /// Checks that entries can be written, and creates the file if it is missing.
    ///
    /// # Errors
    /// If the log's file cannot be opened for writing.
    pub fn check_writable(&self) -> io::Result<()> {
        self.append("")
    }

    fn append(&self, lines: &str) -> io::Result<()> {
        let mut log = self.open()?;
        // One write keeps the lines together when several hosts append at once.
        log.write_all(lines.as_bytes())?;
        // Only one host may move the full file, or the second would move the new one over it.
        if log.metadata()?.len() > MAX_BYTES
            && FileExt::try_lock(&log).is_ok()
            && fs::metadata(&self.path)?.len() > MAX_BYTES
        {
            fs::rename(&self.path, self.older_path())?;
        }
        Ok(())
    }

    fn open(&self) -> io::Result<File> {
        let (mut folder, mut options) = (DirBuilder::new(), File::options());
        options.append(true).read(true);
        #[cfg(unix)]
        {
            std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        }
        let log = options.open(&self.path).or_else(|_| {
            let parent = self.path.parent().unwrap_or(&self.path);
            if !parent.exists() {
                folder.recursive(true).create(parent)?;
                give_to_folders_owner(parent);
            }
            let created = options.create(true).open(&self.path);
            created.inspect(|_| give_to_folders_owner(&self.path))
        })?;
        let metadata = log.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        // An earlier release left its logs open to other users.
        #[cfg(unix)]
        {
            use std::os::unix::fs::PermissionsExt;
            if metadata.permissions().mode() & 0o077 != 0 {
                let private = fs::Permissions::from_mode(0o600);
                let _ = fs::set_permissions(self.older_path(), private.clone());
                log.set_permissions(private)?;
            }
        }
        Ok(log)
    }
}

/// Follows a [`PluginLog`], also when its file is moved away, emptied or deleted.
#[derive(Debug)]
pub struct LogReader {
    log: PluginLog,
    /// The file that was read last, positioned after what it held then.
    current: Option<Handle>,
    /// The start of a line that was still being written.
    unfinished: Vec<u8>,
}

impl LogReader {
    /// The entries that this reader has not given yet. It does not wait for any.
    ///
    /// # Errors
    /// If a file of the log exists and cannot be read.
    pub fn read_new(&mut self) -> io::Result<Vec<LogEntry>> {
        // The newer file is opened first. If the log is moved in between, both are the same file.
        let newer = open_if_present(&self.log.path)?;
        let older = open_if_present(&self.log.older_path())?;
        let mut files: Vec<_> = older.into_iter().chain(newer).collect();
        files.dedup();
        if let Some(current) = self.current.take() {
            let read = files.iter().position(|file| *file == current);
            files.splice(..read.map_or(0, |at| at + 1), [current]);
        }
        for mut handle in files {
            let file = handle.as_file_mut();
            if file.stream_position()? > file.metadata()?.len() {
                file.rewind()?;
            }
            file.read_to_end(&mut self.unfinished)?;
            self.current = Some(handle);
        }
        let end = self.unfinished.iter().rposition(|byte| *byte == b'\n');
        let lines: Vec<_> = self
            .unfinished
            .drain(..end.map_or(0, |at| at + 1))
            .collect();
        Ok(String::from_utf8_lossy(&lines)
            .lines()
            .map(LogEntry::parse)
            .collect())
    }
}

fn open_if_present(path: &Path) -> io::Result<Option<Handle>> {
    let opened = fs::metadata(path).and_then(|found| match found.is_file() {
        true => Handle::from_path(path),
        // Opening a named pipe would block.
        false => Err(io::Error::other("it is not a regular file")),
    });
    match opened {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some),
    }
}

impl LogEntry {
    /// Reads one line of a log. A line without a time is output that an earlier release logged.
    pub fn parse(line: &str) -> Self {
        let stamped = || {
            let (time, rest) = line.split_once(' ')?;
            let (word, rest) = rest.split_once(' ')?;
            let kind = LogKind::ALL.into_iter().find(|kind| kind.word() == word)?;
            Some((
                Some(humantime::parse_rfc3339(time).ok()?),
                kind,
                rest.trim_start(),
            ))
        };
        let (time, kind, rest) = stamped().unwrap_or((None, LogKind::Output, line));
        let (plugin, text) = rest.split_once(": ").unwrap_or(("-", rest));
        Self {
            time,
            kind,
            plugin: plugin.to_owned(),
            text: text.to_owned(),
        }
    }
}

impl fmt::Display for LogEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(time) = self.time.filter(|time| *time >= SystemTime::UNIX_EPOCH) {
            write!(
                f,
                "{} {:7} ",
                humantime::format_rfc3339_seconds(time),
                self.kind.word()
            )?;
        }
        write!(f, "{}: {}", self.plugin, self.text)
    }
}

impl LogKind {
    const ALL: [Self; 5] = [
        Self::Output,
        Self::Warning,
        Self::Failure,
        Self::Alert,
        Self::Change,
    ];

    fn word(self) -> &'static str {
        match self {
            Self::Output => "output",
            Self::Warning => "warning",
            Self::Failure => "failure",
            Self::Alert => "alert",
            Self::Change => "change",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_cannot_pass_for_another_plugins_entry() {
        let folder = tempfile::tempdir().unwrap();
        let log = PluginLog::at(folder.path().join("logs/plugins.log"));
        log.write(
            LogKind::Output,
            "liba",
            "one\n2026-01-01T00:00:00Z alert libb: \x1b[2J",
        );
        let entries = log.entries().unwrap();
        assert_eq!(entries.len(), 2);
        for entry in entries {
            assert_eq!((entry.kind, &*entry.plugin), (LogKind::Output, "liba"));
            assert!(entry.time.is_some() && !entry.text.contains('\x1b'));
        }
    }

    #[test]
    fn a_reader_gives_each_entry_once_whatever_happens_to_the_file() {
        let folder = tempfile::tempdir().unwrap();
        let log = PluginLog::at(folder.path().join("plugins.log"));
        let (mut reader, write) = (log.reader(), |text| log.write(LogKind::Output, "p", text));
        let mut news = || Vec::from_iter(reader.read_new().unwrap().into_iter().map(|e| e.text));
        assert_eq!(news(), [""; 0]);
        write("one");
        assert_eq!(news(), ["one"]);
        write("two");
        fs::rename(log.path(), log.older_path()).unwrap();
        assert_eq!(news(), ["two"]);
        write("a longer third");
        assert_eq!(news(), ["a longer third"]);
        assert_eq!(news(), [""; 0]);
        fs::write(log.path(), "p: fo").unwrap();
        assert_eq!(news(), [""; 0]);
        log.append("ur\n").unwrap();
        assert_eq!(news(), ["four"]);
    }

    #[test]
    fn a_full_log_of_an_earlier_release_is_kept_and_made_private() {
        let folder = tempfile::tempdir().unwrap();
        let log = PluginLog::at(folder.path().join("plugins.log"));
        fs::write(
            log.path(),
            format!("liba: {}\n", "x".repeat(MAX_BYTES as usize)),
        )
        .unwrap();
        log.write(LogKind::Alert, "libb", "first");
        log.write(LogKind::Alert, "libc", "second");
        let names: Vec<_> = log
            .entries()
            .unwrap()
            .into_iter()
            .map(|e| e.plugin)
            .collect();
        assert_eq!(names, ["liba", "libb", "libc"]);
        assert!(fs::metadata(log.path()).unwrap().len() < 100);
        #[cfg(unix)]
        for path in [log.path(), &log.older_path()] {
            let permissions = fs::metadata(path).unwrap().permissions();
            assert_eq!(
                std::os::unix::fs::PermissionsExt::mode(&permissions) & 0o777,
                0o600
            );
        }
    }
}
