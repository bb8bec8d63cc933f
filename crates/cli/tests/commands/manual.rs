//! The manual names each command and flag that `--help` shows.

use std::fs;
use std::path::Path;

use crate::user::User;

/// The lines of `help` under the headings that `is_meant` accepts, up to each one's description.
fn entries(help: &str, is_meant: impl Fn(&str) -> bool) -> Vec<&str> {
    let mut heading = "";
    let mut entries = Vec::new();
    for line in help.lines().filter(|line| !line.is_empty()) {
        let indent = line.len() - line.trim_start().len();
        if indent == 0 {
            heading = line;
        } else if indent <= 6 && is_meant(heading) {
            entries.extend(line.trim_start().split("  ").next());
        }
    }
    entries
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '-')
}

/// What the help of `command` and its subcommands shows, and no page about that command names.
fn undocumented(user: &User, command: &[&str], pages: &[String]) -> Vec<String> {
    let help = user.ok(&[command, &["--help"]].concat());
    let is_about = |page: &&String| {
        let forms = |name| {
            [
                format!("`{name}`"),
                format!("`{name} "),
                format!("rpi-ext {name}"),
            ]
        };
        (command.first()).is_none_or(|name| forms(name).iter().any(|it| page.contains(it)))
    };
    let is_named = |word: &str| {
        let mut pages = pages.iter().filter(is_about);
        pages.any(|page| words(page).any(|it| it == word))
    };
    let options = entries(&help, |heading| heading != "Examples:");
    let options = options.into_iter().filter(|entry| entry.starts_with('-'));
    let flags = options.flat_map(words).filter(|word| word.starts_with('-'));
    let flags = flags.filter(|flag| !["-h", "--help"].contains(flag));
    let missing = command.last().copied().into_iter().chain(flags);
    let missing = missing.filter(|word| !is_named(word));
    let mut missing = Vec::from_iter(missing.map(|word| format!("{}: {word}", command.join(" "))));
    for name in entries(&help, |heading| heading == "Commands:") {
        if name != "help" {
            missing.extend(undocumented(user, &[command, &[name]].concat(), pages));
        }
    }
    missing
}

fn pages() -> Vec<String> {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs");
    let files = walkdir::WalkDir::new(docs).into_iter().map(Result::unwrap);
    let files = files.filter(|file| file.path().extension().is_some_and(|it| it == "md"));
    files
        .map(|file| fs::read_to_string(file.path()).unwrap())
        .collect()
}

#[test]
fn every_command_and_flag_is_in_the_manual() {
    assert_eq!(undocumented(&User::new(), &[], &pages()), [""; 0]);
}

#[test]
fn a_flag_that_leaves_the_manual_is_noticed() {
    let pages = Vec::from_iter(
        pages()
            .iter()
            .map(|page| page.replace("--bless", "--blessed")),
    );
    let missing = undocumented(&User::new(), &[], &pages);
    assert!(missing.contains(&"test: --bless".into()), "{missing:?}");
}
