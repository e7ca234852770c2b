//! Clusters and nodes as they are stored.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    backoff::Schedule,
    catalog::Role,
    closed_set, csr,
    inspection::{Failure, Report},
    maintenance::Maintenance,
    names::{Address, ClusterName, NodeName, SecretRef},
    time::Timestamp,
};

/// Ids are never reused, so a late write for a removed entry can't land on its namesake.
pub type ClusterId = i64;
pub type NodeId = i64;

/// Counts changes to the fleet. An entry's revision is the fleet's when it last changed.
pub type Revision = i64;

/// One replica's right to write a cluster. The epoch rises with each change of owner.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lease {
    pub cluster: ClusterId,
    pub epoch: i64,
}

/// The settings that decisions depend on.
#[derive(Debug, Clone, Copy)]
pub struct Policy {
    pub monitoring: bool,
    pub inspection_interval: Duration,
    pub observation_max_age: Duration,
    pub warning_days: u32,
    pub scheduled_renewal: bool,
    pub renewal_interval: Duration,
    pub renewal_threshold: Duration,
}

/// A stored time further ahead than this is from a wrong clock, and says nothing of how old it is.
pub const MAX_CLOCK_SKEW: Duration = Duration::from_secs(5 * 60);

impl Policy {
    pub fn is_fresh(&self, at: Timestamp, now: Timestamp) -> bool {
        (now - self.observation_max_age..=now + MAX_CLOCK_SKEW).contains(&at)
    }
}

closed_set! {
    pub enum RenewalMode {
        Manual = "manual",
        Automatic = "automatic",
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cluster {
    pub lease: Lease,
    pub name: ClusterName,
    pub revision: Revision,
    pub kubeconfig_secret: Option<SecretRef>,
    pub discovered: bool,
    pub csr_enabled: bool,
    /// The CSRs are due at once while this is ahead of `csr.served`.
    pub csr_requested: Revision,
    pub csr: csr::State,
    pub discovery: Discovery,
    pub maintenance: Maintenance,
    /// W3C trace context of the change that last asked for a CSR read.
    pub traceparent: Option<Box<str>>,
}

closed_set! {
    /// Why node discovery did not register one of a tenant's Nodes.
    pub enum LeftOut {
        MaxNodes = "max_nodes",
        AddressNotAllowed = "address_not_allowed",
        NoAddress = "no_address",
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
    /// An inspection is due at once while this is ahead of the last attempt's `served`.
    pub revision: Revision,
    /// When it was joined or its address or role changed. Earlier attempts saw something else.
    pub target_revision: Revision,
    /// W3C trace context of the change that the next attempt serves.
    pub traceparent: Option<Box<str>>,
    pub attempt: Option<Attempt>,
    pub observation: Option<Observation>,
    pub agent_identity_expiry: Option<Timestamp>,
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
    /// The latest attempt was at its present address and role, succeeded, and is fresh. The SQL
    /// function `is_seen` says the same.
    pub fn is_inspection_available(&self, policy: &Policy, now: Timestamp) -> bool {
        self.attempt.as_ref().is_some_and(|it| {
            it.served >= self.target_revision && it.failure.is_none() && policy.is_fresh(it.at, now)
        })
    }

    /// `None` while nothing will poll it.
    pub fn next_attempt(&self, policy: &Policy, now: Timestamp) -> Option<Timestamp> {
        let due = || next_attempt(self.attempt.as_ref(), self.revision, policy, now);
        (self.joined && policy.monitoring).then(due)
    }
}

/// A stored due time is capped, since the interval may have shrunk.
pub(crate) fn next_attempt(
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
