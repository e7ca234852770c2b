mod fleet;

use anyhow::ensure;
use clap::Args;
use indicatif::ProgressBar;
use notafter_proto as pb;
use serde_json::{Value, json};
use tonic::Streaming;

use super::{
    Found, Result,
    client::{Connection, next_page},
    cluster,
    labels::Selection,
    node,
    output::{self, Output, count},
};

/// Inspect a node, a cluster or the whole fleet now, and wait until the result is stored
#[derive(Args)]
#[command(
    after_help = "Examples:\n  notafter inspect prod\n  notafter inspect prod/cp-1\n  notafter inspect"
)]
pub struct Inspect {
    /// A cluster means its nodes, its CSRs and the certificates inside it [default: every cluster]
    #[arg(value_name = "CLUSTER[/NODE]")]
    target: Option<String>,
    #[command(flatten)]
    selection: Selection,
    /// Return once the request is stored
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    output: Output,
}

impl Inspect {
    pub async fn run(self, connection: &Connection) -> Result {
        let target = self.target.as_deref().unwrap_or_default();
        let (name, node) = target.split_once('/').unwrap_or((target, ""));
        // An empty variable in a script must not stand for the fleet.
        ensure!(
            self.target.is_none() || !name.is_empty(),
            "the cluster's name is empty; give none at all to inspect the whole fleet"
        );
        let request = pb::InspectRequest {
            cluster: name.into(),
            node: node.into(),
            no_wait: self.no_wait,
            selector: self.selection.encode(),
        };
        let mut client = connection.open().await?;
        let replies = client.inspect(request).await?.into_inner();
        if self.target.is_none() && !self.no_wait {
            return fleet::print(replies, self.output).await;
        }
        let mut all = gather(replies).await?;
        if self.no_wait {
            self.output.print(
                || json!({"requested": all.total}),
                || format!("Asked for {} to be inspected.", count(all.total, "node")),
            )?;
            return Ok(Found::Fine);
        }

        let lost = all.total.saturating_sub(all.nodes.len() as u64);
        note_lost(lost);
        all.nodes.sort_by(|left, right| left.name.cmp(&right.name));
        self.output.print(|| json(&all), || text(&all))?;
        let node_failed = all.nodes.iter().any(|node| node.failure.is_some());
        Ok(Found::problem_if(lost > 0 || has_failed_reads(&all) || node_failed))
    }
}

fn note_lost(lost: u64) {
    if lost > 0 {
        output::note(format_args!("{} went before being inspected.", count(lost, "node")));
    }
}

/// Of the cluster's CSRs, or of the certificates inside it.
fn has_failed_reads(reply: &pb::InspectResponse) -> bool {
    reply.cluster.as_ref().is_some_and(|cluster| {
        let csrs_failed = !cluster.csr_error.is_empty() && !reply.csr_skipped;
        csrs_failed || !cluster.certificates_error.is_empty()
    })
}

/// Joins the replies into one, and shows the progress meanwhile.
async fn gather(mut replies: Streaming<pb::InspectResponse>) -> Result<pb::InspectResponse> {
    let progress = ProgressBar::new(0);
    let mut all = pb::InspectResponse::default();
    while let Some(reply) = next_page(&mut replies).await? {
        all.total = reply.total;
        all.nodes.extend(reply.nodes);
        all.cluster = reply.cluster.or(all.cluster);
        all.csr_skipped |= reply.csr_skipped;
        progress.set_length(all.total);
        progress.set_position(all.nodes.len() as u64);
    }
    progress.finish_and_clear();
    Ok(all)
}

fn json(all: &pb::InspectResponse) -> Value {
    output::compact(json!({
        "nodes": all.nodes.iter().map(node::json).collect::<Value>(),
        "cluster": all.cluster.as_ref().map(cluster::json),
    }))
}

fn text(all: &pb::InspectResponse) -> String {
    let nodes = node::table(&all.nodes);
    let Some(cluster) = &all.cluster else { return nodes };
    let csrs = match cluster.csr_error.as_str() {
        "" => cluster::csrs(cluster),
        why => format!("not read: {why}"),
    };
    let certificates = match cluster.certificates_error.as_str() {
        _ if cluster.certificates_attempted_at.is_none() => String::new(),
        "" => format!("\nCertificates inside it: read; see `notafter status {}`.", cluster.name),
        why => format!("\nCertificates inside it: not all read: {why}."),
    };
    format!("{nodes}\n\nCSRs: {csrs}.{certificates}")
}
