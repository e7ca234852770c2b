//! The columns of the catalog.

use crate::{closed_set, credentials::Layout};

pub struct Row {
    /// The `credential` label, and its name everywhere else.
    pub label: &'static str,
    /// What fails when it does. `None` where that depends on the file.
    pub user: Option<Program>,
    pub usage: Usage,
    /// On kubeadm's layout. The other distributions renew their own leaves.
    pub renewal: RenewedBy,
    /// The first program that runs on the node and has a source for it decides where it is.
    pub sources: &'static [Source],
}

closed_set! {
    /// Something on a node that uses certificates.
    #[strum(serialize_all = "kebab-case")]
    pub enum Program {
        #[strum(serialize = "kube-apiserver")]
        Apiserver,
        #[strum(serialize = "kube-controller-manager")]
        ControllerManager,
        #[strum(serialize = "kube-scheduler")]
        Scheduler,
        Etcd,
        Kubelet,
        KubeProxy,
        CloudController,
        /// The distribution's own server process: k3s, RKE2 or k0s.
        Supervisor,
        /// An administrator on a control plane node.
        Kubectl,
        /// Calico or Cilium, where they keep their state in etcd.
        NetworkPlugin,
    }
}

/// What a certificate is for, and which CA vouches for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Usage {
    /// Its server verifies it against this CA, which must therefore sign it.
    Client(Authority),
    /// Its user presents it on its port. This CA signs it, unless an outside one does.
    Serving(Authority),
    Ca(Authority),
    /// Any other copy of a CA. Every source counts, and copies equal to a CA's own are left out.
    CaCopy,
    /// Nothing on the node says what verifies it.
    Unverified,
}

impl Usage {
    pub const fn authority(self) -> Option<Authority> {
        match self {
            Self::Client(authority) | Self::Serving(authority) | Self::Ca(authority) => {
                Some(authority)
            }
            Self::CaCopy | Self::Unverified => None,
        }
    }

    /// Whether its file is a set of trusted CAs, as opposed to a leaf and its chain.
    pub const fn is_trust(self) -> bool {
        matches!(self, Self::Ca(_) | Self::CaCopy)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Authority {
    Cluster,
    Clients,
    FrontProxy,
    Etcd,
    EtcdPeers,
}

impl Authority {
    /// The CA that does this one's job on a node that has no separate file for it.
    pub const fn shared_with(self) -> Option<Self> {
        match self {
            Self::Clients => Some(Self::Cluster),
            Self::EtcdPeers => Some(Self::Etcd),
            Self::Cluster | Self::FrontProxy | Self::Etcd => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RenewedBy {
    /// It rotates by itself, unless that is turned off.
    Kubelet,
    /// `kubeadm certs renew`, which knows it by this name.
    Kubeadm(&'static str),
    /// It is in a process's memory.
    Restart,
    /// The installer or the node's owner, who made it.
    Owner,
}

pub struct Source {
    pub program: Program,
    pub place: Place,
}

pub enum Place {
    /// The program's flag names the certificate, and another flag its key.
    Flag { certificate: &'static str, key: Option<&'static str> },
    /// The program's flag names a kubeconfig.
    KubeconfigFlag(&'static str),
    /// The program's flag may be repeated, and each is `certificate,key:names`.
    PairsFlag(&'static str),
    /// It follows from the kubelet's flags, config file and kubeconfig together.
    KubeletSettings,
    /// A file in kubespray's etcd folder. `{host}` stands for this host's name there.
    HostEtcd(&'static str),
    /// The last resort. `{data}` stands for the layout's folder and `{layout}` for its name.
    File { layouts: &'static [Layout], path: &'static str, encoding: Encoding, need: Need },
}

impl Place {
    pub fn default_path(&self, layout: Layout, data_folder: &str) -> Option<String> {
        match self {
            Self::File { layouts, path, .. } if layouts.contains(&layout) => {
                Some(path.replace("{layout}", layout.as_str()).replace("{data}", data_folder))
            }
            _ => None,
        }
    }
}

/// How a file holds its certificate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Pem,
    /// The current user's certificate, or for a CA's row the current cluster's CA.
    Kubeconfig,
    /// A Kubernetes TLS Secret, as JSON.
    Secret,
}

/// What it means when a file is absent. The strictest is first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// It is a problem.
    Required,
    /// It is reported as absent, which is no problem.
    Optional,
    /// It is not reported.
    IfPresent,
}
