//! Clusters and nodes as they are stored.

pub mod churn;
pub mod csr;
pub mod discovery;
pub mod kubeconfig;
pub mod labels;
mod members;
pub mod objects;
pub mod silence;
pub mod spec;
pub mod windows;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    closed_set,
    credentials::{Failure, FailureKind, Report, Role},
    enrolment::Standing,
    names::{Address, ClusterName, Namespace, NodeName, SecretRef},
    operations::Maintenance,
    schedule::Schedule,
    time::Timestamp,
};
pub use crate::{
    names::{self, ClusterId, NodeId},
    policy::{MAX_CLOCK_SKEW, Policy, RenewalMode},
};

/// Counts changes to the fleet. An entry's revision is the fleet's when it last changed.
pub type Revision = i64;

/// One replica's right to write a cluster. The epoch rises with each change of owner.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lease {
    pub cluster: ClusterId,
    pub epoch: i64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cluster {
    pub lease: Lease,
    pub name: ClusterName,
    pub revision: Revision,
    pub kubeconfig_secret: Option<SecretRef>,
    pub discovered: bool,
    /// Those that an operator set.
    pub labels: labels::Labels,
    /// From its object in Cluster API.
    pub copied_labels: labels::Labels,
    pub silences: silence::Silences,
    pub csr_enabled: bool,
    /// Only ever with `csr_enabled`.
    pub csr_approval: bool,
    /// The ledger has it as started, and lacks its outcome.
    pub open_csr_approval: Option<Arc<csr::listing::Approval>>,
    /// The CSRs and the objects are each due at once while this is ahead of their `served`.
    pub csr_requested: Revision,
    pub csr: csr::State,
    pub objects_enabled: bool,
    /// The namespaces whose TLS Secrets are watched, in order.
    pub tls_secrets: Vec<Namespace>,
    pub objects: Arc<objects::State>,
    pub rejections: kubeconfig::Rejections,
    pub discovery: Discovery,
    pub maintenance: Maintenance,
    pub windows: windows::Windows,
    pub windows_changed_at: Option<Timestamp>,
    /// W3C trace context of the change that last asked for a CSR read.
    pub traceparent: Option<Box<str>>,
}

impl Cluster {
    /// What selectors, series and alerts go by.
    pub fn all_labels(&self) -> labels::Labels {
        self.labels.or(&self.copied_labels)
    }

    /// `None` while the certificates inside it are not watched.
    pub fn watched_objects(&self) -> Option<&objects::State> {
        self.objects_enabled.then_some(&self.objects)
    }

    /// Nothing that an operator has turned on would miss one.
    pub fn needs_no_kubeconfig(&self) -> bool {
        !self.csr_enabled && self.tls_secrets.is_empty()
    }
}

closed_set! {
    /// Why node discovery did not register one of a tenant's Nodes.
    #[strum(serialize_all = "snake_case")]
    pub enum LeftOut {
        MaxNodes,
        AddressNotAllowed,
        NoAddress,
    }
}

/// How node discovery last went.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Discovery {
    pub left_out: std::collections::BTreeMap<LeftOut, u64>,
    pub error: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Node {
    pub id: NodeId,
    pub name: NodeName,
    pub address: Address,
    pub role: Role,
    pub joined: bool,
    pub discovered: bool,
    pub standing: Standing,
    /// An inspection is due at once while this is ahead of the last attempt's `served`.
    pub revision: Revision,
    /// The revision at which someone last asked for this node by name.
    pub asked_revision: Revision,
    /// When it was joined or its address or role changed. Earlier attempts saw something else.
    pub target_revision: Revision,
    /// W3C trace context of the change that the next attempt serves.
    pub traceparent: Option<Box<str>>,
    pub attempt: Option<Attempt>,
    pub observation: Option<Observation>,
    /// Of an enrolled node, only if its renewal was overdue at the last successful inspection.
    pub agent_identity_expiry: Option<Timestamp>,
    /// With any, it has no `attempt`, since we can't tell what that found.
    pub undecodable: Option<Undecodable>,
}

/// The part of a node's row that is damaged, or in a newer release's words.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Undecodable {
    /// A new inspection replaces it.
    Report,
    /// Its name, address or role, without which it can't be inspected.
    Registration,
}

/// The latest attempt to inspect a node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attempt {
    pub at: Timestamp,
    pub failure: Option<Failure>,
    /// The node's revision when the attempt began.
    pub served: Revision,
    pub schedule: Schedule,
}

/// The last successful inspection.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Observation {
    pub at: Timestamp,
    pub report: Report,
}

impl Node {
    /// The latest attempt was at its present address and role, succeeded, and is fresh.
    pub fn is_inspection_available(&self, policy: &Policy, now: Timestamp) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| {
            attempt.served >= self.target_revision
                && attempt.failure.is_none()
                && policy.is_fresh(attempt.at, now)
        })
    }

    /// When its agent's identity expires, whether or not that is a concern.
    pub fn identity_expiry(&self) -> Option<Timestamp> {
        match self.standing {
            Standing::Enrolled { until, .. } => self.agent_identity_expiry.or(Some(until)),
            Standing::HandIssued | Standing::Revoked { .. } => self.agent_identity_expiry,
        }
    }

    /// Its latest attempt found none of its cluster's relays connected.
    pub fn lacks_a_relay(&self) -> bool {
        let failure = self.attempt.as_ref().and_then(|attempt| attempt.failure.as_ref());
        failure.is_some_and(|failure| failure.kind == FailureKind::NoRelay)
    }

    pub fn is_polled(&self, policy: &Policy) -> bool {
        self.joined && policy.monitoring && self.undecodable != Some(Undecodable::Registration)
    }

    /// By the last successful inspection, in Unix seconds.
    pub fn first_expiry(&self) -> Option<i64> {
        let (_, certificate) = self.observation.as_ref()?.report.first_to_expire()?;
        Some(certificate.not_after)
    }

    /// `None` while nothing will poll it.
    pub fn next_attempt(&self, policy: &Policy, now: Timestamp) -> Option<Timestamp> {
        let due = || next_attempt(self.attempt.as_ref(), self.revision, policy, now);
        self.is_polled(policy).then(due)
    }
}

/// A stored due time is capped, since the interval may have shrunk.
pub fn next_attempt(
    last: Option<&Attempt>,
    wanted: Revision,
    policy: &Policy,
    now: Timestamp,
) -> Timestamp {
    match last {
        Some(last) if last.served >= wanted && last.at <= now + MAX_CLOCK_SKEW => {
            last.schedule.due.min(last.at + policy.inspection_interval)
        }
        _ => now,
    }
}
