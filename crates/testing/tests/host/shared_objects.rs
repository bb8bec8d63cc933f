//! Libraries on Unix: what counts as a plugin, and what the system shares between loads.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use rpi_extensions::{Discovery, LoadCause};
use serde_json::json;

use crate::fixture::{Fixture, ask, assert_says};
use crate::libraries::run_host;
use crate::loading::compile;

tests!(in_process:
    what_is_no_plugin_is_no_failure,
    a_plugin_registers_once_however_it_is_reached,
    a_plugin_finds_the_files_beside_it,
    shared_libraries_are_reported,
    shared_unique_variables_are_reported,
    exhausted_thread_locals_name_the_way_out,
    nothing_of_an_untrusted_project_is_opened,
);
tests!(isolated:
    a_plugin_finds_the_files_beside_it,
    a_worker_opens_the_cached_copy,
    a_worker_shares_its_symbols_with_modules,
);

const REGISTER: &str = "int rpi_plugin_register(void)";

/// Builds `lib{name}.so`, whose `version()` gives that number, and a plugin that links to it.
fn plugin_with_helper(
    folder: &Path,
    plugin: &str,
    name: &str,
    version: u32,
    body: &str,
) -> PathBuf {
    fs::create_dir_all(folder).unwrap();
    let soname = format!("-Wl,-soname,lib{name}.so");
    compile(
        folder,
        name,
        &format!("int version(void) {{ return {version}; }}"),
        &[&soname],
    );
    let source = format!(
        "#include <dlfcn.h>\nint version(void); {REGISTER} {{ version(); return {body}; }}"
    );
    compile(
        folder,
        plugin,
        &source,
        &["-L.", &format!("-l{name}"), "-Wl,-rpath,$ORIGIN"],
    )
}

async fn what_is_no_plugin_is_no_failure(fixture: &Fixture) {
    let folder = fixture.probes.path();
    plugin_with_helper(folder, "a", "linked", 0, "0");
    fs::write(folder.join("._liba.so"), b"\0\x05\x16\x07").unwrap();
    fs::write(folder.join("a.dll"), b"MZ\x90\0").unwrap();
    symlink("someone@host.1234", folder.join(".#liba.so")).unwrap();
    fs::create_dir(folder.join("unpacked.so")).unwrap();
    let host = fixture.builder().dir(folder).load().await;
    assert_eq!(
        (host.report().problems(), host.report().loaded.len()),
        (vec![], 1)
    );

    let fatal = "#include <stdlib.h>\n__attribute__((constructor)) void early(void) { abort(); }";
    compile(folder, "stray", fatal, &[]);
    let report = host.reload().await;
    assert_eq!(report.failed, []);
    assert_says(&report.notes[0], &["libstray.so", "export_plugin!"]);
    let named = fixture
        .builder()
        .file(folder.join("liblinked.so"))
        .load()
        .await;
    assert_eq!(named.report().failed[0].cause, LoadCause::NotAPlugin);
}

async fn a_plugin_registers_once_however_it_is_reached(fixture: &Fixture) {
    let (folder, plugin) = (
        fixture.probes.path(),
        fixture.probe("a", json!([["note", "registered"]])),
    );
    fs::hard_link(&plugin, folder.join("libhard.so")).unwrap();
    symlink(&plugin, folder.join("libsoft.so")).unwrap();
    fs::create_dir(folder.join("more")).unwrap();
    fs::copy(&plugin, folder.join("more/liba.so")).unwrap();
    let builder = fixture.builder().dir(folder).dir(folder.join("more"));
    assert_eq!(
        builder.clone().load().await.plugin_set().loaded_paths(),
        [plugin]
    );
    assert_eq!(fixture.journal.lines(), ["registered"]);

    fs::write(folder.join("plugins.toml"), "plugin.soft.enabled = false").unwrap();
    let host = builder
        .discover(Discovery::new(folder, folder))
        .load()
        .await;
    assert!(
        host.plugin_set().is_empty(),
        "another name evades the setting"
    );
}

async fn a_plugin_finds_the_files_beside_it(fixture: &Fixture) {
    let source = format!(
        "#define _GNU_SOURCE\n#include <dlfcn.h>\n#include <libgen.h>\n#include <string.h>\n#include <unistd.h>\n
        static char here; {REGISTER} {{ Dl_info self; char path[4096]; dladdr(&here, &self);
            return access(strcat(strcpy(path, dirname(strdup(self.dli_fname))), \"/words.txt\"), R_OK); }}"
    );
    let plugin = compile(fixture.probes.path(), "reader", &source, &[]);
    let host = fixture.builder().file(plugin).load().await;
    assert_eq!(host.report().failed.len(), 1);
    fs::write(fixture.probes.path().join("words.txt"), "").unwrap();
    assert_eq!(host.reload().await.problems(), [""; 0]);
}

async fn shared_libraries_are_reported(fixture: &Fixture) {
    let folder = fixture.probes.path();
    let first = plugin_with_helper(&folder.join("one"), "first", "wanted_twice", 1, "0");
    let host = fixture.builder().file(first).load().await;
    assert_eq!(host.report().problems(), [""; 0]);
    assert_says(
        &host.reload().await.notes[0],
        &["shares libwanted_twice.so", "its earlier load", "restart"],
    );
    plugin_with_helper(&folder.join("one"), "first", "wanted_twice", 2, "0");
    assert_says(
        &host.reload().await.notes[0],
        &["gets the libwanted_twice.so of its earlier load"],
    );
    let second = plugin_with_helper(&folder.join("two"), "second", "wanted_twice", 3, "0");
    let report = fixture.builder().file(second).load().await.report();
    assert_says(
        &report.notes[0],
        &["of `libfirst`", "rpi-ext set libsecond isolate true"],
    );
}

async fn shared_unique_variables_are_reported(fixture: &Fixture) {
    // g++ marks the statics of inline functions in this way.
    let source = format!(
        r#"int count = 1; __asm__(".type count, %gnu_unique_object"); {REGISTER} {{ return !count; }}"#
    );
    let plugin = compile(fixture.probes.path(), "unique", &source, &[]);
    let host = fixture.builder().file(plugin).load().await;
    assert_eq!(host.report().problems(), [""; 0]);
    assert_says(
        &host.reload().await.notes[0],
        &["C++ statics", "-fno-gnu-unique"],
    );
}

async fn exhausted_thread_locals_name_the_way_out(fixture: &Fixture) {
    let source = format!(
        r#"static __thread char heap[1 << 20] __attribute__((tls_model("initial-exec"))); {REGISTER} {{ return heap[0]++; }}"#
    );
    let plugin = compile(fixture.probes.path(), "greedy", &source, &[]);
    assert_says(
        &fixture.builder().file(plugin).load().await.report().failed[0],
        &["thread-local", "restart", "isolate"],
    );
}

async fn nothing_of_an_untrusted_project_is_opened(fixture: &Fixture) {
    let project = fixture.probes.path().join("project");
    fs::create_dir_all(project.join(".rpi/extensions")).unwrap();
    for name in [
        "settings.json",
        "packages.json",
        "plugins.toml",
        "extensions/libpipe.so",
    ] {
        assert!(
            Command::new("mkfifo")
                .arg(project.join(".rpi").join(name))
                .status()
                .unwrap()
                .success()
        );
    }
    let discovery = Discovery::new(&project, fixture.probes.path().join("agent"));
    let report = fixture
        .builder()
        .discover(discovery.clone())
        .load()
        .await
        .report();
    assert_says(
        &report.notes[0],
        &["libpipe.so", "settings.json", "not trusted"],
    );
    assert_says(&report.notes[1], &["plugins.toml has no effect"]);
    let report = fixture
        .builder()
        .discover(discovery.approve(true))
        .load()
        .await
        .report();
    assert_says(&report.notes[0], &["settings.json", "not a regular file"]);
}

async fn a_worker_opens_the_cached_copy(fixture: &Fixture) {
    let host = fixture.load_tools().await;
    let maps = fs::read_to_string(format!("/proc/{}/maps", ask(&host, "$pid").await)).unwrap();
    let line = maps.lines().find(|line| line.contains("libp-")).unwrap();
    assert!(
        line.contains(".rpi-ext-cached-") && !line.ends_with("(deleted)"),
        "{line}"
    );
}

async fn a_worker_shares_its_symbols_with_modules(fixture: &Fixture) {
    let folder = fixture.probes.path();
    let module = compile(
        folder,
        "module",
        "int version(void); int start(void) { return version(); }",
        &[],
    );
    let plugin = plugin_with_helper(
        folder,
        "a",
        "interpreter",
        0,
        &format!("!dlopen({module:?}, RTLD_NOW)"),
    );
    assert_eq!(
        fixture
            .builder()
            .file(plugin)
            .load()
            .await
            .report()
            .problems(),
        [""; 0]
    );
}

#[test]
fn the_exit_of_a_fork_shuts_nothing_down() {
    let probes = testing::ProbeDir::new();
    let tidy = probes.probe("tidy", json!([["lifecycle", [["note", "begin"]], []]]));
    let source = format!(
        "#include <stdlib.h>\n#include <sys/wait.h>\n#include <unistd.h>\n{REGISTER} {{ if (!fork()) exit(0); wait(0); return 0; }}"
    );
    let forker = compile(probes.path(), "forker", &source, &[]);
    assert_eq!(run_host(probes.path(), &[&tidy, &forker], ""), "[]\n");
    assert_eq!(probes.journal.lines(), ["begin"]);
}
