use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

const KEYWORDS: &str = "type properties required items prefixItems additionalItems allOf anyOf oneOf not \
    if then else $defs definitions additionalProperties patternProperties propertyNames dependencies \
    dependentRequired dependentSchemas contains enum const minimum exclusiveMinimum multipleOf minLength \
    minProperties uniqueItems examples description deprecated $id $anchor $schema $comment $dynamicRef a";
const REFERENCES: &str = "# #/$defs/a #/definitions/a #/properties/a #/properties/b%20c #/anyOf/0 \
    #/oneOf/0/properties/a #/allOf/1 #/items/0 #/not #/a #/required #a a #/gone http://localhost/a";

fn word(words: &'static str) -> impl Strategy<Value = String> {
    select(Vec::from_iter(words.split(' ').map(str::to_owned)))
}

/// JSON that is mostly made of the keywords of schemas, with right and wrong values.
fn schemas() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        word("object array string str a").prop_map(Value::from),
        word(REFERENCES).prop_map(|to| json!({"$ref": to})),
        select(vec![
            json!(null),
            json!(true),
            json!(-1),
            json!(0),
            json!(1.5)
        ]),
    ];
    let inner = leaf.prop_recursive(4, 40, 4, |inner| {
        let object = |keys: BoxedStrategy<String>| {
            prop::collection::vec((keys, inner.clone()), 0..4).prop_map(Value::from_iter)
        };
        prop_oneof![
            object(word(KEYWORDS).boxed()),
            object(select(vec!["a".to_owned(), "b c".to_owned()]).boxed()),
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
        ]
    });
    let key = prop_oneof![word(KEYWORDS), word("properties $defs anyOf oneOf allOf")];
    let reference = prop::option::weighted(0.2, word(REFERENCES));
    (prop::collection::vec((key, inner), 0..6), reference).prop_map(|(keywords, reference)| {
        let reference = reference.map(|to| ("$ref".to_owned(), to.into()));
        keywords.into_iter().chain(reference).collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn an_offered_schema_is_valid_and_its_references_lead_to_schemas(registered in schemas()) {
        let (offered, map) = parameters("t", &registered);
        let invalid = jsonschema::draft202012::meta::validate(&offered).err();
        prop_assert!(invalid.is_none(), "{invalid:?} in {offered}");
        let mut references = Vec::new();
        repair::for_each_mut(&mut offered.clone(), &mut |it| references.extend(it.get("$ref").cloned()));
        for reference in references {
            let pointer = reference.as_str().unwrap().replace("%20", " ");
            let target = pointer.strip_prefix('#').and_then(|it| offered.pointer(it));
            prop_assert!(target.is_some_and(|it| it.is_object() || it.is_boolean()), "{reference} in {offered}");
        }
        prop_assert_eq!(&parameters("t", &offered).0["properties"], &offered["properties"]);
        // A loop of references would overflow the stack here.
        let _ = map.restore(json!({"a": {"a": [1]}, "b_c": "x", "input": [{}]}));
    }
}

#[test]
fn a_reference_into_a_flattened_branch_keeps_its_meaning() {
    let registered = json!({"anyOf": [
        {"properties": {"from": {"type": "string"}}},
        {"properties": {"to": {"$ref": "#/anyOf/0/properties/from"}}},
    ]});
    let (offered, _) = parameters("t", &registered);
    assert_eq!(offered["properties"]["to"], json!({"$ref": "#/$defs/ref1"}));
    assert_eq!(offered["$defs"], json!({"ref1": {"type": "string"}}));
}

#[test]
fn a_schema_that_apis_accept_is_offered_as_it_is() {
    let registered = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "type": "object",
        "properties": {"a": {"$ref": "#/$defs/A"}, "b": {"$ref": "#/properties/a"}, "c": {"$ref": "#"}},
        "$defs": {"A": {"type": "array", "items": {"$ref": "#/$defs/A"}}},
    });
    let (offered, map) = parameters("t", &registered);
    assert_eq!(offered, registered);
    assert!(map.own.is_none());
}

#[test]
fn a_call_must_fit_what_the_offered_schema_cannot_say() {
    let (has_a, has_b) = (json!({"required": ["a"]}), json!({"required": ["b"]}));
    let pair = json!({"properties": {"a": {"items": [{"type": "object"}]}}});
    let spaced = json!({"properties": {"a b": {}}, "if": has_b, "then": {"required": ["a b"]}});
    for (schema, allowed, forbidden) in [
        (
            json!({"oneOf": [has_a, has_b]}),
            json!({"a": 1}),
            json!({"a": 1, "b": 1}),
        ),
        (json!({"anyOf": [has_a, has_b]}), json!({"b": 1}), json!({})),
        (
            json!({"allOf": [{"if": has_a, "then": has_b}]}),
            json!({}),
            json!({"a": 1}),
        ),
        (json!({"not": has_a}), json!({}), json!({"a": 1})),
        (pair, json!({"a": [{}]}), json!({"a": [1]})),
        (spaced, json!({"b": 1, "a_b": 1}), json!({"b": 1})),
    ] {
        let (_, map) = parameters("t", &schema);
        assert!(map.restore(allowed).is_ok(), "{schema}");
        assert!(map.restore(forbidden).is_err(), "{schema}");
    }
}
