//! Renewal: what a cycle needs to know of each control-plane node, and what it decides from that.
//!
//! [`driver`] carries a cycle out. The agent does the work on a node; `maintenance` holds the lock.

pub mod driver;

#[cfg(test)]
mod tests;

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{
    catalog::Note,
    closed_set,
    inspection::Report,
    maintenance::Request,
    names::{Address, ClusterName, NodeName},
    time::Timestamp,
};

closed_set! {
    /// In the order they are restarted.
    pub enum Component {
        Etcd = "etcd",
        Apiserver = "kube-apiserver",
        ControllerManager = "kube-controller-manager",
        Scheduler = "kube-scheduler",
    }
}

closed_set! {
    /// How a cycle ended, or why it was refused.
    pub enum Reason {
        Renewed = "renewed",
        Unchanged = "unchanged",
        NoControlPlane = "no_control_plane",
        TwoControlPlaneNodes = "two_control_plane_nodes",
        AgentUnreachable = "agent_unreachable",
        RenewalNotAllowed = "renewal_not_allowed",
        NoControlPlaneIdentity = "no_control_plane_identity",
        CaWithoutKey = "ca_without_key",
        NotKubeadm = "not_kubeadm",
        NodeNotReady = "node_not_ready",
        GateFailed = "gate_failed",
        /// The agent confirmed that it has stopped.
        OperationFailed = "operation_failed",
        /// The agent may still be at work, so the lock is kept.
        Unconfirmed = "unconfirmed",
    }
}

impl Reason {
    pub const fn is_success(self) -> bool {
        matches!(self, Self::Renewed | Self::Unchanged)
    }
}

/// Why a cycle can't start or go on.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{detail} ({reason})")]
pub struct Obstacle {
    pub reason: Reason,
    pub detail: String,
}

impl Obstacle {
    pub fn new(reason: Reason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into() }
    }

    fn on(self, node: &NodeName) -> Self {
        Self::new(self.reason, format!("{node}: {}", self.detail))
    }
}

closed_set! {
    /// One operation of an agent. A rescue takes the last three, each across all nodes in turn.
    pub enum Action {
        RenewAndRestart = "renew_and_restart",
        RenewOnly = "renew_only",
        /// Does not wait for health, which needs the other members back too.
        RestartEtcd = "restart_etcd",
        RestartRest = "restart_rest",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub node: NodeName,
    pub address: Address,
    pub action: Action,
}

/// A fresh look at a node that could be renewed.
#[derive(Debug, Clone, Default)]
pub struct Survey {
    pub report: Report,
    pub restart_owed: bool,
}

/// What a node's agent finds by asking its components. One with no manifest is left out.
#[derive(Debug, Clone, Default)]
pub struct Health {
    /// Each component that does not answer its probe, and why.
    pub failing: Vec<(Component, String)>,
    pub etcd: Option<EtcdMembers>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EtcdMembers {
    pub voters: u32,
    pub healthy_voters: u32,
    pub learners: u32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Operation {
    Running,
    Succeeded {
        skipped: Vec<Component>,
    },
    /// The agent has stopped, and will never resume this operation.
    Failed(String),
}

/// Every call ends within its own deadline.
#[async_trait]
pub trait Agents: Send + Sync {
    async fn survey(&self, cluster: &ClusterName, node: &Peer) -> Result<Survey, Obstacle>;

    async fn health(&self, cluster: &ClusterName, node: &Peer) -> Result<Health, Obstacle>;

    /// Starts the operation unless the agent knows its id, and reports how it stands.
    async fn operate(
        &self,
        cluster: &ClusterName,
        step: &Step,
        id: &str,
        expires_at: Timestamp,
    ) -> Result<Operation, String>;
}

/// A control-plane node and its agent's address.
pub type Peer = (NodeName, Address);

/// Looks at every control-plane node afresh and lists the steps of a cycle, or refuses it.
pub async fn plan(
    agents: &dyn Agents,
    cluster: &ClusterName,
    nodes: &[Peer],
    request: &Request,
    renew_before: Timestamp,
) -> Result<Vec<Step>, Obstacle> {
    if nodes.is_empty() {
        return Err(Obstacle::new(Reason::NoControlPlane, "it has no joined control-plane node"));
    }
    if nodes.len() == 2 {
        let detail = "it has exactly two control-plane nodes, so restarting either loses quorum";
        return Err(Obstacle::new(Reason::TwoControlPlaneNodes, detail));
    }
    let mut due = Vec::new();
    for node in nodes {
        let survey = agents.survey(cluster, node).await.map_err(|it| it.on(&node.0))?;
        if request.force || request.rescue || survey.is_due(renew_before) {
            due.push(node);
        }
    }
    let actions: &[Action] = match request.rescue {
        true => &[Action::RenewOnly, Action::RestartEtcd, Action::RestartRest],
        false => &[Action::RenewAndRestart],
    };
    let steps = actions.iter().flat_map(|&action| {
        due.iter().map(move |it| Step { node: it.0.clone(), address: it.1.clone(), action })
    });
    Ok(steps.collect())
}

/// The credentials that a renewal of this node replaces. An etcd that kubeadm does not run has
/// its certificates from elsewhere.
pub fn covered(report: &Report) -> impl Iterator<Item = (crate::catalog::Credential, i64)> {
    let foreign_etcd =
        report.notes.iter().any(|it| matches!(it, Note::ExternalEtcd | Note::HostEtcd));
    report
        .certificates()
        .filter(move |(it, _)| it.is_renewable() && !(foreign_etcd && it.is_for_etcd()))
        .map(|(credential, certificate)| (credential, certificate.not_after))
}

impl Survey {
    fn is_due(&self, renew_before: Timestamp) -> bool {
        self.restart_owed || covered(&self.report).any(|(_, at)| at <= renew_before.seconds())
    }
}

impl Health {
    /// Whether the control plane can spare one node's components for a moment.
    fn gate(&self) -> Result<(), String> {
        if let Some((component, why)) = self.failing.first() {
            return Err(format!("{component} is not healthy: {why}"));
        }
        self.etcd.map_or(Ok(()), EtcdMembers::can_spare_one)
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

/// How long an agent has for one step: four restarts, each of which a kubelet can take minutes over.
const STEP_TIME: Duration = Duration::from_secs(20 * 60);
