//! Finds the skills under the paths that plugins have named, by the rules of `rpi`.
//!
//! A skill is a Markdown file whose front matter has a `description`. It is a folder's `SKILL.md`,
//! or a file that was named or lies directly in a named folder. The other files of a folder that
//! has a `SKILL.md` belong to that skill.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use ignore::{DirEntry, WalkBuilder};
use serde_json::Value;

const SKILL_FILE: &str = "SKILL.md";
const IGNORE_FILES: [&str; 3] = [".gitignore", ".ignore", ".fdignore"];
const MAX_DEPTH: usize = 16;
const MAX_FILES_SEEN: usize = 100_000;
/// Only the front matter is needed, so no more of a file is read.
const MAX_READ_BYTES: u64 = 64 << 10;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Skill {
    pub(super) name: String,
    pub(super) description: String,
    pub(super) path: PathBuf,
    is_for_the_model: bool,
}

/// The skills that the model may use, the first of each name. Problems go to `warn`.
pub(super) fn find(roots: impl Iterator<Item = PathBuf>, warn: &dyn Fn(&str)) -> Vec<Skill> {
    let (mut skills, mut names) = (Vec::new(), HashSet::new());
    for entry in roots.flat_map(|root| walk(&root).take(MAX_FILES_SEEN)) {
        let found = entry.map_err(|error| error.to_string()).and_then(|entry| {
            let path = entry.path();
            let is_markdown = path.extension().is_some_and(|extension| extension == "md");
            let may_be_skill = path.ends_with(SKILL_FILE) || (entry.depth() <= 1 && is_markdown);
            match may_be_skill && path.is_file() {
                true => read(path).map_err(|why| format!("{}: {why}", path.display())),
                false => Ok(None),
            }
        });
        match found {
            Ok(Some(skill)) if names.insert(skill.name.clone()) => skills.push(skill),
            Ok(_) => {}
            Err(why) => warn(&format!("a plugin's skill is left out ({why})")),
        }
    }
    skills.retain(|skill| skill.is_for_the_model);
    skills
}

fn walk(root: &Path) -> ignore::Walk {
    let is_wanted = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let belongs_to_a_skill = || entry.path().with_file_name(SKILL_FILE).is_file();
        name == SKILL_FILE
            || !(name.starts_with('.') || name == "node_modules" || belongs_to_a_skill())
    };
    let mut walk = WalkBuilder::new(root);
    for name in IGNORE_FILES {
        walk.add_custom_ignore_filename(name);
    }
    walk.standard_filters(false)
        .follow_links(true)
        .max_depth(Some(MAX_DEPTH))
        .sort_by_file_name(Ord::cmp)
        .filter_entry(is_wanted)
        .build()
}

fn read(path: &Path) -> Result<Option<Skill>, String> {
    let bytes = rpi_ext_base::file::read_start(path, MAX_READ_BYTES);
    let bytes = bytes
        .map_err(|error| error.to_string())?
        .unwrap_or_default();
    let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
    let front = front_matter(&text.replace("\r\n", "\n").replace('\r', "\n"))?;
    let description = front["description"].as_str().unwrap_or_default().trim();
    match description {
        "" if path.ends_with(SKILL_FILE) => {
            Err("it needs a `description` in its front matter".into())
        }
        "" => Ok(None),
        _ => {
            let folder = path.parent().and_then(Path::file_name).unwrap_or_default();
            let name = front["name"].as_str().map(str::to_owned);
            Ok(Some(Skill {
                name: name.unwrap_or_else(|| folder.to_string_lossy().into()),
                description: description.to_owned(),
                path: path.to_owned(),
                is_for_the_model: front["disable-model-invocation"] != true,
            }))
        }
    }
}

/// It is `null` if the text has none.
fn front_matter(text: &str) -> Result<Value, String> {
    let Some((yaml, _)) = text
        .strip_prefix("---")
        .and_then(|it| it.split_once("\n---"))
    else {
        return Ok(Value::Null);
    };
    // YAML wants quotes around a value with a colon in it, which authors often leave out.
    let with_quotes = |line: &str| match line.split_once(": ").map(|(key, it)| (key, it.trim())) {
        Some((key, value))
            if value.contains(": ")
                && !key.starts_with([' ', '\t', '#'])
                && !value.starts_with(['"', '\'', '[', '{', '|', '>']) =>
        {
            format!("{key}: {}\n", Value::from(value))
        }
        _ => format!("{line}\n"),
    };
    yaml_serde::from_str(yaml).or_else(|error| {
        let quoted: String = yaml.lines().map(with_quotes).collect();
        yaml_serde::from_str(&quoted).map_err(|_| error.to_string())
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn skills_are_found_as_rpi_finds_them() {
        let root = tempfile::tempdir().unwrap();
        let plain = "---\ndescription: Does it\n---\n";
        for (path, text) in [
            ("colon/SKILL.md", "---\ndescription: Use when: asked\n---\n"),
            ("colon/example/SKILL.md", plain),
            (
                "deep/returns/SKILL.md",
                "---\rname: 7\rdescription: Does it\r---\r",
            ),
            ("deep/notes.md", plain),
            ("draft/SKILL.md", plain),
            (".gitignore", "draft/\n"),
            (
                "manual/SKILL.md",
                "---\ndescription: x\ndisable-model-invocation: true\n---\n",
            ),
            ("top.md", "---\nname: named\ndescription: Does it\n---\n"),
            ("unclosed.md", "---\nname: unclosed\ndescription: Does it\n"),
        ] {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let skills = find([root.path().to_owned()].into_iter(), &|it| panic!("{it}"));
        let names: Vec<_> = skills.iter().map(|skill| &skill.name).collect();
        assert_eq!(names, ["colon", "returns", "named"]);
        assert_eq!(skills[0].description, "Use when: asked");
    }
}
