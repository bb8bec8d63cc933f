//! Loading and reloading plugins, and the report of what failed.

use std::fs;
#[cfg(unix)]
use std::{
    path::{Path, PathBuf},
    process::Command,
};

use rpi_extensions::{LoadCause, RegistrationKind};
use serde_json::json;

use crate::fixture::{Fixture, ask, assert_says, play, snapshot};

tests!(
    #[cfg(unix)]
    each_broken_library_says_why_and_the_rest_load,
    a_failed_registration_leaves_nothing_behind,
    a_folder_loads_by_name_and_a_clash_names_both,
    each_load_has_fresh_statics_and_survives_being_written_over,
    #[cfg(unix)]
    a_library_finds_its_neighbour_through_origin,
    failures_show_in_the_footer_until_a_clean_load,
);

/// The faults of C libraries that Rust will not build.
#[cfg(unix)]
pub(crate) fn compile(folder: &Path, name: &str, source: &str, flags: &[&str]) -> PathBuf {
    let (source_file, library) = (
        folder.join(format!("{name}.c")),
        folder.join(format!("lib{name}.so")),
    );
    fs::write(&source_file, source).unwrap();
    let mut compiler = Command::new("cc");
    compiler
        .args(["-shared", "-fPIC", "-o"])
        .arg(&library)
        .arg(source_file)
        .args(flags);
    assert!(compiler.current_dir(folder).status().unwrap().success());
    library
}

#[cfg(unix)] // See `dlls` for Windows.
async fn each_broken_library_says_why_and_the_rest_load(fixture: &Fixture) {
    let folder = fixture.probes.path();
    let good = fs::read(fixture.probe("good", json!([["tool", "t"]]))).unwrap();
    let mut other_machine = good.clone();
    other_machine[18] = if cfg!(target_arch = "aarch64") {
        62
    } else {
        183
    };
    let files: [(_, &[u8]); 5] = [
        ("a.so", &good[..good.len() / 8]),
        ("b.so", b""),
        ("c.so", b"<html>Not Found</html>"),
        ("d.dll", b"MZ\x90\0"),
        ("e.so", &other_machine),
    ];
    files
        .iter()
        .for_each(|(name, bytes)| fs::write(folder.join(name), bytes).unwrap());
    assert!(
        Command::new("mkfifo")
            .arg(folder.join("f.so"))
            .status()
            .unwrap()
            .success()
    );
    compile(
        folder,
        "h",
        "int gone(void); int rpi_plugin_register(void) { return gone(); }",
        &[],
    );
    compile(folder, "i", "int something_else(void) { return 0; }", &[]);
    compile(
        folder,
        "j",
        "int rpi_plugin_register_v2(void) { return 0; }",
        &[],
    );
    compile(
        folder,
        "k",
        "int rpi_plugin_register(void *api, unsigned abi) { return abi != 1; }",
        &[],
    );
    fixture.probe("l", json!([["panic", "oh no"]]));

    let host = fixture
        .builder()
        .dir(folder)
        .dir(folder.join("missing"))
        .load()
        .await;
    let expected = [
        ["libi.so", "does not export", "export_plugin!"],
        ["missing", "cannot be read", "check the path"],
        ["a.so", "cut short", "reinstall"],
        ["b.so", "only 0 bytes", "reinstall"],
        ["c.so", "no shared library", "remove the file"],
        ["d.dll", "built for windows", "for this system"],
        ["e.so", "is built for", "for this system"],
        ["f.so", "not a regular file", "check the path"],
        ["libh.so", "undefined symbol: gone", "rebuild"],
        ["libj.so", "outdated", "update it"],
        ["libk.so", "status 1", "may be outdated"],
        ["libl.so", "panicked", "its author"],
    ];
    let problems = host.report().problems();
    assert_eq!(problems.len(), expected.len(), "{problems:#?}");
    problems
        .iter()
        .zip(expected)
        .for_each(|(problem, parts)| assert_says(problem, &parts));
    assert_eq!(fixture.warnings.lines(), problems);
    assert_eq!(
        host.plugin_set().summary().unwrap(),
        "loaded 1 plugin(s) (1 tool(s))"
    );
}

async fn a_failed_registration_leaves_nothing_behind(fixture: &Fixture) {
    let steps = json!([
        ["tool", "t"],
        ["action", "UiComponent", {"op": "register", "id": "panel"}],
        ["lifecycle", [["note", "begin"]], [["note", "finish"]]],
        ["return", 9],
    ]);
    let host = fixture.with(steps).load().await;
    assert!(matches!(
        host.report().failed[0].cause,
        LoadCause::Refused { status: 9, .. }
    ));
    assert!(host.plugin_set().snapshot().is_none());
    assert!(host.bridge().extension_status_mailbox().panels().is_empty());
    fixture.journal.sees("finish").await;
    assert_eq!(fixture.journal.lines(), ["begin", "finish"]);
}

async fn a_folder_loads_by_name_and_a_clash_names_both(fixture: &Fixture) {
    let steps = json!([["tool", "t"], ["command", "c"], ["handler", 2, []]]);
    let [c, a, b] = ["c", "a", "b"].map(|name| {
        fixture.probe(
            name,
            if name == "c" {
                json!([])
            } else {
                steps.clone()
            },
        )
    });
    let host = fixture
        .builder()
        .dir(fixture.probes.path())
        .file(fixture.probes.path().join(".").join("liba.so"))
        .load()
        .await;

    assert_eq!(host.plugin_set().loaded_paths(), [a, b, c]);
    assert_eq!(
        snapshot(&host).tools()[0].handle().site().plugin().name(),
        "liba"
    );
    let lost: Vec<_> = host.report().clashes[0]
        .lost
        .iter()
        .map(|lost| lost.kind)
        .collect();
    assert_eq!(lost, [RegistrationKind::Tool, RegistrationKind::Command]);
    assert_eq!(fixture.warnings.lines().len(), 1);
    assert_says(
        &fixture.warnings.lines()[0],
        &["libb.so lost tool `t`, command `c` to", "liba.so"],
    );
}

async fn each_load_has_fresh_statics_and_survives_being_written_over(fixture: &Fixture) {
    let first = fixture.load_tools().await;
    play(&first, json!(["count", "count"])).await.unwrap();
    let second = fixture.load(json!(["count", ["command", "do"]])).await;
    fs::write(fixture.probes.path().join("libp.so"), "").unwrap();
    assert_eq!(
        (ask(&first, "$count").await, ask(&second, "$count").await),
        (2, 1)
    );
}

#[cfg(unix)] // See `dlls` for Windows.
async fn a_library_finds_its_neighbour_through_origin(fixture: &Fixture) {
    let folder = fixture.probes.path();
    compile(folder, "helper", "int status(void) { return 0; }", &[]);
    let source = "int status(void); int rpi_plugin_register(void) { return status(); }";
    let library = compile(
        folder,
        "needy",
        source,
        &["-L.", "-lhelper", "-Wl,-rpath,$ORIGIN"],
    );
    let files = || fs::read_dir(folder).unwrap().count();
    let before = files();
    let host = fixture.builder().file(library).load().await;
    assert_eq!(
        (host.report().problems(), host.report().loaded.len()),
        (vec![], 1)
    );
    assert_eq!(files(), before, "its private copy is gone");
}

async fn failures_show_in_the_footer_until_a_clean_load(fixture: &Fixture) {
    let host = fixture.with(json!([["return", 5]])).load().await;
    let status = || host.bridge().extension_status_mailbox().get("extensions");
    assert_says(status().unwrap(), &["libp failed to load", "status 5"]);
    fixture.probe("p", json!([]));
    host.reload().await;
    assert_eq!(status(), None);
}
