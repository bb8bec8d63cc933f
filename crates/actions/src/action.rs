//! The runtime actions by name.

use serde_json::Value;

/// Declares [`Action`] and the conversion from an id, from one list.
macro_rules! actions {
    ($($name:ident = $id:literal,)+) => {
        /// A runtime action: those of `rpi-plugin-sdk` 0.16, and from 26 on those of later SDKs.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[expect(missing_docs, reason = "the manual's reference describes each")]
        pub enum Action {
            $($name = $id,)+
        }

        impl Action {
            /// The action with this id, if this host knows it.
            pub fn from_id(id: u32) -> Option<Self> {
                match id {
                    $($id => Some(Self::$name),)+
                    _ => None,
                }
            }
        }
    };
}

actions! {
    SendMessage = 0,
    SendUserMessage = 1,
    AppendEntry = 2,
    SetSessionName = 3,
    GetActiveTools = 4,
    SetActiveTools = 5,
    SetModel = 6,
    GetThinkingLevel = 7,
    SetThinkingLevel = 8,
    Compact = 9,
    GetSystemPrompt = 10,
    NewSession = 11,
    Fork = 12,
    NavigateTree = 13,
    SwitchSession = 14,
    Reload = 15,
    GetCliFlag = 16,
    UiDialog = 17,
    SetStatus = 18,
    SetEditorText = 19,
    GetSessionBranch = 20,
    StdioLifecycle = 21,
    UiComponent = 22,
    GetExecutionContext = 23,
    ChildAgent = 24,
    SideQuestion = 25,
    ListCommands = 26,
    Abort = 27,
    RelayUiDialog = 28,
    StopRound = 29,
    ReloadModels = 31,
    GetEditorText = 32,
    IndependentRun = 33,
}

impl Action {
    /// Whether this action, with these arguments, can change what the agent does.
    ///
    /// The others only read, draw on the screen, or store the plugin's own entries.
    pub fn steers(self, args: &Value) -> bool {
        match self {
            Self::GetActiveTools
            | Self::GetThinkingLevel
            | Self::GetSystemPrompt
            | Self::GetCliFlag
            | Self::UiDialog
            | Self::SetStatus
            | Self::GetSessionBranch
            | Self::StdioLifecycle
            | Self::UiComponent
            | Self::GetExecutionContext
            | Self::ListCommands
            | Self::GetEditorText => false,
            // A `message` entry reaches the model.
            Self::AppendEntry => !args["customType"].is_string() || args.get("message").is_some(),
            _ => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use rpi_plugin_sdk::RuntimeActionId;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_plugins_own_entry_is_appended_without_steering() {
        for (args, steers) in [
            (json!({"customType": "note", "data": 1}), false),
            (json!({"message": {"role": "user"}}), true),
            (json!({"customType": "note", "message": null}), true),
            (json!({"customType": 1}), true),
            (Value::Null, true),
        ] {
            assert_eq!(Action::AppendEntry.steers(&args), steers, "{args}");
        }
    }

    #[test]
    fn each_action_of_the_sdk_has_its_name_and_id() {
        let of_sdk = (0..).map_while(|id| Some((id, RuntimeActionId::try_from(id).ok()?)));
        for (id, action) in of_sdk {
            assert_eq!(
                format!("{:?}", Action::from_id(id).unwrap()),
                format!("{action:?}")
            );
        }
    }
}
