//! Seeded, arbitrary JSON for what the host reads from plugins. Results, patches, frames and
//! library headers have their own in their crates, and chunks in `streams`.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rpi_ext_actions::{Action, invoke};
use rpi_extensions::{ActionBridge, ExtensionRegistry, MemoryHost, OAuthActionResponse};
use serde_json::{Value, json};

/// Objects with the keys and words that the parser knows, and any values.
fn json_of(keys: &'static str, words: &'static str) -> impl Strategy<Value = Value> {
    // A plain `&str` would be compiled again for each value.
    let text = |pattern| prop::string::string_regex(pattern).unwrap().boxed();
    let keys = text(keys);
    let leaf = prop_oneof![
        4 => text(words).prop_map(Value::from),
        1 => any::<i64>().prop_map(Value::from),
        1 => (0..90).prop_map(Value::from),
        1 => any::<bool>().prop_map(Value::from),
        1 => text(".{0,3}").prop_map(Value::from),
        1 => Just(Value::Null),
    ];
    let object = move |values| {
        prop::collection::vec((keys.clone(), values), 0..6).prop_map(Value::from_iter)
    };
    let nested = object.clone();
    let value = leaf.prop_recursive(3, 12, 3, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            nested(inner)
        ]
    });
    prop_oneof![9 => object(value.clone().boxed()), 1 => value]
}

/// Each action that the host knows and one that it does not, among more calls of its mailboxes.
fn any_actions() -> impl Strategy<Value = Vec<(u32, Value)>> {
    let keys = "op|op|id|id|key|value|text|mode|requestId|ui|slot|width|order|anchor|highlights|tools|limit|customType";
    let words = "register|register|update|configure|hide|remove|open|poll|cancel|finish|overlay|center|a|a|a";
    let arguments = json_of(keys, words).boxed();
    let known = (0..=u16::MAX.into()).filter(|id| Action::from_id(*id).is_some());
    let each = known
        .chain([u32::MAX])
        .map(|id| (Just(id), arguments.clone()));
    let of_mailbox = (prop_oneof![17..23u32, Just(22)], arguments.clone());
    (
        Vec::from_iter(each),
        prop::collection::vec(of_mailbox, 1..20),
    )
        .prop_map(|(each, more)| [each, more].concat())
        .prop_shuffle()
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases,
        ..Default::default()
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn an_action_answers_in_json_and_a_failure_changes_nothing(actions in any_actions()) {
        static RUNTIME: std::sync::LazyLock<tokio::runtime::Runtime> = std::sync::LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());
        let bridge = ActionBridge::new(RUNTIME.handle().clone(), Arc::new(MemoryHost::new("")));
        let (plugin, statuses) = (bridge.admit("p"), bridge.extension_status_mailbox());
        bridge.ui_dialog_mailbox().attach();
        for (id, arguments) in actions {
            let state = || (statuses.revision(), statuses.panels(), bridge.ui_dialog_mailbox().pending_len());
            let before = state();
            let reply = invoke(plugin.handle(), id, arguments.to_string().as_bytes());
            let output: Value = reply.output.unwrap().parse().unwrap();
            prop_assert_eq!(reply.status == 0, !output["error"].is_string());
            prop_assert!(reply.status == 0 || state() == before);
        }
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_declaration_is_taken_whole_or_not_at_all(
        declaration in json_of("priority|platforms|ownsStdio|providers|id|models", "linux|all|x"),
    ) {
        let mut registry = ExtensionRegistry::new();
        let is_taken = registry.apply_declaration_json(&declaration.to_string());
        prop_assert!(is_taken || declaration.get("providers").is_some());
        prop_assert_eq!(registry.snapshot().owns_stdio(), is_taken && declaration["ownsStdio"] == true);
        prop_assert_eq!(registry.declarations().len(), usize::from(is_taken));
    }

    #[test]
    fn a_credential_always_has_an_access_token(payload in json_of("access|refresh|expires_at", "token|")) {
        let reply = OAuthActionResponse::parse(json!({"kind": "credential", "payload": payload})).unwrap();
        let access = reply.credential().ok().flatten().map(|credential| credential.access);
        prop_assert_eq!(access.as_deref(), payload["access"].as_str().filter(|token| !token.is_empty()));
    }
}
