//! End-to-end tests of the built binary. One test binary, since each costs a link.

#![allow(clippy::unwrap_used, reason = "a failure should stop the test")]

#[path = "../testbed/mod.rs"]
mod testbed;

mod acceptance;
mod alerts;
mod audit_logs;
mod charts;
mod check;
mod compatibility;
mod discovery;
mod faults;
mod fleet;
mod identities;
mod inspection;
mod latency;
mod ledger;
mod renewal;
mod replicas;
mod sample;
mod tenants;
mod traces;
mod web;
