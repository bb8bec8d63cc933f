//! Finds the skills under the paths that plugins have named.
//!
//! A skill is a Markdown file whose front matter has a `description`. It is a folder's `SKILL.md`,
//! or a file that was named or lies directly in a named folder.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use walkdir::WalkDir;

const MAX_DEPTH: usize = 16;
const MAX_FILES_SEEN: usize = 100_000;
/// Only the front matter is needed, so no more of a file is read.
const MAX_READ_BYTES: u64 = 64 << 10;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Skill {
    pub(super) name: String,
    pub(super) description: String,
    pub(super) path: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct FrontMatter {
    name: Option<String>,
    description: String,
    disable_model_invocation: bool,
}

/// The skills that the model may use, the first of each name. Problems go to `warn`.
pub(super) fn find(roots: impl Iterator<Item = PathBuf>, warn: &dyn Fn(&str)) -> Vec<Skill> {
    let (mut skills, mut names) = (Vec::new(), HashSet::new());
    for root in roots {
        let is_wanted = |entry: &walkdir::DirEntry| {
            let name = entry.file_name().to_string_lossy();
            entry.depth() == 0 || !(name.starts_with('.') || name == "node_modules")
        };
        let walk = WalkDir::new(&root)
            .follow_links(true)
            .max_depth(MAX_DEPTH)
            .sort_by_file_name();
        for entry in walk
            .into_iter()
            .filter_entry(is_wanted)
            .take(MAX_FILES_SEEN)
        {
            let found = entry.map_err(|error| error.to_string()).and_then(|entry| {
                let is_markdown = entry
                    .path()
                    .extension()
                    .is_some_and(|extension| extension == "md");
                let may_be_skill =
                    entry.file_name() == "SKILL.md" || (entry.depth() <= 1 && is_markdown);
                match may_be_skill && entry.file_type().is_file() {
                    true => read(entry.path())
                        .map_err(|why| format!("{}: {why}", entry.path().display())),
                    false => Ok(None),
                }
            });
            match found {
                Ok(Some(skill)) if names.insert(skill.name.clone()) => skills.push(skill),
                Ok(_) => {}
                Err(why) => warn(&format!("a plugin's skill is left out ({why})")),
            }
        }
    }
    skills
}

fn read(path: &Path) -> Result<Option<Skill>, String> {
    let mut bytes = Vec::new();
    let file = File::open(path);
    file.and_then(|file| file.take(MAX_READ_BYTES).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
    let mut lines = text.lines();
    let is_rule = |line: &str| line.trim_end() == "---";
    let front: Option<FrontMatter> = match lines.next().is_some_and(is_rule) {
        true => {
            let yaml: Vec<_> = lines.take_while(|line| !is_rule(line)).collect();
            yaml_serde::from_str(&yaml.join("\n")).map_err(|error| error.to_string())?
        }
        false => None,
    };
    let (front, is_folders_skill) = (front.unwrap_or_default(), path.ends_with("SKILL.md"));
    if front.description.trim().is_empty() && is_folders_skill {
        return Err("it needs a `description` in its front matter".into());
    }
    if front.description.trim().is_empty() || front.disable_model_invocation {
        return Ok(None);
    }
    let default_name = match is_folders_skill {
        true => path.parent().and_then(Path::file_name),
        false => path.file_stem(),
    };
    Ok(Some(Skill {
        name: front
            .name
            .unwrap_or_else(|| default_name.unwrap_or_default().to_string_lossy().into()),
        description: front.description.trim().to_owned(),
        path: path.to_owned(),
    }))
}
