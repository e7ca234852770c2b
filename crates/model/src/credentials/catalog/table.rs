//! The rows of the catalog. Add one at the end, with its line in docs/nodes.md and its test.

use super::row::{
    Authority::{self, Clients, Cluster, EtcdPeers, FrontProxy},
    Encoding,
    Need::{self, IfPresent, Optional, Required},
    Place,
    Program::{self, *},
    RenewedBy, Row, Source,
    Usage::*,
};
use crate::credentials::Layout;

pub const TABLE: &[Row] = &[
    Row {
        label: "kubelet-client",
        user: Some(Kubelet),
        usage: Client(Clients),
        renewal: RenewedBy::Kubelet,
        sources: &[
            KUBELET_SETTINGS,
            pem(Kubelet, KUBEADM, "/var/lib/kubelet/pki/kubelet-client-current.pem", Required),
            pem(Kubelet, RANCHER, "{data}/agent/client-kubelet.crt", Required),
            pem(Kubelet, K0S, "{data}/kubelet/pki/kubelet-client-current.pem", Required),
        ],
    },
    Row {
        label: "kubelet-serving",
        user: Some(Kubelet),
        usage: Serving(Cluster),
        renewal: RenewedBy::Kubelet,
        sources: &[
            KUBELET_SETTINGS,
            pair_flags(Kubelet, "tls-cert-file", "tls-private-key-file"),
            pem(Kubelet, KUBEADM, "/var/lib/kubelet/pki/kubelet-server-current.pem", Required),
            pem(Kubelet, RANCHER, "{data}/agent/serving-kubelet.crt", Required),
            pem(Kubelet, MICROK8S, "{data}/certs/kubelet.crt", Required),
            pem(Kubelet, K0S, "{data}/kubelet/pki/kubelet-server-current.pem", Required),
        ],
    },
    Row {
        label: "kubelet-self-signed",
        user: Some(Kubelet),
        usage: Serving(Cluster),
        renewal: RenewedBy::Owner,
        sources: &[
            KUBELET_SETTINGS,
            pem(Kubelet, KUBEADM, "/var/lib/kubelet/pki/kubelet.crt", Optional),
        ],
    },
    Row {
        label: "kubelet-kubeconfig",
        user: Some(Kubelet),
        usage: Client(Clients),
        renewal: RenewedBy::Owner,
        sources: &[
            KUBELET_SETTINGS,
            kubeconfig(Kubelet, KUBEADM, "/etc/kubernetes/kubelet.conf", Optional),
        ],
    },
    Row {
        label: "apiserver",
        user: Some(Apiserver),
        usage: Serving(Cluster),
        renewal: RenewedBy::Kubeadm("apiserver"),
        sources: &[
            pair_flags(Apiserver, "tls-cert-file", "tls-private-key-file"),
            pem(Apiserver, KUBEADM, "{data}/apiserver.crt", Required),
            pem(Apiserver, RANCHER, "{data}/server/tls/serving-kube-apiserver.crt", Required),
            pem(Apiserver, MICROK8S, "{data}/certs/server.crt", Required),
            pem(Apiserver, K0S, "{data}/pki/server.crt", Required),
        ],
    },
    Row {
        label: "apiserver-kubelet-client",
        user: Some(Apiserver),
        usage: Client(Clients),
        renewal: RenewedBy::Kubeadm("apiserver-kubelet-client"),
        sources: &[
            pair_flags(Apiserver, "kubelet-client-certificate", "kubelet-client-key"),
            pem(Apiserver, KUBEADM, "{data}/apiserver-kubelet-client.crt", Required),
            pem(Apiserver, RANCHER, "{data}/server/tls/client-kube-apiserver.crt", Required),
            pem(Apiserver, MICROK8S, "{data}/certs/apiserver-kubelet-client.crt", IfPresent),
            pem(Apiserver, K0S, "{data}/pki/apiserver-kubelet-client.crt", Required),
        ],
    },
    Row {
        label: "apiserver-etcd-client",
        user: Some(Apiserver),
        usage: Client(Authority::Etcd),
        renewal: RenewedBy::Kubeadm("apiserver-etcd-client"),
        sources: &[
            pair_flags(Apiserver, "etcd-certfile", "etcd-keyfile"),
            host_etcd(Apiserver, "node-{host}.pem"),
            pem(Apiserver, KUBEADM, "{data}/apiserver-etcd-client.crt", Required),
            pem(Etcd, RANCHER, "{data}/server/tls/etcd/client.crt", Required),
            pem(Etcd, K0S, "{data}/pki/apiserver-etcd-client.crt", Required),
        ],
    },
    Row {
        label: "front-proxy-client",
        user: Some(Apiserver),
        usage: Client(FrontProxy),
        renewal: RenewedBy::Kubeadm("front-proxy-client"),
        sources: &[
            pair_flags(Apiserver, "proxy-client-cert-file", "proxy-client-key-file"),
            pem(Apiserver, KUBEADM, "{data}/front-proxy-client.crt", Required),
            pem(Apiserver, RANCHER, "{data}/server/tls/client-auth-proxy.crt", Required),
            pem(Apiserver, MICROK8S, "{data}/certs/front-proxy-client.crt", Required),
            pem(Apiserver, K0S, "{data}/pki/front-proxy-client.crt", Required),
        ],
    },
    Row {
        label: "front-proxy-ca",
        user: Some(Apiserver),
        usage: Ca(FrontProxy),
        renewal: RenewedBy::Owner,
        sources: &[
            flag(Apiserver, "requestheader-client-ca-file"),
            pem(Apiserver, KUBEADM, "{data}/front-proxy-ca.crt", Required),
            pem(Apiserver, RANCHER, "{data}/server/tls/request-header-ca.crt", Required),
            pem(Apiserver, MICROK8S, "{data}/certs/front-proxy-ca.crt", Required),
            pem(Apiserver, K0S, "{data}/pki/front-proxy-ca.crt", Required),
        ],
    },
    Row {
        label: "kubernetes-ca",
        user: None,
        usage: Ca(Cluster),
        renewal: RenewedBy::Owner,
        sources: &[
            flag(Apiserver, "client-ca-file"),
            pem(Apiserver, KUBEADM, "{data}/ca.crt", Required),
            pem(Supervisor, RANCHER, "{data}/server/tls/server-ca.crt", Required),
            pem(Apiserver, MICROK8S, "{data}/certs/ca.crt", Required),
            pem(Apiserver, K0S, "{data}/pki/ca.crt", Required),
            flag(Kubelet, "client-ca-file"),
            pem(Kubelet, KUBEADM, "{data}/ca.crt", IfPresent),
            pem(Kubelet, RANCHER, "{data}/agent/server-ca.crt", IfPresent),
            pem(Kubelet, MICROK8S, "{data}/certs/ca.remote.crt", IfPresent),
            pem(Kubelet, MICROK8S, "{data}/certs/ca.crt", IfPresent),
            pem(Kubelet, K0S, "{data}/pki/ca.crt", IfPresent),
        ],
    },
    Row {
        label: "etcd-server",
        user: Some(Etcd),
        usage: Serving(Authority::Etcd),
        renewal: RenewedBy::Kubeadm("etcd-server"),
        sources: &[
            pair_flags(Etcd, "cert-file", "key-file"),
            host_etcd(Etcd, "member-{host}.pem"),
            pem(Etcd, KUBEADM, "{data}/etcd/server.crt", Required),
            pem(Etcd, RANCHER, "{data}/server/tls/etcd/server-client.crt", Required),
            pem(Etcd, K0S, "{data}/pki/etcd/server.crt", Required),
        ],
    },
    Row {
        label: "etcd-peer",
        user: Some(Etcd),
        usage: Client(EtcdPeers),
        renewal: RenewedBy::Kubeadm("etcd-peer"),
        sources: &[
            pair_flags(Etcd, "peer-cert-file", "peer-key-file"),
            host_etcd(Etcd, "member-{host}.pem"),
            pem(Etcd, KUBEADM, "{data}/etcd/peer.crt", Required),
            pem(Etcd, RANCHER, "{data}/server/tls/etcd/peer-server-client.crt", Required),
            pem(Etcd, K0S, "{data}/pki/etcd/peer.crt", Required),
        ],
    },
    Row {
        label: "etcd-healthcheck-client",
        user: Some(Etcd),
        usage: Client(Authority::Etcd),
        renewal: RenewedBy::Kubeadm("etcd-healthcheck-client"),
        sources: &[
            host_etcd(Etcd, "admin-{host}.pem"),
            pem(Etcd, KUBEADM, "{data}/etcd/healthcheck-client.crt", Required),
        ],
    },
    Row {
        label: "etcd-ca",
        user: Some(Etcd),
        usage: Ca(Authority::Etcd),
        renewal: RenewedBy::Owner,
        sources: &[
            flag(Etcd, "trusted-ca-file"),
            host_etcd(Etcd, "ca.pem"),
            flag(Apiserver, "etcd-cafile"),
            host_etcd(Apiserver, "ca.pem"),
            host_etcd(NetworkPlugin, "ca.pem"),
            pem(Etcd, KUBEADM, "{data}/etcd/ca.crt", Required),
            pem(Etcd, RANCHER, "{data}/server/tls/etcd/server-ca.crt", Required),
            pem(Etcd, K0S, "{data}/pki/etcd/ca.crt", Required),
        ],
    },
    Row {
        label: "admin",
        user: Some(Kubectl),
        usage: Client(Clients),
        renewal: RenewedBy::Kubeadm("admin.conf"),
        sources: &[
            kubeconfig(Kubectl, KUBEADM, "/etc/kubernetes/admin.conf", Required),
            pem(Kubectl, RANCHER, "{data}/server/tls/client-admin.crt", Required),
            kubeconfig(Kubectl, MICROK8S, "{data}/credentials/client.config", IfPresent),
            pem(Kubectl, MICROK8S, "{data}/certs/client.crt", IfPresent),
            kubeconfig(Kubectl, K0S, "{data}/pki/admin.conf", Required),
            pem(Kubectl, K0S, "{data}/pki/admin.crt", IfPresent),
        ],
    },
    Row {
        label: "controller-manager",
        user: Some(ControllerManager),
        usage: Client(Clients),
        renewal: RenewedBy::Kubeadm("controller-manager.conf"),
        sources: &[
            kubeconfig_flag(ControllerManager, "kubeconfig"),
            kubeconfig(
                ControllerManager,
                KUBEADM,
                "/etc/kubernetes/controller-manager.conf",
                Required,
            ),
            pem(ControllerManager, RANCHER, "{data}/server/tls/client-controller.crt", Required),
            kubeconfig(
                ControllerManager,
                MICROK8S,
                "{data}/credentials/controller.config",
                IfPresent,
            ),
            pem(ControllerManager, MICROK8S, "{data}/certs/controller.crt", IfPresent),
            kubeconfig(ControllerManager, K0S, "{data}/pki/ccm.conf", Required),
            pem(ControllerManager, K0S, "{data}/pki/ccm.crt", IfPresent),
        ],
    },
    Row {
        label: "scheduler",
        user: Some(Scheduler),
        usage: Client(Clients),
        renewal: RenewedBy::Kubeadm("scheduler.conf"),
        sources: &[
            kubeconfig_flag(Scheduler, "kubeconfig"),
            kubeconfig(Scheduler, KUBEADM, "/etc/kubernetes/scheduler.conf", Required),
            pem(Scheduler, RANCHER, "{data}/server/tls/client-scheduler.crt", Required),
            kubeconfig(Scheduler, MICROK8S, "{data}/credentials/scheduler.config", IfPresent),
            pem(Scheduler, MICROK8S, "{data}/certs/scheduler.crt", IfPresent),
            kubeconfig(Scheduler, K0S, "{data}/pki/scheduler.conf", Required),
            pem(Scheduler, K0S, "{data}/pki/scheduler.crt", IfPresent),
        ],
    },
    Row {
        label: "super-admin",
        user: Some(Kubectl),
        usage: Client(Clients),
        renewal: RenewedBy::Kubeadm("super-admin.conf"),
        sources: &[kubeconfig(Kubectl, KUBEADM, "/etc/kubernetes/super-admin.conf", Optional)],
    },
    Row {
        label: "kube-proxy",
        user: Some(KubeProxy),
        usage: Client(Clients),
        renewal: RenewedBy::Owner,
        sources: &[
            kubeconfig_flag(KubeProxy, "kubeconfig"),
            pem(KubeProxy, RANCHER, "{data}/agent/client-kube-proxy.crt", Required),
            kubeconfig(KubeProxy, MICROK8S, "{data}/credentials/proxy.config", IfPresent),
            pem(KubeProxy, MICROK8S, "{data}/certs/proxy.crt", IfPresent),
        ],
    },
    Row {
        label: "agent-controller",
        user: Some(Kubelet),
        usage: Client(Clients),
        renewal: RenewedBy::Owner,
        sources: &[pem(Kubelet, RANCHER, "{data}/agent/client-{layout}-controller.crt", Required)],
    },
    Row {
        label: "client-ca",
        user: None,
        usage: Ca(Clients),
        renewal: RenewedBy::Owner,
        sources: &[
            flag(Apiserver, "client-ca-file"),
            pem(Supervisor, RANCHER, "{data}/server/tls/client-ca.crt", Required),
            pem(Kubelet, RANCHER, "{data}/agent/client-ca.crt", IfPresent),
        ],
    },
    Row {
        label: "supervisor",
        user: Some(Supervisor),
        usage: Client(Clients),
        renewal: RenewedBy::Owner,
        sources: &[pem(Supervisor, RANCHER, "{data}/server/tls/client-supervisor.crt", Optional)],
    },
    Row {
        label: "etcd-peer-ca",
        user: Some(Etcd),
        usage: Ca(EtcdPeers),
        renewal: RenewedBy::Owner,
        sources: &[
            flag(Etcd, "peer-trusted-ca-file"),
            pem(Etcd, RANCHER, "{data}/server/tls/etcd/peer-ca.crt", Required),
        ],
    },
    // The CA of each kubeconfig that another row reads is added to these.
    Row {
        label: "ca-copy",
        user: None,
        usage: CaCopy,
        renewal: RenewedBy::Owner,
        sources: &[
            KUBELET_SETTINGS,
            flag(Kubelet, "client-ca-file"),
            flag(Apiserver, "etcd-cafile"),
            flag(Apiserver, "kubelet-certificate-authority"),
            flag(ControllerManager, "root-ca-file"),
            flag(ControllerManager, "client-ca-file"),
            pair_flags(ControllerManager, "cluster-signing-cert-file", "cluster-signing-key-file"),
            flag(Scheduler, "client-ca-file"),
            pem(Kubelet, RANCHER, "{data}/agent/server-ca.crt", IfPresent),
            pem(Kubelet, RANCHER, "{data}/agent/client-ca.crt", IfPresent),
            kubeconfig(Kubelet, RANCHER, "{data}/agent/kubelet.kubeconfig", IfPresent),
            kubeconfig(Kubectl, RANCHER, "/etc/rancher/{layout}/{layout}.yaml", IfPresent),
        ],
    },
    Row {
        label: "apiserver-sni",
        user: Some(Apiserver),
        usage: Serving(Cluster),
        renewal: RenewedBy::Owner,
        sources: &[Source { program: Apiserver, place: Place::PairsFlag("tls-sni-cert-key") }],
    },
    // It has no file, and only a handshake shows it.
    Row {
        label: "apiserver-loopback",
        user: Some(Apiserver),
        usage: Unverified,
        renewal: RenewedBy::Restart,
        sources: &[],
    },
    Row {
        label: "controller-manager-serving",
        user: Some(ControllerManager),
        usage: Serving(Cluster),
        renewal: RenewedBy::Owner,
        sources: &[
            pair_flags(ControllerManager, "tls-cert-file", "tls-private-key-file"),
            pem(
                ControllerManager,
                RANCHER,
                "{data}/server/tls/kube-controller-manager/kube-controller-manager.crt",
                IfPresent,
            ),
        ],
    },
    Row {
        label: "scheduler-serving",
        user: Some(Scheduler),
        usage: Serving(Cluster),
        renewal: RenewedBy::Owner,
        sources: &[
            pair_flags(Scheduler, "tls-cert-file", "tls-private-key-file"),
            pem(
                Scheduler,
                RANCHER,
                "{data}/server/tls/kube-scheduler/kube-scheduler.crt",
                IfPresent,
            ),
        ],
    },
    Row {
        label: "cloud-controller",
        user: Some(CloudController),
        usage: Client(Clients),
        renewal: RenewedBy::Owner,
        sources: &[pem(
            CloudController,
            RANCHER,
            "{data}/server/tls/client-{layout}-cloud-controller.crt",
            IfPresent,
        )],
    },
    Row {
        label: "supervisor-serving",
        user: Some(Supervisor),
        usage: Serving(Cluster),
        renewal: RenewedBy::Owner,
        sources: &[
            secret(Supervisor, RANCHER, "{data}/server/tls/dynamic-cert.json", IfPresent),
            pem(Supervisor, K0S, "{data}/pki/k0s-api.crt", IfPresent),
        ],
    },
    Row {
        label: "konnectivity",
        user: Some(Supervisor),
        usage: Client(Clients),
        renewal: RenewedBy::Owner,
        sources: &[
            kubeconfig(Supervisor, K0S, "{data}/pki/konnectivity.conf", IfPresent),
            pem(Supervisor, K0S, "{data}/pki/konnectivity.crt", IfPresent),
        ],
    },
    Row {
        label: "dqlite",
        user: Some(Apiserver),
        usage: Unverified,
        renewal: RenewedBy::Owner,
        sources: &[pem(
            Apiserver,
            MICROK8S,
            "{data}/var/kubernetes/backend/cluster.crt",
            IfPresent,
        )],
    },
    Row {
        label: "etcd-client",
        user: Some(NetworkPlugin),
        usage: Client(Authority::Etcd),
        renewal: RenewedBy::Owner,
        sources: &[host_etcd(NetworkPlugin, "node-{host}.pem")],
    },
    // What a program serves in place of the certificate in its file.
    Row {
        label: "served",
        user: None,
        usage: Unverified,
        renewal: RenewedBy::Restart,
        sources: &[],
    },
    // The files that the node's owner declares.
    Row { label: "extra", user: None, usage: Unverified, renewal: RenewedBy::Owner, sources: &[] },
    // A file that says where certificates are. It is reported only when it can't be read.
    Row {
        label: "configuration",
        user: None,
        usage: Unverified,
        renewal: RenewedBy::Owner,
        sources: &[],
    },
];

type Layouts = &'static [Layout];

const KUBEADM: Layouts = &[Layout::Kubeadm];
const RANCHER: Layouts = &[Layout::K3s, Layout::Rke2];
const MICROK8S: Layouts = &[Layout::Microk8s];
const K0S: Layouts = &[Layout::K0s];

const KUBELET_SETTINGS: Source = Source { program: Kubelet, place: Place::KubeletSettings };

const fn flag(program: Program, certificate: &'static str) -> Source {
    Source { program, place: Place::Flag { certificate, key: None } }
}

const fn pair_flags(program: Program, certificate: &'static str, key: &'static str) -> Source {
    Source { program, place: Place::Flag { certificate, key: Some(key) } }
}

const fn kubeconfig_flag(program: Program, flag: &'static str) -> Source {
    Source { program, place: Place::KubeconfigFlag(flag) }
}

const fn host_etcd(program: Program, file: &'static str) -> Source {
    Source { program, place: Place::HostEtcd(file) }
}

const fn pem(program: Program, layouts: Layouts, path: &'static str, need: Need) -> Source {
    Source { program, place: Place::File { layouts, path, encoding: Encoding::Pem, need } }
}

const fn kubeconfig(program: Program, layouts: Layouts, path: &'static str, need: Need) -> Source {
    Source { program, place: Place::File { layouts, path, encoding: Encoding::Kubeconfig, need } }
}

const fn secret(program: Program, layouts: Layouts, path: &'static str, need: Need) -> Source {
    Source { program, place: Place::File { layouts, path, encoding: Encoding::Secret, need } }
}
