//! The names and addresses that a serving certificate can be for.

use std::{fmt, net::IpAddr};

use super::review::{Hold, Reason};

const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;

/// A subject alternative name, as a request has it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum AltName {
    Dns(String),
    Ip(IpAddr),
    /// An e-mail address, a URI or anything else.
    Other,
}

/// Spelt one way, so that two which a client would take for the same are equal.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Name {
    Dns(String),
    Ip(IpAddr),
}

impl Name {
    /// Of something that the cluster holds, however that is written.
    pub fn held(text: &str) -> Self {
        let text = text.trim().trim_matches(['[', ']']).trim_end_matches('.');
        match text.parse::<IpAddr>() {
            Ok(address) => Self::Ip(address.to_canonical()),
            Err(_) => Self::Dns(text.to_ascii_lowercase()),
        }
    }

    /// Refuses what no kubelet asks for, and what can be no node's.
    pub fn requested(alt_name: &AltName) -> Result<Self, Hold> {
        match alt_name {
            AltName::Other => Err(Reason::UnusualName.about("neither a DNS name nor an address")),
            AltName::Dns(name) if !is_a_host_name(name) => Err(Reason::UnusualName.about(name)),
            AltName::Dns(name) => match name.to_ascii_lowercase() {
                name if is_the_clusters_own(&name) => Err(Reason::ReservedName.about(name)),
                name => Ok(Self::Dns(name)),
            },
            AltName::Ip(address) if is_no_single_machines(*address) => {
                Err(Reason::ReservedName.about(address))
            }
            // Some clients take it for the IPv4 address inside it, and some don't.
            AltName::Ip(IpAddr::V6(address)) if address.to_ipv4().is_some() => {
                Err(Reason::UnusualName.about(address))
            }
            AltName::Ip(address) => Ok(Self::Ip(*address)),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dns(name) => name.fmt(f),
            Self::Ip(address) => address.fmt(f),
        }
    }
}

/// No wildcard, no trailing dot, and nothing that could be read as an address.
fn is_a_host_name(name: &str) -> bool {
    let is_a_label = |label: &str| {
        (1..=MAX_LABEL_BYTES).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    let last_label = name.rsplit('.').next().unwrap_or_default();
    name.len() <= MAX_NAME_BYTES
        && name.split('.').all(is_a_label)
        && !last_label.bytes().all(|byte| byte.is_ascii_digit())
}

/// The API server's, or one that the cluster's DNS gives a Service or a pod, whatever its domain.
fn is_the_clusters_own(name: &str) -> bool {
    let labels: Vec<_> = name.split('.').collect();
    match labels[..] {
        ["kubernetes"] | ["kubernetes", "default", ..] => true,
        [.., "localhost"] | ["localhost", ..] => true,
        [.., "svc"] | [.., "svc" | "pod", "cluster", "local"] => true,
        _ => labels.iter().skip(2).any(|label| ["svc", "pod"].contains(label)),
    }
}

fn is_no_single_machines(address: IpAddr) -> bool {
    let address = address.to_canonical();
    let is_of_the_link = match address {
        IpAddr::V4(address) => address.is_link_local() || address.is_broadcast(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    is_of_the_link || address.is_loopback() || address.is_unspecified() || address.is_multicast()
}
