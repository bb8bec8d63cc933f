//! A registered tool, and the value that owns one call of it.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use rpi_ai::Tool;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::call::Admission;
use crate::normalise::ArgumentMap;
use crate::seam::{Step, ToolDriver, ToolRequest, ToolRun};
use crate::{CallError, CallSite};

/// A registered tool.
#[derive(Debug, Clone)]
pub struct ExtensionTool {
    /// What the model is told. Its name and schema are normalised if model APIs would refuse them.
    pub tool: Tool,
    /// What it adds to the system prompt.
    pub prompt: ToolPromptMetadata,
    pub(crate) registered: Arc<Tool>,
    pub(crate) handle: PluginToolHandle,
}

impl ExtensionTool {
    /// The means to call it.
    pub fn handle(&self) -> PluginToolHandle {
        self.handle.clone()
    }

    /// The tool as its plugin registered it, before any normalising.
    pub fn as_registered(&self) -> &Tool {
        &self.registered
    }

    /// What the user is told if the tool's name had to be changed.
    pub(crate) fn note_on_name(&self) -> Option<String> {
        let (given, offered) = (&self.registered.name, &self.tool.name);
        (given != offered).then(|| {
            format!(
                "has a tool `{given}`, which is called `{offered}` here, because model APIs refuse \
                 that name"
            )
        })
    }
}

/// What a tool adds to the system prompt.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ToolPromptMetadata {
    /// One line for the list of tools.
    pub prompt_snippet: Option<String>,
    /// Rules for using it.
    pub prompt_guidelines: Vec<String>,
}

impl ToolPromptMetadata {
    /// With the snippet on one line, and the guidelines trimmed, none blank and none twice.
    #[must_use]
    pub fn normalized(self) -> Self {
        let one_line = |text: String| text.split_whitespace().collect::<Vec<_>>().join(" ");
        let mut seen = HashSet::new();
        let guidelines = self.prompt_guidelines.iter().map(|rule| rule.trim());
        Self {
            prompt_snippet: self.prompt_snippet.map(one_line).filter(|s| !s.is_empty()),
            prompt_guidelines: guidelines
                .filter(|rule| !rule.is_empty() && seen.insert(*rule))
                .map(str::to_owned)
                .collect(),
        }
    }
}

/// Calls one tool, and keeps its plugin alive.
#[derive(Clone)]
pub struct PluginToolHandle {
    pub(crate) site: Arc<CallSite>,
    pub(crate) driver: Arc<dyn ToolDriver>,
    pub(crate) arguments: Arc<ArgumentMap>,
}

impl PluginToolHandle {
    /// The tool's plugin, and its name in messages.
    pub fn site(&self) -> &Arc<CallSite> {
        &self.site
    }

    /// Whether the plugin registered the tool with a waker.
    pub fn wakes(&self) -> bool {
        self.driver.wakes()
    }

    /// Whether a pending call must be polled again although it has sent no wake.
    pub fn needs_polling(&self) -> bool {
        !self.driver.wakes() && !self.driver.polls_by_itself()
    }

    /// Turns arguments for the normalised schema into those that the plugin expects.
    ///
    /// # Errors
    /// A text for the model, if the plugin's own schema forbids them.
    pub fn restore_arguments(&self, arguments: Value) -> Result<Value, String> {
        self.arguments.restore(arguments)
    }

    /// Starts a call on this thread.
    ///
    /// # Errors
    /// If the plugin has been shut down.
    pub fn execute(&self, request: ToolRequest) -> Result<ToolCall, CallError> {
        let admission = self.site.admit()?;
        let span = self.site.span();
        let run = Some(span.in_scope(|| self.driver.execute(request)));
        Ok(ToolCall {
            run,
            span,
            admission,
        })
    }
}

impl fmt::Debug for PluginToolHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.site.fmt(f)
    }
}

/// A tool call under way. Every method runs plugin code and may block, and so does dropping it.
pub struct ToolCall {
    /// `None` only while it is dropped.
    run: Option<Box<dyn ToolRun>>,
    span: tracing::Span,
    admission: Admission,
}

impl ToolCall {
    /// Polls once.
    ///
    /// # Errors
    /// If the plugin gave no answer. The call is over then.
    pub fn poll(&mut self) -> Result<Step, CallError> {
        let run = self.run.as_mut().expect("present until dropped");
        let step = self.span.in_scope(|| run.poll());
        self.admission.has_failed = matches!(step, Err(_) | Ok(Step::Failed(_)));
        step.map_err(|fault| self.admission.error(fault))
    }

    /// Tells the plugin to stop, and destroys the call.
    pub fn cancel(mut self) {
        if let Some(run) = &mut self.run {
            self.span.in_scope(|| run.cancel());
        }
    }
}

impl Drop for ToolCall {
    fn drop(&mut self) {
        self.span.in_scope(|| drop(self.run.take()));
    }
}

impl fmt::Debug for ToolCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ToolCall").finish_non_exhaustive()
    }
}
