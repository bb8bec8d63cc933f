//! Finds, inspects, opens and registers rpi plugin libraries.
