//! How a library file becomes a running plugin, on every system. See also `dlls` and
//! `shared_objects`.

use std::fs;
use std::path::Path;
use std::process::Command;

use rpi_extensions::Discovery;
use serde_json::json;

use crate::fixture::{Fixture, WORKER, ask, assert_says};

tests!(in_process:
    a_change_that_keeps_size_and_time_is_seen,
    a_library_that_ends_in_zeros_is_damaged,
    a_trust_file_that_rpi_cannot_read_is_reported,
);
tests!(isolated:
    a_change_that_keeps_size_and_time_is_seen,
    workers_start_side_by_side_and_keep_their_order,
);

async fn a_change_that_keeps_size_and_time_is_seen(fixture: &Fixture) {
    for number in 1..4 {
        let path = fixture.probe(
            "p",
            json!([["command", "do"], ["repeat", number, ["count"]]]),
        );
        (fs::File::options().write(true).open(&path))
            .unwrap()
            .set_modified(std::time::UNIX_EPOCH)
            .unwrap();
        assert_eq!(
            ask(&fixture.builder().file(path).load().await, "$count").await,
            number
        );
    }
}

async fn a_library_that_ends_in_zeros_is_damaged(fixture: &Fixture) {
    let path = fixture.probe("p", json!([]));
    let mut bytes = fs::read(&path).unwrap();
    let quarter = bytes.len() / 4;
    bytes[quarter..].fill(0);
    fs::write(&path, bytes).unwrap();
    assert_says(
        &fixture.builder().file(path).load().await.report().failed[0],
        &["zeros", "reinstall"],
    );
}

async fn a_trust_file_that_rpi_cannot_read_is_reported(fixture: &Fixture) {
    let folder = fixture.probes.path();
    for (text, warnings) in [
        ("{}", 0),
        ("// mine\n{}", 1),
        ("\u{feff}{}", 1),
        ("", 1),
        (r#"{"/x": "no"}"#, 1),
    ] {
        fs::write(folder.join("trust.json"), text).unwrap();
        let sources = Discovery::new(folder, folder).sources();
        let said = sources
            .notes()
            .iter()
            .filter(|note| note.cause.contains("distrusted projects"));
        assert_eq!(said.count(), warnings, "{text}");
    }
}

async fn workers_start_side_by_side_and_keep_their_order(fixture: &Fixture) {
    let first = fixture.probe("a", json!([["wait", "b has registered"], ["tool", "t"]]));
    let second = fixture.probe("b", json!([["tool", "t"], ["note", "b is done"]]));
    let loading = tokio::spawn(fixture.builder().dir(fixture.probes.path()).load());
    fixture.journal.sees("b is done").await;
    fixture.journal.open("b has registered");
    let host = loading.await.unwrap();
    assert_eq!(host.report().clashes[0].winner, first);
    assert_eq!(host.plugin_set().loaded_paths(), [first, second]);
}

/// Runs the test host on `plugins`, gives it `input`, and returns all that it printed.
pub(crate) fn run_host(folder: &Path, plugins: &[&Path], input: &str) -> String {
    fs::write(folder.join("input"), input).unwrap();
    let mut host = Command::new(WORKER);
    host.args(plugins)
        .env(testing::system::HOME, folder)
        .env_remove(testing::system::CACHE_HOME)
        .env("RPI_EXT_ISOLATE", "none")
        .env("RUST_BACKTRACE", "1");
    let output = host
        .stdin(fs::File::open(folder.join("input")).unwrap())
        .output()
        .unwrap();
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
}

#[test]
fn a_backtrace_has_names_before_and_after_a_reload() {
    let probes = testing::ProbeDir::new();
    let plugin = probes.probe("p", json!([["panic", "oh no"]]));
    let printed = run_host(probes.path(), &[&plugin], "reload\n");
    let traces: Vec<_> = printed.split("stack backtrace:").skip(1).collect();
    assert!(
        traces.len() == 2 && traces.iter().all(|trace| trace.contains("probe::steps")),
        "{printed}"
    );
    // Besides the cached copy, Windows keeps the reload's until the next sweep.
    let copies = fs::read_dir(probes.path().join(".cache/rpi-ext")).unwrap();
    assert_eq!(copies.count(), if cfg!(windows) { 2 } else { 1 });
}
