//! Reads the user's settings files.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::Path;

const MAX_BYTES: u64 = 16 << 20;

/// The text of the file at `path`, which is empty if there is no such file.
pub(crate) fn read(path: &Path) -> io::Result<String> {
    let bytes = read_bytes(path)?.unwrap_or_default();
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// The bytes of the file at `path`, or `None` if there is no such file.
pub(crate) fn read_bytes(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::metadata(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return match path.is_symlink() {
                true => Err(io::Error::other("it is a link to a missing file")),
                false => Ok(None),
            };
        }
        // Opening a named pipe would block.
        Ok(found) if !found.is_file() => return Err(io::Error::other("it is not a regular file")),
        found => found?,
    };
    let mut bytes = Vec::new();
    File::open(path)?
        .take(MAX_BYTES + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other(format!("it is over {MAX_BYTES} bytes")));
    }
    Ok(Some(bytes))
}
