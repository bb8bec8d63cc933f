//! What a sandboxed worker can reach, as files change and it is started again.

use std::fs;
use std::process::Command;
use std::sync::Arc;

use rpi_ext_config::Choices;
use rpi_ext_registry::{LoadOptions, LoadedPlugin};
use rpi_extensions::{Discovery, Isolation, LoadCause, Loader, MemoryHost, SessionContext};
use serde_json::{Value, json};

use super::{load, outcome, sandbox, write};
use crate::fixture::{Fixture, WORKER, assert_says};

tests!(
    a_grant_outlasts_the_replacement_of_its_file,
    a_program_in_the_users_new_folder_runs_from_the_next_call_on,
    a_path_that_changes_under_the_check_leads_nowhere_else,
    registration_and_restarts_are_confined,
    a_restart_follows_no_link_that_the_plugin_has_made,
    an_embedders_agent_folder_is_out_of_reach,
    an_instance_adds_its_sandbox_in_its_own_project,
    an_instance_cannot_loosen_a_sandbox,
    a_worker_cannot_use_the_handle_of_another_plugin,
    the_hosts_own_process_refuses_a_sandbox,
    an_embedders_variable_needs_its_grant,
    a_worker_runs_no_code_from_its_temporary_folder,
);

async fn a_grant_outlasts_the_replacement_of_its_file(fixture: &Fixture) {
    let [file, draft, later] =
        ["file", "draft", "later/a"].map(|it| fixture.probes.path().join(it));
    write(&file);
    let grants = [&file, later.parent().unwrap()].map(|it| format!("read:{}", it.display()));
    let host = load(fixture, &json!([["tool", "t"]]), &[&grants[0], &grants[1]]).await;
    [&draft, &later].into_iter().for_each(|path| write(path));
    fs::rename(draft, &file).unwrap();
    let write = format!("echo >>{}", file.display());
    let tries = json!(["try", {"file": ["read", file], "later": ["read", later], "write": write}]);
    assert_eq!(
        outcome(fixture, &host, tries).await,
        "file=ok later=ok write=-1"
    );
}

async fn a_program_in_the_users_new_folder_runs_from_the_next_call_on(fixture: &Fixture) {
    let folder = fixture.probes.path().join("built");
    let grant = format!("read:{}", folder.display());
    let host = load(fixture, &json!([["tool", "t"]]), &[&grant]).await;
    fs::create_dir(&folder).unwrap();
    let copied = Command::new("cp").arg("/bin/sh").arg(&folder).status();
    assert!(copied.unwrap().success());
    let run = json!(["try", {"run": format!("{}/sh -c :", folder.display())}]);
    let error = fixture
        .poll(&host, "t", json!([run, ["fail", "$last"]]))
        .await;
    assert_says(error.unwrap_err(), &["run=-1", "from the next call on"]);
    assert_eq!(outcome(fixture, &host, run).await, "run=ok");
    assert_eq!(fixture.warnings.starting_with("plugin `libp`").len(), 1);
}

async fn a_path_that_changes_under_the_check_leads_nowhere_else(fixture: &Fixture) {
    let [own, other] = ["own", "other"].map(|name| fixture.probes.path().join(name));
    write(&other.join("a"));
    let before = fs::metadata(other.join("a")).unwrap().permissions();
    let host = load(
        fixture,
        &json!([["tool", "t"]]),
        &[&format!("write:{}", own.display())],
    )
    .await;
    // A folder that is newer than the worker is served by the supervisor.
    fs::create_dir(&own).unwrap();
    let script = format!(
        "cd $TMPDIR; (until [ -e end ]; do ln -sfn {own} way; ln -sfn {other} way; done) &
         for n in $(seq 200); do echo $n >way/a; chmod 700 way/a; done; : >end; wait",
        own = own.display(),
        other = other.display()
    );
    assert_eq!(
        outcome(fixture, &host, json!(["try", {"ran": script}])).await,
        "ran=ok"
    );
    assert!(own.join("a").exists());
    assert_eq!(fs::read_to_string(other.join("a")).unwrap(), "text");
    assert_eq!(fs::metadata(other.join("a")).unwrap().permissions(), before);
}

async fn registration_and_restarts_are_confined(fixture: &Fixture) {
    let file = fixture.probes.path().join("papers/a");
    write(&file);
    let read = json!(["try", {"file": ["read", file]}]);
    let steps = json!([
        read,
        ["if_last", "file=ok", [["tool", "unconfined"]]],
        ["tool", "t"]
    ]);
    let grant = format!("read:{}", file.display());
    for (grants, tools, wanted) in [(&[][..], 1, "file=13"), (&[&*grant], 2, "file=ok")] {
        let host = load(fixture, &steps, grants).await;
        assert_eq!(host.tools().len(), tools);
        fixture
            .poll(&host, "t", json!(["abort"]))
            .await
            .unwrap_err();
        assert_eq!(outcome(fixture, &host, read.clone()).await, wanted);
    }
}

async fn a_restart_follows_no_link_that_the_plugin_has_made(fixture: &Fixture) {
    let [own, papers] = ["own", "papers"].map(|name| fixture.probes.path().join(name));
    write(&papers.join("a"));
    let (own, papers) = (own.display(), papers.display());
    let grants = [format!("write:{own}"), format!("read:{own}/inner")];
    let host = load(fixture, &json!([["tool", "t"]]), &[&grants[0], &grants[1]]).await;
    let link = json!(["try", {"link": format!("ln -s {papers} {own}/inner")}]);
    assert_eq!(outcome(fixture, &host, link).await, "link=ok");
    fixture
        .poll(&host, "t", json!(["abort"]))
        .await
        .unwrap_err();
    let read = json!(["try", {"file": ["read", format!("{papers}/a")]}]);
    assert_eq!(outcome(fixture, &host, read).await, "file=13");
}

async fn an_embedders_agent_folder_is_out_of_reach(fixture: &Fixture) {
    let root = fixture.probes.path();
    let [key, paper] = ["agent/auth.json", "papers/a"].map(|name| root.join(name));
    [&key, &paper].into_iter().for_each(|file| write(file));
    let builder = fixture.with(json!([["tool", "t"]]));
    let builder = builder.discover(Discovery::new(root, root.join("agent")));
    let host = builder
        .sandbox(sandbox(&[&format!("read:{}", root.display())]))
        .load()
        .await;
    let read = json!(["try", {"key": ["read", key], "paper": ["read", paper]}]);
    assert_eq!(outcome(fixture, &host, read).await, "key=13 paper=ok");
}

/// Options for the project `name`. Each of the projects `one` and `two` has a file.
fn options(fixture: &Fixture, name: &str) -> LoadOptions {
    let project = fixture.probes.path().join(name);
    write(&project.join("file"));
    let mut options = LoadOptions::default();
    options.context = SessionContext::new(project);
    options
}

/// A loader for the project `one`.
fn loader(fixture: &Fixture, grants: Option<&[&str]>) -> Loader {
    let mut choices = Choices::default();
    choices.sandbox = grants.map(sandbox);
    Loader::new(options(fixture, "one")).choices(choices)
}

fn load_with(fixture: &Fixture, grants: Option<&[&str]>) -> LoadedPlugin {
    let loader = loader(fixture, grants).backend(Arc::new(fixture.isolation()));
    let path = fixture.probe("p", json!([["command", "do"]]));
    let plugin = loader.load_one(&path).unwrap();
    // Every instance has the build that was loaded.
    fs::write(path, "another build").unwrap();
    plugin
}

/// Which projects a new instance of `plugin` can read, in the project `two`.
fn reach(fixture: &Fixture, plugin: &LoadedPlugin, grants: Option<&[&str]>) -> Value {
    let instance = plugin.another(grants.map(sandbox).as_ref(), &options(fixture, "two"));
    let instance = instance.unwrap().unwrap();
    let read = |name| json!(["read", fixture.probes.path().join(name).join("file")]);
    let attempts = json!({"one": read("one"), "two": read("two")});
    let steps = json!([["try", attempts], ["out", r#""$last""#]]);
    let snapshot = instance.registry.snapshot();
    snapshot
        .command("do")
        .unwrap()
        .call(&steps.to_string())
        .unwrap()
}

async fn an_instance_adds_its_sandbox_in_its_own_project(fixture: &Fixture) {
    let plugin = load_with(fixture, None);
    for (grants, wanted) in [
        (Some(&[][..]), "one=13 two=ok"),
        (Some(&["read:../one"]), "one=ok two=ok"),
        (None, "one=ok two=ok"),
    ] {
        assert_eq!(reach(fixture, &plugin, grants), wanted);
    }
}

async fn an_instance_cannot_loosen_a_sandbox(fixture: &Fixture) {
    let plugin = load_with(fixture, Some(&[]));
    for grants in [None, Some(&["read:../one"][..])] {
        assert_eq!(reach(fixture, &plugin, grants), "one=13 two=ok");
    }
}

async fn a_worker_cannot_use_the_handle_of_another_plugin(fixture: &Fixture) {
    let neighbour = fixture.probe("neighbour", json!([]));
    let builder = fixture.with(json!([["tool", "t"]])).file(neighbour);
    let builder = builder.actions(Arc::new(MemoryHost::new("")));
    // Without a sandbox, only a worker is limited to its own handles.
    let host = match fixture.is_isolated {
        true => builder.load().await,
        false => builder.sandbox(sandbox(&["steer"])).load().await,
    };
    for (plugin, wanted) in host.plugin_set().plugins().iter().zip(["0 ", "expired"]) {
        let action = json!([
            "action",
            "GetActiveTools",
            {},
            plugin.actions().unwrap().handle()
        ]);
        let reply = outcome(fixture, &host, json!(["joined_thread", [action]])).await;
        assert_says(reply, &[wanted]);
    }
}

async fn the_hosts_own_process_refuses_a_sandbox(fixture: &Fixture) {
    let loader = loader(fixture, Some(&[]));
    let error = loader.load_one(fixture.probe("p", json!([["note", "ran"]])));
    assert!(matches!(error.unwrap_err().cause, LoadCause::NoSandbox(_)));
    assert_eq!(fixture.journal.starting_with("ran"), [""; 0]);
}

async fn an_embedders_variable_needs_its_grant(fixture: &Fixture) {
    let isolation = Isolation::all().worker(WORKER).variable("TOKEN", "secret");
    for (grants, expected) in [(&[][..], "seen=-1"), (&["env:TOKEN"], "seen=ok")] {
        let builder = fixture.with(json!([["tool", "t"]]));
        let builder = builder.isolate(isolation.clone()).sandbox(sandbox(grants));
        let attempt = json!(["try", {"seen": "printenv TOKEN"}]);
        let host = builder.load().await;
        assert_eq!(outcome(fixture, &host, attempt).await, expected);
    }
}

async fn a_worker_runs_no_code_from_its_temporary_folder(fixture: &Fixture) {
    let host = load(fixture, &json!([["tool", "t"]]), &[]).await;
    let attempts = json!({
        "cached": "grep -q rpi-ext-cached-libp /proc/$PPID/maps",
        "copied": "grep -q $TMPDIR /proc/$PPID/maps",
    });
    let tried = outcome(fixture, &host, json!(["try", attempts])).await;
    assert_eq!(tried, "cached=ok copied=-1");
}
