//! End-to-end tests of the built binary. One test binary, since each costs a link.

#![allow(clippy::unwrap_used, reason = "a failure should stop the test")]

#[path = "../testbed/mod.rs"]
mod testbed;

mod check;
mod faults;
mod fleet;
mod identities;
mod inspection;
mod ledger;
mod renewal;
mod replicas;
