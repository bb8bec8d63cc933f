//! One permission of a sandboxed plugin, and its written form.

use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use super::HostPattern;

/// Something that a sandboxed plugin may do.
///
/// A path is absolute, starts with `~` for the home folder, or is relative to the project.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Grant {
    /// `read:PATH`: read and run a file, or all in a folder.
    Read(PathBuf),
    /// `write:PATH`: as `read:`, and also create, change and delete.
    Write(PathBuf),
    /// `net`: use TCP and UDP, with any host.
    Net,
    /// `net:HOST[:PORT]`: make HTTP requests and TLS tunnels to these hosts, through a proxy.
    Host(HostPattern),
    /// `env:NAME`: see an environment variable. A final `*` matches any ending.
    Env(String),
    /// `steer`: drive the agent, and change what its model sees.
    Steer,
    /// `provider:ID`: serve the model provider with this id, and so receive its stored key.
    Provider(String),
}

/// Text that is no [`Grant`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{}` is not a grant: {problem}", rpi_ext_base::printable(text))]
pub struct GrantError {
    text: String,
    problem: &'static str,
}

impl Grant {
    /// Whether this grant includes `other`. Paths are compared as written, without following links.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Write(ours), Self::Write(theirs) | Self::Read(theirs))
            | (Self::Read(ours), Self::Read(theirs)) => path_covers(ours, theirs),
            (Self::Env(pattern), Self::Env(name)) => name_matches(pattern, name),
            (Self::Net, Self::Host(_)) => true,
            (Self::Host(ours), Self::Host(theirs)) => ours.covers(theirs),
            _ => self == other,
        }
    }
}

fn path_covers(ours: &Path, theirs: &Path) -> bool {
    let rest = match ours == Path::new(".") {
        true => Some(theirs).filter(|path| !path.starts_with("~")),
        false => theirs.strip_prefix(ours).ok(),
    };
    let stays_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    rest.is_some_and(|rest| rest.components().all(stays_inside))
}

pub(super) fn name_matches(pattern: &str, name: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => name == pattern,
    }
}

impl FromStr for Grant {
    type Err = GrantError;

    fn from_str(text: &str) -> Result<Self, GrantError> {
        parse(text.trim()).map_err(|problem| GrantError {
            text: text.to_owned(),
            problem,
        })
    }
}

fn parse(text: &str) -> Result<Grant, &'static str> {
    if text.contains(char::is_control) {
        return Err("it holds a control character");
    }
    let (kind, value) = text.split_once(':').unwrap_or((text, ""));
    match (&*kind.trim().to_ascii_lowercase(), value.trim()) {
        ("net", "") => Ok(Grant::Net),
        ("net", host) => HostPattern::parse(host).map(Grant::Host),
        ("steer", "") => Ok(Grant::Steer),
        ("read", path) => parse_path(path).map(Grant::Read),
        ("write", path) => parse_path(path).map(Grant::Write),
        ("env", name) => parse_variable(name).map(Grant::Env),
        ("provider", "") => Err("name the provider's id, as in `provider:openai`"),
        ("provider", id) if id.contains('*') => Err("name each provider's id in full"),
        ("provider", id) => Ok(Grant::Provider(id.to_owned())),
        _ => Err(
            "write `read:PATH`, `write:PATH`, `net`, `net:HOST`, `env:NAME`, `steer` or `provider:ID`",
        ),
    }
}

/// Gives the path in one spelling, so that `./target/` and `target` are the same grant.
fn parse_path(text: &str) -> Result<PathBuf, &'static str> {
    let path = Path::new(text);
    if text.is_empty() {
        return Err("name a path, as in `read:~/.cargo` or `write:target`");
    } else if text.starts_with('$') {
        return Err("variables are not expanded; write `~` for the home folder");
    } else if text.starts_with('~') && !path.starts_with("~") {
        return Err("`~` stands only for your own home folder, as in `~/.cargo`");
    } else if text.contains('*') {
        return Err("a path takes no wildcard; a folder includes all that is in it");
    }
    let short = path.strip_prefix(".").unwrap_or(path);
    // `./~` is a folder in the project, and must not turn into the home folder.
    let keeps_dot = short.as_os_str().is_empty() || short.to_string_lossy().starts_with('~');
    Ok(if keeps_dot { path } else { short }.components().collect())
}

fn parse_variable(pattern: &str) -> Result<String, &'static str> {
    let name = pattern.strip_suffix('*').unwrap_or(pattern);
    if pattern.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err("name one variable, as in `env:CARGO_HOME`, or a prefix, as in `env:CARGO_*`");
    }
    Ok(pattern.to_owned())
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Read(path) => write!(f, "read:{}", path.display()),
            Self::Write(path) => write!(f, "write:{}", path.display()),
            Self::Net => f.write_str("net"),
            Self::Host(host) => write!(f, "net:{host}"),
            Self::Env(name) => write!(f, "env:{name}"),
            Self::Steer => f.write_str("steer"),
            Self::Provider(id) => write!(f, "provider:{id}"),
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn grant(text: &str) -> Grant {
        text.parse().unwrap()
    }

    #[test]
    fn a_grant_has_one_spelling_however_it_is_typed() {
        for (typed, written) in [
            (" NET ", "net"),
            ("net: *.Example.org.:8443", "net:*.example.org:8443"),
            ("net:[0::1]", "net:[::1]"),
            ("Read: ~/My Papers/", "read:~/My Papers"),
            ("write:./target//debug/", "write:target/debug"),
            ("write:./", "write:."),
            ("read:./~", "read:./~"),
            ("env:CARGO_*", "env:CARGO_*"),
            ("provider:a:b", "provider:a:b"),
        ] {
            assert_eq!(grant(typed).to_string(), written);
            assert_eq!(grant(written), grant(typed));
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_remedy() {
        for (typed, remedy) in [
            ("nett", "`net`"),
            ("net:https://example.org", "not a URL"),
            ("net:a.*.org", "stands first"),
            ("net:example.org:0", "a port"),
            ("net:::1", "brackets"),
            ("read", "name a path"),
            ("read:$HOME/x", "not expanded"),
            ("read:~ada/x", "your own home"),
            ("write:src/*", "no wildcard"),
            ("env:A=1", "one variable"),
            ("env:*_KEY", "a prefix"),
            ("provider:*", "in full"),
            ("read:a\u{1b}[2J", "control character"),
        ] {
            let error = typed.parse::<Grant>().unwrap_err().to_string();
            assert!(
                error.contains(remedy) && !error.contains('\u{1b}'),
                "{error}"
            );
        }
    }

    #[test]
    fn a_grant_covers_only_narrower_ones() {
        for (wide, narrow) in [
            ("write:~", "read:~/a"),
            ("write:.", "write:target"),
            ("read:/", "read:/etc"),
            ("env:A*", "env:AB*"),
            ("net", "net:*"),
            ("net:*", "net:*.example.org:443"),
        ] {
            assert!(grant(wide).covers(&grant(narrow)), "{wide}");
            assert!(!grant(narrow).covers(&grant(wide)), "{narrow}");
        }
        for other in ["read:~", "read:/", "read:..", "read:a/../.."] {
            assert!(!grant("write:.").covers(&grant(other)), "{other}");
        }
        assert!(!grant("read:target").covers(&grant("read:target2")));
    }
}
