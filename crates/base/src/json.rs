//! Writes JSON that may hold long texts, such as a file in a tool's arguments.
//!
//! `serde_json` looks at each byte of a string by itself, which takes three times as long. The
//! vectorised serialisers are no substitute: they write a `Value`'s numbers as objects once any crate
//! of the program enables `arbitrary_precision`.

use serde_json::Value;

/// Gives the same text as `value.to_string()`.
pub fn to_text(value: &Value) -> String {
    let mut text = String::with_capacity(256);
    write_value(value, &mut text);
    text
}

fn write_value(value: &Value, text: &mut String) {
    let comma = |index| if index == 0 { "" } else { "," };
    match value {
        Value::String(string) => write_string(string, text),
        Value::Array(items) => {
            text.push('[');
            for (index, item) in items.iter().enumerate() {
                text.push_str(comma(index));
                write_value(item, text);
            }
            text.push(']');
        }
        Value::Object(fields) => {
            text.push('{');
            for (index, (key, field)) in fields.iter().enumerate() {
                text.push_str(comma(index));
                write_string(key, text);
                text.push(':');
                write_value(field, text);
            }
            text.push('}');
        }
        scalar => text.push_str(&scalar.to_string()),
    }
}

fn write_string(string: &str, text: &mut String) {
    // Source code grows by about a twentieth, so this spares a long text a second allocation.
    text.reserve(string.len() + string.len() / 8);
    text.push('"');
    text.extend(json_escape::escape_str(string));
    text.push('"');
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn values() -> impl Strategy<Value = Value> {
        let string = || "[\\x00-\\x7fé\u{2028}😀]{0,40}";
        let scalar = prop_oneof![
            any::<Option<bool>>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            any::<f64>().prop_map(Value::from),
            string().prop_map(Value::from),
        ];
        scalar.prop_recursive(3, 24, 4, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec((string(), inner), 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_text_is_that_of_serde_json(value in values()) {
            prop_assert_eq!(to_text(&value), value.to_string());
        }
    }
}
