use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use clap::{Subcommand, ValueEnum, value_parser};
use notafter_actors::{
    names::{ClusterName, NodeName},
    text,
};
use serde_json::json;

use super::{Found, Result, output};
use crate::pki::issue::{self, Authority, Holder};

/// Make our own CA, and identities under it
#[derive(Subcommand)]
#[command(after_help = "Example:\n  notafter pki init --dir pki")]
pub enum Pki {
    /// Make a CA with a controller's and an operator's identity. Never overwrites a CA
    #[command(after_help = "Example:\n  notafter pki init --dir pki")]
    Init {
        /// Where to put them
        #[arg(long)]
        dir: PathBuf,
        /// How long the CA lasts
        #[arg(long, default_value_t = issue::CA_DAYS, value_parser = value_parser!(u32).range(1..))]
        days: u32,
    },
    /// Issue an identity
    #[command(after_help = "\
Examples:
  notafter pki issue agent --dir pki --cluster prod --out agent-tls
  notafter pki issue viewer --dir pki --name on-call --out viewer-tls
  notafter pki issue controller --dir pki -o secret | kubectl apply -f -")]
    Issue {
        kind: Kind,
        /// The CA's directory
        #[arg(long)]
        dir: PathBuf,
        /// The TLS directory to write
        #[arg(long, value_name = "DIR", required_unless_present = "output")]
        out: Option<PathBuf>,
        /// For an agent: the cluster whose nodes it answers for
        #[arg(long, value_name = "NAME")]
        cluster: Option<ClusterName>,
        /// For an agent: trust it with renewal, and to supply a kubeconfig
        #[arg(long)]
        control_plane: bool,
        /// For a person: the name that the ledger records [default: the role]
        #[arg(long)]
        name: Option<String>,
        /// How long it lasts
        #[arg(long, default_value_t = issue::IDENTITY_DAYS, value_parser = value_parser!(u32).range(1..))]
        days: u32,
        /// Print a Kubernetes Secret instead of writing a directory
        #[arg(short, long, value_name = "FORMAT", value_parser = ["secret"])]
        output: Option<String>,
        /// The Secret's name [default: notafter-KIND-tls]
        #[arg(long, value_name = "NAME", requires = "output")]
        secret_name: Option<NodeName>,
    },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Kind {
    Agent,
    Controller,
    Operator,
    Viewer,
}

impl Pki {
    pub fn run(self) -> Result {
        match self {
            Self::Init { dir, days } => {
                issue::init(&dir, days)?;
                output::note(format_args!(
                    "Made a CA in {}, with controller/ and operator/. Keep ca.key safe.",
                    dir.display()
                ));
            }
            Self::Issue {
                kind,
                dir,
                out,
                cluster,
                control_plane,
                name,
                days,
                output,
                secret_name,
            } => {
                let role =
                    kind.to_possible_value().map(|it| it.get_name().to_owned()).unwrap_or_default();
                ensure!(
                    kind == Kind::Agent || (cluster.is_none() && !control_plane),
                    "--cluster and --control-plane are for an agent"
                );
                let name = name.unwrap_or_else(|| role.clone());
                ensure!(
                    (1..=64).contains(&name.chars().count()) && text::clean(&name) == name,
                    "--name takes 1 to 64 printable characters"
                );
                let holder = match kind {
                    Kind::Agent => Holder::Agent {
                        cluster: cluster.context("an agent needs --cluster")?,
                        control_plane,
                    },
                    Kind::Controller => Holder::Controller,
                    Kind::Operator => Holder::Operator { name },
                    Kind::Viewer => Holder::Viewer { name },
                };
                let issued = Authority::open(&dir)?.issue(&holder, days)?;
                match out.filter(|_| output.is_none()) {
                    Some(out) => issued.write(&out)?,
                    None => {
                        let data: BTreeMap<_, _> = issued
                            .files
                            .iter()
                            .map(|(file, text)| (file, STANDARD.encode(text)))
                            .collect();
                        let name = secret_name
                            .map_or(format!("notafter-{role}-tls"), |name| name.to_string());
                        let secret = json!({"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls", "metadata": {"name": name}, "data": data});
                        output::print(serde_saphyr::to_string(&secret)?.trim_end())?;
                    }
                }
            }
        }
        Ok(Found::Fine)
    }
}
