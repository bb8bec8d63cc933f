//! Libraries on Windows, which deletes no DLL while it is loaded.

use std::fs;
use std::path::{Path, PathBuf};

use rpi_extensions::{Discovery, LoadCause};
use serde_json::{Value, json};
use testing::{ProbeDir, dll};

use crate::fixture::{Fixture, assert_says};
use crate::processes::{Host, copies};

tests!(
    each_broken_library_says_why_and_the_rest_load,
    a_plugin_finds_the_files_beside_it;
    isolated: a_missing_dll_is_named_and_one_beside_the_plugin_is_found,
);

/// Copies one of the libraries in `test-plugins/dlls` into `folder`.
fn add(folder: &Path, name: &str) -> PathBuf {
    let path = folder.join(format!("{name}.dll"));
    fs::copy(dll(name), &path).unwrap();
    path
}

fn count_in(folder: &Path) -> usize {
    fs::read_dir(folder).unwrap().count()
}

async fn each_broken_library_says_why_and_the_rest_load(fixture: &Fixture) {
    let folder = fixture.probes.path();
    let good = fs::read(fixture.probe("good", json!([["tool", "t"]]))).unwrap();
    let header = usize::from(u16::from_le_bytes([good[0x3c], good[0x3d]]));
    let mut other_machine = good.clone();
    // This is the number of 32-bit ARM.
    other_machine[header + 4..][..2].copy_from_slice(&[0xc4, 0x01]);
    let program = fs::read(crate::fixture::WORKER).unwrap();
    let files: [(_, &[u8]); 7] = [
        ("a.dll", &good[..good.len() / 8]),
        ("b.dll", b""),
        ("c.dll", b"<html>Not Found</html>"),
        ("d.so", b"\x7fELF\x02"),
        ("e.dll", &other_machine),
        ("f.dll", &good[..200]),
        ("g.dll", &program),
    ];
    for (name, bytes) in files {
        fs::write(folder.join(name), bytes).unwrap();
    }
    add(folder, "helper");
    add(folder, "outdated");

    let host = fixture.builder().dir(folder).load().await;
    let expected = [
        ["helper.dll", "does not export", "export_plugin!"],
        ["a.dll", "cut short", "reinstall"],
        ["b.dll", "only 0 bytes", "reinstall"],
        ["c.dll", "no shared library", "remove the file"],
        ["d.so", "built for linux", "for this system"],
        ["e.dll", "is built for arm", "for this system"],
        ["f.dll", "damaged", "reinstall"],
        ["g.dll", "is a program", "remove the file"],
        ["outdated.dll", "rpi_plugin_register_v2", "update it"],
    ];
    let problems = host.report().problems();
    assert_eq!(problems.len(), expected.len(), "{problems:#?}");
    for (problem, parts) in problems.iter().zip(expected) {
        assert_says(problem, &parts);
    }
    assert_eq!(host.report().loaded.len(), 1);
}

async fn a_plugin_finds_the_files_beside_it(fixture: &Fixture) {
    let folder = fixture.probes.path();
    let host = fixture.builder().file(add(folder, "reader")).load().await;
    assert!(matches!(
        host.report().failed[0].cause,
        LoadCause::Refused { .. }
    ));
    fs::write(folder.join("words.txt"), "").unwrap();
    assert_eq!(host.reload().await.problems(), [""; 0]);
    assert_eq!(count_in(folder), 2, "its private copies are gone");
}

async fn a_missing_dll_is_named_and_one_beside_the_plugin_is_found(fixture: &Fixture) {
    let folder = fixture.probes.path();
    add(folder, "needy");
    let host = fixture.builder().dir(folder).load().await;
    assert_says(
        &host.report().failed[0],
        &["helper.dll is missing", "install what it needs"],
    );
    add(folder, "helper");
    let report = host.reload().await;
    assert_eq!((report.problems(), report.loaded.len()), (vec![], 1));
}

/// This needs a process of its own, because the helper stays loaded.
#[test]
fn a_dll_beside_a_plugin_in_process_is_found_and_said_to_be_shared() {
    let probes = ProbeDir::new();
    add(probes.path(), "helper");
    let needy = add(probes.path(), "needy");
    let printed = crate::libraries::run_host(probes.path(), &[&needy], "reload\n");
    assert!(printed.starts_with("[]\n"), "{printed}");
    assert_says(printed, &["shares helper.dll", "its earlier load"]);
}

#[test]
fn a_start_leaves_only_the_cached_copy_and_sweeps_those_of_earlier_reloads() {
    for isolate in ["none", "all"] {
        let probes = ProbeDir::new();
        let start = || Host::start(&probes, json!([]), &[("RPI_EXT_ISOLATE", isolate)]);
        let mut host = start();
        assert_eq!(host.problems, "[]");
        assert_eq!([host.ask("reload"), host.ask("reload")], ["[]"; 2]);
        drop(host);
        drop(start());
        assert_eq!(count_in(&copies(&probes)), 1);
    }
}

#[test]
fn a_host_out_of_thread_keys_refuses_to_reload_and_lives() {
    let probes = ProbeDir::new();
    let mut host = Host::start(&probes, json!([]), &[]);
    fs::copy(dll("greedy"), probes.path().join("libp.so")).unwrap();
    let problems: Vec<_> = (0..30).map(|_| host.ask("reload")).collect();
    assert_eq!(problems[10], "[]");
    assert_says(
        &problems[29],
        &["too many loads", "previous build keeps running"],
    );
}

#[test]
fn a_project_is_trusted_under_the_key_that_rpi_uses() {
    let probes = ProbeDir::new();
    let (project, agent) = (probes.path().join("project"), probes.path());
    let plugin = project.join(".rpi/extensions/p.dll");
    probes.probe_at(&plugin, json!([]));
    let is_found = || {
        Discovery::new(&project, agent)
            .sources()
            .origin_of(&plugin)
            .is_some()
    };
    assert!(!is_found());
    rpi_ext_config::trust::save(&project, agent, true).unwrap();
    let saved = fs::read_to_string(agent.join("trust.json")).unwrap();
    let saved: Value = saved.parse().unwrap();
    assert!(
        saved
            .as_object()
            .unwrap()
            .keys()
            .all(|key| key.starts_with(r"\\?\"))
    );
    assert!(is_found());
}
