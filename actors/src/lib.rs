//! The model, the schedules and the supervision tree of notafter.
//!
//! This crate touches no database, network or file. It exists for the `notafter` binary, which
//! implements the traits in [`ports`]; it is not a library for other programs.

pub mod attention;
pub mod backoff;
pub mod catalog;
pub mod change;
pub mod closed_set;
pub mod csr;
pub mod inspection;
pub mod limiter;
pub mod maintenance;
pub mod model;
pub mod names;
pub mod outbox;
pub mod ownership;
pub mod ports;
pub mod registry;
pub mod renewal;
pub mod task;
pub mod text;
pub mod time;
pub mod tree;
pub mod workqueue;
