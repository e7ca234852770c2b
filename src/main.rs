//! notafter keeps a fleet of Kubernetes clusters from being taken down by an expired certificate.

mod agent;
mod api;
mod audit_logs;
mod cli;
mod config;
mod controller;
mod exporter;
mod input;
mod kubeconfig;
mod latency;
mod ledger;
mod management;
mod node;
mod pem;
mod pki;
#[cfg(test)]
mod reference;
mod rfc3339;
mod rpc;
mod serve;
mod store;
mod telemetry;
mod tenant;
mod web;
mod webhook;
mod wire;

fn main() -> std::process::ExitCode {
    cli::main()
}
