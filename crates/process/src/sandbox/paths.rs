//! From the paths that grants name to rules about real files.

use std::fs;
use std::path::{Component, Path, PathBuf};

use rpi_ext_config::Grant;

use super::exclusions::{DOT_ENTRIES, Exclusions, follow, is_within, real_path};

const SYSTEM_PATHS: [&str; 13] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/opt",
    "/nix/store",
    "/etc",
    "/dev/urandom",
    "/dev/random",
    "/dev/zero",
];
/// `resolv.conf` is often a link. systemd replaces its target, so that whole folder is granted.
const RESOLVER_PATHS: [&str; 2] = ["/etc/resolv.conf", "/run/systemd/resolve"];

/// The links in this folder lead to a program even after its file has been replaced, so they are
/// opened as they are.
pub(super) const THIS_PROCESS: &str = "/proc/self";

/// The rights of a [`PathRule`]. A `write:` grant makes one rule of each kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Write,
}

/// Access to a file, or to all in a folder but the `excluded` paths.
#[derive(Debug, Clone)]
pub(super) struct PathRule {
    /// This is absolute, and had no link in it when the rule was made.
    pub(super) path: PathBuf,
    pub(super) access: Access,
    pub(super) excluded: Vec<PathBuf>,
}

impl PathRule {
    /// A rule for a path that the host has chosen, which may therefore lie in an excluded folder.
    pub(super) fn trusted(named: &Path, access: Access, exclusions: &Exclusions) -> Self {
        let path = match named.starts_with(THIS_PROCESS) {
            true => named.to_owned(),
            false => real_path(named),
        };
        // Some systems keep the home folders in `/usr` or `/opt`.
        let is_system = SYSTEM_PATHS.iter().any(|system| named == Path::new(system));
        let home = exclusions.home.as_deref().filter(|_| is_system);
        let excluded = exclusions.binding(&path, access).chain(home);
        let excluded = excluded.filter(|inner| inner.starts_with(&path) && *inner != path);
        Self {
            excluded: excluded.map(Path::to_owned).collect(),
            path,
            access,
        }
    }
}

/// What every confined program may reach.
pub(super) fn of_system(has_network: bool) -> Vec<(PathBuf, Access)> {
    let resolver = RESOLVER_PATHS.into_iter().filter(|_| has_network);
    let read = SYSTEM_PATHS
        .into_iter()
        .chain(resolver)
        .chain(["/dev/null"]);
    read.map(|path| (path.into(), Access::Read))
        .chain([("/dev/null".into(), Access::Write)])
        .collect()
}

/// The rules for the project and `grants`. A grant that cannot be honoured adds to `warnings`.
pub(super) fn resolve(
    grants: &[Grant],
    exclusions: &Exclusions,
    warnings: &mut Vec<String>,
) -> Vec<PathRule> {
    let writable = grants.iter().filter_map(|grant| match grant {
        Grant::Write(path) => Place::of(path, exclusions).ok(),
        _ => None,
    });
    let writable: Vec<_> = writable.collect();
    let project = exclusions.project.as_ref().map(|_| Grant::Read(".".into()));

    let mut rules = Vec::new();
    for grant in project.iter().chain(grants) {
        let (path, accesses) = match grant {
            Grant::Read(path) => (path, &[Access::Read][..]),
            Grant::Write(path) => (path, &[Access::Read, Access::Write][..]),
            _ => continue,
        };
        let added = Place::of(path, exclusions).and_then(|place| {
            place.check_links(exclusions, &writable)?;
            for access in accesses {
                rules.push(place.rule(*access, exclusions)?);
            }
            Ok(())
        });
        if let Err(why) = added {
            warnings.push(format!("does not get `{grant}`: {why}"));
        }
    }
    rules
}

/// Where a grant's path leads.
struct Place {
    /// The path as it is written, made absolute.
    named: PathBuf,
    real: PathBuf,
    /// For a relative path: the project, or the folder above it that a leading `..` names.
    base: Option<PathBuf>,
}

impl Place {
    fn of(path: &Path, exclusions: &Exclusions) -> Result<Self, String> {
        let (named, base) = if let Ok(rest) = path.strip_prefix("~") {
            let home = exclusions.home.as_ref().ok_or("there is no home folder")?;
            (home.join(rest), None)
        } else if path.is_absolute() {
            (path.to_owned(), None)
        } else {
            let mut base = exclusions.project.clone().ok_or("there is no project")?;
            let mut parts = path.components().peekable();
            while parts.next_if_eq(&Component::ParentDir).is_some() {
                base.pop();
            }
            (base.join(parts.collect::<PathBuf>()), Some(base))
        };
        let real = real_path(&named);
        Ok(Self { named, real, base })
    }

    /// Refuses to follow a link that the project's author or the plugin itself may have made.
    fn check_links(&self, exclusions: &Exclusions, writable: &[Self]) -> Result<(), String> {
        let target = self.real.display();
        let mut links = Vec::new();
        follow(&self.named, &mut links);
        let leaves = |folder: &PathBuf| {
            links.iter().any(|link| link.starts_with(folder)) && !self.real.starts_with(folder)
        };
        // The links of a project that holds the home folder are the user's own.
        let holds_home = |project| (exclusions.home.iter()).any(|home| home.starts_with(project));
        let project = exclusions.project.as_ref();
        if (self.base.as_ref()).is_some_and(|base| !self.real.starts_with(base))
            || project.is_some_and(|project| !holds_home(project) && leaves(project))
        {
            return Err(format!(
                "a link leads it out of the project; if you mean {target}, grant that path"
            ));
        }
        match writable.iter().any(|folder| leaves(&folder.real)) {
            true => Err(format!(
                "it follows a link that the plugin can change; if you mean {target}, grant that path"
            )),
            false => Ok(()),
        }
    }

    fn rule(&self, access: Access, exclusions: &Exclusions) -> Result<PathRule, String> {
        let binding = exclusions.binding(&self.named, access);
        let mut excluded: Vec<_> = binding.map(Path::to_owned).collect();
        // Starting the agent in the home folder must not hand over `.ssh` and its like.
        if let (Some(base), Some(home)) = (&self.base, &exclusions.home) {
            let dot_entries = home.join(DOT_ENTRIES);
            if home.starts_with(base) && !is_within(&self.named, &dot_entries) {
                excluded.push(dot_entries);
                let targets = exclusions.targets_of_dot_links.iter().cloned();
                excluded.extend(targets.filter(|target| !self.real.starts_with(target)));
            }
        }
        if access == Access::Read && self.is_system_information() {
            excluded.clear();
        }
        if let Some(outer) = excluded.iter().find(|outer| is_within(&self.real, outer)) {
            let verb = match access {
                Access::Read => "read",
                Access::Write => "write",
            };
            return Err(format!("it may not {verb} {}", outer.display()));
        }
        if access == Access::Write && !self.real.exists() {
            fs::create_dir_all(&self.real)
                .map_err(|error| format!("the folder cannot be created ({error})"))?;
        }
        excluded.retain(|inner| inner.starts_with(&self.real));
        Ok(PathRule {
            path: self.real.clone(),
            access,
            excluded,
        })
    }

    /// Whether this names an entry of `/proc` that is about no process, such as `/proc/cpuinfo`.
    fn is_system_information(&self) -> bool {
        let entry = self.real.strip_prefix("/proc").ok().and_then(Path::to_str);
        self.named == self.real && entry.is_some_and(|entry| entry.starts_with(char::is_alphabetic))
    }
}
