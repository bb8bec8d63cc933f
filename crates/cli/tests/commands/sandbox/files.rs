//! Which files a sandboxed plugin reaches.

use std::fs;

use serde_json::json;

use super::{Sandboxed, Tried};

as_two_users!(
    each_grant_adds_only_its_own_path,
    no_grant_reaches_the_agent_folder_or_what_it_links_to,
    a_link_on_the_way_to_the_agent_folder_cannot_be_replaced,
    a_project_that_holds_the_home_folder_leaves_out_its_dot_entries,
    a_dot_entry_that_is_a_link_is_left_out_with_its_target,
    no_grant_writes_what_a_later_load_would_run_or_reaches_the_log,
    writing_the_project_leaves_out_what_runs_outside_the_sandbox,
    hooks_are_left_out_wherever_git_finds_them,
    a_link_that_others_can_make_does_not_extend_a_grant,
);

fn each_grant_adds_only_its_own_path() {
    let user = Sandboxed::new(&["papers/a", "diary/a", "project/target2/a", "tmp/a"]);
    user.link("project/link", "diary");
    let attempts = json!({
        "project": ["read", "README"],
        "temp": "echo >$TMPDIR/a && cat $TMPDIR/a >/dev/null",
        "beside_temp": "cat $TMPDIR/../a",
        "write_project": "echo >>README",
        "truncate_project": ["syscall", libc::SYS_truncate, "README", 1],
        "papers": ["read", user.path("papers/a")],
        "write_papers": "echo >>~/papers/a",
        "link": ["read", "link/a"],
        "target": "mkdir target/d && echo >target/a && mv target/a target/d",
        "alike": "echo >>target2/a",
    });
    user.allow(&[]).tries(&attempts).worked("project temp");
    user.allow(&["read:~/papers", "read:~/missing", "write:target"])
        .tries(&attempts)
        .worked("project temp papers target");
    assert_eq!(user.names_in("tmp"), ["a"], "the private folder is left");
}

fn no_grant_reaches_the_agent_folder_or_what_it_links_to() {
    let user = Sandboxed::new(&[
        ".rpi/agent/trust.json",
        "vault/auth",
        "vault/other",
        "dev/a",
    ]);
    user.link(".rpi/agent/auth.json", "vault/auth");
    user.link(".rpi/agent/later.json", "vault/missing");
    user.link(".rpi/agent/extensions/notes", "dev/a");
    let attempts = json!({
        "trust": "cat ~/.rpi/agent/trust.json",
        "grants": "echo >>~/.rpi/agent/plugins.toml",
        "install": "echo >~/.rpi/agent/extensions/new",
        "linked": "cat ~/vault/auth",
        "hard_link": "ln ~/vault/auth $TMPDIR/auth",
        "link_target": "echo >~/vault/missing",
        "linked_plugin": "echo >>~/dev/a",
        "move": "mv ~/.rpi ~/moved && mv ~/moved ~/.rpi",
        "beside": "echo >>~/vault/other",
    });
    user.allow(&["write:/", "read:~/.rpi/agent/auth.json"])
        .tries(&attempts)
        .worked("beside")
        .warned("does not get `read:~/.rpi/agent/auth.json`");
    user.only_isolate().tries(&attempts).all_worked();
}

fn a_link_on_the_way_to_the_agent_folder_cannot_be_replaced() {
    let user = Sandboxed::new(&["links/other"]);
    user.link("links/agent", ".rpi/agent");
    let mut call = user.call(&json!({
        "replace": "ln -sfn ~/project ~/links/agent",
        "beside": "echo >>~/links/other",
    }));
    call.env("RPI_CODING_AGENT_DIR", user.path("links/agent"));
    user.allow(&["write:~/links"]);
    Tried::of(&mut call).worked("beside");
    user.only_isolate();
    Tried::of(&mut call).all_worked();
}

fn a_project_that_holds_the_home_folder_leaves_out_its_dot_entries() {
    let user = Sandboxed::new(&[".keys/a", "papers/a"]);
    user.link("docs", ".keys");
    let mut call = user.call(&json!({"keys": "cat .keys/a", "papers": "cat papers/a"}));
    call.current_dir(user.path(""));
    for grants in [&[][..], &["write:."], &["read:docs"]] {
        user.allow(grants);
        Tried::of(&mut call).worked("papers");
    }
    user.allow(&["read:~/.keys"]);
    Tried::of(&mut call).all_worked();
}

fn a_dot_entry_that_is_a_link_is_left_out_with_its_target() {
    let user = Sandboxed::new(&["dotfiles/keys/a", "dotfiles/README"]);
    user.link(".keys", "dotfiles/keys");
    let mut call =
        user.call(&json!({"keys": "cat dotfiles/keys/a", "beside": "cat dotfiles/README"}));
    call.current_dir(user.path(""));
    user.allow(&[]);
    Tried::of(&mut call).worked("beside");
    user.allow(&["read:~/.keys"]);
    Tried::of(&mut call).all_worked();
}

fn no_grant_writes_what_a_later_load_would_run_or_reaches_the_log() {
    let user = Sandboxed::new(&["project/plugins/data/a", "project/logs/plugins.log"]);
    fs::copy(
        testing::plugin("sample-count"),
        user.path("project/plugins/libcount.so"),
    )
    .unwrap();
    let mut call = user.call(&json!({
        "new_plugin": "echo >plugins/libnew.so",
        "other_plugin": "echo >>plugins/libcount.so",
        "log": "cat logs/plugins.log",
        "data": "echo >plugins/data/b",
    }));
    call.args(["--extensions-dir", "plugins"]);
    call.env("RPI_EVENT_LOG_PATH", user.path("project/logs/events.jsonl"));
    user.allow(&["write:."]);
    Tried::of(&mut call).worked("data");
    user.only_isolate();
    Tried::of(&mut call).all_worked();
}

fn writing_the_project_leaves_out_what_runs_outside_the_sandbox() {
    let user = Sandboxed::new(&["project/src/a", "project/.git/hooks/a"]);
    user.link("project/build", "project/.git/hooks");
    let attempts = json!({
        "source": "echo >src/new",
        "plugin": "mkdir -p .rpi/extensions",
        "hook": "echo >.git/hooks/new",
    });
    user.allow(&["write:.", "write:.rpi", "write:build"])
        .tries(&attempts)
        .worked("source")
        .warned("does not get `write:.rpi`")
        .warned("does not get `write:build`");
    user.allow(&["write:.git"]).tries(&attempts).worked("hook");
    user.only_isolate().tries(&attempts).all_worked();
}

fn hooks_are_left_out_wherever_git_finds_them() {
    let user = Sandboxed::new(&["project/src/a", "project/.bare/config", "project/hooks/a"]);
    user.write("project/.git", "gitdir: ../main/.git/worktrees/project\n");
    user.write("main/.git/worktrees/project/commondir", "../..\n");
    user.link("main/.git/hooks", "project/hooks");
    let attempts = json!({
        "source": "echo >src/new",
        "own": "echo >~/main/.git/worktrees/project/config.worktree",
        "common": "echo >~/main/.git/config",
        "linked": "echo >hooks/new",
        "bare": "echo >>.bare/config",
    });
    user.allow(&["write:~"])
        .tries(&attempts)
        .worked("source bare");
    user.allow(&["write:~", "write:~/main/.git", "write:hooks"])
        .tries(&attempts)
        .worked("source bare own common linked");
    user.only_isolate().tries(&attempts).all_worked();
    user.write("project/.git", "gitdir: ./.bare\n");
    user.allow(&["write:."])
        .tries(&attempts)
        .worked("source linked");
}

fn a_link_that_others_can_make_does_not_extend_a_grant() {
    let user = Sandboxed::new(&["diary/a", "cache/a"]);
    user.link("project/target", "diary");
    user.link("cache/inner", "diary");
    let attempts = json!({"diary": "cat ~/diary/a"});
    let absolute = format!("read:{}", user.path("project/target").display());
    for grant in [
        "write:target/debug",
        "write:~/project/target",
        "read:../project/target",
        &absolute,
    ] {
        user.allow(&[grant])
            .tries(&attempts)
            .worked("")
            .warned("a link leads it out of the project");
    }
    assert_eq!(user.names_in("diary"), ["a"]);
    user.allow(&["write:~/cache", "read:~/cache/inner"])
        .tries(&attempts)
        .worked("")
        .warned("a link that the plugin can change");
    for grant in ["read:~/cache/inner", "read:../diary"] {
        user.allow(&[grant]).tries(&attempts).all_worked();
    }
}

#[test]
fn a_descriptor_of_the_host_is_not_inherited() {
    let user = Sandboxed::new(&["secret"]);
    let secret = fs::File::open(user.path("secret")).unwrap();
    // A shell can name only the descriptors up to 9.
    let call = user.call(&json!({"inherited": "cat <&9"}));
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", r#"exec "$@" 9<&0"#, "sh"]).stdin(secret);
    shell.arg(call.get_program()).args(call.get_args());
    shell.envs(
        call.get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    shell.current_dir(user.path("project"));
    user.allow(&[]);
    Tried::of(&mut shell).worked("");
    user.only_isolate();
    Tried::of(&mut shell).all_worked();
}
