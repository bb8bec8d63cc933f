//! Registries in folders, with an index and archives, for a user whose Cargo has a home of its own.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::user::{Ran, User};

pub(crate) const CARGO_SETTINGS: &str = ".cargo/config.toml";
/// No Cargo contacts it, because a folder takes its place.
pub(crate) const COMPANY: &str = "sparse+https://company.invalid/index/";

/// A user for whom the folder `public` is the public registry, and `company` another one.
pub(crate) fn user() -> User {
    let user = User::with_own_cargo();
    let settings = format!(
        "[registries.company]\nindex = '{COMPANY}'\n\
         [source.crates-io]\nreplace-with = 'public'\n[source.public]\nlocal-registry = 'public'\n\
         [source.remote]\nregistry = '{COMPANY}'\nreplace-with = 'copy'\n\
         [source.copy]\nlocal-registry = 'company'\n"
    );
    user.write(CARGO_SETTINGS, &settings);
    user
}

/// A crate to publish. Its library and its program both hold `<<REGISTRY VERSION>>`.
#[derive(Clone, Copy)]
pub(crate) struct Release<'a> {
    pub(crate) registry: &'a str,
    pub(crate) name: &'a str,
    pub(crate) version: &'a str,
    /// The rest of its `[package]`.
    pub(crate) package: &'a str,
    /// The rest of its manifest, from within `[lib]`.
    pub(crate) rest: &'a str,
    /// The name and kind of a dependency on version 1.0.0.
    pub(crate) needs: Option<(&'a str, &'a str)>,
    pub(crate) files: &'a [(&'a str, &'a str)],
}

pub(crate) fn gadget(version: &str) -> Release<'_> {
    Release {
        registry: "public",
        name: "gadget",
        version,
        package: "",
        rest: "",
        needs: None,
        files: &[],
    }
}

impl Release<'_> {
    /// Writes the crate into `folder`.
    pub(crate) fn write(self, user: &User, folder: &str) {
        let Self {
            name,
            version,
            package,
            rest,
            ..
        } = self;
        let mut manifest = format!(
            "[package]\nname = '{name}'\nversion = '{version}'\nedition = '2021'\n{package}\n\
             [[bin]]\nname = 'program'\npath = 'main.rs'\n\
             [lib]\ncrate-type = ['cdylib', 'rlib']\n{rest}\n"
        );
        if let Some((other, kind)) = self.needs {
            let prefix = if kind == "dev" { "dev-" } else { "" };
            manifest += &format!("[{prefix}dependencies]\n{other} = '1'\n");
        }
        let mark = format!("<<{} {version}>>", self.registry);
        let library = format!(
            "#[no_mangle] pub static MARK_{}: &str = {mark:?};\n{}",
            name.replace('-', "_").to_uppercase(),
            match name {
                "spring" => "",
                _ => "#[no_mangle] pub extern \"C\" fn rpi_plugin_register() -> i32 { 0 }",
            }
        );
        let program = format!("fn main() {{ print!({mark:?}) }}");
        let own = [
            ("Cargo.toml", &*manifest),
            ("src/lib.rs", &library),
            ("main.rs", &program),
        ];
        for (file, content) in own.iter().chain(self.files) {
            user.write(&format!("{folder}/{file}"), content);
        }
    }

    /// Adds it to its registry, in place of any release of that version. Gives its checksum.
    pub(crate) fn publish(self, user: &User) -> String {
        let folder = format!("{}-{}", self.name, self.version);
        let _ = fs::remove_dir_all(user.path("work"));
        self.write(user, &format!("work/{folder}"));
        let archive = user.path(&format!("{}/{folder}.crate", self.registry));
        fs::create_dir_all(archive.parent().unwrap()).unwrap();
        let mut tar = Command::new("tar");
        Ran::from(
            tar.current_dir(user.path("work"))
                .arg("czf")
                .arg(&archive)
                .arg(folder),
        )
        .ok();
        let checksum = Ran::from(Command::new("sha256sum").arg(archive)).ok()[..64].to_owned();
        let dependency = |(name, kind)| {
            json!({"name": name, "req": "1", "features": [], "optional": false,
                   "default_features": true, "kind": kind})
        };
        let needs = Vec::from_iter(self.needs.map(dependency));
        let rust = self
            .package
            .strip_prefix("rust-version = ")
            .map(|it| it.trim_matches('\''));
        self.edit_index(user, |entry| {
            *entry = json!({"name": self.name, "vers": self.version, "deps": needs, "features": {},
                            "cksum": checksum, "yanked": false, "rust_version": rust});
        });
        checksum
    }

    pub(crate) fn yank(self, user: &User) {
        self.edit_index(user, |entry| entry["yanked"] = true.into());
    }

    fn edit_index(self, user: &User, edit: impl FnOnce(&mut Value)) {
        let Self { registry, name, .. } = self;
        let index = format!("{registry}/index/{}/{}/{name}", &name[..2], &name[2..4]);
        let text = fs::read_to_string(user.path(&index)).unwrap_or_default();
        let entries = text.lines().map(|line| line.parse::<Value>().unwrap());
        let (own, others): (Vec<_>, Vec<_>) = entries.partition(|it| it["vers"] == self.version);
        let mut own = own.into_iter().next().unwrap_or_default();
        edit(&mut own);
        let lines: String = others
            .iter()
            .chain([&own])
            .map(|it| format!("{it}\n"))
            .collect();
        user.write(&index, &lines);
    }
}

/// The registry and version that the installed `file` was built from.
pub(crate) fn built_from(user: &User, file: &str) -> Option<String> {
    let library = fs::read(user.path(&format!(".rpi/agent/extensions/{file}"))).ok()?;
    let library = String::from_utf8_lossy(&library);
    let start = library.find("<<public ").or(library.find("<<company "))?;
    Some(library[start + 2..].split_once(">>")?.0.into())
}

/// That of `gadget`.
pub(crate) fn installed(user: &User) -> Option<String> {
    built_from(user, "libgadget.so")
}
