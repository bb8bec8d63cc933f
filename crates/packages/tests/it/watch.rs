//! What a build reads: each change that Cargo would act on leads to a build.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{fs, thread};

use rpi_ext_packages::{Cargo, Error, Rebuilder};
use tempfile::TempDir;

use crate::{CDYLIB, write, write_crate};

fn rebuilder(folder: &Path) -> Rebuilder {
    let cargo = Cargo::new().offline(true).target_dir(folder.join("out"));
    let plugin = cargo.locate(folder, None).unwrap();
    Rebuilder::new(cargo, plugin).unwrap()
}

fn assert_rebuilds(rebuilder: &mut Rebuilder) {
    assert!(rebuilder.wait().unwrap());
    assert!(rebuilder.build().unwrap().unwrap().exists());
}

#[test]
fn follows_renames_new_folders_included_files_and_the_manifest() {
    let root = TempDir::with_prefix("with space").unwrap();
    let plugin = root.path().join("plugin");
    write_crate(&plugin, CDYLIB);
    let mut rebuilder = rebuilder(&plugin);
    assert!(rebuilder.build().unwrap().is_some());
    assert!(rebuilder.build().unwrap().is_none());

    write(plugin.join("src/.lib.rs.tmp"), "pub mod deep;");
    fs::rename(plugin.join("src/.lib.rs.tmp"), plugin.join("src/lib.rs")).unwrap();
    assert!(rebuilder.wait().unwrap());
    let failure = rebuilder.build().unwrap_err().to_string();
    assert!(
        failure.contains("file not found for module `deep`"),
        "{failure}"
    );

    write(root.path().join("prompt.md"), "one");
    write(
        plugin.join("src/deep/mod.rs"),
        "pub const P: &str = include_str!(\"../../../prompt.md\");",
    );
    assert_rebuilds(&mut rebuilder);
    write(root.path().join("prompt.md"), "three");
    assert_rebuilds(&mut rebuilder);

    let manifest = fs::read_to_string(plugin.join("Cargo.toml")).unwrap();
    write(plugin.join("Cargo.toml"), "[package");
    assert!(rebuilder.wait().unwrap());
    assert!(matches!(rebuilder.build(), Err(Error::Cargo { .. })));
    write(
        plugin.join("Cargo.toml"),
        &manifest.replace("0.1.0", "0.2.0"),
    );
    assert_rebuilds(&mut rebuilder);
}

#[test]
fn follows_path_dependencies_that_have_never_compiled() {
    let root = TempDir::new().unwrap();
    let uses = |name| format!("[dependencies]\n{name} = {{ path = \"../{name}\" }}\n");
    write_crate(&root.path().join("plugin"), &(uses("near") + CDYLIB));
    write_crate(&root.path().join("near"), &uses("far"));
    write_crate(&root.path().join("far"), "");
    write(root.path().join("far/src/lib.rs"), "broken");
    let mut rebuilder = rebuilder(&root.path().join("plugin"));
    assert!(rebuilder.build().is_err());

    write(root.path().join("far/src/lib.rs"), "// mended");
    assert_rebuilds(&mut rebuilder);
    rebuilder.stopper().stop();
    assert!(!rebuilder.wait().unwrap());
}

/// Makes `change` while the rebuilder is waiting, and asserts that it leads to a new library.
fn assert_follows(rebuilder: &mut Rebuilder, change: impl FnOnce() + Send) {
    let (stopper, (done, is_done)) = (rebuilder.stopper(), mpsc::channel::<()>());
    thread::scope(|scope| {
        scope.spawn(move || {
            // The test holds without this pause too, but would then not depend on the watches.
            let early = is_done.recv_timeout(Duration::from_millis(500));
            assert_eq!(
                early,
                Err(RecvTimeoutError::Timeout),
                "it woke with no change"
            );
            change();
            if is_done.recv_timeout(Duration::from_secs(120)) == Err(RecvTimeoutError::Timeout) {
                stopper.stop();
            }
        });
        assert!(rebuilder.wait().unwrap(), "the change went unnoticed");
        drop(done);
    });
    assert!(rebuilder.build().unwrap().is_some());
}

/// A plugin in `{root}/plugin` whose library holds the value of the Rust expression `word`.
fn plugin_with(word: &str, items: &str) -> (TempDir, PathBuf) {
    let root = TempDir::new().unwrap();
    let plugin = root.path().join("plugin");
    write_crate(&plugin, CDYLIB);
    let code = format!("{items}\n#[no_mangle] pub static WORD: &str = {word};");
    write(plugin.join("src/lib.rs"), &code);
    (root, plugin)
}

#[cfg(unix)]
#[test]
fn follows_links_to_files_and_links_that_are_moved() {
    use std::os::unix::fs::symlink;
    let (root, plugin) = plugin_with("word::WORD", "mod word;");
    let root = root.path();
    let save = |folder: &str, word: &str| {
        write(
            root.join(folder).join("word.rs"),
            &format!("pub const WORD: &str = {word:?};"),
        );
    };
    fs::create_dir(root.join("links")).unwrap();
    symlink("../one", root.join("links/current")).unwrap();
    symlink("../../links/current/word.rs", plugin.join("src/word.rs")).unwrap();
    let mut rebuilder = rebuilder(&plugin);
    assert!(rebuilder.build().is_err());

    assert_follows(&mut rebuilder, || save("one", "created"));
    assert_follows(&mut rebuilder, || save("one", "saved in place"));
    save("two", "elsewhere");
    assert_follows(&mut rebuilder, || {
        symlink("../two", root.join("next")).unwrap();
        fs::rename(root.join("next"), root.join("links/current")).unwrap();
    });
}

#[test]
fn follows_the_files_of_a_failed_build() {
    let (root, plugin) = plugin_with("include_str!(\"../../new/folder/prompt.md\")", "");
    let root = root.path();
    let mut rebuilder = rebuilder(&plugin);
    assert!(rebuilder.build().is_err());
    assert_follows(&mut rebuilder, || {
        write(root.join("new/folder/prompt.md"), "created")
    });

    // No error message points into this file.
    write(root.join("far/word.txt"), "");
    write(
        plugin.join("src/lib.rs"),
        "const _: () = assert!(include_bytes!(\"../../far/word.txt\").len() > 0);",
    );
    assert!(rebuilder.build().is_err());
    assert_follows(&mut rebuilder, || write(root.join("far/word.txt"), "word"));

    let manifest = fs::read_to_string(plugin.join("Cargo.toml")).unwrap();
    let uses_late = "[dependencies]\nlate = { path = \"../late\" }\n[workspace]\n";
    write(plugin.join("Cargo.toml"), &(manifest + uses_late));
    assert!(rebuilder.build().is_err());
    write_crate(&root.join("staged/late"), "");
    assert_follows(&mut rebuilder, || {
        fs::rename(root.join("staged/late"), root.join("late")).unwrap()
    });
}

#[test]
fn follows_what_a_build_script_reads() {
    let (root, plugin) = plugin_with("env!(\"WORD\")", "");
    let root = root.path();
    let script = |body: &str| write(plugin.join("build.rs"), &format!("fn main() {{ {body} }}"));
    script(r#"println!("cargo:rustc-env=WORD={}", std::fs::read_to_string("word.txt").unwrap());"#);
    let mut rebuilder = rebuilder(&plugin);
    assert!(rebuilder.build().is_err());
    assert_follows(&mut rebuilder, || write(plugin.join("word.txt"), "first"));
    assert_follows(&mut rebuilder, || write(plugin.join("word.txt"), "second"));

    script(
        r#"println!("cargo::rerun-if-changed=../prompts");
        println!("cargo:rustc-env=WORD={}", std::fs::read_dir("../prompts/all").unwrap().count());"#,
    );
    assert!(rebuilder.build().is_err());
    write(root.join("staged/all/a.md"), "");
    assert_follows(&mut rebuilder, || {
        fs::rename(root.join("staged"), root.join("prompts")).unwrap()
    });
    assert_follows(&mut rebuilder, || write(root.join("prompts/all/b.md"), ""));
    assert_follows(&mut rebuilder, || {
        fs::remove_file(root.join("prompts/all/a.md")).unwrap()
    });
}

#[test]
fn a_file_that_every_build_writes_does_not_cause_builds_for_ever() {
    let (_root, plugin) = plugin_with("\"word\"", "");
    let script = r#"fn main() { std::fs::write("trace.txt", format!("{:?}", std::time::Instant::now())).unwrap() }"#;
    write(plugin.join("build.rs"), script);
    let mut rebuilder = rebuilder(&plugin);
    for _ in 0..4 {
        write(plugin.join("trace.txt"), "");
        rebuilder.build().unwrap();
    }
    assert_follows(&mut rebuilder, || {
        write(
            plugin.join("src/lib.rs"),
            "#[no_mangle] pub static A: u8 = 1;",
        )
    });
}

#[test]
fn follows_cargos_settings() {
    let (root, plugin) = plugin_with("include_str!(\"../../word.txt\")", "");
    let root = root.path();
    write(root.join("word.txt"), "first");
    let mut rebuilder = rebuilder(&plugin);
    rebuilder.build().unwrap();
    let settings = "profile.dev.opt-level = 1\nbuild.dep-info-basedir = \".\"\n";
    assert_follows(&mut rebuilder, || {
        write(root.join(".cargo/config.toml"), settings)
    });
    assert_follows(&mut rebuilder, || write(root.join("word.txt"), "second"));
}
