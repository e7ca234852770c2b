//! The series that say who hears of a cluster's problems: its labels and its silences.

use std::{collections::BTreeMap, io, sync::Arc};

use notafter_actors::registry::Snapshot;
use notafter_model::{
    fleet::{Cluster, Node},
    time::Timestamp,
};

use super::{
    families::{PREFIX, header},
    output::Output,
};

pub fn labels(out: &mut Output, snapshot: &Snapshot) -> io::Result<()> {
    const NAME: &str = "cluster_labels";
    out.push(&header(NAME));
    for (cluster, _) in &snapshot.clusters {
        let labels = cluster.all_labels();
        if labels.is_empty() {
            continue;
        }
        let pairs: String =
            labels.exported().map(|(name, value)| format!("\",{name}=\"{value}")).collect();
        out.sample(&[PREFIX, NAME, "{tenant_cluster=\"", cluster.name.as_str(), &pairs, "\"} "], 1);
        out.emit_if_full()?;
    }
    Ok(())
}

/// A node's is there only while it is joined, since the rules take these from `joined_nodes`.
pub fn silences(out: &mut Output, snapshot: &Snapshot, now: Timestamp) -> io::Result<()> {
    const NAME: &str = "silence_end_timestamp_seconds";
    out.push(&header(NAME));
    for (cluster, nodes) in &snapshot.clusters {
        if cluster.silences.current(now).next().is_none() {
            continue;
        }
        for node in [None].into_iter().chain(nodes.iter().map(|node| Some(&node.name))) {
            let Some(silence) = cluster.silences.on(node, now) else { continue };
            let node = node.map(|name| format!("\",node=\"{name}")).unwrap_or_default();
            let series = [PREFIX, NAME, "{tenant_cluster=\"", cluster.name.as_str(), &node, "\"} "];
            out.sample(&series, silence.until.seconds());
            out.emit_if_full()?;
        }
    }
    Ok(())
}

/// Among the agents of the nodes that have no silence of their own.
pub fn first_identity_expiry(
    cluster: &Cluster,
    nodes: &[Arc<Node>],
    now: Timestamp,
) -> Option<Timestamp> {
    let counted = nodes.iter().filter(|node| !cluster.silences.sets_apart(&node.name, now));
    counted.filter_map(|node| node.agent_identity_expiry).min()
}

/// Takes each cluster's first expiry among all its agents. Only where there is a silence are the
/// nodes read again.
pub fn without_silenced_agents<'a>(
    expiries: Vec<(&'a str, Timestamp)>,
    snapshot: &'a Snapshot,
    now: Timestamp,
) -> Vec<(&'a str, Timestamp)> {
    let mut expiries: BTreeMap<_, _> = expiries.into_iter().collect();
    for (cluster, nodes) in &snapshot.clusters {
        if cluster.silences.current(now).next().is_some() {
            let name = cluster.name.as_str();
            expiries.remove(name);
            expiries.extend(first_identity_expiry(cluster, nodes, now).map(|first| (name, first)));
        }
    }
    expiries.into_iter().collect()
}
