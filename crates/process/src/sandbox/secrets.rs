//! The files that only a grant of their own name reaches: saved conversations, `.env` files and,
//! under root, the system's secrets.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::exclusions::{fold_case, follow, unless_short};

const SESSIONS: &str = ".rpi/sessions";
const CARGO_CREDENTIALS: [&str; 2] = ["credentials", "credentials.toml"];
/// A `.env` file with one of these in its name shows the format, and holds no secret.
const EXAMPLE_WORDS: [&str; 3] = ["example", "sample", "template"];
/// The search looks this many folders below the project.
const SEARCH_DEPTH: usize = 3;
/// These are large, and hold nothing that the user wrote.
const UNSEARCHED_FOLDERS: [&str; 3] = [".git", "node_modules", "target"];

fn is_env_name(name: &OsStr) -> bool {
    let bytes = name.as_encoded_bytes();
    if !(bytes.get(..4)).is_some_and(|start| start.eq_ignore_ascii_case(b".env")) {
        return false;
    }
    let name = fold_case(name);
    name == ".env"
        || (name.starts_with(".env.") && !EXAMPLE_WORDS.iter().any(|word| name.contains(word)))
}

/// The secret that `path` is or lies in, as far as its names tell.
fn by_name(path: &Path) -> Option<&Path> {
    let is_named =
        |path: &Path, name: &str| path.file_name().is_some_and(|it| fold_case(it) == name);
    let is_sessions = |path: &&Path| {
        is_named(path, "sessions") && path.parent().is_some_and(|it| is_named(it, ".rpi"))
    };
    let file = path.file_name().is_some_and(is_env_name).then_some(path);
    file.or_else(|| path.ancestors().find(is_sessions))
}

/// The secret that `path` is or lies in.
pub(super) fn around(path: &Path) -> Option<&Path> {
    let is_closed = |path: &&Path| {
        path.symlink_metadata()
            .is_ok_and(|it| is_system_secret(&it))
    };
    let mut in_etc = path.ancestors().take_while(|path| path.starts_with("/etc"));
    by_name(path).or_else(|| in_etc.find(is_closed))
}

/// Root owns the files in `/etc`, so it needs no capability to read those that are closed to others.
fn is_system_secret(about: &fs::Metadata) -> bool {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        let of_others = if about.is_dir() { 0o005 } else { 0o004 };
        about.mode() & of_others != of_others && rustix::process::geteuid().is_root()
    }
    #[cfg(not(unix))]
    unreachable!("no other system confines a program, so nobody asks about {about:?}")
}

/// The secrets that exist now, those that have a fixed place, and the links on the way to them.
pub(super) fn find(project: Option<&Path>, home: Option<&Path>) -> io::Result<Vec<PathBuf>> {
    let cargo_home = std::env::var_os("CARGO_HOME").map(PathBuf::from);
    let cargo_homes = cargo_home
        .into_iter()
        .chain(home.map(|it| it.join(".cargo")));
    let credentials = cargo_homes.flat_map(|it| CARGO_CREDENTIALS.map(|name| it.join(name)));
    let mut found: Vec<_> = credentials.collect();
    // `rpi` takes this from the project, if it is relative.
    let sessions = std::env::var_os("RPI_CODING_AGENT_SESSION_DIR").filter(|it| !it.is_empty());
    found.extend(sessions.map(|folder| project.unwrap_or(Path::new("")).join(folder)));
    if let Some(project) = project {
        found.push(project.join(SESSIONS));
        search(project, SEARCH_DEPTH, &mut found, |entry| {
            let name = entry.file_name();
            (is_env_name(&name) && entry.path().is_file())
                || (name == "sessions" && entry.path().ends_with(SESSIONS))
        })?;
    }
    #[cfg(unix)]
    if rustix::process::geteuid().is_root() {
        search("/etc".as_ref(), usize::MAX, &mut found, |entry| {
            entry.file_type().is_ok_and(|kind| !kind.is_symlink())
                && entry.metadata().is_ok_and(|about| is_system_secret(&about))
        })?;
    }
    // Without the link that leads to a secret, the next search would miss it.
    let mut links = Vec::new();
    let targets = Vec::from_iter(found.iter().map(|path| follow(path, &mut links)));
    Ok([targets, links].concat())
}

fn search(
    root: &Path,
    depth: usize,
    found: &mut Vec<PathBuf>,
    is_secret: impl Fn(&fs::DirEntry) -> bool,
) -> io::Result<()> {
    let mut folders = vec![(root.to_owned(), depth)];
    // This has no bound on the entries, since a plugin could make enough of them to end the search.
    while let Some((folder, depth)) = folders.pop() {
        let entries = unless_short(fs::read_dir(folder))?.into_iter().flatten();
        for entry in entries.flatten() {
            if is_secret(&entry) {
                found.push(entry.path());
            } else if depth > 0
                && entry.file_type().is_ok_and(|kind| kind.is_dir())
                && !UNSEARCHED_FOLDERS.iter().any(|it| entry.file_name() == *it)
            {
                folders.push((entry.path(), depth - 1));
            }
        }
    }
    Ok(())
}
