//! A session's file: a line of JSON with the format's version, then one line for each entry.
//!
//! Entries are only appended, each as it is made, so a kill can damage nothing but the last line.
//! The file is locked for as long as it is open.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use fs4::{FileExt, TryLockError};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Entry;
use crate::session::{FileProblem, SessionError};

const VERSION: u64 = 1;
/// Every header starts with these bytes, which tell a torn header from some other file.
const HEADER_START: &[u8] = br#"{"type":"rpi-ext-session","#;
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
/// Plugins may nest their data 127 deep, and an entry adds a few levels around it.
const MAX_NESTING: usize = 160;

#[derive(Debug)]
pub(super) struct SessionFile {
    path: PathBuf,
    file: File,
    /// The length of the whole lines in the file.
    saved_length: u64,
    /// The lines that a failed write has left to be saved.
    unsaved: Vec<u8>,
}

/// What a file held when it was opened.
#[derive(Debug, Default)]
pub(super) struct Saved {
    pub(super) id: String,
    pub(super) entries: Vec<Entry>,
    pub(super) had_torn_line: bool,
}

#[derive(Deserialize)]
struct Header {
    r#type: String,
    version: u64,
    #[serde(default)]
    id: String,
}

impl SessionFile {
    /// Opens the file, or creates it for the session `new_id`. A file that is refused stays as it is.
    pub(super) fn open(path: &Path, new_id: &str) -> Result<(Self, Saved), SessionError> {
        let refused = |problem| SessionError::File {
            path: path.to_owned(),
            problem,
        };
        let (file, bytes) = open_locked(path).map_err(refused)?;
        let (mut saved, length) = parse(&bytes).map_err(refused)?;
        let mut this = Self {
            path: path.to_owned(),
            file,
            saved_length: length as u64,
            unsaved: Vec::new(),
        };
        if length == 0 {
            saved.id = new_id.to_owned();
            this.queue(&json!({"type": "rpi-ext-session", "version": VERSION, "id": new_id}));
        } else if !bytes[..length].ends_with(b"\n") {
            this.unsaved.push(b'\n');
        }
        this.file
            .set_len(this.saved_length)
            .map_err(|error| refused(FileProblem::Unwritable(error)))?;
        this.save()?;
        Ok((this, saved))
    }

    /// Adds a line to those that [`save`](Self::save) writes.
    pub(super) fn queue(&mut self, line: &impl Serialize) {
        serde_json::to_writer(&mut self.unsaved, line).expect("entries have only string keys");
        self.unsaved.push(b'\n');
    }

    /// Writes the queued lines. After a failure they stay queued, and the next try writes over
    /// whatever part of them reached the file.
    pub(super) fn save(&mut self) -> Result<(), SessionError> {
        if self.unsaved.is_empty() {
            return Ok(());
        }
        let written = self.file.seek(SeekFrom::Start(self.saved_length));
        written
            .and_then(|_| self.file.write_all(&self.unsaved))
            .map_err(|error| SessionError::File {
                path: self.path.clone(),
                problem: FileProblem::Unwritable(error),
            })?;
        self.saved_length += std::mem::take(&mut self.unsaved).len() as u64;
        Ok(())
    }
}

impl Drop for SessionFile {
    /// A child that a plugin has forked shares the lock, so closing the file may not release it.
    fn drop(&mut self) {
        let _ = FileExt::unlock(&self.file);
    }
}

fn open_locked(path: &Path) -> Result<(File, Vec<u8>), FileProblem> {
    let mut options = File::options();
    options.read(true).write(true).create(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let open = || -> io::Result<File> {
        path.parent().map(fs::create_dir_all).transpose()?;
        let file = options.open(path)?;
        match file.metadata()?.is_file() {
            true => Ok(file),
            false => Err(io::Error::other("it is not a regular file")),
        }
    };
    let mut file = open().map_err(FileProblem::Unreadable)?;
    FileExt::try_lock(&file).map_err(|error| match error {
        TryLockError::WouldBlock => FileProblem::InUse,
        TryLockError::Error(error) => FileProblem::Unreadable(error),
    })?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)
        .map_err(FileProblem::Unreadable)?;
    Ok((file, bytes))
}

/// Gives the content, and how many of the bytes to keep. None are kept if there is no header yet.
fn parse(bytes: &[u8]) -> Result<(Saved, usize), FileProblem> {
    let text = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
    let lines = text.split_inclusive(|&byte| byte == b'\n').zip(1..);
    let mut lines = lines.filter(|(line, _)| !line.trim_ascii().is_empty());
    let Some((first, _)) = lines.next() else {
        return Ok(Default::default());
    };
    let id = match serde_json::from_slice(first) {
        Ok(Header { r#type, .. }) if r#type != "rpi-ext-session" => {
            return Err(FileProblem::NotASession);
        }
        Ok(Header {
            version: VERSION,
            id,
            ..
        }) if !id.is_empty() => id,
        Ok(Header { version, .. }) if version != VERSION => {
            return Err(FileProblem::UnknownVersion(version));
        }
        Err(_) if is_torn_header(first) => return Ok(Default::default()),
        _ => return Err(FileProblem::NotASession),
    };
    let mut saved = Saved {
        id,
        ..Saved::default()
    };
    for (line, number) in lines {
        match parse_entry(line) {
            Ok(entry) => saved.entries.push(entry),
            Err(_) if !line.ends_with(b"\n") => {
                saved.had_torn_line = true;
                return Ok((saved, bytes.len() - line.len()));
            }
            Err(cause) => {
                return Err(FileProblem::Damaged {
                    line: number,
                    cause,
                });
            }
        }
    }
    Ok((saved, bytes.len()))
}

fn is_torn_header(line: &[u8]) -> bool {
    !line.ends_with(b"\n") && (line.starts_with(HEADER_START) || HEADER_START.starts_with(line))
}

/// `serde_json`'s own limit of nesting is too low for all that a session may have written.
fn parse_entry(line: &[u8]) -> Result<Entry, String> {
    if nesting(line) > MAX_NESTING {
        return Err(format!("it is nested more than {MAX_NESTING} deep"));
    }
    let mut reader = serde_json::Deserializer::from_slice(line);
    reader.disable_recursion_limit();
    let entry = Entry::deserialize(&mut reader).and_then(|entry| reader.end().map(|()| entry));
    entry.map_err(|error| error.to_string().replace(" at line 1 ", " at "))
}

/// The greatest depth of brackets outside strings.
fn nesting(json: &[u8]) -> usize {
    let (mut bytes, mut is_in_string) = (json.iter(), false);
    let (mut depth, mut deepest) = (0usize, 0);
    while let Some(byte) = bytes.next() {
        match (byte, is_in_string) {
            (b'"', _) => is_in_string = !is_in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'{' | b'[', false) => depth += 1,
            (b'}' | b']', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &[u8] = include_bytes!("../../../tests/fixtures/session-v1.jsonl");

    #[test]
    fn a_file_cut_anywhere_keeps_every_whole_entry() {
        let (whole, _) = parse(VERSION_1).unwrap();
        assert_eq!(whole.entries.len(), 10);
        for cut in 0..VERSION_1.len() {
            let (saved, length) = parse(&VERSION_1[..cut]).unwrap();
            let whole_lines = VERSION_1[..=cut]
                .iter()
                .filter(|&&byte| byte == b'\n')
                .count();
            assert_eq!(
                saved.entries,
                whole.entries[..whole_lines.saturating_sub(1)]
            );
            assert!(length <= cut);
        }
    }

    #[test]
    fn a_file_as_an_editor_saves_it_reads_the_same() {
        let text = str::from_utf8(VERSION_1).unwrap();
        let edited = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
        assert_eq!(
            parse(edited.as_bytes()).unwrap().0.entries,
            parse(VERSION_1).unwrap().0.entries
        );
    }

    #[test]
    fn the_deepest_data_of_a_plugin_is_read_and_a_deeper_line_is_refused() {
        let line = |depth| {
            let data = "[".repeat(depth) + &"]".repeat(depth);
            format!(
                r#"{{"type":"custom","customType":"c","id":"","seq":1,"timestamp":0,"data":{data}}}"#
            )
        };
        assert!(parse_entry(line(MAX_NESTING - 1).as_bytes()).is_ok());
        assert!(
            parse_entry(line(1 << 20).as_bytes())
                .unwrap_err()
                .contains("nested")
        );
    }
}
