//! The types and decisions of notafter.
//!
//! Nothing here does I/O, needs a runtime or reads a clock: a decision takes `now` as an argument.
//! This crate is part of the `notafter` binaries, and is not a library for other programs.

pub mod closed_set;
pub mod credentials;
pub mod enrolment;
pub mod fleet;
pub mod health;
pub mod latency;
pub mod ledger;
pub mod names;
pub mod operations;
mod policy;
#[cfg(any(test, feature = "samples"))]
pub mod samples;
pub mod schedule;
pub mod secrets;
pub mod text;
pub mod time;
