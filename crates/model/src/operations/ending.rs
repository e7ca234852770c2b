//! How an operation ends.

use crate::{closed_set, names::NodeName, time::Timestamp};

closed_set! {
    /// How an operation ended, or why it was refused.
    #[strum(serialize_all = "snake_case")]
    pub enum EndReason {
        Renewed,
        Extended,
        Rescued,
        Rotated,
        Unchanged,
        /// The rest of a scheduled operation waits for the next window.
        WindowClosed,
        NoControlPlane,
        TwoControlPlaneNodes,
        AgentUnreachable,
        RenewalNotAllowed,
        /// The agent lacks the flag for another kind of operation than renewal.
        NotAllowed,
        NoControlPlaneIdentity,
        CaWithoutKey,
        IntermediateCa,
        NotEncrypted,
        KmsProvider,
        ServersDisagree,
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
        use EndReason::*;
        matches!(self, Renewed | Extended | Rescued | Rotated | Unchanged | WindowClosed)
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

    pub(super) fn two_control_plane_nodes() -> Self {
        let why = "it has exactly two control-plane nodes, so restarting either loses etcd's \
                   quorum; --rescue renews them, with a short outage";
        Self::new(EndReason::TwoControlPlaneNodes, why)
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
