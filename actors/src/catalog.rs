//! Every credential name the controller knows, and the words an agent describes one with.
//!
//! Which credentials apply to a node, and where they are, is the agent's decision.

use crate::closed_set;

closed_set! {
    pub enum Credential {
        KubeletClient = "kubelet-client",
        KubeletServing = "kubelet-serving",
        KubeletSelfSigned = "kubelet-self-signed",
        KubeletKubeconfig = "kubelet-kubeconfig",
        Apiserver = "apiserver",
        ApiserverKubeletClient = "apiserver-kubelet-client",
        ApiserverEtcdClient = "apiserver-etcd-client",
        FrontProxyClient = "front-proxy-client",
        FrontProxyCa = "front-proxy-ca",
        KubernetesCa = "kubernetes-ca",
        EtcdServer = "etcd-server",
        EtcdPeer = "etcd-peer",
        EtcdHealthcheckClient = "etcd-healthcheck-client",
        EtcdCa = "etcd-ca",
        Admin = "admin",
        ControllerManager = "controller-manager",
        Scheduler = "scheduler",
        SuperAdmin = "super-admin",
        KubeProxy = "kube-proxy",
        AgentController = "agent-controller",
        ClientCa = "client-ca",
        Supervisor = "supervisor",
        EtcdPeerCa = "etcd-peer-ca",
    }
}

impl Credential {
    /// A healthy kubelet replaces these late in their life, often inside the warning window.
    pub const fn is_self_rotating(self) -> bool {
        matches!(self, Self::KubeletClient | Self::KubeletServing)
    }

    /// Whether `kubeadm certs renew` replaces it.
    pub const fn is_renewable(self) -> bool {
        use Credential::*;
        self.is_for_etcd() && !matches!(self, EtcdCa | EtcdPeerCa)
            || matches!(self, Apiserver | ApiserverKubeletClient | FrontProxyClient)
            || matches!(self, Admin | ControllerManager | Scheduler | SuperAdmin)
    }

    pub const fn is_for_etcd(self) -> bool {
        use Credential::*;
        matches!(self, EtcdServer | EtcdPeer | EtcdHealthcheckClient | ApiserverEtcdClient)
            || matches!(self, EtcdCa | EtcdPeerCa)
    }

    pub const fn is_ca(self) -> bool {
        use Credential::*;
        matches!(self, KubernetesCa | FrontProxyCa | EtcdCa | ClientCa | EtcdPeerCa)
    }

    /// How many days before its expiry this credential needs attention.
    pub const fn warning_days(self, configured: u32) -> u32 {
        if self.is_self_rotating() { 7 } else { configured }
    }

    /// How many days before its expiry it is worth waking someone, if ever.
    pub const fn critical_days(self) -> Option<u32> {
        match self {
            Self::KubeletSelfSigned => None,
            _ if self.is_self_rotating() => Some(1),
            _ => Some(7),
        }
    }
}

closed_set! {
    pub enum Role {
        ControlPlane = "control-plane",
        Worker = "worker",
    }
}

closed_set! {
    pub enum Layout {
        Kubeadm = "kubeadm",
        K3s = "k3s",
        Rke2 = "rke2",
    }
}

closed_set! {
    /// Why a credential is missing or invalid.
    pub enum Reason {
        NotFound = "not_found",
        PermissionDenied = "permission_denied",
        NotRegularFile = "not_regular_file",
        TooLarge = "too_large",
        Unreadable = "unreadable",
        NoCertificate = "no_certificate",
        MalformedCertificate = "malformed_certificate",
        MalformedKubeconfig = "malformed_kubeconfig",
        UnsupportedReference = "unsupported_reference",
        /// A newer agent gave a reason that this version does not know.
        Other = "other",
    }
}

impl Reason {
    pub const fn explanation(self) -> &'static str {
        match self {
            Self::NotFound => "there is no such file",
            Self::PermissionDenied => "permission denied; run as root, with sudo or as UID 0",
            Self::NotRegularFile => "it is not a regular file",
            Self::TooLarge => "the file is over 1 MiB",
            Self::Unreadable => "the file cannot be read",
            Self::NoCertificate => "the file holds no certificate",
            Self::MalformedCertificate => "a certificate in the file is damaged",
            Self::MalformedKubeconfig => "it is not a kubeconfig with a current context and user",
            Self::UnsupportedReference => "the kubeconfig points at a file that is not inspected",
            Self::Other => "the agent gave a reason that this version does not know",
        }
    }
}

closed_set! {
    /// Something the agent decided about a node, which explains the credentials it reports.
    pub enum Note {
        KubeletSelfSigned = "kubelet_self_signed",
        ExternalEtcd = "external_etcd",
        HostEtcd = "host_etcd",
        KubeletEmbedsCertificate = "kubelet_embeds_certificate",
        ServingCsrAwaited = "serving_csr_awaited",
        OtherDatastore = "other_datastore",
        KubeletConfUnreadable = "kubelet_conf_unreadable",
    }
}

impl Note {
    pub const fn explanation(self) -> &'static str {
        match self {
            Self::KubeletSelfSigned => {
                "the kubelet serves a self-signed certificate, which nothing renews"
            }
            Self::ExternalEtcd => {
                "the API server has a manifest and etcd has none, so etcd's credentials are optional"
            }
            Self::HostEtcd => "etcd runs on the host, with its certificates in /etc/ssl/etcd/ssl",
            Self::KubeletEmbedsCertificate => {
                "kubelet.conf embeds a certificate, which the kubelet needs at its next restart"
            }
            Self::ServingCsrAwaited => {
                "serverTLSBootstrap is on, but the kubelet has been issued no serving certificate"
            }
            Self::KubeletConfUnreadable => {
                "kubelet.conf can't be read or understood, so a certificate in it would go unseen"
            }
            Self::OtherDatastore => "there is no embedded etcd, so etcd's credentials are optional",
        }
    }
}
