//! Picks the plugins out of the files that a scan has found, without running any of them.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use rpi_ext_base::file::Stamp;
use rpi_ext_config::{Notice, SavedSettings, plugin_name};
use rpi_ext_registry::LoadCause;

use crate::library::{self, Inspection};

/// A file with a library's extension.
pub(crate) struct Candidate {
    pub(crate) path: PathBuf,
    /// Whether the caller named this file. It is then loaded whatever it is, and fails if it must.
    pub(crate) is_named: bool,
}

/// The files to load, in order and each once. Adds to `notes` what the user may have meant to load.
pub(crate) fn select(
    found: Vec<Candidate>,
    settings: &SavedSettings,
    notes: &mut Vec<Notice>,
) -> Vec<PathBuf> {
    let inspect = |candidate: &Candidate| library::inspect(&library::read(&candidate.path)?);
    let inspections: Vec<_> = found.iter().map(inspect).collect();
    let usable = || {
        found
            .iter()
            .zip(&inspections)
            .filter_map(|(file, it)| Some((file, it.as_ref().ok()?)))
    };
    let needed: HashSet<_> = usable()
        .flat_map(|(_, it)| &it.needed)
        .map(|name| library_name(Path::new(name)))
        .collect();
    let native: HashSet<_> = usable()
        .map(|(file, _)| portable_path(&file.path))
        .collect();

    let mut is_plugin = |path: &Path, inspection: &Result<Inspection, LoadCause>| match inspection {
        Ok(library) if !library.lacks_entry_point => true,
        Ok(_) if needed.contains(&library_name(path)) => false,
        // A disabled file stays in the list, so that `rpi-ext enable` finds it.
        Ok(_) if settings.config_of(path).is_ok_and(|config| !config.enabled) => true,
        Ok(_) => {
            let cause = format!(
                "ignored {}, which does not export `rpi_plugin_register`",
                path.display()
            );
            notes.push(Notice::new(cause).with_remedy(format!(
                "if it is a plugin, build it with the SDK's `export_plugin!`, and if not, run `rpi-ext disable {}`",
                plugin_name::quoted(&path.to_string_lossy())
            )));
            false
        }
        Err(LoadCause::Foreign(_)) if native.contains(&portable_path(path)) => false,
        Err(_) => !is_leftover(path),
    };
    let pairs = found.iter().zip(&inspections);
    let plugins =
        pairs.filter(|(file, inspection)| file.is_named || is_plugin(&file.path, inspection));
    without_repeats(plugins.map(|(file, _)| file.path.clone()), settings)
}

/// Whether a file that is no library was left by another program: a folder, the `._` file of a
/// macOS archive, or an editor's lock.
fn is_leftover(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with(['.', '~', '#']) || path.is_dir()
}

/// What `libz.so` and `libz.so.1`, its name among the linked libraries, have in common.
fn library_name(path: &Path) -> String {
    let name = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    name.split(".so").next().unwrap_or(&name).to_owned()
}

/// What the builds of one plugin for several systems have in common, in a folder that they share.
fn portable_path(path: &Path) -> PathBuf {
    let name = plugin_name::of(path);
    path.with_file_name(name.strip_prefix("lib").unwrap_or(&name))
}

#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Inode((u64, u64)),
    Path(PathBuf),
}

/// Drops each file that is an earlier one again: through a link, or as a copy with the same name.
///
/// Of two names for one file, one that has saved settings is used, so that no link evades them. The
/// user's own name for it comes before a project's.
fn without_repeats(files: impl Iterator<Item = PathBuf>, settings: &SavedSettings) -> Vec<PathBuf> {
    // Each file so far has its place in `kept`, which it may share with others.
    let (mut kept, mut by_identity) = (Vec::<PathBuf>::new(), HashMap::new());
    let mut by_name = HashMap::<_, Vec<(PathBuf, usize)>>::new();
    let rank = |path: &Path| (settings.has_table(path), !settings.is_of_project(path));
    for path in files {
        let inode = fs::metadata(&path)
            .ok()
            .and_then(|found| Stamp::with_inode(&found).identity());
        let resolved = || Identity::Path(fs::canonicalize(&path).unwrap_or_else(|_| path.clone()));
        let identity = inode.map_or_else(resolved, Identity::Inode);
        let namesakes = by_name
            .entry(path.file_name().map(ToOwned::to_owned))
            .or_default();
        let place = *by_identity.entry(identity).or_insert_with(|| {
            let original = namesakes
                .iter()
                .find(|(earlier, _)| is_identical(earlier, &path));
            original.map_or(kept.len(), |(_, place)| *place)
        });
        namesakes.push((path.clone(), place));
        match kept.get_mut(place) {
            Some(earlier) if rank(&path) > rank(earlier) => *earlier = path,
            Some(_) => {}
            None => kept.push(path),
        }
    }
    kept
}

fn is_identical(one: &Path, other: &Path) -> bool {
    match (library::read(one), library::read(other)) {
        (Ok(one), Ok(other)) => library::same_content(&one, &other).unwrap_or(false),
        _ => false,
    }
}
