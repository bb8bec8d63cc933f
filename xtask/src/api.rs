//! `cargo xtask api`: holds the promised names to their snapshot.
//!
//! The snapshot has a line for each public item: its path, and then its methods, variants and
//! fields. The names are read from rustdoc's pages, because its JSON output is not stable.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::{Context, Result, ensure};
use xtask::{cargo, root, run, target_dir};

const SNAPSHOT: &str = "xtask/public-api.txt";
/// The libraries with promised items: all of the facade's, and those that a slim host uses.
const PROMISED: [(&str, Option<[&str; 2]>); 3] = [
    ("rpi_extensions", None),
    ("rpi_ext_loader", Some(["Loader", "Sources"])),
    (
        "rpi_ext_tools",
        Some(["PluginToolAdapter", "ToolCallContext"]),
    ),
];
/// The anchors of an item's members start with these words.
const MEMBER_KINDS: [&str; 5] = [
    "associatedconstant",
    "method",
    "structfield",
    "tymethod",
    "variant",
];
/// From the first of these anchors on, a page shows what the item gets from elsewhere.
const FOREIGN_SECTIONS: [&str; 4] = [
    "deref-methods",
    "implementors",
    "synthetic-implementations",
    "trait-implementations",
];

/// The members of each item, by the item's path.
type Api = BTreeMap<String, BTreeSet<String>>;

/// Fails if a name in the snapshot is gone, or a new one is missing from it. With `record`, the
/// snapshot is written anew.
pub(crate) fn check(record: bool) -> Result<()> {
    let snapshot = root().join(SNAPSHOT);
    let (recorded, current) = (parse(&fs::read_to_string(&snapshot)?), current()?);
    if record {
        return Ok(fs::write(snapshot, render(&current))?);
    }
    let gone = difference(&recorded, &current);
    ensure!(
        gone.is_empty(),
        "these public names are gone; if users gain by that, give the upgrade step in CHANGELOG.md \
         and run `cargo xtask api --record`:\n{}",
        gone.join("\n")
    );
    let new = difference(&current, &recorded);
    ensure!(
        new.is_empty(),
        "these public names are new; if they are meant to stay, run `cargo xtask api --record`:\n{}",
        new.join("\n")
    );
    Ok(())
}

fn current() -> Result<Api> {
    run(cargo().args(["doc", "--quiet", "--workspace", "--no-deps", "--locked"]))?;
    let mut api = Api::new();
    for (library, only) in PROMISED {
        let folder = target_dir("doc").join(library);
        let index = fs::read_to_string(folder.join("all.html"))?;
        let (_, items) = (index.split_once("<ul class=\"all-items\">"))
            .with_context(|| format!("rustdoc lists no item of {library}"))?;
        for page in attributes(items, "href") {
            let path = item_path(page).with_context(|| format!("{page} is no item's page"))?;
            if only.is_none_or(|names| names.contains(&&*path)) {
                let members = members(&fs::read_to_string(folder.join(page))?);
                api.insert(format!("{library}::{path}"), members);
            }
        }
    }
    Ok(api)
}

/// The values of all attributes in `html` that have this `name`.
fn attributes<'a>(html: &'a str, name: &str) -> Vec<&'a str> {
    let start = format!(" {name}=\"");
    let values = html.split(&start).skip(1);
    values.filter_map(|rest| rest.split('"').next()).collect()
}

/// Turns `seam/enum.Fault.html` into `seam::Fault`.
fn item_path(page: &str) -> Option<String> {
    let mut path = Vec::from_iter(page.split('/'));
    let name = path.pop()?.split('.').nth(1)?;
    path.push(name);
    Some(path.join("::"))
}

fn members(page: &str) -> BTreeSet<String> {
    let is_own = |anchor: &&str| !FOREIGN_SECTIONS.iter().any(|it| anchor.starts_with(it));
    let member = |anchor: &str| {
        let (kind, name) = anchor.split_once('.')?;
        (MEMBER_KINDS.contains(&kind) && !name.contains(['.', '-'])).then(|| name.to_owned())
    };
    let anchors = attributes(page, "id").into_iter();
    anchors.take_while(is_own).filter_map(member).collect()
}

/// The paths of the items and members that `one` has and `other` lacks.
fn difference(one: &Api, other: &Api) -> Vec<String> {
    let missing = |(item, members): (&String, &BTreeSet<String>)| match other.get(item) {
        Some(theirs) => Vec::from_iter((members - theirs).iter().map(|it| format!("{item}::{it}"))),
        None => vec![item.clone()],
    };
    one.iter().flat_map(missing).collect()
}

fn parse(snapshot: &str) -> Api {
    let item = |line: &str| {
        let mut words = line.split_whitespace().map(str::to_owned);
        Some((words.next()?, words.collect()))
    };
    snapshot.lines().filter_map(item).collect()
}

fn render(api: &Api) -> String {
    let line = |(item, members): (&String, &BTreeSet<String>)| {
        let members = members.iter().map(|member| format!(" {member}"));
        format!("{item}{}\n", members.collect::<String>())
    };
    api.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_item_or_member_is_named() {
        let (old, new) = (parse("a::B c d\na::E f\n"), parse("a::B d g\n"));
        assert_eq!(difference(&old, &new), ["a::B::c", "a::E"]);
        assert_eq!(parse(&render(&old)), old);
    }
}
