//! Runs the model providers, request hooks and OAuth flows of rpi plugins.
