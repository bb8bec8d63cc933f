//! Each rule by which `install` chooses a release, beside the real `cargo install --locked`.

use std::fs;
use std::process::Command;

use super::local_registry::{CARGO_SETTINGS, COMPANY, Release, gadget, installed, user};
use super::user::{Ran, User};

/// Asserts that both programs install `expected`, or that both refuse.
#[track_caller]
fn both_install(user: &User, arguments: &[&str], expected: Option<&str>) {
    let mut cargo = user.at_home(Command::new(env!("CARGO")));
    cargo.args([
        "install",
        "--locked",
        "--offline",
        "--force",
        "--debug",
        "--root=cargos",
    ]);
    let theirs = Ran::from(cargo.args(arguments).env_remove("CARGO_TARGET_DIR"));
    let run = || Ran::from(&mut Command::new(user.path("cargos/bin/program"))).ok();
    let marked = expected.map(|mark| format!("<<{mark}>>"));
    assert_eq!(
        (theirs.code == Some(0)).then(run),
        marked,
        "cargo: {}",
        theirs.stderr
    );

    let ours = user.run(&[&["install", "--force"], arguments].concat());
    let built = installed(user).filter(|_| ours.code == Some(0));
    assert_eq!(built.as_deref(), expected, "{}", ours.stderr);
}

fn in_company(version: &str) -> Release<'_> {
    Release {
        registry: "company",
        ..gadget(version)
    }
}

fn spring() -> Release<'static> {
    Release {
        name: "spring",
        ..gadget("1.0.0")
    }
}

fn make_company_the_default(user: &User) {
    user.write(".cargo/more.toml", "registry.default = 'company'");
    user.edit(
        CARGO_SETTINGS,
        "[registries",
        "include = ['more.toml']\n[registries",
    );
}

#[test]
fn the_default_registry_counts_unless_another_is_named() {
    let user = user();
    gadget("9.0.0").publish(&user);
    in_company("1.0.0").publish(&user);
    both_install(
        &user,
        &["gadget", "--registry", "company"],
        Some("company 1.0.0"),
    );
    make_company_the_default(&user);
    both_install(
        &user,
        &["gadget", "--registry", "crates-io"],
        Some("public 9.0.0"),
    );
    both_install(&user, &["gadget"], Some("company 1.0.0"));
    both_install(&user, &["gadget@9.0.0"], None);
    both_install(&user, &["gadget", "--registry", "unknown"], None);

    let mut by_variable = user.command(&["install", "gadget"]);
    Ran::from(by_variable.env("CARGO_REGISTRY_DEFAULT", "crates-io")).ok();
    assert_eq!(installed(&user).unwrap(), "public 9.0.0");
}

#[test]
fn an_update_comes_from_where_the_plugin_came_whatever_the_default_is() {
    let user = user();
    gadget("9.0.0").publish(&user);
    in_company("1.0.0").publish(&user);
    user.ok(&["install", "gadget", "--registry", "company"]);
    assert_eq!(user.packages()[0]["source"], COMPANY);
    in_company("1.1.0").publish(&user);
    assert_eq!(user.ok(&["outdated"]), "gadget 1.0.0 -> 1.1.0\n");
    user.ok(&["update"]);
    assert_eq!(installed(&user).unwrap(), "company 1.1.0");

    // As with Cargo, the same version from another source is a change.
    gadget("1.1.0").publish(&user);
    user.ok(&["install", "gadget@1.1.0"]);
    make_company_the_default(&user);
    in_company("10.0.0").publish(&user);
    user.ok(&["update"]);
    assert_eq!(installed(&user).unwrap(), "public 9.0.0");
}

#[test]
fn yanked_releases_and_pre_releases_are_passed_over_and_a_too_new_one_is_refused() {
    let user = user();
    for version in ["1.0.0", "1.1.0", "1.2.0", "2.0.0-rc.1"] {
        gadget(version).publish(&user);
    }
    gadget("1.2.0").yank(&user);
    both_install(&user, &["gadget"], Some("public 1.1.0"));
    both_install(&user, &["gadget@~1.0"], Some("public 1.0.0"));
    both_install(&user, &["gadget@2.0.0-rc.1"], Some("public 2.0.0-rc.1"));
    both_install(&user, &["gadget@1.2.0"], None);
    user.run(&["install", "gadget@1.2.0"])
        .assert(1, "has been yanked");

    let package = "rust-version = '1.999'";
    Release {
        package,
        ..gadget("3.0.0")
    }
    .publish(&user);
    both_install(&user, &["gadget"], None);
    user.run(&["install", "gadget"]).assert(1, "1.999");
}

#[test]
fn a_yanked_dependency_needs_the_lock_file_and_never_leads_to_an_older_release() {
    let user = user();
    gadget("0.1.0").publish(&user);
    user.ok(&["install", "gadget"]);
    let lock = format!(
        "version = 3\n[[package]]\nname = 'gadget'\nversion = '0.3.0'\ndependencies = ['spring']\n\
         [[package]]\nname = 'spring'\nversion = '1.0.0'\nchecksum = '{}'\n\
         source = 'registry+https://github.com/rust-lang/crates.io-index'\n",
        spring().publish(&user)
    );
    spring().yank(&user);
    let needs = Some(("spring", "normal"));
    Release {
        needs,
        ..gadget("0.2.0")
    }
    .publish(&user);
    assert_eq!(user.ok(&["outdated"]), "gadget 0.1.0 -> 0.2.0\n");
    both_install(&user, &["gadget"], None);

    let files = &[("Cargo.lock", &*lock)];
    Release {
        needs,
        files,
        ..gadget("0.3.0")
    }
    .publish(&user);
    both_install(&user, &["gadget"], Some("public 0.3.0"));
    user.ok(&["install", "gadget", "--force", "--sandbox"]);
}

#[test]
fn a_dev_dependency_need_not_be_available_and_the_crates_profile_counts() {
    let user = user();
    spring().publish(&user);
    spring().yank(&user);
    let release = Release {
        needs: Some(("spring", "dev")),
        rest: "[profile.release]\npanic = 'abort'",
        files: &[(
            "src/lib.rs",
            "#[cfg(all(not(debug_assertions), panic = \"unwind\"))] compile_error!(\"no profile\");
             #[no_mangle] pub static MARK: &str = \"<<public 0.1.0>>\";
             #[no_mangle] pub extern \"C\" fn rpi_plugin_register() -> i32 { 0 }",
        )],
        ..gadget("0.1.0")
    };
    release.publish(&user);
    both_install(&user, &["gadget"], Some("public 0.1.0"));
    release.write(&user, "folder");
    both_install(&user, &["--path", "folder"], Some("public 0.1.0"));
}

#[test]
fn a_pre_release_is_followed_and_a_yanked_release_is_not_called_up_to_date() {
    let user = user();
    gadget("1.0.0-beta.1").publish(&user);
    user.ok(&["install", "gadget@1.0.0-beta.1"]);
    assert_eq!(user.ok(&["outdated"]), "");
    assert_eq!(user.ok(&["update"]), "gadget 1.0.0-beta.1 is up to date\n");
    for version in ["0.9.0", "1.0.0-beta.2", "2.0.0-alpha.1"] {
        gadget(version).publish(&user);
    }
    gadget("1.0.0-beta.1").yank(&user);
    assert_eq!(
        user.ok(&["outdated"]),
        "gadget 1.0.0-beta.1 (yanked) -> 1.0.0-beta.2\n"
    );
    user.ok(&["update"]);

    gadget("1.0.0-beta.2").yank(&user);
    for command in ["outdated", "update"] {
        assert!(
            user.ok(&[command])
                .starts_with("gadget 1.0.0-beta.2 has been yanked")
        );
    }
    fs::remove_dir_all(user.path("public")).unwrap();
    user.run(&["outdated"]).assert(1, "could not be looked up");
}

fn write_program(user: &User, path: &str, script: &str) {
    user.write(path, &format!("#!/bin/sh\n{script} \"$@\"\n"));
    let mode = std::os::unix::fs::PermissionsExt::from_mode(0o755);
    fs::set_permissions(user.path(path), mode).unwrap();
}

#[test]
fn a_confined_build_finds_what_a_free_one_does_and_no_token() {
    let user = user();
    // These shims need a file of their version manager, which the build cannot read.
    let toolchain = std::path::Path::new(env!("CARGO")).parent().unwrap();
    user.write(".config/manager/chosen", toolchain.to_str().unwrap());
    for tool in ["cargo", "rustc"] {
        let script = format!("exec \"$(cat ~/.config/manager/chosen)/{tool}\"");
        write_program(&user, &format!(".local/share/shims/{tool}"), &script);
    }
    write_program(
        &user,
        ".local/share/shims/my-cc",
        "exec \"$HOME/tools/bin/cc\"",
    );
    write_program(
        &user,
        "tools/bin/cc",
        "exec \"$(dirname $0)/../libexec/real\"",
    );
    write_program(&user, "tools/libexec/real", "exec cc");
    user.write(".local/share/keyrings/login", "sesame");
    user.write(
        "elsewhere/linker.toml",
        "target.'cfg(unix)'.linker = 'my-cc'\n",
    );
    user.edit(
        CARGO_SETTINGS,
        "[registries",
        "include = ['../elsewhere/linker.toml']\n[registries",
    );

    let secrets = [
        CARGO_SETTINGS,
        "elsewhere/linker.toml",
        ".local/share/keyrings/login",
    ];
    let script = format!(
        "fn main() {{
            let copy = std::env::var(\"CARGO_HOME\").unwrap_or_default() + \"/config.toml\";
            for file in {:?}.into_iter().chain([&*copy]) {{
                assert!(!std::fs::read_to_string(file).unwrap_or_default().contains(\"sesame\"));
            }}
            assert!(std::env::var(\"RUSTC_LINKER\").unwrap().ends_with(\"my-cc\"));
        }}",
        secrets.map(|file| user.path(file))
    );
    spring().publish(&user);
    let (needs, files) = (Some(("spring", "normal")), &[("build.rs", &*script)]);
    Release {
        needs,
        files,
        ..gadget("1.0.0")
    }
    .publish(&user);

    let install = |more: &[&str]| {
        let mut command = user.command(&[&["install", "gadget", "--force"], more].concat());
        let path = format!(
            "{}:/usr/bin:/bin",
            user.path(".local/share/shims").display()
        );
        Ran::from(command.env_remove("CARGO").env("PATH", path))
    };
    install(&[]).assert(1, "assertion failed");
    install(&["--sandbox"]).ok();
    user.edit(
        "elsewhere/linker.toml",
        "target",
        "registries.company.token = 'sesame'\ntarget",
    );
    install(&["--sandbox"]).ok();
}
