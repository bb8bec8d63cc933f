use std::fs;

use rpi_extensions::{Discovery, Origin};
use serde_json::json;

use crate::fixture::{Fixture, assert_says};

tests!(in_process: sources_load_in_rpis_order, a_project_runs_only_if_trusted, a_bad_file_is_named_and_the_rest_load);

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
