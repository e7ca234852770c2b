//! A real etcd and API server, with a controller manager if wanted. Pods stay Pending.

use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::{Method, blocking::Client};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{
    checkout, free_port, http_builder,
    process::{Process, Ran, Run, command},
    read,
    tree::{Tree, YEAR},
    wait_until, write,
};

pub const ADMIN_TOKEN: &str = "test-admin-token";
pub const CSRS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";

pub struct Kubernetes {
    pub manager: Option<Process>,
    server: Option<Process>,
    _etcd: Process,
    pub tree: Tree,
    pub url: String,
    etcd_url: String,
    client: Client,
}

impl Kubernetes {
    pub fn start() -> Self {
        let (tree, [etcd_url, peer_url]) =
            (Tree::new(YEAR), [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port())));
        let urls = format!(
            "--listen-client-urls {etcd_url} --advertise-client-urls {etcd_url} --listen-peer-urls {peer_url}"
        );
        let peers = format!(
            "--initial-advertise-peer-urls {peer_url} --initial-cluster default={peer_url}"
        );
        let etcd = command("etcd")
            .words(&urls)
            .words(&peers)
            .args(["--unsafe-no-fsync", "--data-dir", &tree.at("/etcd")])
            .background();
        let ca =
            reqwest::Certificate::from_pem(read(tree.at("/etc/kubernetes/pki/ca.crt")).as_bytes())
                .unwrap();
        let client = http_builder().tls_certs_only([ca]).build().unwrap();
        let url = format!("https://127.0.0.1:{}", free_port());
        let mut kubernetes =
            Self { manager: None, server: None, _etcd: etcd, tree, url, etcd_url, client };
        kubernetes.start_server();
        write(kubernetes.admin(), kubernetes.kubeconfig(ADMIN_TOKEN).to_string());
        kubernetes
    }

    pub fn start_server(&mut self) {
        let (pki, port) =
            (self.tree.at("/etc/kubernetes/pki"), self.url.rsplit(':').next().unwrap());
        let tokens =
            write(self.tree.at("/tokens.csv"), format!("{ADMIN_TOKEN},admin,1,system:masters\n"));
        let flags = format!(
            "--etcd-servers {} --secure-port {port} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 \
             --endpoint-reconciler-type none --authorization-mode Node,RBAC --token-auth-file {tokens} \
             --service-cluster-ip-range 10.96.0.0/24 --tls-cert-file {pki}/apiserver.crt \
             --tls-private-key-file {pki}/apiserver.key --client-ca-file {pki}/ca.crt \
             --service-account-issuer https://localhost --service-account-key-file {pki}/sa.pub \
             --service-account-signing-key-file {pki}/sa.key --enable-priority-and-fairness=false \
             --disable-admission-plugins ServiceAccount,StorageObjectInUseProtection",
            self.etcd_url
        );
        let server = command("kube-apiserver").words(&flags).background();
        wait_until("the API server", || {
            assert!(server.is_running(), "the API server ended");
            self.request(Method::GET, "/readyz", None).0 == 200
        });
        self.server = Some(server);
    }

    pub fn stop_server(&mut self) {
        self.server.take().map(|mut server| server.stop(Signal::KILL));
    }

    pub fn start_manager(&mut self, controllers: &str) {
        let pki = self.tree.at("/etc/kubernetes/pki");
        let flags = format!(
            "--kubeconfig {} --controllers {controllers} --leader-elect=false --secure-port 0 \
             --cluster-signing-cert-file {pki}/ca.crt --cluster-signing-key-file {pki}/ca.key",
            self.admin()
        );
        self.manager = Some(command("kube-controller-manager").words(&flags).background());
    }

    /// The path of an administrator's kubeconfig.
    pub fn admin(&self) -> String {
        self.tree.at("/admin.json")
    }

    pub fn kubeconfig(&self, token: &str) -> Value {
        let ca = STANDARD.encode(read(self.tree.at("/etc/kubernetes/pki/ca.crt")));
        json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": self.url, "certificate-authority-data": ca}}],
            "users": [{"name": "test", "user": {"token": token}}],
        })
    }

    /// A kubeconfig with just the rights of this ServiceAccount.
    pub fn kubeconfig_of(&self, namespace: &str, account: &str) -> String {
        let reply = self.create(
            &format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"),
            json!({"spec": {}}),
        );
        self.kubeconfig(reply["status"]["token"].as_str().unwrap()).to_string()
    }

    /// A kubeconfig with just the rights that the manual asks a tenant for.
    pub fn least_kubeconfig(&self) -> String {
        self.apply(&read(checkout("docs/examples/tenant-rbac.yaml"))).ok();
        self.kubeconfig_of("kube-system", "notafter")
    }

    pub fn kubectl(&self, words: &str) -> std::process::Command {
        let mut kubectl = command("kubectl");
        kubectl
            .args(["--kubeconfig", &self.admin(), "--cache-dir", &self.tree.at("/cache")])
            .words(words);
        kubectl
    }

    pub fn apply(&self, manifests: &str) -> Ran {
        self.kubectl("apply --server-side --force-conflicts -f -").feed(manifests)
    }

    /// The real CRDs where `CRD_DIR` has them, else our small ones; and ours for the kinds that it lacks.
    pub fn install_crds(&self) {
        let real = std::env::var("CRD_DIR").ok().filter(|dir| !dir.is_empty());
        let upstream = real.map_or(checkout("fixtures/crds/upstream"), Into::into);
        self.kubectl("apply --server-side -f")
            .arg(upstream)
            .arg("-f")
            .arg(checkout("fixtures/crds"))
            .run()
            .ok();
        self.wait_for_crds();
    }

    pub fn wait_for_crds(&self) {
        wait_until("the CRDs", || {
            let crds = self.list("/apis/apiextensions.k8s.io/v1/customresourcedefinitions");
            let is_established = |condition: &Value| {
                condition["type"] == "Established" && condition["status"] == "True"
            };
            super::items(&crds)
                .iter()
                .all(|crd| super::items(&crd["status"]["conditions"]).iter().any(is_established))
        });
    }

    /// The status, the body and any warnings. Status 0 if there was no answer.
    pub fn request(&self, method: Method, path: &str, body: Option<Value>) -> (u16, Value, String) {
        let content_type = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let request =
            self.client.request(method, format!("{}{path}", self.url)).bearer_auth(ADMIN_TOKEN);
        let request = request
            .header("content-type", content_type)
            .body(body.map(|body| body.to_string()).unwrap_or_default());
        let Ok(reply) = request.send() else { return Default::default() };
        let warnings = reply
            .headers()
            .get_all("warning")
            .iter()
            .map(|warning| String::from_utf8_lossy(warning.as_bytes()))
            .collect();
        (reply.status().as_u16(), reply.json().unwrap_or_default(), warnings)
    }

    #[track_caller]
    fn must(&self, method: Method, path: &str, body: Option<Value>) -> Value {
        let (status, reply, _) = self.request(method, path, body);
        assert!((200..300).contains(&status), "{path}: {status} {reply}");
        reply
    }

    /// Null if there is no such object.
    pub fn get(&self, path: &str) -> Value {
        let (status, reply, _) = self.request(Method::GET, path, None);
        if status == 404 { Value::Null } else { reply }
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Value {
        self.must(Method::GET, path, None)["items"].take()
    }

    pub fn names(&self, path: &str) -> Vec<String> {
        super::each(&self.list(path), "/metadata/name")
    }

    #[track_caller]
    pub fn create(&self, path: &str, object: Value) -> Value {
        self.must(Method::POST, path, Some(object))
    }

    #[track_caller]
    pub fn patch(&self, path: &str, patch: Value) -> Value {
        self.must(Method::PATCH, path, Some(patch))
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.must(Method::DELETE, path, None);
    }

    pub fn namespace(&self, name: &str, labels: Value) {
        self.create("/api/v1/namespaces", json!({"metadata": {"name": name, "labels": labels}}));
    }

    pub fn secret(&self, namespace: &str, metadata: Value, key: &str, value: &str) {
        self.create(
            &format!("/api/v1/namespaces/{namespace}/secrets"),
            json!({"metadata": metadata, "stringData": {key: value}}),
        );
    }

    /// A kubelet-serving CSR unless `spec` says otherwise, with this condition if any.
    pub fn csr(&self, name: &str, condition: Option<&str>, spec: Value) {
        static REQUEST: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
            let mut params = rcgen::CertificateParams::new(["node.example".to_owned()]).unwrap();
            params.distinguished_name.push(rcgen::DnType::CommonName, "system:node:a");
            params.distinguished_name.push(rcgen::DnType::OrganizationName, "system:nodes");
            STANDARD.encode(
                params
                    .serialize_request(&rcgen::KeyPair::generate().unwrap())
                    .unwrap()
                    .pem()
                    .unwrap(),
            )
        });
        let mut csr = json!({
            "metadata": {"name": name},
            "spec": {"request": *REQUEST, "signerName": "kubernetes.io/kubelet-serving", "usages": ["digital signature", "server auth"]},
        });
        json_patch::merge(&mut csr, &json!({"spec": spec}));
        self.create(CSRS, csr);
        if let Some(condition) = condition {
            self.patch(
                &format!("{CSRS}/{name}/approval"),
                json!({"status": {"conditions": [{"type": condition, "status": "True"}]}}),
            );
        }
    }
}
