//! Which folders a load looks in, and which builds of a package it takes.

use std::fs;

use rpi_extensions::{Discovery, LoadCause, Origin};
use serde_json::json;

use crate::fixture::{Fixture, assert_says};

tests!(in_process:
    sources_load_in_rpis_order,
    a_project_runs_only_if_trusted,
    a_bad_file_is_named_and_the_rest_load,
    only_the_recorded_build_of_a_package_loads,
    no_earlier_build_stands_in_for_a_lost_one_or_a_lost_record,
    nothing_loads_from_a_store_that_is_being_changed,
    a_table_that_names_a_package_and_not_its_library_is_reported,
);

fn place(fixture: &Fixture, library: &str) {
    fixture
        .probes
        .probe_at(&fixture.probes.path().join(library), json!([]));
}

fn write(fixture: &Fixture, file: &str, text: &str) {
    fs::write(fixture.probes.path().join(file), text).unwrap();
}

fn discovery(fixture: &Fixture) -> Discovery {
    Discovery::new(
        fixture.probes.path().join("project"),
        fixture.probes.path().join("agent"),
    )
}

async fn names(fixture: &Fixture, discovery: Discovery) -> Vec<String> {
    let report = fixture.builder().discover(discovery).load().await.report();
    report
        .loaded
        .into_iter()
        .map(|plugin| plugin.name)
        .collect()
}

async fn sources_load_in_rpis_order(fixture: &Fixture) {
    let libraries = [
        ("project/more/f.so", Origin::ProjectSettings),
        (
            "project/.rpi/packages/linked/extensions/e.so",
            Origin::ProjectPackage,
        ),
        ("project/.rpi/extensions/d.so", Origin::Project),
        ("agent/extensions/more/c.so", Origin::GlobalSettings),
        ("agent/extensions/b.so", Origin::Global),
        ("explicit/a.so", Origin::Explicit),
    ];
    libraries
        .iter()
        .for_each(|(library, _)| place(fixture, library));
    write(
        fixture,
        "project/.rpi/settings.json",
        r#"{"extensionDirs": [" more ", ""]}"#,
    );
    write(
        fixture,
        "project/.rpi/packages.json",
        r#"{"packages": [{"name": "linked"}]}"#,
    );
    write(
        fixture,
        "agent/settings.json",
        "\u{FEFF}{\r\n// mine\r\n\"extensions\": [\"more\"]}",
    );

    let builder = fixture
        .builder()
        .dir(fixture.probes.path().join("explicit"))
        .discover(discovery(fixture).approve(true));
    let (sources, report) = (builder.sources(), builder.load().await.report());
    assert_eq!(report.problems(), [""; 0]);
    let found: Vec<_> = report
        .loaded
        .iter()
        .map(|p| (p.path.clone(), sources.origin_of(&p.path).unwrap()))
        .collect();
    assert_eq!(
        found,
        libraries.map(|(library, origin)| (fixture.probes.path().join(library), origin))
    );
    assert_eq!(
        names(fixture, discovery(fixture).approve(true).local_only(true)).await,
        [""; 0]
    );
}

async fn a_project_runs_only_if_trusted(fixture: &Fixture) {
    place(fixture, "project/.rpi/extensions/local.so");
    place(fixture, "agent/extensions/global.so");
    assert_eq!(names(fixture, discovery(fixture)).await, ["global"]);
    assert_says(
        fixture.warnings.lines().concat(),
        &["local.so", "not trusted", "--approve"],
    );

    let project = fs::canonicalize(fixture.probes.path().join("project")).unwrap();
    for (decision, expected) in [(json!(null), 1), (json!(false), 1), (json!(true), 2)] {
        write(
            fixture,
            "agent/trust.json",
            &json!({project.to_str().unwrap(): decision}).to_string(),
        );
        assert_eq!(names(fixture, discovery(fixture)).await.len(), expected);
    }
    assert_eq!(
        names(fixture, discovery(fixture).approve(false)).await,
        ["global"]
    );
}

async fn a_bad_file_is_named_and_the_rest_load(fixture: &Fixture) {
    assert_eq!(names(fixture, discovery(fixture)).await, [""; 0]);
    assert_eq!(
        fixture.warnings.lines(),
        [""; 0],
        "missing default folders are no failure"
    );

    place(fixture, "agent/extensions/global.so");
    write(fixture, "agent/settings.json", "{\n\"extensionDirs\": 5}");
    assert_eq!(names(fixture, discovery(fixture)).await, ["global"]);
    assert_says(
        fixture.warnings.lines().concat(),
        &["settings.json", "line 2"],
    );
}

/// The file name that a later `rpi` gives to an upgrade of `demo`.
fn build(version: &str) -> String {
    format!("libdemo-v{version}-{}.so", "ab".repeat(16))
}

/// Fills `folder` as two upgrades of `demo` leave it, and gives the record. Another plugin is there too.
fn upgrade(fixture: &Fixture, folder: &str) -> serde_json::Value {
    for file in [
        "libdemo.so",
        &build("0.2.0"),
        &build("0.3.0"),
        "libother.so",
    ] {
        place(fixture, &format!("{folder}/{file}"));
    }
    json!([{"name": "demo", "version": "0.2.0", "artifacts": [build("0.2.0")], "later": true}])
}

fn upgrade_users(fixture: &Fixture) {
    let records = upgrade(fixture, "agent/extensions");
    write(fixture, "agent/native-packages.json", &records.to_string());
}

async fn only_the_recorded_build_of_a_package_loads(fixture: &Fixture) {
    upgrade_users(fixture);
    let packages = upgrade(fixture, "project/.rpi/packages/demo/extensions");
    write(
        fixture,
        "project/.rpi/packages.json",
        &json!({"packages": packages}).to_string(),
    );
    // `rpi` 0.16 hands over the bare folders.
    for folder in ["agent/extensions", "project/.rpi/packages/demo/extensions"] {
        let folder = fixture.probes.path().join(folder);
        let report = fixture.builder().dir(&folder).load().await.report();
        assert_eq!(report.problems(), [""; 0]);
        let loaded = Vec::from_iter(report.loaded.iter().map(|it| (&*it.name, it.path.clone())));
        assert_eq!(
            loaded,
            [
                ("libdemo", folder.join(build("0.2.0"))),
                ("libother", folder.join("libother.so"))
            ]
        );
    }
    write(fixture, "agent/plugins.toml", "plugin.demo.enabled = false");
    assert_eq!(names(fixture, discovery(fixture)).await, ["libother"]);
}

async fn no_earlier_build_stands_in_for_a_lost_one_or_a_lost_record(fixture: &Fixture) {
    upgrade_users(fixture);
    let load = async || {
        fixture
            .builder()
            .discover(discovery(fixture))
            .load()
            .await
            .report()
    };
    fs::remove_file(
        fixture
            .probes
            .path()
            .join("agent/extensions")
            .join(build("0.2.0")),
    )
    .unwrap();
    let report = load().await;
    assert_eq!((report.loaded.len(), report.failed.len()), (1, 1));
    assert_says(
        &report.failed[0],
        &["current build is missing", "rpi-ext uninstall libdemo"],
    );

    write(fixture, "agent/native-packages.json", "[{");
    let report = load().await;
    assert_eq!((report.loaded.len(), report.failed.len()), (1, 1));
    assert_says(&report.failed[0], &["native-packages.json", "line 1"]);

    write(fixture, "agent/native-packages.json", "[]");
    let report = load().await;
    assert_eq!(report.loaded.len(), 2);
    assert_says(
        report.problems().concat(),
        &[&build("0.3.0"), "no installed package"],
    );
}

async fn nothing_loads_from_a_store_that_is_being_changed(fixture: &Fixture) {
    upgrade_users(fixture);
    let failure = async || {
        let mut report = fixture
            .builder()
            .discover(discovery(fixture))
            .load()
            .await
            .report();
        assert!(report.loaded.is_empty());
        report.failed.remove(0)
    };
    let open = || fs::File::create(fixture.probes.path().join("agent/.resource-lease")).unwrap();
    let lease = open();
    lease.lock().unwrap();
    assert_eq!(failure().await.cause, LoadCause::StoreBusy);
    drop(lease);
    let lease = open();
    lease.lock_shared().unwrap();
    assert_eq!(names(fixture, discovery(fixture)).await.len(), 2);

    write(fixture, "agent/resource-transaction.json", "{}");
    assert_says(
        failure().await,
        &["resource-transaction.json", "rpi package recover"],
    );
}

async fn a_table_that_names_a_package_and_not_its_library_is_reported(fixture: &Fixture) {
    place(fixture, "agent/extensions/libinner.so");
    let records = json!([{"name": "outer", "version": "1.0.0", "artifacts": ["libinner.so"]}]);
    write(fixture, "agent/native-packages.json", &records.to_string());
    write(fixture, "agent/plugins.toml", "plugin.outer.sandbox = true");
    names(fixture, discovery(fixture)).await;
    assert_says(
        fixture.warnings.lines().concat(),
        &["`outer`", "call the table `libinner`"],
    );
}
