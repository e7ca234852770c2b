//! One kubelet-serving CSR, and the checks that need nothing but the request itself.

use super::{
    name::{AltName, Name},
    review::{Hold, Reason},
};
use crate::{credentials::Fingerprint, fleet::names::NodeName, time::Timestamp};

const NODE_USER_PREFIX: &str = "system:node:";
const NODES_GROUP: &str = "system:nodes";
const NEEDED_USAGES: [&str; 2] = ["digital signature", "server auth"];
/// A kubelet with an RSA key adds it.
const OPTIONAL_USAGE: &str = "key encipherment";
/// A cloud node with many interfaces has dozens of addresses.
pub const MAX_NAMES: usize = 100;
const MAX_IDENTIFIER_BYTES: usize = 253;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Undecided,
    /// And not signed yet.
    Approved,
    Issued,
    Failed,
    Denied,
}

#[derive(Debug, Clone)]
pub struct Request {
    pub name: String,
    pub uid: String,
    pub created: Option<Timestamp>,
    pub stage: Stage,
    /// The API server sets these two, from the requester's credentials.
    pub user: String,
    pub groups: Vec<String>,
    pub usages: Vec<String>,
}

/// What its PKCS #10 holds.
#[derive(Debug, Clone)]
pub struct Contents {
    pub is_signed_by_its_key: bool,
    pub key_sha256: Fingerprint,
    pub subject: Vec<SubjectPart>,
    pub alt_names: Vec<AltName>,
    /// Any attribute or extension but one list of alternative names.
    pub asks_for_more: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SubjectPart {
    CommonName(String),
    Organization(String),
    Other,
}

/// A request that is sound in itself: this node asks to serve under these names.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim {
    pub node: NodeName,
    pub names: Vec<Name>,
    pub key_sha256: Fingerprint,
}

impl Request {
    /// `None` unless a node made it.
    pub fn node(&self) -> Option<NodeName> {
        let given = self.user.strip_prefix(NODE_USER_PREFIX)?;
        let node: NodeName = given.parse().ok()?;
        let is_a_node = self.groups.iter().any(|group| group == NODES_GROUP);
        // Parsing forgives case and spaces, and Kubernetes does not.
        (is_a_node && node.as_str() == given).then_some(node)
    }

    /// `contents` is `None` if it can't be read.
    pub fn claim(&self, contents: Option<Contents>) -> Result<Claim, Hold> {
        let node = self.node().ok_or_else(|| Reason::NotFromANode.about(&self.user))?;
        if !is_plain(&self.name) || !is_plain(&self.uid) || self.created.is_none() {
            return Err(Reason::Malformed.about("its name, UID or time is unusual"));
        }
        let contents = contents.ok_or(Reason::Malformed)?;
        if !contents.is_signed_by_its_key {
            return Err(Reason::BadSignature.into());
        }

        let own_subject = [
            SubjectPart::CommonName(self.user.clone()),
            SubjectPart::Organization(NODES_GROUP.into()),
        ];
        if contents.subject.len() != own_subject.len()
            || !own_subject.iter().all(|part| contents.subject.contains(part))
        {
            return Err(Reason::WrongSubject.about(&self.user));
        }
        if contents.asks_for_more || !self.has_serving_usages_only() {
            return Err(Reason::WrongUsages.into());
        }
        if !(1..=MAX_NAMES).contains(&contents.alt_names.len()) {
            return Err(Reason::Malformed.about(format!("it needs 1 to {MAX_NAMES} names")));
        }
        let names = contents.alt_names.iter().map(Name::requested).collect::<Result<_, _>>()?;
        Ok(Claim { node, names, key_sha256: contents.key_sha256 })
    }

    fn has_serving_usages_only(&self) -> bool {
        let is_asked_for = |usage: &&str| self.usages.iter().any(|asked| asked == usage);
        let is_allowed =
            |asked: &String| asked == OPTIONAL_USAGE || NEEDED_USAGES.contains(&asked.as_str());
        NEEDED_USAGES.iter().all(is_asked_for) && self.usages.iter().all(is_allowed)
    }
}

/// Kubernetes lets a CSR have almost any name, and ours go into a URL and the ledger.
fn is_plain(text: &str) -> bool {
    text.len() <= MAX_IDENTIFIER_BYTES
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}
