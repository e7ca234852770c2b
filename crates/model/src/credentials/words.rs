//! The closed sets of words in which an agent describes a node.
//!
//! Add a word at the end of its set: `compatibility` tells 0.1.0's words by their place.

use crate::closed_set;

closed_set! {
    #[strum(serialize_all = "kebab-case")]
    pub enum Role {
        ControlPlane,
        Worker,
        /// It runs etcd and no API server.
        Etcd,
    }
}

closed_set! {
    #[strum(serialize_all = "snake_case")]
    pub enum Layout {
        Kubeadm,
        K3s,
        Rke2,
        Microk8s,
        K0s,
        /// etcd as a service of a host that has no kubelet.
        Etcd,
    }
}

impl Layout {
    /// What `{data}` stands for in the catalog's paths, unless the node says otherwise.
    pub const fn default_folder(self) -> &'static str {
        match self {
            Self::Kubeadm | Self::Etcd => "/etc/kubernetes/pki",
            Self::K3s => "/var/lib/rancher/k3s",
            Self::Rke2 => "/var/lib/rancher/rke2",
            Self::Microk8s => "/var/snap/microk8s/current",
            Self::K0s => "/var/lib/k0s",
        }
    }
}

closed_set! {
    /// Why a credential is missing or invalid.
    #[strum(serialize_all = "snake_case")]
    pub enum Defect {
        NotFound,
        PermissionDenied,
        NotRegularFile,
        TooLarge,
        Unreadable,
        NoCertificate,
        MalformedCertificate,
        MalformedKubeconfig,
        UnsupportedReference,
        /// A newer agent gave a reason that this version does not know.
        Other,
        MalformedConfiguration,
        NotMounted,
        TooManyFiles,
    }
}

impl Defect {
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
            Self::MalformedConfiguration => "the file is damaged, or is not what its program reads",
            Self::NotMounted => "its folder is not mounted in the agent's pod",
            Self::TooManyFiles => "the pattern matches more than 256 files",
        }
    }
}

closed_set! {
    /// Why a certificate that can be read does not work.
    #[strum(serialize_all = "snake_case")]
    pub enum Conflict {
        NotYetValid,
        WrongKey,
        NoKey,
        WrongIssuer,
        StaleCa,
        /// A newer agent gave a conflict that this version does not know.
        Other,
    }
}

impl Conflict {
    pub const fn explanation(self) -> &'static str {
        match self {
            Self::NotYetValid => "it is not valid yet",
            Self::WrongKey => "its key belongs to another certificate",
            Self::NoKey => "its key is missing or damaged",
            Self::WrongIssuer => "the CA that it is verified against does not sign it",
            Self::StaleCa => "this copy of the CA does not sign the API server's certificate",
            Self::Other => "the agent gave a reason that this version does not know",
        }
    }
}

closed_set! {
    /// Something the agent decided about a node, which explains the credentials it reports.
    #[strum(serialize_all = "snake_case")]
    pub enum Note {
        KubeletSelfSigned,
        ExternalEtcd,
        HostEtcd,
        KubeletEmbedsCertificate,
        ServingCsrAwaited,
        OtherDatastore,
        KubeletConfUnreadable,
        KubeletUsesToken,
        RootKubeconfigExpired,
        OtherDistribution,
        ControlPlaneLeftovers,
        ServedUnseen,
        NotAnswering,
        RestartsUnseen,
        KeysUnseen,
        FilesUnseen,
        CaKeyAbsent,
        /// A 0.1.0 agent never says so, whatever it allows.
        RenewalAllowed,
        CaExtensionAllowed,
        KubeletRescueAllowed,
        KeyRotationAllowed,
        IntermediateCa,
    }
}

impl Note {
    pub const fn explanation(self) -> &'static str {
        match self {
            Self::KubeletSelfSigned => {
                "the kubelet serves a self-signed certificate, which nothing renews"
            }
            Self::ExternalEtcd => {
                "etcd has no manifest here, so its certificates are not kubeadm's to renew"
            }
            Self::HostEtcd => "etcd's certificates are kubespray's",
            Self::KubeletEmbedsCertificate => {
                "kubelet.conf embeds a certificate, which the kubelet needs at its next restart"
            }
            Self::ServingCsrAwaited => {
                "serverTLSBootstrap is on, but the kubelet has been issued no serving certificate"
            }
            Self::KubeletConfUnreadable => {
                "kubelet.conf can't be read or understood, so a certificate in it would go unseen"
            }
            Self::OtherDatastore => "this server has no embedded etcd",
            Self::KubeletUsesToken => {
                "the kubelet signs in with a token or a plugin, and needs no client certificate"
            }
            Self::RootKubeconfigExpired => {
                "a certificate in /root/.kube/config has expired, which stops only root's kubectl"
            }
            Self::OtherDistribution => "files left by another distribution are ignored",
            Self::ControlPlaneLeftovers => {
                "files left by a control plane are ignored, since none is set up to run here"
            }
            Self::ServedUnseen => {
                "what is served is not checked, since --root is not / and --live was not given"
            }
            Self::NotAnswering => {
                "a component did not answer a TLS handshake, so what it serves is not checked"
            }
            Self::RestartsUnseen => {
                "a component that was renewed and not restarted can't be seen without the node's /proc"
            }
            Self::KeysUnseen => {
                "a key can't be found or read, so it is not compared with its certificate"
            }
            Self::CaKeyAbsent => "the CA's key is not here, so kubeadm can't renew what it signed",
            Self::RenewalAllowed => "its agent lets the controller renew it",
            Self::CaExtensionAllowed => "its agent lets the controller extend the cluster's CAs",
            Self::KubeletRescueAllowed => "its agent lets the controller rescue kubelets",
            Self::KeyRotationAllowed => {
                "its agent lets the controller rotate etcd's encryption key"
            }
            Self::IntermediateCa => "a CA here has an issuer of its own, which alone can extend it",
            Self::FilesUnseen => {
                "the configuration names a file that is not mounted in the agent's pod, so it is not checked"
            }
        }
    }
}
