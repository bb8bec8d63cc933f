//! What the model is told of tools.

use jsonschema::JSONSchema;
use rpi_ext_registry::ExtensionTool;
use serde_json::Value;

use super::Checked;
use crate::report::{Outcome, counted, excerpt};

const MAX_NAME_BYTES: usize = 64;
const BUILT_IN_TOOLS: [&str; 5] = ["read", "bash", "edit", "write", "docs"];

/// Keywords whose value is a schema or a list of them.
const HOLD_SCHEMAS: [&str; 13] = [
    "items",
    "prefixItems",
    "additionalItems",
    "contains",
    "additionalProperties",
    "propertyNames",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
];
/// Keywords whose value maps names to schemas.
const NAME_SCHEMAS: [&str; 4] = ["properties", "patternProperties", "definitions", "$defs"];

fn passed(tools: &[ExtensionTool], noun: &str) -> Outcome {
    Outcome::passed(match tools.len() {
        0 => "it has no tool".into(),
        count => counted(count, noun),
    })
}

pub(super) fn tool_names(tools: &[ExtensionTool]) -> Checked {
    let mut outcome = passed(tools, "name");
    for name in tools.iter().map(|tool| tool.tool.name.as_str()) {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        let quoted = excerpt(name);
        if name.len() > MAX_NAME_BYTES || !name.chars().all(is_allowed) {
            outcome.fail(
                format!("model APIs refuse a request that has a tool named {quoted}"),
                "use at most 64 ASCII letters, digits, `_` and `-`",
            );
        } else if name.starts_with(|c: char| c.is_ascii_digit() || c == '-') {
            outcome.warn(
                format!("some model APIs refuse the name {quoted}"),
                "start it with a letter or `_`",
            );
        } else if BUILT_IN_TOOLS.contains(&name) {
            outcome.warn(
                format!("the tool {quoted} replaces the one that is built into rpi"),
                "rename it, unless that is its purpose",
            );
        }
    }
    Ok(outcome)
}

pub(super) fn schemas(tools: &[ExtensionTool]) -> Checked {
    let mut outcome = passed(tools, "schema");
    for ExtensionTool { tool, .. } in tools {
        let name = format!("tool {}", excerpt(&tool.name));
        if tool.description.trim().is_empty() {
            outcome.warn(
                format!("{name} has no description"),
                "tell the model what it does, and when to call it",
            );
        }
        judge(&name, tool.parameters.as_value(), &mut outcome);
    }
    Ok(outcome)
}

fn judge(tool: &str, root: &Value, outcome: &mut Outcome) {
    // The agent's own validator. It follows no `$ref` until it validates, so nothing is fetched.
    if let Err(error) = JSONSchema::compile(root) {
        let place = &error.instance_path;
        return outcome.fail(
            format!(
                "{tool} has no valid JSON Schema: at `#{place}`, {}",
                excerpt(&error.to_string())
            ),
            "correct it: model APIs refuse it, and the agent checks no arguments against it",
        );
    }
    if root["type"] != "object" {
        outcome.fail(
            format!("the schema of {tool} is not of the type `object`"),
            r#"put "type": "object" at its top, and the arguments under "properties""#,
        );
    }
    for keyword in ["allOf", "anyOf", "oneOf", "not", "enum"] {
        if root.get(keyword).is_some() {
            outcome.warn(
                format!(
                    "the schema of {tool} has `{keyword}` at its top, which some model APIs refuse"
                ),
                "check that rule in the tool, and state it in the description",
            );
        }
    }
    for name in root["required"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
    {
        if root["properties"].get(name).is_none() {
            outcome.warn(
                format!(
                    "{tool} requires {}, which is not among its properties",
                    excerpt(name)
                ),
                "describe that property, or correct the name",
            );
        }
    }
    walk(root, "#", &mut |schema, place| {
        if let Some(target) = schema["$ref"]
            .as_str()
            .filter(|target| !resolves(root, target))
        {
            outcome.fail(
                format!(
                    "{tool} refers at `{place}` to {}, which is not in its schema",
                    excerpt(target)
                ),
                "put the definition into the schema: the model sees nothing else",
            );
        }
        if schema["type"] == "array" && schema.get("items").or(schema.get("prefixItems")).is_none()
        {
            outcome.warn(
                format!(
                    "{tool} has an array without `items` at `{place}`, which some model APIs refuse"
                ),
                "say what its items are",
            );
        }
    });
}

fn resolves(root: &Value, target: &str) -> bool {
    // Escapes and anchors are rare, and taken on trust.
    let pointer = target.strip_prefix('#');
    let mut found = pointer.is_some_and(|pointer| {
        !pointer.starts_with('/') || pointer.contains('%') || root.pointer(pointer).is_some()
    });
    if pointer.is_none() {
        let document = target.split('#').next();
        walk(root, "#", &mut |schema, _| {
            found |= schema["$id"].as_str() == document
        });
    }
    found
}

/// Visits `schema` and the schemas within it, but no data such as defaults.
fn walk(schema: &Value, place: &str, visit: &mut impl FnMut(&Value, &str)) {
    let Value::Object(keywords) = schema else {
        return;
    };
    visit(schema, place);
    for (keyword, value) in keywords {
        let holds_schemas = HOLD_SCHEMAS.contains(&keyword.as_str());
        match value {
            Value::Array(list) if holds_schemas => {
                for (index, inner) in list.iter().enumerate() {
                    walk(inner, &format!("{place}/{keyword}/{index}"), visit);
                }
            }
            Value::Object(named) if NAME_SCHEMAS.contains(&keyword.as_str()) => {
                for (name, inner) in named {
                    walk(inner, &format!("{place}/{keyword}/{name}"), visit);
                }
            }
            _ if holds_schemas => walk(value, &format!("{place}/{keyword}"), visit),
            _ => {}
        }
    }
}
