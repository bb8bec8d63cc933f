//! What is hidden although it lies in a readable folder.

use serde_json::json;

use super::Sandboxed;

as_two_users!(conversations_and_env_files_need_a_grant_of_their_own_name);

fn conversations_and_env_files_need_a_grant_of_their_own_name() {
    let user = Sandboxed::new(&[
        "project/.rpi/sessions/a.jsonl",
        "project/.env",
        "project/.env.example",
        "project/apps/web/.env.local",
        "project/apps/web/main.js",
        "project/config/production",
        "project/service/main.js",
    ]);
    user.link("project/service/.env", "project/config/production");
    let attempts = json!({
        "conversation": ["read", ".rpi/sessions/a.jsonl"],
        "env": ["read", ".env"],
        "example": ["read", ".env.example"],
        "deeper": ["read", "apps/web/.env.local"],
        "beside": ["read", "apps/web/main.js"],
        "linked": ["read", "config/production"],
        "unlinked": "rm service/.env",
        "hard_link": "ln .env copy",
        "moved": "mv apps/web apps/other",
    });
    for grants in [&[][..], &["write:.", "read:.rpi", "read:/"]] {
        let tried = user.allow(grants).tries(&attempts);
        tried
            .worked("example beside")
            .warned(".env is refused, as that may hold secrets");
    }
    user.allow(&["read:.env", "read:.rpi/sessions"])
        .tries(&attempts)
        .worked("example beside env conversation");
    user.only_isolate().tries(&attempts).all_worked();
}

#[test]
fn a_crowd_of_other_files_does_not_end_the_search() {
    let user = Sandboxed::new(&["project/crowd/0", "project/apps/web/.env"]);
    for number in 1..60_000 {
        let [first, next] = [0, number].map(|it| user.path(&format!("project/crowd/{it}")));
        std::fs::hard_link(first, next).unwrap();
    }
    let attempts = json!({"env": ["read", "apps/web/.env"], "other": ["read", "crowd/7"]});
    user.allow(&[]).tries(&attempts).worked("other");
}

#[test]
fn as_root_the_systems_secrets_need_a_grant_of_their_own_name() {
    let user = Sandboxed::new(&[]);
    let attempts = json!({"users": ": </etc/passwd", "passwords": ": </etc/shadow"});
    for grants in [&[][..], &["read:/etc"]] {
        user.allow(grants).tries(&attempts).worked("users");
    }
    user.allow(&["read:/etc/shadow"])
        .tries(&attempts)
        .all_worked();
}
