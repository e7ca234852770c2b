//! The model, the schedules and the supervision tree of notafter.
//!
//! This crate touches no database, network or file. It exists for the `notafter` binary, which
//! implements the traits declared here; it is not a library for other programs.

pub mod catalog;
pub mod closed_set;
pub mod inspection;
pub mod names;
pub mod text;
pub mod time;
