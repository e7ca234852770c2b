//! When a cluster next has work that no one asks for: a renewal, or nodes to catch up.

use notafter_model::{
    credentials::Note,
    fleet::{Cluster, Node},
    time::Timestamp,
};
use std::{sync::Arc, time::Duration};

use crate::shared::Shared;

/// Nothing tells us that a node is back, so the registry is looked at this often.
const LOOK_AGAIN: Duration = Duration::from_secs(10);

/// When there is next something to do, unless the cluster changes first.
pub(crate) fn next_turn(cluster: &Cluster, shared: &Shared) -> Option<Timestamp> {
    let now = shared.now();
    if cluster.maintenance.active_operation().is_some() {
        return Some(now);
    }
    let renewal = cluster.maintenance.next_start(&shared.ports.policy);
    let first = renewal.into_iter().chain(next_catch_up(cluster, shared)).min()?;
    Some(cluster.windows.next_open(first.max(now))).filter(|open| *open != Timestamp::NEVER)
}

pub(super) fn is_renewal_due(cluster: &Cluster, shared: &Shared) -> bool {
    cluster.maintenance.next_start(&shared.ports.policy).is_some_and(|start| start <= shared.now())
}

fn next_catch_up(cluster: &Cluster, shared: &Shared) -> Option<Timestamp> {
    let not_before = cluster.maintenance.next_catch_up()?;
    let behind = cluster.maintenance.nodes_behind();
    let mut nodes = shared.registry.nodes(cluster.lease);
    nodes.retain(|node| node.joined && behind.contains(&node.name));
    let is_back = |node: &Arc<Node>| {
        let seen = node.observation.as_ref().filter(|seen| seen.at > not_before);
        seen.is_some_and(|seen| seen.report.notes.contains(&Note::CaExtensionAllowed))
            && node.is_inspection_available(&shared.ports.policy, shared.now())
    };
    // With none of them left, an empty catch-up closes the matter, and a failed one's alert too.
    Some(if nodes.is_empty() || nodes.iter().any(is_back) {
        not_before
    } else {
        shared.now() + LOOK_AGAIN
    })
}
