//! The nodes to try early when one of their cluster stops answering.
//!
//! Nodes are polled an interval apart, so a cluster that is cut off would alert node by node for an
//! hour. Each loss has a few others tried, and so do their losses: one dead node costs those few
//! calls, and a dead cluster shows whole within minutes.

use std::time::Duration;

use notafter_model::{
    fleet::{Lease, NodeId},
    time::{MINUTE, Timestamp},
};

use crate::shared::Shared;

const FOR_EACH_LOSS: usize = 4;
/// No node is tried early twice in this time, however many others come and go.
const ROUND: Duration = MINUTE.saturating_mul(5);

#[derive(Default)]
pub struct Witnesses {
    untried: Vec<NodeId>,
    listed_at: Option<Timestamp>,
}

impl Witnesses {
    pub fn after_loss_of(&mut self, lost: NodeId, shared: &Shared, lease: Lease) -> Vec<NodeId> {
        let now = shared.now();
        if self.listed_at.is_none_or(|listed_at| now > listed_at + ROUND) {
            let policy = &shared.ports.policy;
            let mut nodes = shared.registry.nodes(lease);
            nodes.retain(|node| node.id != lost && node.is_inspection_available(policy, now));
            self.untried = nodes.iter().map(|node| node.id).collect();
            self.listed_at = Some(now);
        }
        self.untried.split_off(self.untried.len().saturating_sub(FOR_EACH_LOSS))
    }
}
