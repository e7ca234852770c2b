use clap::Args;
use indicatif::ProgressBar;
use notafter_proto as pb;
use serde_json::{Value, json};

use super::{
    Found, Result,
    client::Connection,
    cluster, node,
    output::{self, Output, count},
};

/// Inspect a node, or a cluster's nodes and CSRs, now, and wait until the result is stored
#[derive(Args)]
#[command(after_help = "Examples:\n  notafter inspect prod\n  notafter inspect prod/cp-1")]
pub struct Inspect {
    #[arg(value_name = "CLUSTER[/NODE]")]
    target: String,
    /// Return once the request is stored
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    output: Output,
}

impl Inspect {
    pub async fn run(self, connection: &Connection) -> Result {
        let (name, node) = self.target.split_once('/').unwrap_or((&self.target, ""));
        let request =
            pb::InspectRequest { cluster: name.into(), node: node.into(), no_wait: self.no_wait };
        let mut client = connection.open().await?;
        let mut replies = client.inspect(request).await?.into_inner();
        let (progress, mut all) = (ProgressBar::new(0), pb::InspectResponse::default());
        while let Some(reply) = replies.message().await? {
            all.nodes.extend(reply.nodes);
            all = pb::InspectResponse {
                nodes: all.nodes,
                cluster: reply.cluster.or(all.cluster),
                csr_skipped: reply.csr_skipped || all.csr_skipped,
                ..reply
            };
            progress.set_length(all.total);
            progress.set_position(all.nodes.len() as u64);
        }
        progress.finish_and_clear();
        if self.no_wait {
            self.output.print(
                || json!({"requested": all.total}),
                || format!("Asked for {} to be inspected.", count(all.total, "node")),
            )?;
            return Ok(Found::Fine);
        }

        let lost = all.total.saturating_sub(all.nodes.len() as u64);
        if lost > 0 {
            output::note(format_args!("{} went before being inspected.", count(lost, "node")));
        }
        all.nodes.sort_by(|a, b| a.name.cmp(&b.name));
        let csrs = all.cluster.as_ref().map(|it| match it.csr_error.as_str() {
            "" => format!("\n\nCSRs: {}.", cluster::csrs(it)),
            why => format!("\n\nCSRs: not read: {why}."),
        });
        self.output.print(
            || output::compact(json!({"nodes": all.nodes.iter().map(node::json).collect::<Value>(), "cluster": all.cluster.as_ref().map(cluster::json)})),
            || node::table(&all.nodes) + &csrs.unwrap_or_default(),
        )?;
        let csrs_failed =
            !all.csr_skipped && all.cluster.is_some_and(|it| !it.csr_error.is_empty());
        Ok(Found::problem_if(
            lost > 0 || csrs_failed || all.nodes.iter().any(|node| node.failure.is_some()),
        ))
    }
}
