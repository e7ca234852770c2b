//! Why a CSR is left pending, and what to do about it.

use crate::fleet::csr::review::{Left, Reason, Right};

pub(super) fn forbidden(rights: &[Right]) -> String {
    let rights: Vec<_> = rights.iter().map(|right| right.as_str()).collect();
    format!("no CSR can be approved, since its kubeconfig may not: {}", rights.join(", "))
}

pub(super) fn left_pending(reason: Reason, left: &Left) -> String {
    let Left { count, example, .. } = left;
    let why = reason.explanation();
    match count {
        1 => format!("a kubelet-serving CSR is pending ({reason}): {why}; {example}"),
        _ => {
            format!("{count} kubelet-serving CSRs are pending ({reason}): {why}; such as {example}")
        }
    }
}

impl Reason {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::ApprovalOff => "approval is off",
            Self::Locked => "other work holds the cluster's lock",
            Self::Flood => "approval has stopped in a flood of requests",
            Self::NodeFlood => "its node has made too many requests in an hour",
            Self::Queued => "it waits for its turn",
            Self::RightMissing => "the kubeconfig lacks a right that approval needs",
            Self::Unreadable => "what the cluster holds could not be read",
            Self::ApprovalFailed => "its approval did not go through",
            Self::NotSigned => "it is approved, and has not been signed",
            Self::Abandoned => "its kubelet no longer waits for it",
            Self::NotFromANode => "it was not made by a node",
            Self::Malformed => "it is not a request that a kubelet would make",
            Self::BadSignature => "its own signature can't be verified",
            Self::WrongSubject => "its subject is not the node that made it",
            Self::WrongUsages => "its usages or extensions are not those of serving alone",
            Self::UnusualName => "it asks for something that is no plain host name or address",
            Self::ReservedName => "it asks for a name or an address that can be no node's",
            Self::NodeNotRegistered => "its node is not registered and joined, or was revoked",
            Self::NodeAbsent => "the cluster has no Node of its name",
            Self::NotTheNodes => "it asks for a name or an address that its Node does not have",
            Self::HeldByNode => "it asks for a name or an address that another node holds",
            Self::HeldByApiServer => "it asks for a name or an address of the API server",
            Self::HeldByService => "it asks for a name or an address of a Service",
        }
    }

    pub fn next_step(self, cluster: &str) -> String {
        const RUNBOOK: &str = "runbook: A CSR is left pending";
        match self {
            Self::ApprovalOff => format!(
                "check the cluster's own approver, or turn ours on: notafter cluster set {cluster} --csr approve"
            ),
            Self::Locked => format!(
                "approval goes on once the lock is free; see: notafter maintenance show {cluster}"
            ),
            Self::Flood => format!("find what makes the requests, and delete them; {RUNBOOK}"),
            Self::NodeFlood => format!("check why its kubelet keeps asking; {RUNBOOK}"),
            Self::Queued => format!("wait for the next minute, or: notafter inspect {cluster}"),
            Self::RightMissing => format!(
                "apply docs/examples/tenant-csr-approval.yaml in the cluster, then: notafter inspect {cluster}"
            ),
            Self::Unreadable | Self::ApprovalFailed => {
                format!("correct the cause, then: notafter inspect {cluster}")
            }
            Self::NotSigned => "check the signer, which is usually kube-controller-manager".into(),
            Self::Abandoned => "nothing; Kubernetes deletes it within a day".into(),
            Self::NodeNotRegistered => format!(
                "if the node is yours: notafter node add {cluster}/NODE --address HOST --role ROLE, or join or enrol it"
            ),
            Self::NodeAbsent => "check why its kubelet has not registered its Node".into(),
            Self::NotTheNodes
            | Self::HeldByNode
            | Self::HeldByApiServer
            | Self::HeldByService
            | Self::UnusualName
            | Self::ReservedName => {
                format!(
                    "check its Node's addresses, and approve it by hand only if they are right; {RUNBOOK}"
                )
            }
            Self::NotFromANode
            | Self::Malformed
            | Self::BadSignature
            | Self::WrongSubject
            | Self::WrongUsages => format!("find out who made it, and delete it; {RUNBOOK}"),
        }
    }
}
