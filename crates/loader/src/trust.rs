//! Decides whether a project's plugins may load, and says what is skipped if they may not.

use std::fs;
use std::path::{Path, PathBuf};

use crate::rpi_files::{self, Trust};
use crate::sources::libraries_in;
use crate::text_file;

/// Whether `trust_file` says `true` for `project`. Adds to `notes` what is wrong with the file.
pub(crate) fn is_trusted(project: &Path, trust_file: &Path, notes: &mut Vec<String>) -> bool {
    // Unlike its other files, `rpi` reads this one as strict JSON.
    let strictly = text_file::read_bytes(trust_file).and_then(|bytes| {
        Ok(bytes
            .map(|bytes| serde_json::from_slice::<Trust>(&bytes))
            .transpose()?
            .unwrap_or_default())
    });
    let trust = strictly.unwrap_or_else(|error| {
        notes.push(format!(
            "rpi cannot read {} ({error}), so it runs the plugins of every project, distrusted ones \
             too; make the file plain JSON, without comments or a byte order mark",
            trust_file.display()
        ));
        rpi_files::read(trust_file).unwrap_or_default()
    });
    fs::canonicalize(project).is_ok_and(|key| trust.get(&key) == Some(&Some(true)))
}

/// The libraries in the `.rpi/extensions` of `project`, unless a link leads there.
pub(crate) fn libraries_of(project: &Path) -> Vec<PathBuf> {
    let (root, folder) = (
        project.join(".rpi"),
        project.join(".rpi").join("extensions"),
    );
    if root.is_symlink() || folder.is_symlink() {
        return Vec::new();
    }
    libraries_in(&folder).unwrap_or_default()
}

/// A note on what the untrusted `project` may have that is not loaded.
///
/// This opens none of its files and follows none of its links, which could lead to a pipe or a device.
pub(crate) fn describe_skipped(project: &Path, trust_file: &Path) -> Option<String> {
    let root = project.join(".rpi");
    let kind_of = |path: &Path| Some(fs::symlink_metadata(path).ok()?.file_type());
    let unread = |path: &Path| format!("any plugins that {} leads to", path.display());
    let mut skipped = Vec::new();
    if kind_of(&root)?.is_symlink() {
        skipped.push(unread(&root));
    } else {
        for path in ["extensions", "packages.json", "settings.json"].map(|name| root.join(name)) {
            match kind_of(&path) {
                Some(kind) if kind.is_dir() => {
                    let libraries = libraries_in(&path).unwrap_or_default();
                    skipped.extend(
                        libraries
                            .iter()
                            .map(|library| library.display().to_string()),
                    );
                }
                Some(_) => skipped.push(unread(&path)),
                None => {}
            }
        }
    }
    let key = fs::canonicalize(project).unwrap_or_else(|_| project.to_owned());
    (!skipped.is_empty()).then(|| {
        format!(
            "skipped {} because the project is not trusted; approve it (--approve), or set {} to true in {}",
            skipped.join(", "),
            serde_json::Value::from(key.to_string_lossy()),
            trust_file.display()
        )
    })
}
