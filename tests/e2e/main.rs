//! End-to-end tests of the built binary. One test binary, since each costs a link.

#![allow(clippy::unwrap_used, reason = "a failure should stop the test")]

mod acceptance;
mod alertmanager;
mod alerts;
mod audit_logs;
mod backup;
mod bad_days;
mod behind_nat;
mod charts;
mod check;
mod cluster_certificates;
mod compatibility;
mod csr_approval;
mod database_url;
mod discovery;
mod enrolment;
mod enrolment_api;
mod failover;
mod faults;
mod fleet;
mod gitops;
mod identities;
mod inspection;
mod inventory;
mod kubeconfigs;
mod labels;
mod latency;
mod layout;
mod ledger;
mod manual;
mod packaging;
mod renewal;
mod replicas;
mod sample;
mod served;
mod silences;
mod slow_peers;
mod summary;
mod tenants;
mod terminal;
mod traces;
mod verbs;
mod verdicts;
mod web;
mod windows;
