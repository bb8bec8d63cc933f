use std::fs;

use rpi_extensions::{Discovery, Origin};
use serde_json::json;

use crate::rig::{Rig, assert_says};

tests!(in_process: sources_load_in_rpis_order, a_project_runs_only_if_trusted, a_bad_file_is_named_and_the_rest_load);

fn place(rig: &Rig, library: &str) {
    rig.lab.probe_at(&rig.lab.path().join(library), json!([]));
}

fn write(rig: &Rig, file: &str, text: &str) {
    fs::write(rig.lab.path().join(file), text).unwrap();
}

fn discovery(rig: &Rig) -> Discovery {
    Discovery::new(rig.lab.path().join("project"), rig.lab.path().join("agent"))
}

async fn names(rig: &Rig, discovery: Discovery) -> Vec<String> {
    let report = rig.builder().discover(discovery).load().await.report();
    report
        .loaded
        .into_iter()
        .map(|plugin| plugin.name)
        .collect()
}

async fn sources_load_in_rpis_order(rig: &Rig) {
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
        .for_each(|(library, _)| place(rig, library));
    write(
        rig,
        "project/.rpi/settings.json",
        r#"{"extensionDirs": [" more ", ""]}"#,
    );
    write(
        rig,
        "project/.rpi/packages.json",
        r#"{"packages": [{"name": "linked"}]}"#,
    );
    write(
        rig,
        "agent/settings.json",
        "\u{FEFF}{\r\n// mine\r\n\"extensions\": [\"more\"]}",
    );

    let builder = rig
        .builder()
        .dir(rig.lab.path().join("explicit"))
        .discover(discovery(rig).approve(true));
    let (sources, report) = (builder.sources(), builder.load().await.report());
    assert_eq!(report.problems(), [""; 0]);
    let found: Vec<_> = report
        .loaded
        .iter()
        .map(|p| (p.path.clone(), sources.origin_of(&p.path).unwrap()))
        .collect();
    assert_eq!(
        found,
        libraries.map(|(library, origin)| (rig.lab.path().join(library), origin))
    );
    assert_eq!(
        names(rig, discovery(rig).approve(true).local_only(true)).await,
        [""; 0]
    );
}

async fn a_project_runs_only_if_trusted(rig: &Rig) {
    place(rig, "project/.rpi/extensions/local.so");
    place(rig, "agent/extensions/global.so");
    assert_eq!(names(rig, discovery(rig)).await, ["global"]);
    assert_says(
        rig.warnings.lines().concat(),
        &["local.so", "not trusted", "--approve"],
    );

    let project = fs::canonicalize(rig.lab.path().join("project")).unwrap();
    for (decision, expected) in [(json!(null), 1), (json!(false), 1), (json!(true), 2)] {
        write(
            rig,
            "agent/trust.json",
            &json!({project.to_str().unwrap(): decision}).to_string(),
        );
        assert_eq!(names(rig, discovery(rig)).await.len(), expected);
    }
    assert_eq!(names(rig, discovery(rig).approve(false)).await, ["global"]);
}

async fn a_bad_file_is_named_and_the_rest_load(rig: &Rig) {
    assert_eq!(names(rig, discovery(rig)).await, [""; 0]);
    assert_eq!(
        rig.warnings.lines(),
        [""; 0],
        "missing default folders are no failure"
    );

    place(rig, "agent/extensions/global.so");
    write(rig, "agent/settings.json", "{\n\"extensionDirs\": 5}");
    assert_eq!(names(rig, discovery(rig)).await, ["global"]);
    assert_says(rig.warnings.lines().concat(), &["settings.json", "line 2"]);
}
