//! A cluster's nodes, as its operations see them.

use super::Node;
use crate::{
    credentials::Role,
    operations::{Member, kubelet_rescue},
    time::Timestamp,
};

impl Member {
    /// In name order. A node that runs only etcd has its certificates from elsewhere.
    pub fn all<'a>(nodes: impl IntoIterator<Item = &'a Node>, now: Timestamp) -> Vec<Self> {
        let takes_part = |node: &&Node| node.joined && node.role != Role::Etcd;
        let mut members: Vec<_> =
            nodes.into_iter().filter(takes_part).map(|node| Self::of(node, now)).collect();
        members.sort_by(|left, right| left.peer.0.cmp(&right.peer.0));
        members
    }

    fn of(node: &Node, now: Timestamp) -> Self {
        let report = node.observation.as_ref().map(|observation| &observation.report);
        Self {
            peer: (node.name.clone(), node.address.clone()),
            is_control_plane: node.role == Role::ControlPlane,
            was_silent: node.attempt.as_ref().is_some_and(|attempt| attempt.failure.is_some()),
            kubelet_had_expired: report.is_some_and(|last| kubelet_rescue::is_needed(last, now)),
        }
    }
}
