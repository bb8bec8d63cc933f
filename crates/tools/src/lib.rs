//! Runs the tools of rpi plugins as rpi-agent tools.
