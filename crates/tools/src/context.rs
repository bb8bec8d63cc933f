//! The `__rpi` object that the host adds to each tool call's arguments.

use std::borrow::Cow;
use std::path::Path;

use rpi_ext_actions::{CallScope, SessionContext};
use rpi_ext_base::json;
use rpi_plugin_sdk::HOST_CONTEXT_KEY;
use serde::Serialize;
use serde_json::{Map, Value};

/// The project and session that tools are called for. Clones share state.
///
/// The default context has no project and no session id.
#[derive(Debug, Clone)]
pub struct ToolCallContext(SessionContext);

impl Default for ToolCallContext {
    fn default() -> Self {
        Self::new("")
    }
}

impl From<SessionContext> for ToolCallContext {
    fn from(context: SessionContext) -> Self {
        Self(context)
    }
}

impl ToolCallContext {
    /// A context for the project folder `cwd`. An empty text means that it is unknown.
    pub fn new(cwd: impl Into<String>) -> Self {
        Self(SessionContext::new(cwd.into()))
    }

    /// Names the session, from the next call on.
    pub fn set_session_id(&self, id: impl Into<String>) {
        self.0.set_session_id(id);
    }

    /// The session's id.
    pub fn session_id(&self) -> Option<String> {
        self.0.session_id()
    }

    /// The JSON text that the plugin gets: `params` with the host's `__rpi` object, which replaces
    /// any that the model wrote.
    pub(crate) fn arguments(
        &self,
        mut params: Value,
        scope: Option<&CallScope>,
        is_independent_run: bool,
    ) -> String {
        if params.is_null() {
            params = Map::new().into();
        }
        let Value::Object(fields) = &mut params else {
            return json::to_text(&params);
        };
        fields.retain(|key, _| !key.starts_with(HOST_CONTEXT_KEY));
        let comma = if fields.is_empty() { "" } else { "," };
        let cwd = self.0.cwd();
        let host = HostObject {
            cwd: cwd.as_deref().map(Path::to_string_lossy),
            session_id: self.session_id(),
            runtime_handle: scope.map(CallScope::handle),
            runtime_key: scope.map(CallScope::key),
            independent_run: is_independent_run,
        };
        let host = serde_json::to_string(&host).expect("it has only string keys");
        // The object goes in as text, because building it as a `Value` takes a tenth of a quick call.
        let mut text = json::to_text(&params);
        text.pop();
        text.extend([comma, "\"", HOST_CONTEXT_KEY, "\":", &host, "}"]);
        text
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct HostObject<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    cwd: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    session_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    runtime_handle: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    runtime_key: Option<&'a str>,
    independent_run: bool,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_hosts_object_replaces_whatever_the_model_wrote() {
        let context = ToolCallContext::new("/project");
        context.set_session_id("s1");
        let host = json!({"cwd": "/project", "sessionId": "s1", "independentRun": false});
        for (params, expected) in [
            (Value::Null, json!({"__rpi": host})),
            (json!({"a": 1}), json!({"a": 1, "__rpi": host})),
            (
                json!({"__rpi": {"runtimeHandle": 7}, "__rpiCwd": "/"}),
                json!({"__rpi": host}),
            ),
            (
                json!({"a": {"__rpi": 1}}),
                json!({"a": {"__rpi": 1}, "__rpi": host}),
            ),
            (json!([1]), json!([1])),
        ] {
            let sent: Value = context.arguments(params, None, false).parse().unwrap();
            assert_eq!(sent, expected);
        }
        let bare = ToolCallContext::default().arguments(Value::Null, None, true);
        assert_eq!(bare, r#"{"__rpi":{"independentRun":true}}"#);
    }
}
