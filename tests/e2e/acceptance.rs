//! From a problem to a delivered notification and its resolution, with nothing faked.

use notafter_testbed::{
    checkout,
    controller::Bed,
    items,
    kubernetes::{CSRS, Kubernetes},
    monitoring::{Alertmanager, Prometheus},
    read,
    tree::{TEN_DAYS, Tree},
    wait_until, write,
};
use serde_json::{Value, json};

#[test]
fn each_problem_is_delivered_as_firing_and_then_as_resolved() {
    let (bed, tree, tenant) = (Bed::new(), Tree::new(TEN_DAYS), Kubernetes::start());
    write(bed.at("tenants/prod.conf"), read(tenant.admin()));
    let mut agent = bed.agent("prod", &tree, "");
    let mut command = bed.command(&format!("tenants.kubeconfigDir={}", bed.at("tenants")));
    command.args(["--set", "latency.watch=[{apiVersion: apps/v1, kind: Deployment}]"]);
    let controller = bed.launch(command.env("KUBECONFIG", tenant.admin())).ready();
    controller.add("prod/cp-1", &agent.address);
    controller.cli("cluster set prod --csr on").ok();
    controller.cli("inspect prod").ok();
    let alertmanager = Alertmanager::start();
    let prometheus = Prometheus::start(&controller.web, "1s", Some(&alertmanager));
    let renew = |validity: &str, which: &str| {
        write(tree.at("/next.yaml"), read(tree.at("/kubeadm.yaml")).replace(TEN_DAYS, validity));
        tree.kubeadm(&format!("certs renew {which} --config /next.yaml")).ok();
        tree.age();
        controller.cli("inspect prod").ok();
    };

    let (receiver, alert) = alertmanager.wait_for("NVKECertificateExpiring", "firing");
    assert_eq!((&*receiver, alert["labels"].get("pod")), ("ticket", None));
    assert!(alert["annotations"]["summary"].as_str().unwrap().contains(" on prod/cp-1 has 9d"));

    renew("48h", "apiserver");
    assert_eq!(alertmanager.wait_for("NVKECertificateExpiryImminent", "firing").0, "pager");
    wait_until("the warning to be inhibited", || {
        alertmanager.inhibited() == ["NVKECertificateExpiring apiserver"]
    });
    renew("8760h", "all");
    alertmanager.wait_for("NVKECertificateExpiryImminent", "resolved");
    alertmanager.wait_for("NVKECertificateExpiring", "resolved");

    agent.kill();
    controller.cli("inspect prod").exits(1);
    alertmanager.wait_for("NVKECertificateInspectionUnavailable", "firing");
    agent.restart();
    controller.cli("inspect prod").ok();
    alertmanager.wait_for("NVKECertificateInspectionUnavailable", "resolved");

    tenant.csr("refused", Some("Denied"), json!({}));
    controller.cli("inspect prod").ok();
    alertmanager.wait_for("NVKEKubeletServingCSRFailed", "firing");
    tenant.delete(&format!("{CSRS}/refused"));
    controller.cli("inspect prod").ok();
    alertmanager.wait_for("NVKEKubeletServingCSRFailed", "resolved");
    wait_until("every alert to end", || prometheus.query(r#"ALERTS{severity!="none"}"#).is_empty());

    every_dashboard_query_gets_data(&prometheus, |_| true);
}

pub fn every_dashboard_query_gets_data(prometheus: &Prometheus, applies: fn(&str) -> bool) {
    let dashboard: Value = read(checkout("chart/controller/files/dashboard.json")).parse().unwrap();
    let targets = items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"]));
    let queries = targets.map(|target| target["expr"].as_str().unwrap());
    let queries: Vec<_> = queries.filter(|query| applies(query)).collect();
    assert!(queries.len() > 5);
    for query in queries {
        let query = query.replace("$cluster", ".*").replace("$__rate_interval", "5m");
        let results = prometheus.query(&query);
        assert!(results.iter().any(|result| result["value"][1] != "NaN"), "{query}: {results:?}");
    }
}
