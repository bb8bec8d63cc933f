//! The paths that are left out of a grant that would include them.

use std::path::{self, Component, Path, PathBuf};
use std::{env, fs};

use rpi_ext_base::AgentDir;

use super::paths::Access;

/// As the last part of an excluded path, this stands for every name that starts with a dot.
pub(super) const DOT_ENTRIES: &str = ".*";
/// The kernel follows no more links than this in one path.
const MAX_LINKS: usize = 40;

/// The paths to protect for one user and project. All are absolute, with links followed.
#[derive(Debug, Clone)]
pub(super) struct Exclusions {
    pub(super) home: Option<PathBuf>,
    pub(super) project: Option<PathBuf>,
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
            list: Vec::new(),
        };
        // The agent folder holds the keys, the trust decisions and the grants themselves.
        let mut private: Vec<_> = private.map(Path::to_owned).collect();
        private.extend(AgentDir::from_env().map(|agent| agent.path().to_owned()));
        private.extend(home.map(|home| home.join(".rpi")));
        for folder in &private {
            this.hide(folder);
            links_in(folder).for_each(|link| this.hide(&link));
        }
        // What is written to these runs later, outside the sandbox.
        let settings = this.project.as_ref().map(|project| project.join(".rpi"));
        if let Some(settings) = &settings {
            this.add(settings, true, None);
            links_in(settings).for_each(|link| this.add(&link, true, None));
        }
        for folder in private.iter().chain(&settings) {
            links_in(&folder.join("extensions")).for_each(|link| this.add(&link, true, None));
        }
        for (depth, folder) in this
            .project
            .clone()
            .iter()
            .flat_map(|p| p.ancestors())
            .enumerate()
        {
            let git = folder.join(".git");
            if depth == 0 || git.exists() {
                this.add(&git, true, Some(&git));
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

    /// Where the dot entries of the home folder lead that are links, as dotfile managers make them.
    pub(super) fn targets_of_dot_links(&self) -> impl Iterator<Item = PathBuf> {
        let links = self.home.iter().flat_map(|home| {
            let dot_entries = home.join(DOT_ENTRIES);
            links_in(home).filter(move |link| is_within(link, &dot_entries))
        });
        links.map(|link| real_path(&link))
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

fn links_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()))
        .map(|entry| entry.path())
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
