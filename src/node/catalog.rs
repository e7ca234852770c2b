//! Which part of the fixed catalog applies to this node, and where its files are.

use notafter_actors::{
    catalog::{
        Credential::{self, *},
        Layout, Note, Reason, Role,
    },
    names::NodeName,
    renewal::Component,
};
use serde::Deserialize;

use super::{manifest::Manifest, root::Root};
use crate::{input, kubeconfig};

pub const KUBELET_CLIENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
pub const ADMIN_CONF: &str = "/etc/kubernetes/admin.conf";
const KUBELET_SERVING: &str = "/var/lib/kubelet/pki/kubelet-server-current.pem";
const KUBELET_SELF_SIGNED: &str = "/var/lib/kubelet/pki/kubelet.crt";
const KUBELET_CONF: &str = "/etc/kubernetes/kubelet.conf";
const HOST_ETCD: &str = "/etc/ssl/etcd/ssl";

/// What marks each layout, in the order they are tried.
pub const LAYOUT_MARKS: [(Layout, &str); 4] = [
    (Layout::K3s, "/var/lib/rancher/k3s/agent"),
    (Layout::Rke2, "/var/lib/rancher/rke2/agent"),
    (Layout::Kubeadm, "/var/lib/kubelet"),
    (Layout::Kubeadm, "/etc/kubernetes"),
];

/// Under `/etc/kubernetes`.
const KUBEADM_CONTROL_PLANE: [(Credential, &str); 14] = [
    (Apiserver, "pki/apiserver.crt"),
    (ApiserverKubeletClient, "pki/apiserver-kubelet-client.crt"),
    (ApiserverEtcdClient, "pki/apiserver-etcd-client.crt"),
    (FrontProxyClient, "pki/front-proxy-client.crt"),
    (FrontProxyCa, "pki/front-proxy-ca.crt"),
    (KubernetesCa, "pki/ca.crt"),
    (EtcdServer, "pki/etcd/server.crt"),
    (EtcdPeer, "pki/etcd/peer.crt"),
    (EtcdHealthcheckClient, "pki/etcd/healthcheck-client.crt"),
    (EtcdCa, "pki/etcd/ca.crt"),
    (Admin, "admin.conf"),
    (ControllerManager, "controller-manager.conf"),
    (Scheduler, "scheduler.conf"),
    (SuperAdmin, "super-admin.conf"),
];

/// Under `server/tls` of k3s and RKE2.
const RANCHER_SERVER: [(Credential, &str); 15] = [
    (KubernetesCa, "server-ca"),
    (ClientCa, "client-ca"),
    (FrontProxyCa, "request-header-ca"),
    (Apiserver, "serving-kube-apiserver"),
    (ApiserverKubeletClient, "client-kube-apiserver"),
    (FrontProxyClient, "client-auth-proxy"),
    (Admin, "client-admin"),
    (ControllerManager, "client-controller"),
    (Scheduler, "client-scheduler"),
    (Supervisor, "client-supervisor"),
    (EtcdCa, "etcd/server-ca"),
    (EtcdPeerCa, "etcd/peer-ca"),
    (EtcdServer, "etcd/server-client"),
    (EtcdPeer, "etcd/peer-server-client"),
    (ApiserverEtcdClient, "etcd/client"),
];

pub struct Entry {
    pub credential: Credential,
    pub path: String,
    pub required: bool,
}

pub struct Plan {
    /// With no known layout, the entries are kubeadm's, so that they show as missing.
    pub layout: Option<Layout>,
    pub role: Role,
    pub notes: Vec<Note>,
    pub entries: Vec<Entry>,
}

pub fn plan(root: &Root, role: Option<Role>, node_name: Option<&str>) -> Plan {
    // An ordinary user can see k3s's folder but may not be able to look inside.
    let is_there = |mark: &str| {
        root.may_exist(mark) && mark.rsplit_once('/').is_some_and(|(parent, _)| root.exists(parent))
    };
    let layout = LAYOUT_MARKS.into_iter().find(|(_, mark)| is_there(mark)).map(|it| it.0);
    let mut plan = Plan { layout, role: Role::Worker, notes: Vec::new(), entries: Vec::new() };
    match layout {
        Some(layout @ (Layout::K3s | Layout::Rke2)) => plan.add_rancher(root, layout, role),
        _ => plan.add_kubeadm(root, role, node_name),
    }
    plan
}

fn kubeadm_control_plane() -> impl Iterator<Item = (Credential, String)> {
    KUBEADM_CONTROL_PLANE.into_iter().map(|(it, file)| (it, format!("/etc/kubernetes/{file}")))
}

impl Plan {
    fn add(&mut self, credential: Credential, path: impl Into<String>, required: bool) {
        self.entries.push(Entry { credential, path: path.into(), required });
    }

    /// Takes the given role, else control plane if any of these exists. Says if it is that.
    fn decide_role(
        &mut self,
        root: &Root,
        given: Option<Role>,
        mut marks: impl Iterator<Item = String>,
    ) -> bool {
        let detected = || {
            if marks.any(|path| root.may_exist(&path)) { Role::ControlPlane } else { Role::Worker }
        };
        self.role = given.unwrap_or_else(detected);
        self.role == Role::ControlPlane
    }

    fn add_rancher(&mut self, root: &Root, layout: Layout, role: Option<Role>) {
        let base = format!("/var/lib/rancher/{layout}");
        self.add(KubeletClient, format!("{base}/agent/client-kubelet.crt"), true);
        self.add(KubeletServing, format!("{base}/agent/serving-kubelet.crt"), true);
        self.add(KubeProxy, format!("{base}/agent/client-kube-proxy.crt"), true);
        self.add(AgentController, format!("{base}/agent/client-{layout}-controller.crt"), true);

        let server = RANCHER_SERVER.map(|(it, name)| (it, format!("{base}/server/tls/{name}.crt")));
        if !self.decide_role(root, role, server.iter().map(|(_, path)| path.clone())) {
            return;
        }
        let embedded_etcd = root.may_exist(&format!("{base}/server/db/etcd/member"));
        if !embedded_etcd {
            self.notes.push(Note::OtherDatastore);
        }
        for (credential, path) in server {
            // Older releases have no supervisor certificate.
            let required = credential != Supervisor && (embedded_etcd || !credential.is_for_etcd());
            self.add(credential, path, required);
        }
    }

    fn add_kubeadm(&mut self, root: &Root, role: Option<Role>, node_name: Option<&str>) {
        self.add_kubelet(root);
        let own = kubeadm_control_plane().filter(|(it, _)| *it != KubernetesCa).map(|it| it.1);
        if !self.decide_role(root, role, own.chain([Manifest::path(Component::Apiserver)])) {
            return;
        }
        let has_manifest = |component| root.may_exist(&Manifest::path(component));
        let may_be_on_host = !has_manifest(Component::Etcd)
            && !root.exists("/etc/kubernetes/pki/etcd/server.crt")
            && root.exists(HOST_ETCD);
        let host = may_be_on_host.then(|| etcd_host_name(root, node_name)).flatten();
        // The folder may be a leftover, unless it has this host's files or kubeadm's client is absent.
        let stands_in = || {
            root.may_exist(&format!("{HOST_ETCD}/ca.pem"))
                && !root.exists("/etc/kubernetes/pki/apiserver-etcd-client.crt")
        };
        let on_host = host.is_some() || (may_be_on_host && stands_in());
        let external = !has_manifest(Component::Etcd) && has_manifest(Component::Apiserver);
        if on_host {
            self.add_host_etcd(root, host.as_deref().unwrap_or("<host>"));
        } else if external {
            self.notes.push(Note::ExternalEtcd);
        }
        for (credential, path) in
            kubeadm_control_plane().filter(|it| !(on_host && it.0.is_for_etcd()))
        {
            self.add(
                credential,
                path,
                credential != SuperAdmin && !(external && credential.is_for_etcd()),
            );
        }
    }

    fn add_kubelet(&mut self, root: &Root) {
        self.add(KubeletClient, KUBELET_CLIENT, true);
        let rotates = root.may_exist(KUBELET_SERVING) || {
            let bootstraps = bootstraps_serving_certificate(root);
            if bootstraps == Some(true) {
                self.notes.push(Note::ServingCsrAwaited);
            }
            bootstraps != Some(false) || !root.exists(KUBELET_SELF_SIGNED)
        };
        if rotates {
            self.add(KubeletServing, KUBELET_SERVING, true);
        } else {
            self.notes.push(Note::KubeletSelfSigned);
            self.add(KubeletSelfSigned, KUBELET_SELF_SIGNED, false);
        }

        let current = root.read(KUBELET_CONF).ok().and_then(|file| kubeconfig::current(&file).ok());
        if current.is_none() && root.may_exist(KUBELET_CONF) {
            self.notes.push(Note::KubeletConfUnreadable);
        }
        if current.is_some_and(|it| kubeconfig::text(&it.user, "client-certificate-data").is_some())
        {
            self.notes.push(Note::KubeletEmbedsCertificate);
            self.add(KubeletKubeconfig, KUBELET_CONF, false);
        }
    }

    /// kubespray's etcd. One certificate serves both clients and peers.
    fn add_host_etcd(&mut self, root: &Root, host: &str) {
        self.notes.push(Note::HostEtcd);
        let file = |kind: &str| format!("{HOST_ETCD}/{kind}-{host}.pem");
        // etcd may run on other hosts, and then this one has only a client certificate.
        let is_member = root.exists("/etc/etcd.env") || root.exists(&file("member"));
        self.add(EtcdCa, format!("{HOST_ETCD}/ca.pem"), true);
        self.add(ApiserverEtcdClient, file("node"), true);
        self.add(EtcdServer, file("member"), is_member);
        self.add(EtcdPeer, file("member"), is_member);
        self.add(EtcdHealthcheckClient, file("admin"), is_member);
    }
}

/// `None` if the kubelet's configuration is there and can't be understood.
fn bootstraps_serving_certificate(root: &Root) -> Option<bool> {
    #[derive(Deserialize)]
    struct Config {
        #[serde(rename = "serverTLSBootstrap")]
        bootstrap: Option<bool>,
    }
    match root.read_text("/var/lib/kubelet/config.yaml") {
        Err(Reason::NotFound) => Some(false),
        text => Some(input::parse::<Config>("", &text.ok()?).ok()?.bootstrap == Some(true)),
    }
}

/// The name in this host's etcd files: the one that the API server or etcd is configured with,
/// else the node's or the host's, else the only one there is.
fn etcd_host_name(root: &Root, node_name: Option<&str>) -> Option<String> {
    let in_file = |path: &str| {
        let name = path.trim().trim_matches('"').rsplit('/').next()?.strip_suffix(".pem")?;
        let host = name.strip_prefix("node-").or_else(|| name.strip_prefix("member-"))?;
        // Ansible allows '_' in an inventory name.
        let is_plain = host.replace('_', "-").parse::<NodeName>().is_ok() && host.trim() == host;
        (is_plain && !host.ends_with("-key")).then(|| host.to_owned())
    };
    let manifest = Manifest::read(root, Component::Apiserver).ok().flatten();
    let configured = manifest.and_then(|it| in_file(it.flag("--etcd-certfile")?)).or_else(|| {
        let env = root.read_text("/etc/etcd.env").ok()?;
        in_file(env.lines().find_map(|line| line.strip_prefix("ETCD_CERT_FILE="))?)
    });
    if configured.is_some() {
        return configured;
    }
    let mut hosts: Vec<_> = root.list(HOST_ETCD)?.iter().filter_map(|name| in_file(name)).collect();
    hosts.sort();
    hosts.dedup();
    let host_names =
        ["/etc/hostname", "/proc/sys/kernel/hostname"].map(|it| root.read_text(it).ok());
    let names = node_name.into_iter().chain(host_names.iter().flatten().map(|name| name.trim()));
    let mut names = names.flat_map(|name| [Some(name), name.split('.').next()]).flatten();
    let named = names.find_map(|name| hosts.iter().find(|host| host.eq_ignore_ascii_case(name)));
    named.or(hosts.first().filter(|_| hosts.len() == 1)).cloned()
}
