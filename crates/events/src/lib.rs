//! Delivers agent events to rpi plugins.
