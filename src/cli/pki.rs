use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use clap::{Args, Subcommand, ValueEnum, value_parser};
use notafter_model::{
    fleet::names::{ClusterName, NodeName},
    text,
};
use serde_json::{Value, json};

use super::{
    Found, Result,
    client::Connection,
    output::{self, Output},
    revoke::Revoke,
    talk,
};
use crate::identity::{
    destination::Overwrite,
    holder::Holder,
    issue::{self, Authority, Issued},
    record::{self, Record},
};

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
    Issue(Issue),
    /// List the identities that a CA has issued, the first to expire first
    #[command(after_help = "Example:\n  notafter pki list --dir pki")]
    List {
        /// The CA's directory
        #[arg(long)]
        dir: PathBuf,
        #[command(flatten)]
        output: Output,
    },
    Revoke(Revoke),
}

#[derive(Args)]
pub struct Issue {
    kind: HolderKind,
    /// The CA's directory
    #[arg(long)]
    dir: PathBuf,
    /// The TLS directory to write
    #[arg(long, value_name = "DIR", required_unless_present = "output")]
    out: Option<PathBuf>,
    /// Overwrite a directory that holds another identity, or trusts only another CA
    #[arg(long, conflicts_with = "output")]
    force: bool,
    /// For an agent: the cluster whose nodes it answers for
    #[arg(long, value_name = "NAME")]
    cluster: Option<ClusterName>,
    /// For an agent: trust it with renewal, and to supply a kubeconfig
    #[arg(long)]
    control_plane: bool,
    /// For a person: the name that the ledger records [default: the role]
    #[arg(long)]
    name: Option<String>,
    /// How long it lasts, unless the CA expires sooner
    #[arg(long, default_value_t = issue::IDENTITY_DAYS, value_parser = value_parser!(u32).range(1..))]
    days: u32,
    /// Print a Kubernetes Secret instead of writing a directory
    #[arg(short, long, value_name = "FORMAT", value_parser = ["secret"])]
    output: Option<String>,
    /// The Secret's name [default: notafter-KIND-tls]
    #[arg(long, value_name = "NAME", requires = "output")]
    secret_name: Option<NodeName>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum HolderKind {
    Agent,
    Controller,
    Operator,
    Viewer,
}

impl Pki {
    pub fn run(self, connection: &Connection) -> Result {
        match self {
            Self::Init { dir, days } => {
                issue::init(&dir, days)?;
                output::note(format_args!(
                    "Made a CA in {}, with controller/ and operator/. Keep ca.key safe.",
                    dir.display()
                ));
            }
            Self::Issue(issue) => issue.run()?,
            Self::List { dir, output } => return list(&dir, output),
            Self::Revoke(revoke) => return talk(revoke.run(connection)),
        }
        Ok(Found::Fine)
    }
}

fn list(dir: &Path, output: Output) -> Result {
    let found = record::list(dir)?;
    let header = ["IDENTITY", "EXPIRES", "KEY SHA-256"];
    let row = |record: &Record| {
        let expires = output::moment(Some(record.certificate.summary.not_after));
        [record.holder.to_string(), expires, record.key_sha256.to_string()]
    };
    output.print(
        || found.records.iter().map(record_json).collect(),
        || output::table(&header, found.records.iter().map(row)),
    )?;
    for error in &found.errors {
        output::note(format_args!("warning: {error:#}"));
    }
    Ok(Found::problem_if(!found.errors.is_empty()))
}

fn record_json(record: &Record) -> Value {
    let (cluster, control_plane) = match &record.holder {
        Holder::Agent { cluster, control_plane } => (Some(cluster), Some(control_plane)),
        _ => (None, None),
    };
    output::compact(json!({
        "kind": record.holder.kind(),
        "name": record.holder.name(),
        "cluster": cluster,
        "controlPlane": control_plane,
        "notAfter": output::time(Some(record.certificate.summary.not_after)),
        "keySha256": record.key_sha256,
    }))
}

impl Issue {
    fn run(self) -> Result<()> {
        let holder = self.holder()?;
        let authority = Authority::open(&self.dir)?;
        let overwrite = if self.force { Overwrite::Anything } else { Overwrite::SameHolder };
        let issued = match (&self.out, &self.output) {
            (Some(out), None) => authority.issue_into(out, &holder, self.days, overwrite)?,
            _ => {
                let issued = authority.issue(&holder, self.days)?;
                output::print(serde_saphyr::to_string(&self.secret(&issued))?.trim_end())?;
                issued
            }
        };
        for note in &issued.notes {
            output::note(format_args!("warning: {note}"));
        }
        Ok(())
    }

    fn holder(&self) -> Result<Holder> {
        ensure!(
            self.kind == HolderKind::Agent || (self.cluster.is_none() && !self.control_plane),
            "--cluster and --control-plane are for an agent"
        );
        let name = self.name.clone().unwrap_or_else(|| self.kind.to_string());
        ensure!(
            (1..=64).contains(&name.chars().count()) && text::clean(&name) == name,
            "--name takes 1 to 64 printable characters"
        );
        Ok(match self.kind {
            HolderKind::Agent => Holder::Agent {
                cluster: self.cluster.clone().context("an agent needs --cluster")?,
                control_plane: self.control_plane,
            },
            HolderKind::Controller => Holder::Controller,
            HolderKind::Operator => Holder::Operator { name },
            HolderKind::Viewer => Holder::Viewer { name },
        })
    }

    fn secret(&self, issued: &Issued) -> Value {
        let name = match &self.secret_name {
            Some(name) => name.to_string(),
            None => format!("notafter-{}-tls", self.kind),
        };
        let data: BTreeMap<_, _> =
            issued.files.iter().map(|(file, text)| (file, STANDARD.encode(text))).collect();
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": "kubernetes.io/tls",
            "metadata": {"name": name},
            "data": data,
        })
    }
}
