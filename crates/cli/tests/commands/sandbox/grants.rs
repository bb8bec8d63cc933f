//! The grants of files that only the supervisor can honour.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use libc::*;
use serde_json::json;

use super::{Sandboxed, Tried};

as_two_users!(
    a_plugins_own_file_in_rpi_can_be_saved_by_a_rename,
    a_plugins_own_file_in_the_agent_folder_can_be_read,
    writing_the_project_makes_names_at_its_top,
    a_missing_path_is_made_only_when_it_is_used,
    a_program_in_a_new_folder_runs,
    temporary_names_are_new_and_go_with_the_worker,
    modes_and_times_change_only_where_it_may_write,
    a_grants_own_name_never_becomes_a_link,
    git_reads_the_repository_of_a_worktree,
);

fn a_plugins_own_file_in_rpi_can_be_saved_by_a_rename() {
    let user = Sandboxed::new(&[]);
    let save = |text| {
        format!(
            "mkdir -p .rpi && cd .rpi && echo {text} >notes.json.tmp-1 && mv notes.json.tmp-1 notes.json"
        )
    };
    let attempts = json!({
        "folder": "umask 777; mkdir .rpi; mkdir .rpi/notes.json",
        "first": save("one"),
        "again": save("two"),
        "settings": "echo >.rpi/settings.json",
        "renamed": "echo >.rpi/notes.tmp && mv .rpi/notes.tmp .rpi/settings.json",
        "staged_by_rpi": "echo >.rpi/.packages.json.tmp",
        "plugins": "mkdir .rpi/extensions",
    });
    user.allow(&["write:."]).tries(&attempts).worked("");
    for _ in 0..2 {
        user.allow(&["write:.rpi/notes.json", "write:.rpi/settings.json"])
            .tries(&attempts)
            .worked("first again")
            .warned("does not get `write:.rpi/settings.json`");
        assert_eq!(mode(&user, "project/.rpi"), 0o700);
        assert_eq!(user.names_in("project/.rpi"), ["notes.json"]);
        assert_eq!(user.read("project/.rpi/notes.json"), "two\n");
    }
}

fn a_plugins_own_file_in_the_agent_folder_can_be_read() {
    let user = Sandboxed::new(&[".rpi/agent/p.json", ".rpi/agent/auth.json"]);
    user.link(".rpi/agent/linked.json", ".rpi/agent/auth.json");
    let attempts = json!({
        "own": "cat ~/.rpi/agent/p.json >/dev/null",
        "write": "echo >>~/.rpi/agent/p.json",
        "linked": "cat ~/.rpi/agent/linked.json",
    });
    user.allow(&["write:~", "write:~/.rpi/agent/p.json"])
        .tries(&attempts)
        .worked("");
    user.allow(&["read:~/.rpi/agent/p.json", "read:~/.rpi/agent/linked.json"])
        .tries(&attempts)
        .worked("own");
}

fn writing_the_project_makes_names_at_its_top() {
    let user = Sandboxed::new(&["project/src/a", "project/old", "project/.git/config"]);
    let attempts = json!({
        "file": "umask 077 && echo a >new && grep -q a new",
        "replace": "echo b >draft && mv draft README && grep -q b README",
        "truncate": ["syscall", SYS_truncate, "README", 1],
        "remove": "rm old",
        "folder": "mkdir -p docs/inner && echo >docs/inner/a && mv docs manual",
        "move": "mv src/a moved && ln moved src/hard && ln -s moved soft && cat soft >/dev/null",
        "git": "mv .git other",
        "rpi": "mkdir spare && mv spare .rpi",
        "rpi_in_capitals": "mkdir .RPI",
        "outside": "ln -s ~/outside link && echo >link",
    });
    user.allow(&[]).tries(&attempts).worked("");
    user.allow(&["write:."])
        .tries(&attempts)
        .worked("file replace truncate remove folder move");
    assert_eq!(user.read("project/README"), "b");
    assert_eq!(mode(&user, "project/new"), 0o600);
    assert!(user.path("project/manual/inner/a").exists());
}

fn a_missing_path_is_made_only_when_it_is_used() {
    let user = Sandboxed::new(&[]);
    user.allow(&["write:target", "write:~/a/b/store", "write:~/c/log"]);
    user.tries(&json!({"read": "cat target/a"})).worked("");
    assert_eq!(user.names_in("project"), ["README"]);
    let attempts = json!({
        "in_folder": "echo >~/a/b/store/file",
        "file": "mkdir ~/c && echo >~/c/log",
        "beside": "echo >~/a/b/other",
        "longer": "echo >target.rs",
    });
    user.tries(&attempts).worked("in_folder file");
}

fn a_program_in_a_new_folder_runs() {
    let user = Sandboxed::new(&[]);
    // Cargo makes `target` in this way.
    let build =
        "mkdir targetAb12Cd && mv targetAb12Cd target && cp /bin/sh target && target/sh -c :";
    let attempts = json!({"build": build, "again": format!("rm -r target && {build}")});
    user.allow(&["write:target"]).tries(&attempts).all_worked();
}

fn temporary_names_are_new_and_go_with_the_worker() {
    let user = Sandboxed::new(&["project/README.tmp"]);
    let attempts = json!({
        "file": "echo >README.tmp1 && cat README.tmp1 >/dev/null",
        "folder": "mkdir outAb12Cd && echo >outAb12Cd/a",
        "existing": "echo >README.tmp",
        "other_name": "echo >README.md",
        "renamed": "echo >.tmpAb12Cd && mv .tmpAb12Cd build.rs",
        "twin": "rm README && echo >README.tmp2 && ln README.tmp2 README",
        "onto_twin": ["syscall", SYS_renameat2, AT_FDCWD, "README.tmp2", AT_FDCWD, "README"],
    });
    user.allow(&["write:README", "write:out"])
        .tries(&attempts)
        .worked("file folder twin onto_twin");
    assert_eq!(user.names_in("project"), ["README", "README.tmp"]);
}

fn modes_and_times_change_only_where_it_may_write() {
    let keys = ".rpi/agent/auth.json";
    let user = Sandboxed::new(&[keys, "project/out/a"]);
    fs::set_permissions(user.path(keys), fs::Permissions::from_mode(0o600)).unwrap();
    user.link("project/out/link", keys);
    let attempts = json!({
        "temp": "echo >$TMPDIR/a && chmod 700 $TMPDIR/a && touch -d 2001-01-01 $TMPDIR/a",
        "mode": "chmod 6755 out/a",
        "times": "touch -c -d @1000 out/a",
        "copy": "cp -a README out/b",
        "keys": "chmod 644 ~/.rpi/agent/auth.json",
        "link": "chmod 644 out/link",
        "other_times": "touch -c README",
        "descriptor": "chmod 666 /proc/self/fd/0 <README",
        "device": "chmod 666 /dev/null",
        "owner": "chown 1 out/a",
    });
    user.allow(&["read:~"]).tries(&attempts).worked("temp");
    user.allow(&["write:out"])
        .tries(&attempts)
        .worked("temp mode times copy");
    assert_eq!(
        [keys, "project/out/a"].map(|it| mode(&user, it)),
        [0o600, 0o755]
    );
    assert_eq!(user.path("project/out/a").metadata().unwrap().mtime(), 1000);
}

fn a_grants_own_name_never_becomes_a_link() {
    let user = Sandboxed::new(&[]);
    let attempts = json!({
        "link": "ln -s ~ ~/store",
        "moved": "ln -s ~ $TMPDIR/link && mv $TMPDIR/link ~/store",
        "folder": "mkdir ~/store",
    });
    user.allow(&["write:~/store"])
        .tries(&attempts)
        .worked("folder");
}

fn git_reads_the_repository_of_a_worktree() {
    let user = Sandboxed::new(&["main/file"]);
    let mut prepare = user.at_home(std::process::Command::new("sh"));
    let script = "cd main && git init -q && git -c user.name=a -c user.email=a@example.org \
                  commit -qm first --allow-empty && git worktree add -q ../linked";
    assert!(prepare.args(["-c", script]).status().unwrap().success());
    let attempts = json!({
        "log": "git log >/dev/null",
        "main": "cat ~/main/file",
        "hook": "echo >~/main/.git/hooks/new",
    });
    let mut call = user.allow(&["write:."]).call(&attempts);
    Tried::of(call.current_dir(user.path("linked"))).worked("log");
    // The repository knows nothing of this folder, which only claims to be its worktree.
    user.write("project/.git", &user.read("linked/.git"));
    user.tries(&attempts).worked("");
}

fn mode(user: &Sandboxed, relative: &str) -> u32 {
    user.path(relative).metadata().unwrap().mode() & 0o7777
}
