//! The paths that are left out of a grant that would include them.

use std::io::Read;
use std::path::{self, Component, Path, PathBuf};
use std::{env, fs, io};

use rpi_ext_config::AgentDir;

use super::paths::Access;
use crate::Shortage;

/// As the last part of an excluded path, this stands for every name that starts with a dot.
pub(super) const DOT_ENTRIES: &str = ".*";
/// The kernel follows no more links than this in one path.
const MAX_LINKS: usize = 40;
/// A file in which Git names a folder holds one path and a word.
const MAX_POINTER_BYTES: u64 = 8 << 10;

/// The paths to protect for one user and project. All are absolute, with links followed.
#[derive(Debug, Clone)]
pub(super) struct Exclusions {
    pub(super) home: Option<PathBuf>,
    pub(super) project: Option<PathBuf>,
    /// Where the dot entries of the home folder lead that are links, as dotfile managers make them.
    pub(super) targets_of_dot_links: Vec<PathBuf>,
    /// The system's code for a shortage that kept a folder or file from being read. The exclusions
    /// may be incomplete then, so nothing may run under them.
    pub(super) shortage: Option<i32>,
    list: Vec<Exclusion>,
}

#[derive(Debug, Clone)]
struct Exclusion {
    path: PathBuf,
    is_readable: bool,
    /// A grant that is written as this path, or one below it, is not bound by the exclusion.
    unless_named: Option<PathBuf>,
}

impl Exclusions {
    /// `private` are folders to treat like the agent folder.
    pub(super) fn new<'a>(project: Option<&Path>, private: impl Iterator<Item = &'a Path>) -> Self {
        let home = env::home_dir();
        let mut this = Self {
            home: home.as_deref().map(real_path),
            project: project.map(real_path),
            targets_of_dot_links: Vec::new(),
            shortage: None,
            list: Vec::new(),
        };
        if let Some(home) = this.home.clone() {
            let dot_entries = home.join(DOT_ENTRIES);
            let links = this.links_in(&home);
            let links = links.filter(|link| is_within(link, &dot_entries));
            this.targets_of_dot_links = links.map(|link| real_path(&link)).collect();
        }
        // The agent folder holds the keys, the trust decisions and the grants themselves.
        let mut private: Vec<_> = private.map(Path::to_owned).collect();
        private.extend(AgentDir::from_env().map(|agent| agent.path().to_owned()));
        private.extend(home.map(|home| home.join(".rpi")));
        for folder in &private {
            this.hide(folder);
            this.links_in(folder).for_each(|link| this.hide(&link));
        }
        // What is written to these runs later, outside the sandbox.
        let settings = this.project.as_ref().map(|project| project.join(".rpi"));
        if let Some(settings) = &settings {
            this.protect(settings);
            this.links_in(settings).for_each(|link| this.protect(&link));
        }
        for folder in private.iter().chain(&settings) {
            this.links_in(&folder.join("extensions"))
                .for_each(|link| this.protect(&link));
        }
        let project = this.project.clone();
        for (depth, folder) in project.iter().flat_map(|p| p.ancestors()).enumerate() {
            let git = folder.join(".git");
            if depth == 0 || git.exists() {
                this.protect_repository(&git);
            }
        }
        // Through these, `write:/` would reach terminals, disks and other processes.
        this.add(Path::new("/dev"), false, Some(Path::new("/dev")));
        this.add(Path::new("/sys"), true, None);
        this.hide(Path::new("/proc"));
        this
    }

    pub(super) fn hide(&mut self, path: &Path) {
        self.add(path, false, None);
    }

    pub(super) fn protect(&mut self, path: &Path) {
        self.add(path, true, None);
    }

    /// Protects the folders that hold a repository's hooks and configuration. In a worktree or a
    /// submodule, `git` is a file that names one, which may name another.
    fn protect_repository(&mut self, git: &Path) {
        let own = self.folder_named_in(git, "gitdir: ");
        let common = self.folder_named_in(&own.as_deref().unwrap_or(git).join("commondir"), "");
        // A grant that names the common folder includes the worktree's part of it.
        let own = own.filter(|own| !common.iter().any(|common| own.starts_with(common)));
        for folder in [Some(git.to_owned()), own, common].iter().flatten() {
            self.add(folder, true, Some(folder));
            for target in self.links_in(folder).map(|link| real_path(&link)) {
                self.add(&target, true, Some(&target));
            }
        }
    }

    /// The path that follows `prefix` in `file`. It may be relative to the folder of `file`.
    fn folder_named_in(&mut self, file: &Path, prefix: &str) -> Option<PathBuf> {
        // Opening a pipe would block.
        let opened = file.is_file().then(|| fs::File::open(file))?;
        let text = opened.and_then(|file| io::read_to_string(file.take(MAX_POINTER_BYTES)));
        let text = self.note_shortage(text)?;
        let named = text.strip_prefix(prefix)?.trim_end_matches(['\r', '\n']);
        Some(real_path(&file.parent()?.join(named)))
    }

    fn links_in(&mut self, folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
        let entries = self.note_shortage(fs::read_dir(folder));
        (entries.into_iter().flatten().flatten())
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()))
            .map(|entry| entry.path())
    }

    fn note_shortage<T>(&mut self, result: io::Result<T>) -> Option<T> {
        let kept = unless_short(result).inspect_err(|error| self.shortage = error.raw_os_error());
        kept.ok().flatten()
    }

    /// Also excludes each link on the way to `path`, because replacing one would redirect it.
    fn add(&mut self, path: &Path, is_readable: bool, unless_named: Option<&Path>) {
        let mut links = Vec::new();
        let target = follow(path, &mut links);
        let links = links.into_iter().map(|link| (link, true));
        let all = links.chain([(target, is_readable)]);
        self.list.extend(all.map(|(path, is_readable)| Exclusion {
            path,
            is_readable,
            unless_named: unless_named.map(Path::to_owned),
        }));
    }

    /// The paths that `access` must not reach through a grant that is written as `named`.
    pub(super) fn binding(&self, named: &Path, access: Access) -> impl Iterator<Item = &Path> {
        let binds = move |exclusion: &&Exclusion| {
            let is_named = |name: &PathBuf| named.starts_with(name);
            (access == Access::Write || !exclusion.is_readable)
                && !exclusion.unless_named.as_ref().is_some_and(is_named)
        };
        let binding = self.list.iter().filter(binds);
        binding.map(|exclusion| &*exclusion.path)
    }
}

/// Turns a failure into `None`, unless it is a shortage. A rule or exclusion that is skipped for a
/// shortage would be missing long after it has passed.
pub(super) fn unless_short<T>(result: Result<T, impl Into<io::Error>>) -> io::Result<Option<T>> {
    match result.map_err(Into::into) {
        Err(error) if Shortage::of(&error).is_some() => Err(error),
        other => Ok(other.ok()),
    }
}

/// Whether `path` is `excluded`, or lies below it.
pub(super) fn is_within(path: &Path, excluded: &Path) -> bool {
    match excluded
        .parent()
        .filter(|_| excluded.ends_with(DOT_ENTRIES))
    {
        Some(folder) => path
            .strip_prefix(folder)
            .is_ok_and(|rest| rest.as_os_str().as_encoded_bytes().starts_with(b".")),
        None => path.starts_with(excluded),
    }
}

/// Like `fs::canonicalize`, but also for a path that is missing, or a link to one.
pub(super) fn real_path(path: &Path) -> PathBuf {
    follow(path, &mut Vec::new())
}

/// Gives the real path, and adds the links that it has passed to `links`.
pub(super) fn follow(path: &Path, links: &mut Vec<PathBuf>) -> PathBuf {
    let mut real = PathBuf::new();
    for part in path::absolute(path).unwrap_or_default().components() {
        if part == Component::ParentDir {
            real.pop();
            continue;
        }
        real.push(part);
        if links.len() < MAX_LINKS
            && let Ok(target) = fs::read_link(&real)
        {
            links.push(real.clone());
            real.pop();
            real = follow(&real.join(target), links);
        }
    }
    real
}
