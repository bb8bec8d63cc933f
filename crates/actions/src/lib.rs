//! Runtime actions: how rpi plugins call their host.
