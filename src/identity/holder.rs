//! Whom an identity is issued to.

use std::fmt;

use notafter_model::fleet::names::ClusterName;
use notafter_transport::identity::{Identity, IdentityRole};
use x509_parser::extensions::GeneralName;

#[derive(Debug, Clone, PartialEq)]
pub enum Holder {
    Agent { cluster: ClusterName, control_plane: bool },
    Controller,
    Operator { name: String },
    Viewer { name: String },
}

impl Holder {
    /// None for a certificate that `pki issue` would not have made.
    pub fn of(der: &[u8]) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
        let alternatives = &certificate.subject_alternative_name().ok()??.value.general_names;
        let mut names = Vec::new();
        for alternative in alternatives {
            let GeneralName::DNSName(name) = alternative else { return None };
            names.push(name.to_ascii_lowercase());
        }
        names.sort();

        let name = Identity::of(&der.into())?.common_name;
        let mut candidates =
            vec![Self::Controller, Self::Operator { name: name.clone() }, Self::Viewer { name }];
        // What comes before the role and the two labels of our domain.
        let cluster = names.first()?.rsplitn(4, '.').nth(3);
        if let Some(cluster) = cluster.and_then(|cluster| cluster.parse::<ClusterName>().ok()) {
            let agent = |control_plane| Self::Agent { cluster: cluster.clone(), control_plane };
            candidates.extend([agent(false), agent(true)]);
        }
        candidates.into_iter().find(|candidate| candidate.dns_names() == names)
    }

    /// In alphabetical order.
    pub fn dns_names(&self) -> Vec<String> {
        let roles = match self {
            Self::Agent { cluster, control_plane } => {
                let mut roles = vec![IdentityRole::Agent(cluster.clone())];
                roles.extend(control_plane.then(|| IdentityRole::ControlPlane(cluster.clone())));
                roles
            }
            Self::Controller => vec![IdentityRole::Controller],
            Self::Operator { .. } => vec![IdentityRole::Operator],
            Self::Viewer { .. } => vec![IdentityRole::Viewer],
        };
        roles.iter().map(IdentityRole::to_string).collect()
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Agent { .. } => "agent",
            Self::Controller => "controller",
            Self::Operator { .. } => "operator",
            Self::Viewer { .. } => "viewer",
        }
    }

    /// A person's.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Operator { name } | Self::Viewer { name } => Some(name),
            Self::Agent { .. } | Self::Controller => None,
        }
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Agent { cluster, control_plane: false } => write!(f, "agent of {cluster}"),
            Self::Agent { cluster, control_plane: true } => {
                write!(f, "control-plane agent of {cluster}")
            }
            Self::Controller => write!(f, "controller"),
            Self::Operator { name } | Self::Viewer { name } => write!(f, "{} {name}", self.kind()),
        }
    }
}
