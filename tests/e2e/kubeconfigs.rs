//! Kubeconfigs that kubectl accepts, and the dates in them, against the real API server.

use base64::{Engine, engine::general_purpose::STANDARD};
use notafter_testbed::{
    certificates::dated,
    checkout,
    controller::Bed,
    each,
    kubernetes::{ADMIN_TOKEN, Kubernetes},
    process::{Run, command, notafter},
    read, wait_eq, wait_for, write,
};
use serde_json::{Value, json};

use crate::cluster_certificates::Watched;

impl Watched {
    /// An administrator's kubeconfig, as `change` leaves its cluster and its user.
    fn offer(&self, change: impl FnOnce(&mut Value, &mut Value)) -> String {
        let mut file = self.tenant.kubeconfig(ADMIN_TOKEN);
        let mut user = file["users"][0]["user"].take();
        change(&mut file["clusters"][0]["cluster"], &mut user);
        file["users"][0]["user"] = user;
        write(self.bed.at("tenants/prod.conf"), file.to_string())
    }

    #[track_caller]
    fn accepts(&self, change: impl FnOnce(&mut Value, &mut Value)) {
        let file = self.offer(change);
        command("kubectl").args(["--kubeconfig", &file, "get", "--raw", "/api"]).run().ok();
        self.controller.cli("inspect prod").exits(0);
    }

    fn pki(&self, file: &str) -> String {
        self.tenant.tree.at(&format!("/etc/kubernetes/pki/{file}"))
    }

    /// Signed by the tenant's CA, and its key.
    fn sign(&self, params: rcgen::CertificateParams) -> (String, String) {
        let ca_key = command("openssl").args(["pkey", "-in", &self.pki("ca.key")]).run().ok();
        let ca_key = rcgen::KeyPair::from_pem(&ca_key).unwrap();
        let issuer = rcgen::Issuer::from_ca_cert_pem(&read(self.pki("ca.crt")), ca_key).unwrap();
        let key = rcgen::KeyPair::generate().unwrap();
        (params.signed_by(&key, &issuer).unwrap().pem(), key.serialize_pem())
    }
}

fn client_identity(certificate: &str, key: &str) -> Value {
    json!({"client-certificate-data": STANDARD.encode(certificate), "client-key-data": STANDARD.encode(key)})
}

/// OpenSSL 3.2 and later make version 1 only from a request, and only when told to.
fn version_1_identity(watched: &Watched) -> Value {
    let key = watched.bed.at("v1.key");
    let certificate = command("openssl")
        .words("req -x509v1 -config /dev/null -newkey rsa:2048 -noenc -days 365 -subj /O=system:masters/CN=old")
        .args(["-keyout", &key, "-CA", &watched.pki("ca.crt"), "-CAkey", &watched.pki("ca.key")])
        .run()
        .ok();
    command("openssl").words("x509 -noout -text").feed(&certificate).says("Version: 1 ");
    client_identity(&certificate, &read(key))
}

#[test]
fn what_kubectl_accepts_works_and_a_mistake_is_no_security_alarm() {
    let watched = Watched::start();
    let controller = &watched.controller;
    watched.accepts(|cluster, _| cluster["api-version"] = "v1".into());
    watched.accepts(|_, user| *user = version_1_identity(&watched));
    let own_certificate = STANDARD.encode(read(watched.pki("apiserver.crt")));
    watched.accepts(|cluster, _| {
        cluster["certificate-authority-data"] = own_certificate.clone().into()
    });
    controller.cli("status").exits(0);

    // Trusting one certificate trusts neither another name nor its siblings.
    let sibling = STANDARD.encode(watched.sign(dated("127.0.0.1", 1, 400)).0);
    for (trusted, name) in [(own_certificate, "other.example.com"), (sibling, "")] {
        watched.offer(|cluster, _| {
            cluster["certificate-authority-data"] = trusted.into();
            cluster["tls-server-name"] = name.into();
        });
        controller.cli("inspect prod").exits(1).says("invalid peer certificate");
    }

    let alarms = || {
        ["unsafe", "malformed"]
            .map(|flaw| controller.metric(&format!("tenant_kubeconfig_{flaw} prod secret")))
    };
    watched.offer(|_, user| user["tokn"] = "a".into());
    controller.cli("inspect prod").exits(1).says("check its spelling");
    assert_eq!(alarms(), [None, Some(1.0)]);
    assert_eq!(controller.metric("tenant_kubeconfig_rejected_total secret"), Some(0.0));
    watched.offer(|_, user| user["as"] = "a".into());
    controller.cli("inspect prod").exits(1);
    assert_eq!(alarms(), [Some(1.0), None]);
    assert_eq!(controller.json("status")["problems"][0]["kind"], "kubeconfig_rejected");
    watched.accepts(|_, _| {});
    assert_eq!(alarms(), [None, None]);
    let reasons = each(&controller.json("audit list prod"), "/reason");
    assert_eq!(reasons[reasons.len() - 2..], ["malformed_kubeconfig", "unsafe_kubeconfig"]);
}

#[test]
fn the_kubeconfigs_own_dates_and_the_endpoints_are_watched() {
    let mut watched = Watched::start();
    let two_days =
        watched.tenant.kubectl("-n kube-system create token notafter --duration 48h").run().ok();
    watched.accepts(|_, user| user["token"] = two_days.trim().into());
    assert_eq!(watched.inspect(), ["warning kubeconfig_token "]);

    let (certificate, key) = watched.sign(dated("old", 366, -1));
    watched.offer(|_, user| *user = client_identity(&certificate, &key));
    assert_eq!(watched.inspect(), ["warning kubeconfig_client "]);

    let signing_key = watched.pki("sa.key");
    watched.tenant.start_manager(&format!(
        "serviceaccount-token --service-account-private-key-file {signing_key}"
    ));
    watched.tenant.apply(&read(checkout("docs/examples/tenant-token.yaml"))).ok();
    let lasting = wait_for("the manual's token", || {
        STANDARD.decode(watched.tenant.get("/api/v1/namespaces/kube-system/secrets/notafter")["data"]["token"].as_str()?).ok()
    });
    watched.accepts(|_, user| user["token"] = String::from_utf8(lasting).unwrap().into());
    watched.controller.cli("status").exits(0);

    // The API server reloads these by itself.
    let (certificate, key) = watched.sign(dated("127.0.0.1", 366, -1));
    write(watched.pki("apiserver.key"), key);
    write(watched.pki("apiserver.crt"), certificate);
    wait_eq(|| watched.inspect(), ["critical api_endpoint "]);
}

#[test]
fn kamajis_and_hypershifts_secrets_work() {
    let (kubernetes, bed) = (Kubernetes::start(), Bed::new());
    kubernetes.namespace("hosted", json!({}));
    let plain = kubernetes.least_kubeconfig();
    kubernetes.secret("hosted", json!({"name": "kamaji"}), "admin.conf", &plain);
    // A name with no dot that the API server's certificate has.
    let local = plain.replace("https://127.0.0.1", "https://kubernetes");
    kubernetes.secret("hosted", json!({"name": "hypershift"}), "kubeconfig", &local);

    // In a mount namespace of its own, where the Service's name resolves and no other does.
    let hosts = write(bed.at("hosts"), "127.0.0.1 kubernetes.hosted.svc\n");
    let files_only = write(bed.at("nsswitch.conf"), "hosts: files\n");
    let script = format!(
        "mount --bind {hosts} /etc/hosts && mount --bind {files_only} /etc/nsswitch.conf && exec \"$@\""
    );
    let mut confined = command("unshare");
    confined.words("--map-root-user --mount sh -c").args([&script, "sh"]);
    confined.arg(notafter().get_program()).arg("controller");
    confined.env("NOTAFTER_DATABASE_URL", bed.postgres.url()).env("KUBECONFIG", kubernetes.admin());
    let controller = bed.launch(&mut confined).ready();
    for name in ["kamaji", "hypershift"] {
        controller.cli(&format!("cluster add {name} --kubeconfig-secret hosted/{name}")).ok();
        controller.cli(&format!("inspect {name}")).exits(0).says("0 pending");
    }
}
