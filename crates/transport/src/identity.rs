//! The identities under our own CA. Each role of an identity is a DNS SAN.

use std::fmt;

use notafter_model::{
    enrolment::ids::{EnrolmentId, KeyHash},
    fleet::names::ClusterName,
    text,
    time::Timestamp,
};
use rustls_pki_types::CertificateDer;
use sha2::{Digest, Sha256};
use x509_parser::extensions::GeneralName;

const DOMAIN: &str = ".notafter.internal";
/// Every name of an agent is under one of these, and no other role's is.
pub const AGENT_DOMAINS: [&str; 3] =
    ["agent.notafter.internal", "control-plane.notafter.internal", "enrolled.notafter.internal"];

/// It displays as its DNS name.
#[derive(Debug, Clone, PartialEq)]
pub enum IdentityRole {
    Controller,
    Operator,
    Viewer,
    /// Answers for this cluster's nodes.
    Agent(ClusterName),
    /// An agent that is also trusted with this cluster's renewal and kubeconfig.
    ControlPlane(ClusterName),
    /// An agent that enrolled, and answers for the node of this enrolment alone.
    Enrolled(EnrolmentId),
}

impl fmt::Display for IdentityRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Controller => write!(f, "controller{DOMAIN}"),
            Self::Operator => write!(f, "operator{DOMAIN}"),
            Self::Viewer => write!(f, "viewer{DOMAIN}"),
            Self::Agent(cluster) => write!(f, "{cluster}.agent{DOMAIN}"),
            Self::ControlPlane(cluster) => write!(f, "{cluster}.control-plane{DOMAIN}"),
            Self::Enrolled(enrolment) => write!(f, "{enrolment}.enrolled{DOMAIN}"),
        }
    }
}

impl IdentityRole {
    /// By exact name: a wildcard grants nothing.
    fn from_dns_name(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let own_part = name.strip_suffix(DOMAIN)?;
        let role = match own_part.rsplit_once('.') {
            Some((cluster, "agent")) => Self::Agent(cluster.parse().ok()?),
            Some((cluster, "control-plane")) => Self::ControlPlane(cluster.parse().ok()?),
            Some((enrolment, "enrolled")) => Self::Enrolled(enrolment.parse().ok()?),
            None if own_part == "controller" => Self::Controller,
            None if own_part == "operator" => Self::Operator,
            None if own_part == "viewer" => Self::Viewer,
            _ => return None,
        };
        // Parsing a cluster's name forgives spaces, as it should for what people type.
        (role.to_string() == name).then_some(role)
    }
}

/// Who a certificate says its holder is. It means something only after a handshake verified it.
#[derive(Debug, Clone)]
pub struct Identity {
    roles: Vec<IdentityRole>,
    pub common_name: String,
    pub valid_from: Timestamp,
    pub expiry: Timestamp,
    pub key: KeyHash,
}

impl Identity {
    pub fn of(certificate: &CertificateDer) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
        let extension = parsed.subject_alternative_name().ok()?;
        let names = extension.iter().flat_map(|extension| &extension.value.general_names);
        let roles = names.filter_map(|name| match name {
            GeneralName::DNSName(name) => IdentityRole::from_dns_name(name),
            _ => None,
        });
        let common_name = parsed.subject().iter_common_name().find_map(|name| name.as_str().ok());
        Some(Self {
            roles: roles.collect(),
            common_name: text::clean(common_name.unwrap_or_default()),
            valid_from: Timestamp::from_seconds(parsed.validity().not_before.timestamp()),
            expiry: Timestamp::from_seconds(parsed.validity().not_after.timestamp()),
            key: key_hash(parsed.public_key().raw),
        })
    }

    /// Of the peer of a connection, if it showed a certificate.
    pub(crate) fn of_peer(connection: &rustls::CommonState) -> Option<Self> {
        Self::of(connection.peer_certificates()?.first()?)
    }

    pub fn roles(&self) -> &[IdentityRole] {
        &self.roles
    }

    /// Whether this is the DNS name of the agents of a cluster that it answers for.
    pub(crate) fn is_agent_named(&self, name: &str) -> bool {
        let role = IdentityRole::from_dns_name(name);
        role.is_some_and(|role| matches!(role, IdentityRole::Agent(_)) && self.is(&role))
    }

    /// The one that it is an agent of.
    pub fn cluster(&self) -> Option<&ClusterName> {
        self.roles.iter().find_map(|role| match role {
            IdentityRole::Agent(cluster) => Some(cluster),
            _ => None,
        })
    }

    pub fn is_agent(&self) -> bool {
        self.cluster().is_some()
    }

    pub fn is(&self, role: &IdentityRole) -> bool {
        self.roles.contains(role)
    }
}

/// `public_key` is a SubjectPublicKeyInfo in DER.
pub fn key_hash(public_key: &[u8]) -> KeyHash {
    KeyHash(Sha256::digest(public_key).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_role_is_read_only_from_its_exact_name() {
        let cluster: ClusterName = "team.agent".parse().unwrap();
        for role in [
            IdentityRole::Controller,
            IdentityRole::Operator,
            IdentityRole::Viewer,
            IdentityRole::Agent(cluster.clone()),
            IdentityRole::ControlPlane(cluster),
            IdentityRole::Enrolled(EnrolmentId([0xa7; 16])),
        ] {
            assert_eq!(IdentityRole::from_dns_name(&role.to_string().to_uppercase()), Some(role));
        }
        for start in ["*", "*.agent", "agent", " prod.agent", "prod.operator", "operator.x"] {
            assert_eq!(IdentityRole::from_dns_name(&format!("{start}{DOMAIN}")), None, "{start}");
        }
    }
}
