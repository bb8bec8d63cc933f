//! Runs an rpi plugin in a child process, so that its crash is not the host's.
