//! The results of inspecting many clusters, printed as they come.

use notafter_proto as pb;
use tonic::Streaming;

use super::has_failed_reads;
use crate::cli::{
    Found, Result,
    client::next_page,
    cluster, node,
    output::{
        self, Output, count,
        listing::{self, JsonArray},
    },
};

#[derive(Default)]
struct Summary {
    asked: u64,
    inspected: u64,
    failed: u64,
    /// Without their nodes.
    clusters: Vec<pb::InspectResponse>,
}

impl Summary {
    /// Gives the reply's nodes.
    fn add(&mut self, mut reply: pb::InspectResponse) -> Vec<pb::Node> {
        let nodes = std::mem::take(&mut reply.nodes);
        self.asked = reply.total;
        self.inspected += nodes.len() as u64;
        self.failed += nodes.iter().filter(|node| node.failure.is_some()).count() as u64;
        if reply.cluster.is_some() {
            self.clusters.push(reply);
        }
        nodes
    }

    fn text(&self) -> String {
        let mut lines = Vec::new();
        for read in self.clusters.iter().filter(|read| has_failed_reads(read)) {
            let Some(pb::Cluster { name, csr_error, certificates_error, .. }) = &read.cluster
            else {
                continue;
            };
            if !csr_error.is_empty() && !read.csr_skipped {
                lines.push(format!("{name}: CSRs not read: {csr_error}."));
            }
            if !certificates_error.is_empty() {
                lines.push(format!(
                    "{name}: certificates inside it not all read: {certificates_error}."
                ));
            }
        }
        lines.sort();
        lines.push(format!(
            "Inspected {} in {}; {} failed. See `notafter status` for what they hold.",
            count(self.inspected, "node"),
            count(self.clusters.len() as u64, "cluster"),
            self.failed
        ));
        lines.join("\n")
    }
}

pub async fn print(mut replies: Streaming<pb::InspectResponse>, output: Output) -> Result {
    let mut summary = Summary::default();
    if output.is_json() {
        let mut nodes = JsonArray::new(1);
        listing::write("{\n  \"nodes\": ").await?;
        while let Some(reply) = next_page(&mut replies).await? {
            listing::write(&nodes.extend(summary.add(reply).iter().map(node::json))).await?;
        }
        let mut clusters = JsonArray::new(1);
        let read = summary.clusters.iter().filter_map(|reply| reply.cluster.as_ref());
        let items = clusters.extend(read.map(cluster::json));
        let end =
            format!("{},\n  \"clusters\": {items}{}\n}}\n", nodes.finish(), clusters.finish());
        listing::write(&end).await?;
    } else {
        let mut table = node::listing(output);
        while let Some(reply) = next_page(&mut replies).await? {
            table.print(&summary.add(reply)).await?;
        }
        table.finish().await?;
        output::print(format_args!("\n{}", summary.text()))?;
    }
    let lost = summary.asked.saturating_sub(summary.inspected);
    super::note_lost(lost);
    let reads_failed = summary.clusters.iter().any(has_failed_reads);
    Ok(Found::problem_if(lost > 0 || summary.failed > 0 || reads_failed))
}
