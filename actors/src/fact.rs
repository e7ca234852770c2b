//! What the controller learns besides what the outbox holds.

use std::collections::BTreeMap;

use notafter_model::{
    fleet::{
        Discovery, Lease,
        csr::listing::Approval,
        discovery::NodeView,
        kubeconfig::{Rejected, Source},
        labels::Labels,
        names::{ClusterName, SecretRef},
    },
    ledger::{Event, csrs::ApprovalEnd},
    operations::{Obstacle, Progress},
};

/// One with a lease is stored only for the cluster's owner, and any other only for the leader.
/// Each is safe to store twice, but for `Event`.
#[derive(Debug)]
pub enum Fact {
    /// Only a `complete` view, which has every cluster with a Secret, removes any.
    ClustersFound {
        clusters: BTreeMap<ClusterName, SecretRef>,
        complete: bool,
        /// What to copy to each cluster. `None` while that is not known, which changes none.
        labels: Option<BTreeMap<ClusterName, Labels>>,
        failure: Option<String>,
    },
    NodesFound {
        lease: Lease,
        view: NodeView,
        max_nodes: usize,
    },
    NodeDiscoveryWent {
        lease: Lease,
        discovery: Discovery,
    },
    Event {
        lease: Lease,
        event: Event,
    },
    /// `None` if it is fine, or gone. The event is recorded only if the rejection is news.
    KubeconfigJudged {
        lease: Lease,
        source: Source,
        rejection: Option<(Rejected, Event)>,
    },
    /// The CSR may be approved only if this changes something.
    CsrApprovalBegun {
        lease: Lease,
        approval: Approval,
    },
    CsrApprovalEnded {
        lease: Lease,
        uid: String,
        end: ApprovalEnd,
    },
    /// Accepts a scheduled operation if it is still due and there is room. With a refusal, it fails at once.
    RenewalDue {
        lease: Lease,
        refusal: Option<Obstacle>,
    },
    /// Accepts a CA extension for the nodes that the last one missed, if it may start now.
    CatchUpDue {
        lease: Lease,
    },
    OperationAdvanced {
        lease: Lease,
        id: String,
        progress: Progress,
    },
    /// The state of each object by its UID, or `None` if it is gone. Kinds that are not `watched` are forgotten.
    ObjectsSeen {
        kind: String,
        watched: Vec<String>,
        objects: Vec<(String, Option<serde_json::Value>)>,
    },
}
