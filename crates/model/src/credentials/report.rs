//! What one look at a node yields.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use super::compatibility::StoredReport;
use crate::{
    closed_set,
    credentials::{Conflict, Credential, Defect, Layout, NodeMetadata, Note, Role, ShortLife},
    deserialize_from_str, text,
    time::Timestamp,
};

/// The SHA-256 of a certificate's DER.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fingerprint(pub [u8; 32]);

#[derive(Debug, thiserror::Error)]
#[error("a fingerprint is 64 hex digits")]
pub struct MalformedFingerprint;

impl FromStr for Fingerprint {
    type Err = MalformedFingerprint;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text, &mut bytes).map_err(|_| MalformedFingerprint)?;
        Ok(Self(bytes))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Fingerprint {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

deserialize_from_str!(Fingerprint);

/// All that is kept of a certificate, unless its agent reports metadata.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Certificate {
    /// Unix seconds. Not a calendar type, since X.509's "never" is past the end of most.
    pub not_after: i64,
    pub sha256: Fingerprint,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CredentialState {
    Available(Certificate),
    Missing(Defect),
    Invalid(Defect),
}

impl CredentialState {
    pub const fn as_str(&self) -> &'static str {
        match self {
            Self::Available(_) => "available",
            Self::Missing(_) => "missing",
            Self::Invalid(_) => "invalid",
        }
    }

    pub const fn certificate(&self) -> Option<&Certificate> {
        match self {
            Self::Available(certificate) => Some(certificate),
            Self::Missing(_) | Self::Invalid(_) => None,
        }
    }

    pub const fn reason(&self) -> Option<Defect> {
        match self {
            Self::Available(_) => None,
            Self::Missing(reason) | Self::Invalid(reason) => Some(*reason),
        }
    }
}

/// The state of one label on one node. Where several files share the label, it is the worst's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub credential: Credential,
    pub required: bool,
    pub state: CredentialState,
    /// A process still runs on the certificate that this one replaced.
    pub restart_pending: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conflict: Option<Conflict>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub short_life: Option<ShortLife>,
    /// The kubelet would rotate it, and is not set up to.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rotation_off: bool,
}

impl Finding {
    /// There, but of no use. That is a problem even in an optional file.
    pub fn is_damaged(&self) -> bool {
        matches!(self.state, CredentialState::Invalid(defect) if defect != Defect::UnsupportedReference)
    }

    pub const fn new(credential: Credential, required: bool, state: CredentialState) -> Self {
        Self {
            credential,
            required,
            state,
            restart_pending: false,
            conflict: None,
            short_life: None,
            rotation_off: false,
        }
    }

    /// Required, but missing or invalid.
    pub const fn is_lacking(&self) -> bool {
        self.required && self.state.certificate().is_none()
    }

    /// Lacking, damaged though optional, or in conflict with another file.
    pub fn is_broken(&self) -> bool {
        self.is_lacking() || self.is_damaged() || self.conflict.is_some()
    }

    pub fn rotates(&self) -> bool {
        self.credential.is_self_rotating() && !self.rotation_off
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredReport", into = "StoredReport")]
pub struct Report {
    /// `None` where the agent found no layout it knows, or named one that we don't.
    pub layout: Option<Layout>,
    pub notes: Vec<Note>,
    /// In catalog order, each credential at most once.
    pub findings: Vec<Finding>,
    /// Only those that are not the catalog's default, since every node's report stays in memory.
    pub paths: Box<[(Credential, Box<str>)]>,
    /// What the node is, if it was inspected as something less.
    pub actual_role: Option<Role>,
    /// False for a 0.1.0 agent, which reads only dates, and only at default paths.
    pub cross_checked: bool,
    pub metadata: NodeMetadata,
}

/// Where a credential is, in little room: a problem holds one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Location {
    DefaultOf(Layout),
    Moved(Arc<String>),
}

impl Location {
    pub fn path(&self, credential: Credential) -> Option<String> {
        match self {
            Self::DefaultOf(layout) => credential.default_path(*layout),
            Self::Moved(path) => Some(path.to_string()),
        }
    }
}

impl Report {
    /// What to say of a report that is not `cross_checked`.
    pub const DATES_ONLY: &str = "its agent is 0.1.0, which reads only dates, at default paths; \
        upgrade it to check moved files, copies of the CA, keys, issuers, its role and what is served";

    /// If not, it is worth looking again soon.
    pub fn is_complete(&self) -> bool {
        !self.findings.iter().any(Finding::is_broken) && self.finding(Credential::SERVED).is_none()
    }

    /// `None` from a 0.1.0 agent, which does not say.
    pub fn location(&self, credential: Credential) -> Option<Location> {
        match self.moved_path(credential) {
            Some(path) => Some(Location::Moved(Arc::new(path.to_owned()))),
            None => self.layout.filter(|_| self.cross_checked).map(Location::DefaultOf),
        }
    }

    /// The file or address that a finding is about.
    pub fn path(&self, credential: Credential) -> Option<String> {
        self.location(credential)?.path(credential)
    }

    pub fn moved_path(&self, credential: Credential) -> Option<&str> {
        let (_, path) = self.paths.iter().find(|(owner, _)| *owner == credential)?;
        Some(path)
    }

    /// Whether only a handshake showed it, so that its path is an address.
    pub fn is_in_memory(&self, credential: Credential) -> bool {
        self.moved_path(credential).is_some_and(|path| !path.starts_with('/'))
    }

    /// An etcd that kubeadm does not run has its certificates from elsewhere.
    pub fn has_foreign_etcd(&self) -> bool {
        self.layout == Some(Layout::Etcd)
            || self.notes.iter().any(|note| matches!(note, Note::ExternalEtcd | Note::HostEtcd))
    }

    pub fn finding(&self, credential: Credential) -> Option<&Finding> {
        self.findings.iter().find(|finding| finding.credential == credential)
    }

    pub fn certificates(&self) -> impl Iterator<Item = (Credential, &Certificate)> {
        self.findings
            .iter()
            .filter_map(|finding| Some((finding.credential, finding.state.certificate()?)))
    }

    pub fn first_to_expire(&self) -> Option<(Credential, &Certificate)> {
        self.certificates().min_by_key(|(_, certificate)| certificate.not_after)
    }
}

closed_set! {
    #[strum(serialize_all = "snake_case")]
    pub enum FailureKind {
        Unreachable,
        Timeout,
        /// The TLS handshake failed, or either side refused the other's identity.
        Identity,
        /// The agent at this address answers for another node.
        WrongNode,
        Unimplemented,
        BadReply,
        AgentError,
        /// Its agent dials out, and has no link to any replica.
        NotLinked,
        /// Its cluster is behind relays, and none of them has.
        NoRelay,
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    pub kind: FailureKind,
    detail: Box<str>,
}

impl Failure {
    /// `detail` may come from an agent, so it is bounded and cleaned here.
    pub fn new(kind: FailureKind, detail: &str) -> Self {
        Self { kind, detail: text::clean(detail).into() }
    }

    pub fn detail(&self) -> &str {
        &self.detail
    }
}

/// One finished attempt to inspect a node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Outcome {
    pub result: Result<Report, Failure>,
    /// When the identity that the agent presented expires, if the handshake got that far.
    pub agent_identity_expiry: Option<Timestamp>,
}
