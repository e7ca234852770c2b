//! notafter keeps a fleet of Kubernetes clusters from being taken down by an expired certificate.

mod agents;
mod alertmanager;
mod api;
mod cli;
mod config;
mod controller;
mod enrolment;
mod extras;
mod identity;
mod kubernetes;
mod metrics;
mod store;
mod web;

fn main() -> std::process::ExitCode {
    cli::main()
}
