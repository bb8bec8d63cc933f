//! JSON text in one allocation. For a big value, a buffer that doubles and is then cut to size
//! costs more than the serialising.

use serde_json::Value;

/// As in `-2.2250738585072014e-308`.
const LONGEST_NUMBER: usize = 24;

pub(crate) fn to_string(value: &Value) -> String {
    let mut text = Vec::with_capacity(length(value));
    serde_json::to_writer(&mut text, value).expect("a JSON value serialises");
    String::from_utf8(text).expect("JSON is UTF-8")
}

/// Exact, but for fractions and negative numbers.
fn length(value: &Value) -> usize {
    // Each item is followed by a comma or by the closing bracket.
    let bracketed = |items: usize| 1 + items.max(1);
    match value {
        Value::Null | Value::Bool(true) => 4,
        Value::Bool(false) => 5,
        Value::Number(number) => number
            .as_u64()
            .map_or(LONGEST_NUMBER, |whole| whole.max(1).ilog10() as usize + 1),
        Value::String(text) => quoted(text),
        Value::Array(items) => bracketed(items.iter().map(|item| length(item) + 1).sum()),
        Value::Object(fields) => bracketed(
            fields
                .iter()
                .map(|(key, item)| quoted(key) + length(item) + 2)
                .sum(),
        ),
    }
}

fn quoted(text: &str) -> usize {
    // Without branches, and summed as bytes, so that it compiles to vector instructions.
    let added = |&byte: &u8| {
        let is_short = (byte == b'"') | (byte == b'\\');
        let is_named = (8..=13).contains(&byte) & (byte != 11);
        u8::from(is_short) + 5 * u8::from(byte < b' ') - 4 * u8::from(is_named)
    };
    let (chunks, rest) = text.as_bytes().as_chunks::<32>();
    let escapes = |bytes: &[u8]| usize::from(bytes.iter().map(added).sum::<u8>());
    2 + text.len() + chunks.iter().map(|chunk| escapes(chunk)).sum::<usize>() + escapes(rest)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_length_is_that_of_the_text(
            text in "[\\x00-\\x7fé]{0,100}|\\x01{64}", whole: u64, flag: bool,
        ) {
            let value = json!({&text: [text, whole, 0, flag, null, [], {}], "": {"a": [1]}});
            prop_assert_eq!(length(&value), value.to_string().len());
        }
    }
}
