//! What one look at a node yields.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
    catalog::{Credential, Layout, Note, Reason},
    closed_set, deserialize_from_str, text,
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

/// All that is ever kept of a certificate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Certificate {
    /// Unix seconds. Not a calendar type, since X.509's "never" is past the end of most.
    pub not_after: i64,
    pub sha256: Fingerprint,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Available(Certificate),
    Missing(Reason),
    Invalid(Reason),
}

impl State {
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

    pub const fn reason(&self) -> Option<Reason> {
        match self {
            Self::Available(_) => None,
            Self::Missing(reason) | Self::Invalid(reason) => Some(*reason),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub credential: Credential,
    pub required: bool,
    pub state: State,
    /// A process still runs on the certificate that this one replaced.
    pub restart_pending: bool,
}

impl Finding {
    /// Required, but missing or invalid.
    pub const fn is_lacking(&self) -> bool {
        self.required && self.state.certificate().is_none()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// `None` where the agent found no layout it knows, or named one that we don't.
    pub layout: Option<Layout>,
    pub notes: Vec<Note>,
    /// In catalog order, each credential at most once.
    pub findings: Vec<Finding>,
}

impl Report {
    pub fn is_complete(&self) -> bool {
        !self.findings.iter().any(Finding::is_lacking)
    }

    pub fn finding(&self, credential: Credential) -> Option<&Finding> {
        self.findings.iter().find(|finding| finding.credential == credential)
    }

    pub fn certificates(&self) -> impl Iterator<Item = (Credential, &Certificate)> {
        self.findings.iter().filter_map(|it| Some((it.credential, it.state.certificate()?)))
    }

    pub fn first_to_expire(&self) -> Option<(Credential, &Certificate)> {
        self.certificates().min_by_key(|(_, certificate)| certificate.not_after)
    }
}

closed_set! {
    pub enum FailureKind {
        Unreachable = "unreachable",
        Timeout = "timeout",
        /// The TLS handshake failed, or either side refused the other's identity.
        Identity = "identity",
        /// The agent at this address answers for another node.
        WrongNode = "wrong_node",
        Unimplemented = "unimplemented",
        BadReply = "bad_reply",
        AgentError = "agent_error",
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
