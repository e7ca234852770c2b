//! Whether a control plane can spare one node's components for a moment, by what its agents and
//! its own API say.

use std::collections::BTreeMap;

use super::Component;
use crate::names::NodeName;

/// What a node's agent finds by asking its components. One with no manifest is left out.
#[derive(Debug, Clone, Default)]
pub struct ControlPlaneHealth {
    /// Each component that does not answer its probe, and why.
    pub failing: Vec<(Component, String)>,
    pub etcd: Option<EtcdMembers>,
    /// Those that should have a mirror pod. A 0.1.0 agent does not say.
    pub static_pods: Vec<Component>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EtcdMembers {
    pub voters: u32,
    pub healthy_voters: u32,
    pub learners: u32,
}

/// The control plane as its own API lists it.
#[derive(Debug, Clone, Default)]
pub struct Listing {
    /// Whether each Node is Ready, of those that have the role and those that were asked about.
    pub ready: BTreeMap<String, bool>,
    /// The mirror pods that were asked about and are known to be absent.
    pub absent_pods: Vec<String>,
}

impl ControlPlaneHealth {
    pub fn gate(&self) -> Result<(), String> {
        self.components_answer()?;
        self.etcd.map_or(Ok(()), EtcdMembers::can_spare_one)
    }

    pub fn components_answer(&self) -> Result<(), String> {
        match self.failing.first() {
            Some((component, why)) => Err(format!("{component} is not healthy: {why}")),
            None => Ok(()),
        }
    }

    /// Their names in `kube-system`.
    pub fn mirror_pods(&self, node: &NodeName) -> impl Iterator<Item = String> {
        self.static_pods.iter().map(move |component| format!("{component}-{node}"))
    }
}

impl EtcdMembers {
    pub fn can_spare_one(self) -> Result<(), String> {
        let Self { voters, healthy_voters, learners } = self;
        let quorum = voters / 2 + 1;
        if learners > 0 {
            Err("etcd has a learner".into())
        } else if healthy_voters < quorum {
            Err(format!("etcd has no quorum: {healthy_voters} of {voters} members are healthy"))
        } else if healthy_voters == quorum && voters > 1 {
            Err(format!("etcd can't lose a member: {healthy_voters} of {voters} are healthy"))
        } else {
            Ok(())
        }
    }
}

impl Listing {
    /// Gives every way in which the API and the agents disagree.
    pub fn gate(&self, probed: &[(NodeName, ControlPlaneHealth)]) -> Result<(), String> {
        let mut faults = Vec::new();
        for (node, _) in probed.iter().filter(|(node, _)| !self.ready.contains_key(node.as_str())) {
            faults.push(format!("the cluster has no Node {node}"));
        }
        for (node, _) in self.ready.iter().filter(|(_, is_ready)| !**is_ready) {
            faults.push(format!("the Node {node} is not Ready"));
        }
        // Counted, since a member's name need not be its Node's.
        let nodes = self.ready.len();
        let mut members = probed.iter().filter_map(|(_, health)| health.etcd);
        if let Some(etcd) = members.find(|etcd| etcd.voters as usize != nodes) {
            let voters = etcd.voters;
            faults.push(format!("etcd's members number {voters}, the control-plane Nodes {nodes}"));
        }
        for pod in &self.absent_pods {
            faults.push(format!("the mirror pod {pod} is absent"));
        }
        if faults.is_empty() { Ok(()) } else { Err(faults.join("; ")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `a` is the one registered node. An etcd of no voters stands for an external one.
    fn gate(nodes: &[(&str, bool)], voters: u32) -> Result<(), String> {
        let etcd = EtcdMembers { voters, healthy_voters: voters, learners: 0 };
        let health =
            ControlPlaneHealth { etcd: (voters > 0).then_some(etcd), ..Default::default() };
        let ready = nodes.iter().map(|(name, is_ready)| (name.to_string(), *is_ready)).collect();
        Listing { ready, absent_pods: Vec::new() }.gate(&[("a".parse().unwrap(), health)])
    }

    #[test]
    fn every_node_must_be_ready_and_have_one_member_of_a_stacked_etcd() {
        let three = [("a", true), ("b", true), ("c", true)];
        assert_eq!(
            [gate(&three, 3), gate(&three, 0), gate(&three[..1], 1)],
            [Ok(()), Ok(()), Ok(())]
        );
        for (outcome, why) in [
            (gate(&three, 4), "etcd's members number 4, the control-plane Nodes 3"),
            (gate(&three, 1), "etcd's members number 1, the control-plane Nodes 3"),
            (gate(&three[1..], 0), "the cluster has no Node a"),
            (gate(&[("a", true), ("b", false)], 0), "the Node b is not Ready"),
        ] {
            assert_eq!(outcome, Err(why.to_owned()));
        }
    }
}
