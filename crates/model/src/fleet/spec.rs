//! What an operator, or discovery, says that a cluster or a node should be.

pub mod difference;

use super::{
    NodeId, RenewalMode,
    labels::Labels,
    names::{Address, ClusterName, Namespace, NodeName, SecretRef},
    windows::Windows,
};
use crate::credentials::Role;

/// What is `None` stays as it is, or takes its default in a new cluster.
#[derive(Debug, Clone)]
pub struct ClusterSpec {
    pub name: ClusterName,
    pub kubeconfig_secret: Option<Option<SecretRef>>,
    pub renewal: Option<RenewalMode>,
    pub csr: Option<bool>,
    /// Turning it on turns `csr` on, and turning `csr` off turns it off.
    pub csr_approval: Option<bool>,
    /// Whether the certificates inside it are watched.
    pub certificates: Option<bool>,
    pub tls_secrets: Option<Vec<Namespace>>,
    pub labels: Option<Labels>,
    pub windows: Option<Windows>,
}

impl ClusterSpec {
    /// It changes nothing.
    pub fn named(name: ClusterName) -> Self {
        Self {
            name,
            kubeconfig_secret: None,
            renewal: None,
            csr: None,
            csr_approval: None,
            certificates: None,
            tls_secrets: None,
            labels: None,
            windows: None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeSpec {
    pub name: NodeName,
    pub address: Address,
    pub role: Role,
    pub joined: bool,
}

/// A node as it is registered.
#[derive(Debug, Clone)]
pub struct Registered {
    pub id: NodeId,
    /// `None` if the stored address or role can't be decoded.
    pub spec: Option<NodeSpec>,
    pub discovered: bool,
    /// It enrolled, and neither an operator nor discovery has listed it.
    pub self_registered: bool,
    pub enrolled: bool,
}

impl Registered {
    pub fn is_an_operators(&self) -> bool {
        !self.discovered && !self.self_registered
    }

    pub fn matches(&self, spec: &NodeSpec) -> bool {
        self.spec.as_ref() == Some(spec)
    }
}
