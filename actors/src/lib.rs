//! The supervision tree of notafter, and nothing else.
//!
//! This crate touches no database, network or file. It exists for the `notafter` binary, which
//! implements the traits in [`ports`]; it is not a library for other programs.

mod children;
mod cluster;
pub mod fact;
mod job;
mod limiter;
mod node;
pub mod operation;
pub mod outbox;
mod persistence;
pub mod ports;
pub mod recorder;
pub mod registry;
mod shared;
mod supervisor;
mod task;
pub mod tree;
pub mod workqueue;

#[cfg(test)]
mod fakes;
#[cfg(test)]
mod tests;
