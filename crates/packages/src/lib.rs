//! Builds rpi plugins with Cargo and keeps the package store shared with rpi.
