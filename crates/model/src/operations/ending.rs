//! How an operation ends.

use crate::{closed_set, names::NodeName, time::Timestamp};

closed_set! {
    /// How an operation ended, or why it was refused.
    #[strum(serialize_all = "snake_case")]
    pub enum EndReason {
        Renewed,
        Unchanged,
        NoControlPlane,
        TwoControlPlaneNodes,
        AgentUnreachable,
        RenewalNotAllowed,
        NoControlPlaneIdentity,
        CaWithoutKey,
        NotKubeadm,
        NodeNotReady,
        GateFailed,
        /// The agent confirmed that it has stopped.
        OperationFailed,
        /// The agent may still be at work, so the lock is kept.
        Unconfirmed,
    }
}

impl EndReason {
    pub const fn is_success(self) -> bool {
        matches!(self, Self::Renewed | Self::Unchanged)
    }
}

/// Why an operation can't start or go on.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{detail} ({reason})")]
pub struct Obstacle {
    pub reason: EndReason,
    pub detail: String,
}

impl Obstacle {
    pub fn new(reason: EndReason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into() }
    }

    pub fn on(self, node: &NodeName) -> Self {
        Self::new(self.reason, format!("{node}: {}", self.detail))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct End {
    pub at: Timestamp,
    pub reason: EndReason,
    pub detail: String,
}
