//! Why kubelet-serving CSRs are left pending.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{closed_set, text, time::Timestamp};

closed_set! {
    #[strum(serialize_all = "snake_case")]
    pub enum Reason {
        ApprovalOff,
        Locked,
        Flood,
        NodeFlood,
        Queued,
        RightMissing,
        Unreadable,
        ApprovalFailed,
        NotSigned,
        Abandoned,
        NotFromANode,
        Malformed,
        BadSignature,
        WrongSubject,
        WrongUsages,
        UnusualName,
        ReservedName,
        NodeNotRegistered,
        NodeAbsent,
        NotTheNodes,
        HeldByNode,
        HeldByApiServer,
        HeldByService,
    }
}

closed_set! {
    /// What approval needs in the tenant, besides listing the CSRs.
    pub enum Right {
        #[strum(serialize = "update certificatesigningrequests/approval")]
        UpdateApproval,
        #[strum(serialize = "approve signers kubernetes.io/kubelet-serving")]
        ApproveForSigner,
        #[strum(serialize = "list nodes")]
        ListNodes,
        #[strum(serialize = "list services")]
        ListServices,
        #[strum(serialize = "list servicecidrs")]
        ListServiceCidrs,
        #[strum(serialize = "get endpointslices default/kubernetes")]
        GetApiServerEndpoints,
    }
}

/// What keeps one request from being approved.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hold {
    pub reason: Reason,
    /// The name, the user or the error that it concerns, if any. One clean line.
    pub detail: String,
}

impl Reason {
    pub fn about(self, detail: impl ToString) -> Hold {
        Hold { reason: self, detail: text::clean(&detail.to_string()) }
    }
}

impl From<Reason> for Hold {
    fn from(reason: Reason) -> Self {
        Self { reason, detail: String::new() }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Review {
    pub left: BTreeMap<Reason, Left>,
    pub missing_rights: Vec<Right>,
}

/// The requests that are left pending for one reason.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Left {
    pub count: u64,
    /// The first one's name, with its hold's detail.
    pub example: String,
    /// Of those that someone may still be waiting for.
    pub oldest: Option<Timestamp>,
}

impl Review {
    pub fn leave(&mut self, name: &str, hold: &Hold, awaited_since: Option<Timestamp>) {
        let left = self.left.entry(hold.reason).or_insert_with(|| {
            let example = match hold.detail.as_str() {
                "" => text::quoted(name),
                detail => format!("{}: {detail}", text::quoted(name)),
            };
            Left { example, ..Left::default() }
        });
        left.count += 1;
        left.oldest = left.oldest.into_iter().chain(awaited_since).min();
    }

    /// Since when a request has waited longest, and why.
    pub fn longest_wait(&self) -> Option<(Timestamp, Reason)> {
        self.left.iter().filter_map(|(reason, left)| Some((left.oldest?, *reason))).min()
    }
}
