//! What a plugin says of itself through `declare`.

use rpi_ai::Model;
use rpi_ext_actions::make_drawable;
use serde::Deserialize;
use serde_json::Value;

/// The models of a plugin's provider, and how to sign in to it.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ProviderManifest {
    /// The provider's id.
    pub id: String,
    /// The provider's models.
    pub models: Vec<Model>,
    /// The environment variable that holds its API key.
    #[serde(default)]
    pub api_key_env: Option<String>,
    /// Whether it needs credentials.
    #[serde(default = "requires_auth_by_default")]
    pub requires_auth: bool,
}

fn requires_auth_by_default() -> bool {
    true
}

/// One call of `declare`. Unknown keys and values of the wrong type say nothing.
pub(crate) struct Declaration {
    pub(crate) priority: Option<i32>,
    pub(crate) runs_here: Option<bool>,
    pub(crate) owns_stdio: bool,
    pub(crate) manifests: Vec<ProviderManifest>,
}

impl Declaration {
    pub(crate) fn parse(json: &str) -> Result<Self, String> {
        let mut value: Value = serde_json::from_str(json).map_err(|error| error.to_string())?;
        make_drawable(&mut value);
        let manifests = match value.get("providers") {
            Some(providers) => Vec::<ProviderManifest>::deserialize(providers)
                .map_err(|error| format!("`providers`: {error}"))?,
            None => Vec::new(),
        };
        manifests.iter().try_for_each(check_manifest)?;
        let priority = value["priority"].as_i64();
        Ok(Self {
            priority: priority.map(|p| p.clamp(i32::MIN.into(), i32::MAX.into()) as i32),
            runs_here: value["platforms"]
                .as_array()
                .map(|list| includes_here(list)),
            owns_stdio: value["ownsStdio"] == true,
            manifests,
        })
    }
}

fn check_manifest(ProviderManifest { id, models, .. }: &ProviderManifest) -> Result<(), String> {
    if id.trim().is_empty() {
        return Err("a provider has a blank `id`".into());
    }
    if models
        .iter()
        .any(|m| m.id.trim().is_empty() || m.provider != *id)
    {
        return Err(format!(
            "each model of the provider `{id}` needs an `id`, and `{id}` as its `provider`"
        ));
    }
    Ok(())
}

fn includes_here(platforms: &[Value]) -> bool {
    let here = match std::env::consts::OS {
        os @ ("linux" | "macos" | "windows" | "android") => os,
        _ => "unknown",
    };
    let mut names = platforms.iter().filter_map(Value::as_str).peekable();
    names.peek().is_none()
        || names.any(|name| name.eq_ignore_ascii_case(here) || name.eq_ignore_ascii_case("all"))
}
