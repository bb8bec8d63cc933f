//! The files that a build depends on.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::stamp::Stamp;

/// Their state at one moment.
#[derive(Default)]
pub(super) struct Inputs {
    pub(super) files: BTreeMap<PathBuf, Stamp>,
    /// Where one of them may change or appear.
    pub(super) folders: BTreeSet<PathBuf>,
}

impl Inputs {
    pub(super) fn add_file(&mut self, file: &Path) {
        self.files
            .extend(Stamp::of(file).map(|stamp| (file.to_owned(), stamp)));
        // The folder, because an editor that saves by rename replaces the file.
        self.folders.extend(file.parent().map(Path::to_owned));
    }

    /// Its manifest, its Rust files and all of `src`, but not what a plugin may write beside them.
    pub(super) fn add_crate(&mut self, root: &Path) {
        let entries = WalkDir::new(root).follow_links(true).into_iter();
        let src = root.join("src");
        for entry in entries
            .filter_entry(|entry| entry.depth() == 0 || may_matter(entry))
            .flatten()
        {
            let path = entry.path();
            if entry.file_type().is_dir() {
                self.folders.insert(path.to_owned());
            } else if path.starts_with(&src)
                || is_manifest(path)
                || path.extension() == Some("rs".as_ref())
            {
                self.add_file(path);
            }
        }
    }

    pub(super) fn manifests(&self) -> impl Iterator<Item = (&PathBuf, &Stamp)> {
        self.files.iter().filter(|(path, _)| is_manifest(path))
    }
}

fn is_manifest(path: &Path) -> bool {
    path.ends_with("Cargo.toml")
}

fn may_matter(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    let is_an_editors = name.starts_with(['.', '#']) || name.ends_with('~');
    let holds = |file| entry.path().join(file).exists();
    // Cargo tags its target folder, whatever the name. Another crate counts only as a dependency.
    let is_apart = entry.file_type().is_dir()
        && (entry.depth() == 1 && (name == "target" || name == "node_modules")
            || holds("CACHEDIR.TAG")
            || holds("Cargo.toml"));
    !is_an_editors && !is_apart
}

/// What Cargo says that `library` was built from. It alone knows of included files and patches.
pub(super) fn listed_for(library: &Path) -> Vec<PathBuf> {
    let rule = fs::read_to_string(library.with_extension("d")).unwrap_or_default();
    let (_, files) = rule.split_once(": ").unwrap_or_default();
    let files = files.trim_end().replace("\\ ", "\0");
    let generated = library.parent().unwrap_or(library);
    files
        .split(' ')
        .map(|file| PathBuf::from(file.replace('\0', " ")))
        .filter(|file| file.is_file() && !file.starts_with(generated))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn build_output_logs_and_editors_files_are_no_inputs() {
        let root = tempfile::tempdir().unwrap();
        let inputs = ["Cargo.toml", "build.rs", "src/lib.rs", "src/target/a.json"];
        let others = [
            "target/debug/a.rs",
            "out/CACHEDIR.TAG",
            "out/a.rs",
            "other/Cargo.toml",
            "dev.log",
            ".git/a.rs",
            "src/.lib.rs.swp",
            "src/lib.rs~",
            "src/#lib.rs#",
        ];
        for file in inputs
            .iter()
            .chain(&others)
            .map(|file| root.path().join(file))
        {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        let mut found = Inputs::default();
        found.add_crate(root.path());
        assert!(
            found
                .files
                .into_keys()
                .eq(inputs.map(|file| root.path().join(file)))
        );
        let folders = ["", "src", "src/target"].map(|folder| root.path().join(folder));
        assert!(found.folders.into_iter().eq(folders));
    }
}
