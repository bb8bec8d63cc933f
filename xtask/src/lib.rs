//! Builds what tests load.
