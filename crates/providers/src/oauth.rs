//! Runs the OAuth flows that plugins offer, one step at a time.

use std::fmt;
use std::sync::Arc;

use rpi_ext_base::wait;
use rpi_ext_registry::seam::Reply;
use rpi_ext_registry::{CallError, RegistrySnapshot};
use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;

/// An OAuth flow that a plugin offers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OAuthProviderInfo {
    /// The plugin's name.
    pub plugin: String,
    /// The provider that it signs in to.
    pub id: String,
    /// The rest of its manifest.
    pub manifest: Map<String, Value>,
}

/// A step of an OAuth flow has failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OAuthExtensionError {
    /// The caller asked for a step that does not exist.
    #[error("OAuth action must be one of begin, exchange, refresh, revoke")]
    InvalidAction,
    /// No plugin offers this flow.
    #[error("OAuth provider `{0}` is not registered")]
    NotFound(String),
    /// The plugin returned this status and text.
    #[error("OAuth plugin returned status {0}: {1}")]
    PluginStatus(i32, String),
    /// The reply is malformed.
    #[error("OAuth plugin returned invalid JSON: {0}")]
    InvalidResponse(String),
    /// The reply is of a version other than 1.
    #[error("OAuth response has unsupported version")]
    UnsupportedVersion,
    /// The reply's `kind` is missing or unknown.
    #[error("OAuth response has invalid kind")]
    InvalidResponseKind,
    /// The caller cancelled the step.
    #[error("OAuth request was cancelled")]
    Cancelled,
    /// The plugin crashed, or has been shut down.
    #[error(transparent)]
    Call(#[from] CallError),
}

/// What a step of an OAuth flow led to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OAuthResponseKind {
    /// The user has to do something.
    Interaction,
    /// The reply has the tokens.
    Credential,
    /// The step has succeeded.
    Success,
    /// The step has failed.
    Error,
}

/// A plugin's reply to [`request_oauth`].
#[derive(Clone, PartialEq, Eq)]
pub struct OAuthActionResponse {
    /// What the step led to.
    pub kind: OAuthResponseKind,
    /// The content of the reply, whose shape depends on the kind.
    pub payload: Value,
}

/// The tokens that a flow ends in.
#[derive(Clone, PartialEq, Eq)]
pub struct OAuthCredential {
    /// The access token.
    pub access: String,
    /// The refresh token, or empty.
    pub refresh: String,
    /// When the access token expires, in Unix seconds, or 0 if that is unknown.
    pub expires_at: i64,
}

/// The OAuth flows of `snapshot`.
pub fn list_oauth_providers(snapshot: &RegistrySnapshot) -> Vec<OAuthProviderInfo> {
    let flows = snapshot.oauth_providers().iter();
    flows
        .map(|flow| OAuthProviderInfo {
            plugin: flow.callback.site().plugin().name().to_owned(),
            id: flow.id.clone(),
            manifest: flow.manifest.clone(),
        })
        .collect()
}

/// Runs one step of a flow on this thread: `begin`, `exchange`, `refresh` or `revoke`.
///
/// There is no time limit, since a step may wait for a browser. On a worker of a multi-thread
/// runtime, that worker's other tasks move to another thread meanwhile.
///
/// # Errors
/// If there is no such step or flow, or the plugin fails.
pub fn request_oauth(
    snapshot: &Arc<RegistrySnapshot>,
    provider_id: &str,
    action: &str,
    input: Value,
) -> Result<Value, OAuthExtensionError> {
    let never = CancellationToken::new();
    request_oauth_until(snapshot, provider_id, action, input, &never)
}

/// Like [`request_oauth`], and asks the plugin to stop when `cancelled` fires.
///
/// Only a flow that was registered as cancellable, with a later SDK, hears of that. Any other step
/// runs to its end, and its reply is discarded.
///
/// # Errors
/// Also if the step is cancelled.
pub fn request_oauth_until(
    snapshot: &RegistrySnapshot,
    provider_id: &str,
    action: &str,
    input: Value,
    cancelled: &CancellationToken,
) -> Result<Value, OAuthExtensionError> {
    if !["begin", "exchange", "refresh", "revoke"].contains(&action) {
        return Err(OAuthExtensionError::InvalidAction);
    }
    let flow = snapshot.oauth_provider(provider_id);
    let flow = flow.ok_or_else(|| OAuthExtensionError::NotFound(provider_id.to_owned()))?;
    let request = json!({"action": action, "providerId": provider_id, "input": input}).to_string();
    let call = || wait::off_worker(|| flow.callback.call(&request, cancelled));
    let reply = (!cancelled.is_cancelled()).then(call);
    let reply = reply.filter(|_| !cancelled.is_cancelled());
    match reply.ok_or(OAuthExtensionError::Cancelled)?? {
        Reply { status: 0, output } => serde_json::from_str(&output)
            .map_err(|error| OAuthExtensionError::InvalidResponse(error.to_string())),
        Reply { status, output } => Err(OAuthExtensionError::PluginStatus(status, output)),
    }
}

impl OAuthActionResponse {
    /// Reads `{version?, kind, payload?}`.
    ///
    /// # Errors
    /// If the version or the kind is unknown.
    pub fn parse(mut reply: Value) -> Result<Self, OAuthExtensionError> {
        if reply["version"]
            .as_u64()
            .is_some_and(|version| version != 1)
        {
            return Err(OAuthExtensionError::UnsupportedVersion);
        }
        let kind = match reply["kind"].as_str() {
            Some("interaction") => OAuthResponseKind::Interaction,
            Some("credential") => OAuthResponseKind::Credential,
            Some("success") => OAuthResponseKind::Success,
            Some("error") => OAuthResponseKind::Error,
            _ => return Err(OAuthExtensionError::InvalidResponseKind),
        };
        let payload = reply["payload"].take();
        Ok(Self { kind, payload })
    }

    /// The tokens, if this is a credential.
    ///
    /// # Errors
    /// If it is one and has no access token.
    pub fn credential(&self) -> Result<Option<OAuthCredential>, OAuthExtensionError> {
        let invalid = |why: &str| OAuthExtensionError::InvalidResponse(why.to_owned());
        if self.kind != OAuthResponseKind::Credential {
            return Ok(None);
        }
        if !self.payload.is_object() {
            return Err(invalid("credential payload must be an object"));
        }
        let token = |key| self.payload[key].as_str().unwrap_or_default().to_owned();
        let credential = OAuthCredential {
            access: token("access"),
            refresh: token("refresh"),
            expires_at: self.payload["expires_at"].as_i64().unwrap_or(0),
        };
        if credential.access.is_empty() {
            return Err(invalid("missing credential access"));
        }
        Ok(Some(credential))
    }
}

/// The output leaves out the payload, which may hold tokens.
impl fmt::Debug for OAuthActionResponse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OAuthActionResponse")
            .field("kind", &self.kind)
            .finish_non_exhaustive()
    }
}

/// The output leaves out the tokens.
impl fmt::Debug for OAuthCredential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OAuthCredential")
            .field("expires_at", &self.expires_at)
            .finish_non_exhaustive()
    }
}
