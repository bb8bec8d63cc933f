use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::owner::Owner;
use crate::{
    EditorTextMailbox, ExtensionStatusMailbox, PluginActions, RuntimeActionHost, StdioLifecycle,
    UiDialogMailbox,
};

/// Asks the embedder to reload its plugins, in place of [`RuntimeActionHost::reload`].
pub type ReloadFn = Arc<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>;

/// Serves the runtime actions of one load of plugins.
///
/// A reload makes a new bridge with the same host and mailboxes.
pub struct ActionBridge {
    pub(crate) runtime: Handle,
    pub(crate) host: Arc<dyn RuntimeActionHost>,
    pub(crate) reload: Option<ReloadFn>,
    pub(crate) dialogs: UiDialogMailbox,
    pub(crate) statuses: ExtensionStatusMailbox,
    pub(crate) editor: EditorTextMailbox,
    pub(crate) stdio: StdioLifecycle,
    active: AtomicBool,
    owners: Mutex<Vec<Weak<Owner>>>,
}

impl ActionBridge {
    /// A bridge with mailboxes of its own, whose forwarded actions run on `runtime`.
    pub fn new(runtime: Handle, host: Arc<dyn RuntimeActionHost>) -> Arc<Self> {
        Arc::new(Self::plain(runtime, host))
    }

    /// Like [`new`](Self::new), with the given dialog mailbox.
    pub fn with_ui_dialog(
        runtime: Handle,
        host: Arc<dyn RuntimeActionHost>,
        dialogs: UiDialogMailbox,
    ) -> Arc<Self> {
        Arc::new(Self {
            dialogs,
            ..Self::plain(runtime, host)
        })
    }

    /// A bridge with a reload callback and the given mailboxes.
    pub fn with_reload_and_ui(
        runtime: Handle,
        host: Arc<dyn RuntimeActionHost>,
        reload: ReloadFn,
        dialogs: UiDialogMailbox,
        statuses: ExtensionStatusMailbox,
        editor: EditorTextMailbox,
    ) -> Arc<Self> {
        Arc::new(Self {
            reload: Some(reload),
            dialogs,
            statuses,
            editor,
            ..Self::plain(runtime, host)
        })
    }

    /// The bridge for the next load: same runtime, host, reload callback and mailboxes.
    pub fn successor(&self) -> Arc<Self> {
        Arc::new(Self {
            reload: self.reload.clone(),
            dialogs: self.dialogs.clone(),
            statuses: self.statuses.clone(),
            editor: self.editor.clone(),
            ..Self::plain(self.runtime.clone(), self.clone_host())
        })
    }

    fn plain(runtime: Handle, host: Arc<dyn RuntimeActionHost>) -> Self {
        Self {
            runtime,
            host,
            reload: None,
            dialogs: UiDialogMailbox::new(),
            statuses: ExtensionStatusMailbox::new(),
            editor: EditorTextMailbox::new(),
            stdio: StdioLifecycle::default(),
            active: AtomicBool::new(true),
            owners: Mutex::default(),
        }
    }

    /// Gives the plugin `name` its handle. Loaders call this once for each plugin.
    pub fn admit(self: &Arc<Self>, name: &str) -> PluginActions {
        let owner = Arc::new(Owner::new(name, Arc::clone(self)));
        let mut owners = self.owners.lock();
        owners.retain(|owner| owner.strong_count() > 0);
        owners.push(Arc::downgrade(&owner));
        PluginActions::new(owner)
    }

    /// Refuses all further actions, and retires what the plugins have on screen or running.
    ///
    /// Actions under way finish. Statuses, dialogs and editor text stay.
    pub fn invalidate(&self) {
        self.active.store(false, Ordering::SeqCst);
        let owners = std::mem::take(&mut *self.owners.lock());
        for owner in owners.iter().filter_map(Weak::upgrade) {
            owner.retire();
        }
    }

    pub(crate) fn is_active(&self) -> bool {
        self.active.load(Ordering::SeqCst)
    }

    /// The host that actions are forwarded to.
    pub fn clone_host(&self) -> Arc<dyn RuntimeActionHost> {
        Arc::clone(&self.host)
    }

    /// Who owns standard input and output in this load, and when they have finished.
    pub fn stdio_lifecycle(&self) -> StdioLifecycle {
        self.stdio.clone()
    }

    /// The dialogs that plugins have opened.
    pub fn ui_dialog_mailbox(&self) -> UiDialogMailbox {
        self.dialogs.clone()
    }

    /// The statuses and components that plugins have published.
    pub fn extension_status_mailbox(&self) -> ExtensionStatusMailbox {
        self.statuses.clone()
    }

    /// The text that plugins have offered to the prompt editor.
    pub fn editor_text_mailbox(&self) -> EditorTextMailbox {
        self.editor.clone()
    }
}

impl fmt::Debug for ActionBridge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ActionBridge")
            .field("active", &self.is_active())
            .finish_non_exhaustive()
    }
}
