//! Host for rpi plugins: loads them and bridges their tools, events and providers.
