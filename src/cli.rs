//! The command line: parses arguments, runs one command and turns its result into an exit status.

mod apply;
mod audit;
mod check;
mod client;
mod cluster;
mod inspect;
mod maintenance;
mod node;
mod output;
mod pki;
mod servers;
mod status;

use std::{io::ErrorKind, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};
use tracing::{Instrument, field::Empty};

use self::client::Connection;
use crate::telemetry::{self, LogFormat};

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
    Agent(servers::Agent),
    Controller(servers::Controller),
    #[command(subcommand)]
    Config(servers::Config),
    #[command(subcommand)]
    Pki(pki::Pki),
    #[command(flatten)]
    Fleet(Fleet),
    /// Print the AuditLogPersistenceConfig CRD
    #[command(after_help = "Example:\n  notafter crd | kubectl apply -f -")]
    Crd,
    /// Print shell completions
    #[command(after_help = "Example:\n  source <(notafter completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
}

/// The commands that talk to a controller.
#[derive(Subcommand)]
enum Fleet {
    #[command(subcommand)]
    Cluster(cluster::Cluster),
    #[command(subcommand)]
    Node(node::Node),
    Apply(apply::Apply),
    Inspect(inspect::Inspect),
    Status(status::Status),
    Renew(maintenance::Renew),
    #[command(subcommand)]
    Maintenance(maintenance::Maintenance),
    #[command(subcommand)]
    Rotation(maintenance::Rotation),
    #[command(subcommand)]
    Audit(audit::Audit),
}

/// What a command that could run has found.
#[derive(Clone, Copy, PartialEq)]
enum Found {
    Fine,
    Problem,
}

impl Found {
    fn problem_if(condition: bool) -> Self {
        if condition { Self::Problem } else { Self::Fine }
    }
}

type Result<T = Found> = anyhow::Result<T>;

pub fn main() -> ExitCode {
    // kube and reqwest take the process's default.
    let _ = crate::pki::tls::provider().install_default();
    match run(Cli::parse()) {
        Ok(Found::Fine) => ExitCode::SUCCESS,
        Ok(Found::Problem) => ExitCode::from(1),
        Err(error) => {
            // The reader has seen enough, as `head` does. What it left unread may be a problem.
            if error
                .downcast_ref::<std::io::Error>()
                .is_none_or(|it| it.kind() != ErrorKind::BrokenPipe)
            {
                let cause = error
                    .downcast_ref::<tonic::Status>()
                    .map_or_else(|| format!("{error:#}"), client::explain);
                output::note(format_args!("notafter: {cause}"));
            }
            ExitCode::from(2)
        }
    }
}

fn run(Cli { command, connection }: Cli) -> Result {
    match command {
        Command::Check(check) => check.run(),
        Command::Agent(agent) => agent.run(connection.tls_dir),
        Command::Controller(controller) => controller.run(),
        Command::Config(config) => config.run(),
        Command::Pki(pki) => pki.run(),
        Command::Crd => output::print(crate::audit_logs::CRD.trim_end()).map(|()| Found::Fine),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "notafter", &mut script);
            output::print(String::from_utf8_lossy(&script)).map(|()| Found::Fine)
        }
        Command::Fleet(command) => block_on(false, "notafter-cli", LogFormat::Text, async {
            let span = tracing::info_span!("command", otel.kind = "client", trace_id = Empty);
            telemetry::resume(&span, std::env::var("TRACEPARENT").ok().as_deref());
            command.run(&connection).instrument(span).await
        }),
    }
}

impl Fleet {
    async fn run(self, connection: &Connection) -> Result {
        match self {
            Self::Cluster(command) => command.run(connection).await,
            Self::Node(command) => command.run(connection).await,
            Self::Apply(command) => command.run(connection).await,
            Self::Inspect(command) => command.run(connection).await,
            Self::Status(command) => command.run(connection).await,
            Self::Renew(command) => command.run(connection).await,
            Self::Maintenance(command) => command.run(connection).await,
            Self::Rotation(command) => command.run(connection).await,
            Self::Audit(command) => command.run(connection).await,
        }
    }
}

/// Runs `work` with logs and traces, on one thread unless `threaded`.
fn block_on(
    threaded: bool,
    service: &'static str,
    logs: LogFormat,
    work: impl Future<Output = Result>,
) -> Result {
    use tokio::runtime::Builder;
    let runtime =
        if threaded { Builder::new_multi_thread() } else { Builder::new_current_thread() }
            .enable_all()
            .build()?;
    let result = runtime.block_on(async {
        telemetry::init(service, logs)?;
        let result = work.await;
        telemetry::flush().await;
        result
    });
    // Neither a stalled scrape nor a hung disk may keep the process alive.
    runtime.shutdown_background();
    result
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
            .flat_map(|it| leaves(it, format!("{path} {}", it.get_name()).trim()));
        if command.has_subcommands() { nested.collect() } else { vec![path.to_owned()] }
    }

    #[test]
    fn every_command_has_an_example_and_is_in_the_reference() {
        Cli::command().debug_assert();
        let documented = crate::reference::first_column("cli.md", "## Commands");
        for command in leaves(&Cli::command(), "") {
            assert!(documented.iter().any(|usage| usage.starts_with(&command)), "{command}");
        }
    }
}
