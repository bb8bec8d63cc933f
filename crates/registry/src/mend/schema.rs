//! Mends the JSON Schema of a tool's parameters.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::identifier;

type Schema = Map<String, Value>;

const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];
const COMBINATORS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// The one parameter of a tool whose own parameters are not an object.
const WRAPPER_KEY: &str = "input";
const NUMBER_KEYWORDS: [&str; 9] = [
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
];

/// How the arguments for a mended schema differ from those that the plugin expects.
#[derive(Debug, Default)]
pub(crate) struct ArgumentMap {
    is_wrapped: bool,
    /// Pairs of the name that the model is offered and the plugin's own.
    renamed: Vec<(String, String)>,
}

impl ArgumentMap {
    pub(crate) fn restore(&self, arguments: &mut Value) {
        let Value::Object(fields) = arguments else {
            return;
        };
        for (offered, own) in &self.renamed {
            if let Some(value) = fields.shift_remove(offered) {
                fields.insert(own.clone(), value);
            }
        }
        if self.is_wrapped {
            *arguments = fields.swap_remove(WRAPPER_KEY).unwrap_or_default();
        }
    }
}

/// Gives the schema that models are offered in place of `registered`.
///
/// APIs want an object with `properties` at the top, with no combinator there, and with plain
/// parameter names. Below that they want valid JSON Schema, in which every array has `items`.
pub(crate) fn parameters(registered: &Value) -> (Value, ArgumentMap) {
    let mut mended = registered.clone();
    mend(&mut mended, registered);
    let mut top = match mended {
        Value::Object(top) => top,
        _ => Schema::new(),
    };
    if let Some(target) = top.shift_remove("$ref") {
        for (key, value) in resolve(&top, &target).cloned().unwrap_or_default() {
            top.entry(key).or_insert(value);
        }
    }
    let is_wrapped = top.get("type").is_some_and(|t| !allows(t, "object"));
    if is_wrapped {
        top = wrapped(top);
    }
    top.insert("type".into(), "object".into());
    top.entry("properties").or_insert_with(|| json!({}));
    for combinator in COMBINATORS {
        flatten(&mut top, combinator);
    }
    top.retain(|key, _| !["enum", "const", "not", "$ref"].contains(&key.as_str()));
    let renamed = rename_properties(&mut top);
    let map = ArgumentMap {
        is_wrapped,
        renamed,
    };
    (top.into(), map)
}

fn allows(types: &Value, name: &str) -> bool {
    types == name || types.as_array().is_some_and(|t| t.contains(&name.into()))
}

/// The definition in `top` that `reference` points at.
fn resolve<'a>(top: &'a Schema, reference: &Value) -> Option<&'a Schema> {
    let (section, name) = reference.as_str()?.strip_prefix("#/")?.split_once('/')?;
    top.get(section)?.pointer(&format!("/{name}"))?.as_object()
}

/// Makes `inner` the one parameter of an object. What applies to the whole tool stays at the top.
fn wrapped(mut inner: Schema) -> Schema {
    let mut top = Schema::new();
    inner.retain(|key, value| {
        let stays =
            DEFINITIONS.contains(&key.as_str()) || key == "$schema" || key.starts_with("x-");
        if stays {
            top.insert(key.clone(), value.take());
        }
        !stays
    });
    top.insert("properties".into(), json!({WRAPPER_KEY: inner}));
    top.insert("required".into(), json!([WRAPPER_KEY]));
    top
}

/// Replaces a combinator at the top by the properties of its branches.
fn flatten(top: &mut Schema, combinator: &str) {
    let Some(Value::Array(branches)) = top.shift_remove(combinator) else {
        return;
    };
    let branches = branches.iter().filter_map(|branch| {
        let resolved = branch.get("$ref").and_then(|target| resolve(top, target));
        resolved.or(branch.as_object()).cloned().map(Value::Object)
    });
    let branches: Vec<Value> = branches.collect();
    let mut variants = Schema::new();
    for (name, schema) in branches.iter().flat_map(|b| entries(&b["properties"])) {
        let known = variants.entry(name).or_insert_with(|| json!([]));
        if let Some(known) = known.as_array_mut().filter(|k| k.last() != Some(schema)) {
            known.push(schema.clone());
        }
    }
    let is_all = combinator == "allOf";
    for (name, mut schemas) in variants {
        if top["properties"].get(&name).is_none() {
            top["properties"][name] = match schemas.get(1) {
                None => schemas[0].take(),
                Some(_) => json!({if is_all { "allOf" } else { "anyOf" }: schemas}),
            };
        }
    }
    // A name is required if any branch of `allOf` requires it, or every branch of the others.
    let lists = branches.iter().map(|branch| items(&branch["required"]));
    let lists: Vec<HashSet<&Value>> = lists.map(Iterator::collect).collect();
    let candidates = branches
        .iter()
        .flat_map(|branch| items(&branch["required"]));
    let candidates = candidates.take(if is_all {
        usize::MAX
    } else {
        lists.first().map_or(0, HashSet::len)
    });
    let added = candidates.filter(|name| is_all || lists.iter().all(|list| list.contains(name)));
    let own = top.get("required").into_iter().flat_map(items);
    let required = names(own.chain(added));
    if !required.is_empty() {
        top.insert("required".into(), required.into());
    }
}

fn rename_properties(top: &mut Schema) -> Vec<(String, String)> {
    let Some(Value::Object(properties)) = top.get_mut("properties") else {
        return Vec::new();
    };
    let refused = properties.keys().filter(|n| identifier(n, "_-.") != **n);
    let mut renamed = Vec::new();
    for own in refused.cloned().collect::<Vec<_>>() {
        let mut offered = identifier(&own, "_-.").into_owned();
        while properties.contains_key(&offered) {
            offered = identifier(&format!("{offered}_"), "_-.").into_owned();
        }
        let schema = properties.swap_remove(&own).unwrap_or_default();
        properties.insert(offered.clone(), schema);
        renamed.push((offered, own));
    }
    let required = top.get_mut("required").and_then(Value::as_array_mut);
    for name in required.into_iter().flatten() {
        if let Some((offered, _)) = renamed.iter().find(|(_, own)| name == own) {
            *name = offered.as_str().into();
        }
    }
    renamed
}

/// Makes `value` and the schemas inside it valid. `root` is what references point into.
fn mend(value: &mut Value, root: &Value) {
    if let Value::String(name) = value {
        *value = json!({"type": name});
    }
    let Value::Object(schema) = value else {
        if !value.is_boolean() {
            *value = json!({});
        }
        return;
    };
    // Drafts before 2020-12 wrote a tuple as a list under `items`.
    if schema.get("items").is_some_and(Value::is_array) {
        let tuple = schema.insert("items".into(), json!({}));
        schema.insert("prefixItems".into(), tuple.unwrap_or_default());
    }
    schema.retain(|keyword, value| mend_keyword(keyword, value, root));
    if schema.get("type").is_some_and(|t| allows(t, "array")) {
        schema.entry("items").or_insert_with(|| json!({}));
    }
}

/// Mends the value of one keyword, and returns whether the keyword can stay.
fn mend_keyword(keyword: &str, value: &mut Value, root: &Value) -> bool {
    match (keyword, value) {
        ("default" | "const", _) => true,
        (_, Value::Null) => false,
        ("type", Value::Array(types)) => {
            types.retain_mut(mend_type);
            *types = names(types.iter());
            !types.is_empty()
        }
        ("type", name) => mend_type(name),
        ("required", Value::Array(required)) => {
            *required = names(required.iter());
            true
        }
        ("properties" | "patternProperties" | "$defs" | "definitions", schemas) => {
            let inner = schemas.as_object_mut().into_iter().flatten();
            inner.for_each(|(_, schema)| mend(schema, root));
            schemas.is_object()
        }
        ("allOf" | "anyOf" | "oneOf" | "prefixItems", schemas) => {
            let inner = schemas.as_array_mut().into_iter().flatten();
            inner.for_each(|schema| mend(schema, root));
            schemas.get(0).is_some()
        }
        (
            "items" | "additionalProperties" | "contains" | "not" | "if" | "then" | "else",
            schema,
        ) => {
            mend(schema, root);
            true
        }
        ("$ref", target) => match target.as_str().and_then(|t| t.strip_prefix('#')) {
            // An anchor or an encoded pointer may well be valid, so only a plain one is looked up.
            Some(path) if path.starts_with('/') && !path.contains('%') => {
                root.pointer(path).is_some()
            }
            local => local.is_some(),
        },
        ("enum", values) => values.get(0).is_some(),
        ("description" | "title" | "pattern" | "format", text) => text.is_string(),
        ("required", _) => false,
        (_, value) => value.is_number() || !NUMBER_KEYWORDS.contains(&keyword),
    }
}

/// Spells a type as JSON Schema does, and returns whether it is known.
fn mend_type(name: &mut Value) -> bool {
    let known = match name.as_str().map(str::to_ascii_lowercase).as_deref() {
        Some("object" | "dict") => "object",
        Some("array" | "list") => "array",
        Some("string" | "str") => "string",
        Some("integer" | "int") => "integer",
        Some("number" | "float") => "number",
        Some("boolean" | "bool") => "boolean",
        Some("null") => "null",
        _ => return false,
    };
    *name = known.into();
    true
}

/// The strings among `values`, each once.
fn names<'a>(values: impl Iterator<Item = &'a Value>) -> Vec<Value> {
    let mut seen = HashSet::new();
    let unique = values.filter(|name| name.is_string() && seen.insert(*name));
    unique.cloned().collect()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}
