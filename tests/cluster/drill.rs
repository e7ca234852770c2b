//! The drill in docs/install.md, with a Prometheus whose holds are shortened.

use std::time::Instant;

use base64::{Engine, engine::general_purpose::STANDARD};
use notafter_testbed::{
    each,
    monitoring::{Alertmanager, Prometheus},
    process::{Run, command},
    wait_eq, write,
};
use serde_json::json;

use crate::{install::wait_until_healthy, manual::Shell, nodes::Cluster};

const IMMINENT: &str = "NVKECertificateExpiryImminent";
const UNAVAILABLE: &str = "NVKECertificateInspectionUnavailable";
const STALE_CSR: &str = "NVKEKubeletServingCSRStale";
const WATCHDOG: &str = "NVKEWatchdog";

pub fn run(cluster: &Cluster, shell: &Shell) {
    let pods = cluster.get("pods -n notafter -l app.kubernetes.io/component=controller");
    let addresses = each(&pods["items"], "/status/podIP");
    let targets: Vec<_> = addresses.iter().map(|address| format!("{address}:9464")).collect();
    let alertmanager = Alertmanager::start();
    let prometheus = Prometheus::start(&targets.join(","), "2s", Some(&alertmanager));
    // Until it has scraped every replica, a cluster may seem to have no owner.
    wait_eq(|| prometheus.query("up == 1").len(), targets.len());
    wait_eq(|| prometheus.query(r#"ALERTS{severity!="none"}"#).len(), 0);
    let began = Instant::now();
    let node = cluster.first();
    let expect = |alert: &str, status: &str| {
        shell.run("notafter inspect prod");
        alertmanager.wait_for(alert, status)
    };

    node.reissue("admin.conf", "1s");
    let (receiver, alert) = expect(IMMINENT, "firing");
    assert_eq!(receiver, "pager");
    assert_eq!(alert["labels"]["credential"], "admin");
    shell.run("notafter status").exits(1).says("admin");
    node.shell("kubeadm certs renew admin.conf").ok();
    expect(IMMINENT, "resolved");

    node.shell("systemctl stop notafter-agent").ok();
    let (_, alert) = expect(UNAVAILABLE, "firing");
    assert_eq!(alert["labels"]["node"], node.name);
    node.shell("systemctl start notafter-agent").ok();
    wait_until_healthy(cluster, shell);
    expect(UNAVAILABLE, "resolved");

    leave_an_old_csr(cluster, shell);
    expect(STALE_CSR, "firing");
    cluster.kubectl("delete csr drill").ok();
    expect(STALE_CSR, "resolved");

    let since = format!("max_over_time(ALERTS[{}s])", began.elapsed().as_secs());
    let mut fired = each(&prometheus.query(&since).into(), "/metric/alertname");
    fired.sort();
    fired.dedup();
    assert_eq!(fired, ["NVKECertificateExpiring", IMMINENT, UNAVAILABLE, STALE_CSR, WATCHDOG]);
    let ledger = shell.run("notafter audit export prod").ok();
    let replacements =
        ledger.lines().filter(|entry| entry.contains("replaced") && entry.contains("\"admin\""));
    assert_eq!(replacements.count(), 2, "{ledger}");
}

/// The API server sets a new object's time itself, so one that has waited goes straight into etcd.
fn leave_an_old_csr(cluster: &Cluster, shell: &Shell) {
    let make = "req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout /dev/null";
    let subject = "/O=system:nodes/CN=system:node:cp-1";
    let request = command("openssl").words(make).args(["-subj", subject]).run().ok();
    let created = jiff::Timestamp::now() - jiff::SignedDuration::from_mins(16);
    let csr = json!({
        "apiVersion": "certificates.k8s.io/v1",
        "kind": "CertificateSigningRequest",
        "metadata": {"name": "drill", "uid": "drill", "creationTimestamp": format!("{created:.0}")},
        "spec": {
            "request": STANDARD.encode(request),
            "signerName": "kubernetes.io/kubelet-serving",
            "usages": ["digital signature", "server auth"],
        },
    });
    let file = write(format!("{}/csr.json", shell.dir), csr.to_string());
    let etcdctl = cluster.etcdctl();
    shell.run(&format!("{etcdctl} put /registry/certificatesigningrequests/drill < {file}")).ok();
    cluster.get("csr drill");
}
