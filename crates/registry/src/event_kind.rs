//! The events that a plugin can subscribe to, including those of later SDKs.

use std::fmt;

use rpi_plugin_sdk::{EVENT_TAG_COUNT, EventTag};

use crate::seam::event_tag;

/// What an event handler is subscribed to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// An event that SDK 0.16 has a tag for.
    Tag(EventTag),
    /// Tag 37 of later SDKs, which follows each `TurnEnd` and says how the turn went.
    TurnEndPayload,
}

impl EventKind {
    const TURN_END_PAYLOAD: u32 = 37;
    pub(crate) const COUNT: usize = EVENT_TAG_COUNT + 1;

    /// The kind that has this number in the ABI.
    pub fn from_number(number: u32) -> Option<Self> {
        match number {
            Self::TURN_END_PAYLOAD => Some(Self::TurnEndPayload),
            _ => event_tag(number).map(Self::Tag),
        }
    }

    /// The event's tag in the ABI.
    pub fn number(self) -> u32 {
        match self {
            Self::Tag(tag) => tag as u32,
            Self::TurnEndPayload => Self::TURN_END_PAYLOAD,
        }
    }

    /// The tag that its [`Event`](crate::seam::Event) carries inside the host.
    ///
    /// `EventTag` cannot hold a later tag, so this is the nearest one. The plugin always sees the
    /// number that it subscribed to.
    pub fn tag(self) -> EventTag {
        match self {
            Self::Tag(tag) => tag,
            Self::TurnEndPayload => EventTag::TurnEnd,
        }
    }
}

impl From<EventTag> for EventKind {
    fn from(tag: EventTag) -> Self {
        Self::Tag(tag)
    }
}

impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tag(tag) => write!(f, "{tag:?}"),
            Self::TurnEndPayload => f.write_str("TurnEndPayload"),
        }
    }
}
