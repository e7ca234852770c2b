//! A problem as data. It holds no sentence, since `status` may have half a million in memory.

use std::sync::Arc;

use super::{Health, Remedy, Troubled};
use crate::{
    closed_set,
    credentials::{Conflict, Credential, Defect, Failure, Location, Role},
    fleet::{
        LeftOut,
        csr::review::{Left, Reason, Right},
        names::{ClusterName, NodeName},
        objects::ObjectKind,
        silence::Silence,
    },
    operations::OperationKind,
    time::Timestamp,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    pub subject: Arc<Subject>,
    pub severity: Severity,
    pub fault: Fault,
    pub remedy: Remedy,
    /// Where its credential is, if it has one and the agent said.
    pub location: Option<Location>,
    /// While it has one, it is shown and calls for no one.
    pub silence: Option<Arc<Silence>>,
}

/// With neither name, it is the controller, or the node that `check` runs on.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Subject {
    pub cluster: Option<ClusterName>,
    pub node: Option<NodeName>,
}

closed_set! {
    #[strum(serialize_all = "snake_case")]
    pub enum Severity {
        Critical,
        Warning,
        /// Worth knowing. It fails no command and has no alert.
        Note,
    }
}

/// What is wrong. Within one severity, the worst comes first. Dates are in Unix seconds.
#[derive(Debug, Clone, PartialEq, Eq, strum::EnumDiscriminants)]
#[strum_discriminants(name(ProblemKind), derive(PartialOrd, Ord, Hash))]
#[strum_discriminants(derive(strum::Display, strum::VariantArray))]
#[strum_discriminants(derive(serde::Serialize, serde::Deserialize))]
#[strum_discriminants(strum(serialize_all = "snake_case"))]
pub enum Fault {
    /// `confirmed` unless the date is only the last one known.
    Expiring {
        credential: Credential,
        not_after: i64,
        confirmed: bool,
    },
    /// `is_scheduled` if a scheduled renewal would have renewed it, but for the windows.
    ExpiresBeforeWindow {
        credential: Credential,
        not_after: i64,
        opens: Timestamp,
        is_scheduled: bool,
    },
    ClusterCertificateBroken(Box<Troubled>),
    ClusterCertificateExpiring(Box<Troubled>),
    KubeconfigRejected {
        message: Box<str>,
    },
    /// Or any other operation but a key rotation.
    RenewalFailed {
        kind: OperationKind,
        detail: Box<str>,
    },
    RotationFailed,
    LockRetained {
        holder: Box<str>,
    },
    DatabaseUnwritable {
        cause: Box<str>,
    },
    /// The node runs a control plane or etcd, and is registered as something less.
    WrongRole {
        actual: Role,
    },
    /// It can be read, and does not work with its key, its CA or the clock.
    Unusable {
        credential: Credential,
        conflict: Conflict,
    },
    MissingOrInvalid {
        credential: Credential,
        is_missing: bool,
        defect: Defect,
    },
    NotInspected(Box<Blindness>),
    RestartPending {
        credential: Credential,
    },
    IdentityExpiring {
        holder: Holder,
        not_after: i64,
    },
    RenewalStuck {
        since: Timestamp,
    },
    RotationStuck {
        since: Timestamp,
    },
    RenewalOverdue {
        since: Timestamp,
    },
    CsrFailed {
        failed: u64,
        denied: u64,
    },
    CsrStale {
        since: Timestamp,
    },
    CsrUnobserved(Box<Blindness>),
    CsrApprovalForbidden(Box<[Right]>),
    CsrLeftPending {
        reason: Reason,
        left: Box<Left>,
    },
    /// More of them need attention than are kept.
    ClusterCertificatesOmitted {
        kind: ObjectKind,
        count: u64,
    },
    KubeconfigMalformed {
        message: Box<str>,
    },
    ClusterCertificatesUnobserved(Box<Blindness>),
    ClusterCertificatesForbidden(Box<[ObjectKind]>),
    ClusterDiscoveryFailed {
        cause: Box<str>,
    },
    DiscoveryFailed {
        cause: Box<str>,
    },
    NodesLeftOut {
        reason: LeftOut,
        count: u64,
    },
    NoNodes,
    /// The last CA extension did not reach the node.
    CaBehind,
    /// The first date that would be a problem if the node were joined.
    Hidden {
        credential: Credential,
        not_after: i64,
    },
}

/// Why we don't know how something stands.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Blindness {
    NeverSeen,
    /// Its address or role has changed since, or the database has lost what came after.
    Outdated,
    LastSeen(Timestamp),
    AttemptFailed(Failure),
    ReadFailed(String),
    Undecodable,
}

/// Whose identity it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Holder {
    Agent,
    Controller,
    Authority,
}

impl Problem {
    pub fn kind(&self) -> ProblemKind {
        (&self.fault).into()
    }

    pub fn needs_attention(&self) -> bool {
        !self.is_note() && self.silence.is_none()
    }

    pub fn is_note(&self) -> bool {
        self.severity == Severity::Note
    }

    pub fn credential(&self) -> Option<Credential> {
        match self.fault {
            Fault::Expiring { credential, .. }
            | Fault::ExpiresBeforeWindow { credential, .. }
            | Fault::Unusable { credential, .. }
            | Fault::MissingOrInvalid { credential, .. }
            | Fault::RestartPending { credential }
            | Fault::Hidden { credential, .. } => Some(credential),
            _ => None,
        }
    }

    /// The file that it is about, or the address of a certificate that has none.
    pub fn path(&self) -> Option<String> {
        self.location.as_ref()?.path(self.credential()?)
    }

    /// The object inside the cluster that it is about.
    pub fn object(&self) -> Option<&Troubled> {
        match &self.fault {
            Fault::ClusterCertificateBroken(troubled)
            | Fault::ClusterCertificateExpiring(troubled) => Some(troubled),
            _ => None,
        }
    }

    /// When the certificate that it is about expires.
    pub fn deadline(&self) -> Option<i64> {
        match self.fault {
            Fault::Expiring { not_after, .. }
            | Fault::ExpiresBeforeWindow { not_after, .. }
            | Fault::IdentityExpiring { not_after, .. }
            | Fault::Hidden { not_after, .. } => Some(not_after),
            _ => self.object()?.object.not_after(),
        }
    }

    /// What it makes of its subject.
    pub fn health(&self) -> Health {
        use ProblemKind::*;
        match (self.severity, self.kind()) {
            (Severity::Critical, _) => Health::Critical,
            // An identity is ours, and says nothing of the node's own certificates.
            (Severity::Note, _) | (_, IdentityExpiring) => Health::Ok,
            (_, NotInspected | CsrUnobserved | NodesLeftOut | NoNodes) => Health::Unknown,
            (_, ClusterDiscoveryFailed | DiscoveryFailed) => Health::Unknown,
            (_, ClusterCertificatesUnobserved | KubeconfigMalformed) => Health::Unknown,
            (_, ClusterCertificateExpiring | ClusterCertificatesOmitted) => Health::Expiring,
            (_, Expiring | ExpiresBeforeWindow) => Health::Expiring,
            _ => Health::Incomplete,
        }
    }
}

pub fn sort_worst_first(problems: &mut [Problem]) {
    let urgency = |problem: &Problem| {
        (!problem.needs_attention(), problem.severity, problem.kind(), problem.deadline())
    };
    // In place, where a stable sort would take half as much memory again.
    problems.sort_unstable_by(|left, right| {
        urgency(left)
            .cmp(&urgency(right))
            .then_with(|| left.subject.cmp(&right.subject))
            .then_with(|| left.credential().cmp(&right.credential()))
    });
}
