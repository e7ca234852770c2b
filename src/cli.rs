//! The command line: parses arguments, runs one command and turns its result into an exit status.

use std::process::ExitCode;

use clap::Parser;

/// Keeps a fleet of Kubernetes clusters from being taken down by an expired certificate
#[derive(Parser)]
#[command(version)]
struct Cli {}

pub fn main() -> ExitCode {
    let Cli {} = Cli::parse();
    ExitCode::SUCCESS
}
