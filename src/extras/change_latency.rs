//! Measures how long anyone's controller takes to act on a change.

pub mod admit;
pub mod tracker;
pub mod watch;
