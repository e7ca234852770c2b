//! The command line: parses arguments, runs one command and turns its result into an exit status.

mod apiserver_audit_logs;
mod apply;
mod certs;
mod check;
mod client;
mod cluster;
mod completions;
mod export;
mod inspect;
mod labels;
mod ledger;
mod maintenance;
mod manual;
mod node;
mod operation;
mod output;
mod pki;
mod repairs;
mod revoke;
mod servers;
mod silence;
mod status;
mod token;

use std::{env, io::ErrorKind, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};
use notafter_transport::{
    runtime::{Threads, block_on},
    telemetry::{self, LogFormat},
};
use tracing::{Instrument, field::Empty};

use self::client::Connection;

/// Keeps a fleet of Kubernetes clusters from being taken down by an expired certificate
#[derive(Parser)]
#[command(
    version,
    max_term_width = 100,
    after_help = "\
Examples:
  sudo notafter check    look at this node's certificates
  notafter controller    run a controller with a private database
  notafter status        see what needs attention in the fleet

Exit status: 0 fine; 1 it ran and found a problem; 2 it could not run."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    Check(check::Check),
    Agent(notafter_agent::Flags),
    Controller(servers::Controller),
    Webhooks(servers::Webhooks),
    #[command(subcommand)]
    Config(servers::Config),
    #[command(subcommand)]
    Pki(pki::Pki),
    #[command(flatten)]
    Fleet(Fleet),
    Validate(apply::Validate),
    #[command(subcommand)]
    AuditLogs(apiserver_audit_logs::AuditLogs),
    /// Print the AuditLogPersistenceConfig CRD
    #[command(after_help = "Example:\n  notafter crd | kubectl apply -f -")]
    Crd,
    Completions(completions::Completions),
    Man(manual::Man),
}

/// The commands that talk to a controller.
#[derive(Subcommand)]
enum Fleet {
    #[command(subcommand)]
    Cluster(cluster::Cluster),
    #[command(subcommand)]
    Node(node::Node),
    #[command(subcommand)]
    Token(token::Token),
    Apply(apply::Apply),
    Diff(apply::Diff),
    Export(export::Export),
    Inspect(inspect::Inspect),
    Status(status::Status),
    Certs(certs::Certs),
    #[command(subcommand)]
    Silence(silence::Silence),
    Renew(repairs::Renew),
    #[command(subcommand)]
    Ca(repairs::Ca),
    #[command(subcommand)]
    Kubelet(repairs::Kubelet),
    #[command(subcommand)]
    Maintenance(maintenance::Maintenance),
    #[command(subcommand)]
    Rotation(maintenance::Rotation),
    #[command(subcommand)]
    Audit(ledger::Audit),
}

/// What a command that could run has found.
#[derive(Clone, Copy, PartialEq)]
enum Found {
    Fine,
    Problem,
    /// The exit status of a monitoring plugin, which has meanings of its own.
    ForPlugin(u8),
}

impl Found {
    fn problem_if(condition: bool) -> Self {
        if condition { Self::Problem } else { Self::Fine }
    }
}

type Result<T = Found> = anyhow::Result<T>;

/// Monitors run `check` in a loop, and setting up every other command is a large part of its time.
#[derive(Parser)]
struct CheckAlone {
    #[command(flatten)]
    check: check::Check,
}

/// Whatever `CheckAlone` does not take, `--help` included, is left to the whole command line.
fn parse_and_run() -> std::result::Result<Result, clap::Error> {
    if env::args_os().nth(1).is_some_and(|command| command == "check")
        && let Ok(CheckAlone { check }) = CheckAlone::try_parse_from(env::args_os().skip(1))
    {
        return Ok(check.run());
    }
    Cli::try_parse().map(run)
}

pub fn main() -> ExitCode {
    let result = match parse_and_run() {
        Ok(result) => result,
        Err(mistake) if mistake.use_stderr() && check::nagios::is_asked_for(env::args_os()) => Ok(
            check::nagios::report_failure(mistake.to_string().lines().next().unwrap_or_default()),
        ),
        Err(mistake) => mistake.exit(),
    };
    match result {
        Ok(Found::Fine) => ExitCode::SUCCESS,
        Ok(Found::Problem) => ExitCode::from(1),
        Ok(Found::ForPlugin(status)) => ExitCode::from(status),
        Err(error) => {
            // The reader has seen enough, as `head` does. What it left unread may be a problem.
            let io_error = error.downcast_ref::<std::io::Error>();
            if io_error.is_none_or(|error| error.kind() != ErrorKind::BrokenPipe) {
                let cause = match error.downcast_ref::<tonic::Status>() {
                    Some(status) => client::explain(status),
                    None => format!("{error:#}"),
                };
                output::note(format_args!("notafter: {cause}"));
            }
            ExitCode::from(2)
        }
    }
}

fn run(Cli { command, connection }: Cli) -> Result {
    match command {
        Command::Check(check) => check.run(),
        Command::Agent(agent) => agent.run(connection.tls_dir).map(|()| Found::Fine),
        Command::Controller(controller) => controller.run(),
        Command::Webhooks(webhooks) => webhooks.run(),
        Command::AuditLogs(audit_logs) => audit_logs.run(),
        Command::Config(config) => config.run(),
        Command::Validate(validate) => validate.run(),
        Command::Pki(pki) => pki.run(&connection),
        Command::Crd => {
            output::print(crate::extras::apiserver_audit_logs::CRD.trim_end()).map(|()| Found::Fine)
        }
        Command::Completions(completions) => completions.run(Cli::command(), connection),
        Command::Man(man) => man.run(Cli::command()),
        Command::Fleet(command) => talk(command.run(&connection)),
    }
}

/// Runs a command that talks to a controller.
fn talk(command: impl Future<Output = Result>) -> Result {
    block_on(Threads::One, "notafter-cli", LogFormat::Text, async {
        let span = tracing::info_span!("command", otel.kind = "client", trace_id = Empty);
        telemetry::resume(&span, env::var("TRACEPARENT").ok().as_deref());
        command.instrument(span).await
    })
}

impl Fleet {
    async fn run(self, connection: &Connection) -> Result {
        match self {
            Self::Cluster(command) => command.run(connection).await,
            Self::Node(command) => command.run(connection).await,
            Self::Token(command) => command.run(connection).await,
            Self::Apply(command) => command.run(connection).await,
            Self::Diff(command) => command.run(connection).await,
            Self::Export(command) => command.run(connection).await,
            Self::Inspect(command) => command.run(connection).await,
            Self::Status(command) => command.run(connection).await,
            Self::Certs(command) => command.run(connection).await,
            Self::Silence(command) => command.run(connection).await,
            Self::Renew(command) => command.run(connection).await,
            Self::Ca(command) => command.run(connection).await,
            Self::Kubelet(command) => command.run(connection).await,
            Self::Maintenance(command) => command.run(connection).await,
            Self::Rotation(command) => command.run(connection).await,
            Self::Audit(command) => command.run(connection).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leaves(command: &clap::Command, path: &str) -> Vec<String> {
        assert!(
            command.get_after_help().is_some_and(|help| help.to_string().contains("notafter ")),
            "{path} has no example"
        );
        let nested = command
            .get_subcommands()
            .flat_map(|child| leaves(child, format!("{path} {}", child.get_name()).trim()));
        if command.has_subcommands() { nested.collect() } else { vec![path.to_owned()] }
    }

    #[test]
    fn every_command_has_an_example_and_is_in_the_reference() {
        Cli::command().debug_assert();
        let documented = notafter_testbed::reference::first_column("cli.md", "## Commands");
        for command in leaves(&Cli::command(), "") {
            assert!(documented.iter().any(|usage| usage.starts_with(&command)), "{command}");
        }
    }
}
