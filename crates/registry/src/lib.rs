//! What rpi plugins offer, as safe values.
