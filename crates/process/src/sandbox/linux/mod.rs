//! Confinement on Linux.

pub(super) mod support;
