//! The commands that take fleet files: `apply`, `diff` and `validate`.

mod changes;
mod fleet_file;
mod sources;
mod upload;

use anyhow::Context;
use clap::Args;
use notafter_proto as pb;

use self::{
    sources::{Part, Sources},
    upload::{Terms, Upload},
};
use super::{
    Found, Result,
    client::Connection,
    output::{self, Confirmation, Output, count},
};

/// Add or update a whole fleet from files, all or nothing, and name what changed
#[derive(Args)]
#[command(after_help = "\
Examples:
  notafter apply -f fleet.yaml
  notafter apply -f fleet/ --prune --max-removals 10

A file, YAML or JSON, of up to 500,000 nodes and 64 MiB:
  clusters:
    - name: prod
      nodes:
        - {name: cp-1, address: \"10.0.0.5:15005\", role: control-plane}")]
pub struct Apply {
    #[command(flatten)]
    wanted: Wanted,
    /// Change nothing if more than this many clusters and nodes would be removed
    #[arg(long, value_name = "N")]
    max_removals: Option<u64>,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    output: Output,
}

/// Name every change that `apply` would make. Exit 1 if there is one
#[derive(Args)]
#[command(after_help = "Example:\n  notafter diff -f fleet/ --prune")]
pub struct Diff {
    #[command(flatten)]
    wanted: Wanted,
    #[command(flatten)]
    output: Output,
}

/// Check fleet files, with no server
#[derive(Args)]
#[command(after_help = "Example:\n  notafter validate -f fleet/")]
pub struct Validate {
    #[command(flatten)]
    sources: Sources,
}

#[derive(Args)]
struct Wanted {
    #[command(flatten)]
    sources: Sources,
    /// Remove what operators registered and the files lack. What was discovered or enrolled stays
    #[arg(long)]
    prune: bool,
}

impl Apply {
    pub async fn run(self, connection: &Connection) -> Result {
        let Self { dry_run, max_removals, wanted: Wanted { prune, .. }, .. } = self;
        let terms = Terms { prune, dry_run, max_removals, may_only_count: true };
        let mut upload = Upload::prepare(&self.wanted.sources, connection).await?;
        if prune && !dry_run && self.confirmation.will_ask() {
            let trial = upload.send(Terms { dry_run: true, ..terms }).await?;
            upload.progress.suspend(|| self.confirm_removals(&trial.summary))?;
        }
        let changes = upload.send(terms).await?;
        upload.progress.finish_and_clear();
        changes.print(self.output, dry_run).await?;
        Ok(Found::Fine)
    }

    fn confirm_removals(&self, trial: &pb::ApplyResponse) -> Result<()> {
        let clusters = trial.clusters.unwrap_or_default().removed;
        let nodes = trial.nodes.unwrap_or_default().removed;
        if clusters + nodes == 0 {
            return Ok(());
        }
        let doomed = format!("{} and {}", count(clusters, "cluster"), count(nodes, "node"));
        self.confirmation.ask(format_args!("Remove {doomed}?"))
    }
}

impl Diff {
    pub async fn run(self, connection: &Connection) -> Result {
        let Wanted { sources, prune } = self.wanted;
        let terms = Terms { prune, dry_run: true, max_removals: None, may_only_count: false };
        let mut upload = Upload::prepare(&sources, connection).await?;
        let changes = upload.send(terms).await?;
        upload.progress.finish_and_clear();
        changes.print(self.output, true).await?;
        Ok(Found::problem_if(!changes.named().is_empty()))
    }
}

impl Validate {
    pub fn run(self) -> Result {
        let parts = self.sources.load()?;
        let (mut cluster_count, mut node_count) = (0, 0);
        for Part { file, clusters } in &parts {
            for cluster in clusters {
                cluster_count += 1;
                for node in cluster.nodes() {
                    node_count += 1;
                    let place = || format!("{file}: the node {}/{}", cluster.name, node.name);
                    node.address.ensure_possible().with_context(place)?;
                }
            }
        }
        output::print(format_args!(
            "Valid: {} and {} in {}.",
            count(cluster_count, "cluster"),
            count(node_count, "node"),
            count(parts.len() as u64, "file")
        ))?;
        Ok(Found::Fine)
    }
}
