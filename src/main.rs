//! notafter keeps a fleet of Kubernetes clusters from being taken down by an expired certificate.

mod cli;
mod input;
mod management;
mod rfc3339;
mod wire;

fn main() -> std::process::ExitCode {
    cli::main()
}
