//! Our own CA and the identities under it. The role of an identity is a DNS SAN.

pub mod issue;
pub mod tls;

use notafter_actors::{names::ClusterName, text, time::Timestamp};
use rustls_pki_types::CertificateDer;
use x509_parser::extensions::GeneralName;

pub const CONTROLLER: &str = "controller.notafter.internal";
pub const OPERATOR: &str = "operator.notafter.internal";
pub const VIEWER: &str = "viewer.notafter.internal";

pub fn agent_name(cluster: &ClusterName) -> String {
    format!("{cluster}.agent.notafter.internal")
}

pub fn control_plane_name(cluster: &ClusterName) -> String {
    format!("{cluster}.control-plane.notafter.internal")
}

/// Who a certificate says its holder is. It means something only after a handshake verified it.
#[derive(Debug, Clone)]
pub struct Identity {
    names: Vec<String>,
    pub common_name: String,
    pub expiry: Timestamp,
}

impl Identity {
    pub fn of(certificate: &CertificateDer) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
        let alternatives = parsed.subject_alternative_name().ok()?;
        let names =
            alternatives.iter().flat_map(|it| &it.value.general_names).filter_map(
                |name| match name {
                    GeneralName::DNSName(name) => Some(name.to_ascii_lowercase()),
                    _ => None,
                },
            );
        let common_name = parsed.subject().iter_common_name().find_map(|name| name.as_str().ok());
        Some(Self {
            names: names.collect(),
            common_name: text::clean(common_name.unwrap_or_default()),
            expiry: Timestamp::from_seconds(parsed.validity().not_after.timestamp()),
        })
    }

    pub fn is_agent(&self) -> bool {
        self.names.iter().any(|name| name.ends_with(".agent.notafter.internal"))
    }

    /// By exact name: a wildcard grants nothing.
    pub fn is(&self, name: &str) -> bool {
        self.names.iter().any(|own| own == name)
    }
}
