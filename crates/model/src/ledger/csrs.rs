//! The events of a CSR's approval. The API server shares no transaction with us, so one comes
//! before it is asked and one after.

use serde_json::json;

use super::{Event, EventKind, EventOutcome, EventReason};
use crate::fleet::{csr::listing::Approval, names::ClusterName};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ApprovalEnd {
    Approved,
    NotApproved,
    /// The answer was lost, and the request is gone.
    Unconfirmed,
}

/// With no `end`, it is the first of the two.
pub fn event(cluster: &ClusterName, approval: &Approval, end: Option<ApprovalEnd>) -> Event {
    let (outcome, reason) = match end {
        None => (EventOutcome::Started, EventReason::KubeletServing),
        Some(ApprovalEnd::Approved) => (EventOutcome::Succeeded, EventReason::KubeletServing),
        Some(ApprovalEnd::NotApproved) => (EventOutcome::Failed, EventReason::NotApproved),
        Some(ApprovalEnd::Unconfirmed) => (EventOutcome::Failed, EventReason::Unconfirmed),
    };
    let Approval { csr, uid, node, names, key_sha256 } = approval;
    let details = json!({"csr": csr, "uid": uid, "names": names, "keySha256": key_sha256});
    Event::new(cluster, EventKind::CsrApproval, reason, details).on(node).with(outcome)
}
