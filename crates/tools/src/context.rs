use std::sync::Arc;

use parking_lot::Mutex;
use rpi_ext_actions::CallScope;
use rpi_plugin_sdk::HOST_CONTEXT_KEY;
use serde_json::{Map, Value};

/// The project and session that tools are called for. Clones share state.
#[derive(Debug, Clone, Default)]
pub struct ToolCallContext(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    cwd: String,
    session_id: Mutex<Option<String>>,
}

impl ToolCallContext {
    /// For the project folder `cwd`. Empty means unknown.
    pub fn new(cwd: impl Into<String>) -> Self {
        Self(Arc::new(Shared {
            cwd: cwd.into(),
            session_id: Mutex::default(),
        }))
    }

    /// Names the session, from the next call on.
    pub fn set_session_id(&self, id: impl Into<String>) {
        *self.0.session_id.lock() = Some(id.into()).filter(|id| !id.is_empty());
    }

    /// The session's id.
    pub fn session_id(&self) -> Option<String> {
        self.0.session_id.lock().clone()
    }

    /// The text that the plugin gets: `params`, with the host's `__rpi` for any of the model's.
    pub(crate) fn arguments(&self, mut params: Value, scope: Option<&CallScope>) -> String {
        if params.is_null() {
            params = Map::new().into();
        }
        if let Value::Object(params) = &mut params {
            let known = [
                (
                    "cwd",
                    (!self.0.cwd.is_empty()).then(|| self.0.cwd.as_str().into()),
                ),
                ("sessionId", self.session_id().map(Value::from)),
                ("runtimeHandle", scope.map(|scope| scope.handle().into())),
                ("runtimeKey", scope.map(|scope| scope.key().into())),
            ];
            let host = known
                .into_iter()
                .filter_map(|(key, value)| Some((key, value?)));
            params.retain(|key, _| !key.starts_with(HOST_CONTEXT_KEY));
            params.insert(HOST_CONTEXT_KEY.into(), host.collect());
        }
        params.to_string()
    }
}
