//! A file for each address.

pub mod activity;
pub mod certificates;
pub mod cluster;
pub mod clusters;
pub mod fleet;
mod gone;
pub mod node;
pub mod nodes;
pub mod problems;
pub mod runbook;
pub mod search;
