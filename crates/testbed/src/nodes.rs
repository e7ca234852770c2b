//! Healthy nodes of each layout, written from its documentation and dated from now, for tests to
//! break. `tree` has the slower ones that kubeadm itself makes.

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use serde_json::{Value, json};
use tempfile::TempDir;
use time::{Duration, OffsetDateTime};

use super::{read, temp_dir, write};

pub const KUBELET_CONF: &str = "/etc/kubernetes/kubelet.conf";
pub const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
pub const KUBELET_PKI: &str = "/var/lib/kubelet/pki";
pub const PKI: &str = "/etc/kubernetes/pki";
pub const MICROK8S: &str = "/var/snap/microk8s/current";

/// In days: how long ago a certificate was issued, and for how long.
#[derive(Clone, Copy)]
pub struct Life(pub i64, pub i64);

pub const YOUNG: Life = Life(10, 365);
pub const EXPIRED: Life = Life(370, 365);
const DECADE: Life = Life(800, 3650);

/// A certificate and its key, as PEM.
#[derive(Clone)]
pub struct Pair {
    name: String,
    pub certificate: String,
    pub key: String,
}

fn parameters(name: &str, Life(age, length): Life) -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.not_before = OffsetDateTime::now_utc() - Duration::days(age);
    parameters.not_after = parameters.not_before + Duration::days(length);
    parameters
}

impl Pair {
    pub fn ca(name: &str) -> Self {
        let key = KeyPair::generate().unwrap().serialize_pem();
        Self { name: name.to_owned(), certificate: String::new(), key }.signed_again(DECADE)
    }

    /// The same CA, with other dates.
    pub fn signed_again(&self, life: Life) -> Self {
        let mut parameters = parameters(&self.name, life);
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let certificate = parameters.self_signed(&KeyPair::from_pem(&self.key).unwrap()).unwrap();
        Self { certificate: certificate.pem(), ..self.clone() }
    }

    pub fn issue(&self, name: &str, life: Life) -> Self {
        let own_key = KeyPair::from_pem(&self.key).unwrap();
        let issuer = Issuer::new(parameters(&self.name, DECADE), own_key);
        let key = KeyPair::generate().unwrap();
        let certificate = parameters(name, life).signed_by(&key, &issuer).unwrap();
        Self { name: name.to_owned(), certificate: certificate.pem(), key: key.serialize_pem() }
    }

    /// As a kubeconfig's user.
    pub fn embedded(&self) -> Value {
        json!({
            "client-certificate-data": STANDARD.encode(&self.certificate),
            "client-key-data": STANDARD.encode(&self.key),
        })
    }

    /// As `dynamic-cert.json`.
    pub fn secret(&self) -> String {
        let [certificate, key] = [&self.certificate, &self.key].map(|pem| STANDARD.encode(pem));
        json!({"data": {"tls.crt": certificate, "tls.key": key}}).to_string()
    }
}

/// Paths are as the node sees them.
pub struct Node {
    folder: TempDir,
    /// The cluster's own. On k3s and RKE2, that of their servers.
    pub ca: Pair,
    pub etcd_ca: Pair,
}

impl Node {
    pub fn empty() -> Self {
        Self { folder: temp_dir(), ca: Pair::ca("kubernetes"), etcd_ca: Pair::ca("etcd-ca") }
    }

    pub fn root(&self) -> &std::path::Path {
        self.folder.path()
    }

    pub fn at(&self, path: &str) -> PathBuf {
        self.root().join(&path[1..])
    }

    pub fn put(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        write(self.at(path), content);
        self
    }

    pub fn read(&self, path: &str) -> String {
        read(self.at(path))
    }

    pub fn edit(&self, path: &str, old: &str, new: &str) -> &Self {
        assert!(self.read(path).contains(old), "{path} has no {old}");
        self.put(path, self.read(path).replace(old, new))
    }

    pub fn remove(&self, path: &str) -> &Self {
        fs::remove_file(self.at(path)).or_else(|_| fs::remove_dir_all(self.at(path))).unwrap();
        self
    }

    pub fn link(&self, path: &str, target: &str) -> &Self {
        fs::create_dir_all(self.at(path).parent().unwrap()).unwrap();
        let _ = fs::remove_file(self.at(path));
        symlink(target, self.at(path)).unwrap();
        self
    }

    /// `STEM.crt` and `STEM.key`.
    pub fn pair(&self, stem: &str, pair: &Pair) -> &Self {
        self.put(&format!("{stem}.crt"), &pair.certificate).put(&format!("{stem}.key"), &pair.key)
    }

    /// A pair from the cluster's CA.
    pub fn leaf(&self, stem: &str, life: Life) -> &Self {
        self.pair(stem, &self.ca.issue("leaf", life))
    }

    pub fn kubeconfig(&self, path: &str, user: Value) -> &Self {
        self.kubeconfig_trusting(path, user, &self.ca.certificate)
    }

    pub fn kubeconfig_trusting(&self, path: &str, user: Value, ca: &str) -> &Self {
        let cluster = json!({"server": "https://127.0.0.1:1", "certificate-authority-data": STANDARD.encode(ca)});
        let file = json!({
            "clusters": [{"name": "own", "cluster": cluster}],
            "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own"}}],
            "current-context": "own",
            "users": [{"name": "own", "user": user}],
        });
        self.put(path, serde_saphyr::to_string(&file).unwrap())
    }

    /// What a kubelet that rotates leaves in this folder, and its kubeconfig.
    pub fn kubelet(&self, kubeconfig: &str, folder: &str, life: Life) -> &Self {
        for kind in ["client", "server"] {
            let pair = self.ca.issue("system:node:node-1", life);
            let dated = format!("{folder}/kubelet-{kind}-1.pem");
            self.put(&dated, pair.certificate + &pair.key);
            self.link(&format!("{folder}/kubelet-{kind}-current.pem"), &dated);
        }
        let current = format!("{folder}/kubelet-client-current.pem");
        self.kubeconfig(kubeconfig, json!({"client-certificate": current, "client-key": current}))
    }

    pub fn manifest(&self, program: &str, flags: &str) -> &Self {
        let command: Vec<_> = [program].into_iter().chain(flags.split_whitespace()).collect();
        let pod = json!({"spec": {"containers": [{"name": program, "command": command}]}});
        self.put(&format!("/etc/kubernetes/manifests/{program}.yaml"), pod.to_string())
    }

    pub fn add_flag(&self, program: &str, flag: &str) -> &Self {
        let path = format!("/etc/kubernetes/manifests/{program}.yaml");
        let mut pod: Value = serde_json::from_str(&self.read(&path)).unwrap();
        pod["spec"]["containers"][0]["command"].as_array_mut().unwrap().push(flag.into());
        self.put(&path, pod.to_string())
    }

    pub fn worker(&self) -> &Self {
        let config = format!(
            "rotateCertificates: true\nserverTLSBootstrap: true\n\
             authentication: {{x509: {{clientCAFile: {PKI}/ca.crt}}}}\n"
        );
        self.put("/etc/hostname", "node-1\n").put(KUBELET_CONFIG, config);
        self.put(&format!("{PKI}/ca.crt"), &self.ca.certificate);
        self.kubelet(KUBELET_CONF, KUBELET_PKI, YOUNG)
    }

    pub fn control_plane(&self) -> &Self {
        let proxy_ca = Pair::ca("front-proxy-ca");
        self.worker().static_etcd().pair(&format!("{PKI}/ca"), &self.ca);
        self.pair(&format!("{PKI}/front-proxy-ca"), &proxy_ca);
        let mut flags = format!(
            "--client-ca-file={PKI}/ca.crt --requestheader-client-ca-file={PKI}/front-proxy-ca.crt \
             --etcd-cafile={PKI}/etcd/ca.crt --etcd-servers=https://127.0.0.1:1"
        );
        for (stem, ca, certificate, key) in [
            ("apiserver", &self.ca, "tls-cert-file", "tls-private-key-file"),
            (
                "apiserver-kubelet-client",
                &self.ca,
                "kubelet-client-certificate",
                "kubelet-client-key",
            ),
            ("apiserver-etcd-client", &self.etcd_ca, "etcd-certfile", "etcd-keyfile"),
            ("front-proxy-client", &proxy_ca, "proxy-client-cert-file", "proxy-client-key-file"),
        ] {
            self.pair(&format!("{PKI}/{stem}"), &ca.issue(stem, YOUNG));
            flags += &format!(" --{certificate}={PKI}/{stem}.crt --{key}={PKI}/{stem}.key");
        }
        for name in ["admin", "controller-manager", "scheduler"] {
            let user = self.ca.issue(name, YOUNG).embedded();
            self.kubeconfig(&format!("/etc/kubernetes/{name}.conf"), user);
        }
        let manager = format!(
            "--kubeconfig=/etc/kubernetes/controller-manager.conf \
             --cluster-signing-cert-file={PKI}/ca.crt --cluster-signing-key-file={PKI}/ca.key"
        );
        self.manifest("kube-apiserver", &flags).manifest("kube-controller-manager", &manager);
        self.manifest("kube-scheduler", "--kubeconfig=/etc/kubernetes/scheduler.conf")
    }

    pub fn static_etcd(&self) -> &Self {
        let folder = format!("{PKI}/etcd");
        self.pair(&format!("{folder}/ca"), &self.etcd_ca);
        for stem in ["server", "peer", "healthcheck-client"] {
            self.pair(&format!("{folder}/{stem}"), &self.etcd_ca.issue(stem, YOUNG));
        }
        let flags = format!(
            "--cert-file={folder}/server.crt --key-file={folder}/server.key \
             --peer-cert-file={folder}/peer.crt --peer-key-file={folder}/peer.key \
             --trusted-ca-file={folder}/ca.crt --peer-trusted-ca-file={folder}/ca.crt"
        );
        self.manifest("etcd", &flags)
    }

    /// Files such as `member-cp1` in kubespray's folder.
    pub fn kubespray_etcd(&self, stems: &str, life: Life) -> &Self {
        for stem in stems.split_whitespace() {
            let pair = self.etcd_ca.issue(stem, life);
            self.put(&format!("/etc/ssl/etcd/ssl/{stem}.pem"), pair.certificate);
            self.put(&format!("/etc/ssl/etcd/ssl/{stem}-key.pem"), pair.key);
        }
        self.put("/etc/ssl/etcd/ssl/ca.pem", &self.etcd_ca.certificate)
    }

    /// `flavour` is `k3s` or `rke2`. One CA stands for all of theirs.
    pub fn rancher_agent(&self, flavour: &str, folder: &str, life: Life) -> &Self {
        let controller = format!("client-{flavour}-controller");
        for stem in ["client-kubelet", "serving-kubelet", "client-kube-proxy", &controller] {
            self.leaf(&format!("{folder}/agent/{stem}"), life);
        }
        self.put(&format!("{folder}/agent/server-ca.crt"), &self.ca.certificate);
        self.put(&format!("{folder}/agent/client-ca.crt"), &self.ca.certificate)
    }

    pub fn rancher_server(&self, flavour: &str) -> &Self {
        let folder = format!("/var/lib/rancher/{flavour}");
        for stem in
            ["server-ca", "client-ca", "request-header-ca", "etcd/server-ca", "etcd/peer-ca"]
        {
            self.pair(&format!("{folder}/server/tls/{stem}"), &self.ca);
        }
        let leaves = "serving-kube-apiserver client-kube-apiserver client-auth-proxy client-admin \
            client-controller client-scheduler etcd/client etcd/server-client etcd/peer-server-client";
        for stem in leaves.split_whitespace() {
            self.leaf(&format!("{folder}/server/tls/{stem}"), YOUNG);
        }
        self.put(&format!("{folder}/server/db/etcd/member/wal"), "");
        self.rancher_agent(flavour, &folder, YOUNG)
    }

    pub fn microk8s(&self) -> &Self {
        fs::create_dir_all(self.at("/var/snap/microk8s/1")).unwrap();
        self.link(MICROK8S, "1");
        for stem in ["ca", "front-proxy-ca"] {
            self.pair(&format!("{MICROK8S}/certs/{stem}"), &self.ca);
        }
        for stem in ["server", "front-proxy-client", "kubelet"] {
            self.leaf(&format!("{MICROK8S}/certs/{stem}"), YOUNG);
        }
        let flags =
            "--kubeconfig=${SNAP_DATA}/credentials/kubelet.config\n--cert-dir=${SNAP_DATA}/certs\n";
        self.put(&format!("{MICROK8S}/args/kubelet"), flags);
        self.kubeconfig(&format!("{MICROK8S}/credentials/kubelet.config"), json!({"token": "t"}))
    }

    pub fn k0s_controller(&self, folder: &str) -> &Self {
        for stem in ["ca", "front-proxy-ca", "etcd/ca"] {
            self.pair(&format!("{folder}/pki/{stem}"), &self.ca);
        }
        let leaves = "server apiserver-kubelet-client apiserver-etcd-client front-proxy-client \
            etcd/server etcd/peer k0s-api";
        for stem in leaves.split_whitespace() {
            self.leaf(&format!("{folder}/pki/{stem}"), YOUNG);
        }
        for name in ["admin", "ccm", "scheduler"] {
            self.kubeconfig(
                &format!("{folder}/pki/{name}.conf"),
                self.ca.issue(name, YOUNG).embedded(),
            );
        }
        self
    }
}
