use std::{path::PathBuf, time::Duration};

use anyhow::ensure;
use clap::Args;
use futures::StreamExt;
use indicatif::ProgressBar;
use notafter_actors::{
    catalog::Role,
    model::RenewalMode,
    names::{Address, ClusterName, NodeName, SecretRef},
};
use notafter_proto as pb;
use serde::Deserialize;
use serde_json::json;

use super::{
    Found, Result,
    client::{Client, Connection},
    output::{Confirmation, Output, count},
};
use crate::{api::decode::MAX_NODES, input, wire};

const MAX_FILE_BYTES: usize = 64 * input::MIB;
/// With the longest names, this many fill under half of a message.
const NODES_PER_MESSAGE: usize = 2000;

/// Add or update a whole fleet from a file, all or nothing
#[derive(Args)]
#[command(after_help = "\
Example:
  notafter apply -f fleet.yaml --prune --dry-run

The file, YAML or JSON, of up to 500,000 nodes and 64 MiB:
  clusters:
    - name: prod
      nodes:
        - {name: cp-1, address: \"10.0.0.5:15005\", role: control-plane}")]
pub struct Apply {
    /// The fleet file, or - for standard input
    #[arg(short, long)]
    file: PathBuf,
    /// Remove the clusters and nodes that the file lacks, except discovered ones
    #[arg(long)]
    prune: bool,
    /// Count what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    output: Output,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    /// Optional only so that a key with nothing under it gets a clear message.
    clusters: Option<Vec<Cluster>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Cluster {
    name: ClusterName,
    kubeconfig_secret: Option<SecretRef>,
    renewal: Option<RenewalMode>,
    csr: Option<bool>,
    nodes: Option<Vec<Node>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Node {
    name: NodeName,
    address: Address,
    role: Role,
    joined: Option<bool>,
}

impl Apply {
    pub async fn run(self, connection: &Connection) -> Result {
        let progress = ProgressBar::new_spinner()
            .with_message("Reading the file")
            .with_finish(indicatif::ProgressFinish::AndClear);
        progress.enable_steady_tick(Duration::from_millis(100));
        let (name, file) =
            (input::name_of(&self.file), input::load::<File>(&self.file, MAX_FILE_BYTES)?);
        // With --prune, an empty or truncated file must not be taken for an empty fleet.
        let clusters = file.clusters.ok_or(input::Error::new(
            &name,
            None,
            "it lists no clusters; write `clusters: []` if you mean none",
        ))?;
        let nodes: usize = clusters.iter().map(|it| it.nodes.as_ref().map_or(0, Vec::len)).sum();
        ensure!(nodes <= MAX_NODES, "{name}: it has {nodes} nodes, and the limit is {MAX_NODES}");

        let (messages, mut client) = (messages(clusters), connection.open().await?);
        if self.prune && !self.dry_run && self.confirmation.will_ask() {
            let (clusters, nodes) =
                self.send(&mut client, messages.clone(), true, &progress).await?;
            if clusters.removed + nodes.removed > 0 {
                let question = format!(
                    "Remove {} and {}?",
                    count(clusters.removed, "cluster"),
                    count(nodes.removed, "node")
                );
                progress.suspend(|| self.confirmation.ask(question))?;
            }
        }
        let (clusters, nodes) = self.send(&mut client, messages, self.dry_run, &progress).await?;
        progress.finish_and_clear();
        let as_json = |it: pb::ApplyCounts| json!({"added": it.added, "updated": it.updated, "unchanged": it.unchanged, "removed": it.removed});
        let line = |it: pb::ApplyCounts| {
            format!(
                "{} added, {} updated, {} unchanged, {} removed",
                it.added, it.updated, it.unchanged, it.removed
            )
        };
        let caveat = if self.dry_run { "\nThis was a dry run: nothing was changed." } else { "" };
        self.output.print(
            || json!({"clusters": as_json(clusters), "nodes": as_json(nodes), "dryRun": self.dry_run}),
            || format!("Clusters: {}.\nNodes: {}.{caveat}", line(clusters), line(nodes)),
        )?;
        Ok(Found::Fine)
    }

    async fn send(
        &self,
        client: &mut Client,
        mut messages: Vec<pb::ApplyRequest>,
        dry_run: bool,
        progress: &ProgressBar,
    ) -> Result<(pb::ApplyCounts, pb::ApplyCounts)> {
        messages.push(pb::ApplyRequest {
            last: true,
            prune: self.prune,
            dry_run,
            ..Default::default()
        });
        let (total, progress) = (messages.len(), progress.clone());
        let messages = futures::stream::iter(messages).enumerate().map(move |(index, message)| {
            progress.set_message(if message.last {
                "Applying".into()
            } else {
                format!("Sending: {}%", 100 * index / total)
            });
            message
        });
        let reply = client.apply(messages).await?.into_inner();
        Ok((reply.clusters.unwrap_or_default(), reply.nodes.unwrap_or_default()))
    }
}

fn messages(clusters: Vec<Cluster>) -> Vec<pb::ApplyRequest> {
    let encode = |it: &Node| pb::NodeSpec {
        name: it.name.to_string(),
        address: it.address.to_string(),
        role: wire::encode_role(it.role),
        joined: it.joined,
    };
    let mut messages = Vec::new();
    for Cluster { name, kubeconfig_secret, renewal, csr, nodes } in clusters {
        let kubeconfig_secret = kubeconfig_secret.map(|secret| secret.to_string());
        let cluster = Some(pb::ClusterSpec {
            name: name.to_string(),
            kubeconfig_secret,
            renewal: renewal.map_or(0, wire::encode_mode),
            csr,
        });
        let nodes = nodes.unwrap_or_default();
        let mut pages =
            nodes.chunks(NODES_PER_MESSAGE).map(|page| page.iter().map(encode).collect());
        let clusters = vec![pb::ApplyCluster { cluster, nodes: pages.next().unwrap_or_default() }];
        messages.push(pb::ApplyRequest { clusters, ..Default::default() });
        messages
            .extend(pages.map(|more_nodes| pb::ApplyRequest { more_nodes, ..Default::default() }));
    }
    messages
}
