//! Notices when the embedder's `on_action` handler calls back into its session.
//!
//! The plugin that asked for the action waits for the handler, and a run, the start or the closing
//! of the session may be waiting for that plugin. So the handler must not wait for those.

use std::collections::HashMap;
use std::sync::Arc;

use rpi_ext_actions::{Action, ActionHandler};

tokio::task_local! {
    static SERVING: Arc<()>;
}

/// Each handler that is under way holds a clone.
#[derive(Default)]
pub(super) struct Reentry(Arc<()>);

impl Reentry {
    pub(super) fn watch(
        &self,
        handlers: &HashMap<Action, ActionHandler>,
    ) -> HashMap<Action, ActionHandler> {
        let watched = |(action, handler): (&Action, &ActionHandler)| {
            let (handler, mark) = (Arc::clone(handler), Arc::downgrade(&self.0));
            let watched: ActionHandler = Arc::new(move |args| {
                Box::pin(SERVING.scope(mark.upgrade().unwrap_or_default(), handler(args)))
            });
            (*action, watched)
        };
        handlers.iter().map(watched).collect()
    }

    /// Whether the caller is one of this session's handlers.
    pub(super) fn is_inside(&self) -> bool {
        SERVING.try_with(|mark| Arc::ptr_eq(mark, &self.0)) == Ok(true)
    }

    /// Whether a handler is under way. The caller may be a task that it waits for.
    pub(super) fn is_serving(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}
