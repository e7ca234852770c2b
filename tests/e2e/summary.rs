//! The summary scrape, and how many notifications one cause gives.

use notafter_testbed::{
    controller::{Bed, Controller, Metrics},
    free_port,
    monitoring::{Alertmanager, Prometheus},
    postgres,
    process::Run,
    proxy::Proxy,
    simulator::Simulator,
    wait_eq, wait_until,
};
use serde_json::{Value, json};

use crate::{acceptance::every_dashboard_query_gets_data, replicas::owned};

/// Registers the cluster `prod`, whose first node is a control plane, and tries every node.
fn register(bed: &Bed, controller: &Controller, address: &str, names: &[String]) {
    let node = |(index, name)| {
        let role = if index == 0 { "control-plane" } else { "worker" };
        json!({"name": name, "address": address, "role": role})
    };
    let nodes: Value = names.iter().enumerate().map(node).collect();
    let fleet = json!({"clusters": [{"name": "prod", "csr": false, "nodes": nodes}]});
    controller.client("apply -f -").feed(&fleet.to_string()).ok();
    let tried = || bed.postgres.sql("SELECT count(attempted_at) FROM nodes");
    wait_eq(tried, names.len().to_string());
}

fn healthy(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("worker-300-{number}")).collect()
}

fn summary(controller: &Controller) -> Metrics {
    let (status, text) = controller.get("/metrics?detail=summary");
    assert_eq!(status, 200, "{text}");
    Metrics::parse(&text)
}

fn firing(prometheus: &Prometheus) -> Vec<String> {
    let alerts = prometheus.query(r#"ALERTS{alertstate="firing", severity!="none"}"#);
    let mut labels: Vec<_> = alerts.iter().map(|alert| alert["metric"].to_string()).collect();
    labels.sort();
    labels
}

#[test]
fn the_summary_lists_only_trouble_and_gives_the_same_alerts() {
    let bed = Bed::new();
    let (agents, controller) = (Simulator::start(&bed, ["prod"]), bed.controller(""));
    let mut names = healthy(100);
    register(&bed, &controller, agents.address(0), &names);
    let of_the_fleet =
        |metrics: Metrics| metrics.0.keys().filter(|series| series.contains(" prod")).count();
    assert!(of_the_fleet(summary(&controller)) * 20 <= of_the_fleet(controller.metrics()));
    assert_eq!(controller.metrics().after("summary_"), [""; 0]);

    names.extend(["worker-3-late", "rude-one"].map(String::from));
    register(&bed, &controller, agents.address(0), &names);
    wait_eq(
        || summary(&controller).after("summary_node_listed prod"),
        ["rude-one", "worker-3-late"],
    );
    let mut troubled = controller.metrics().stored();
    troubled.0.retain(|series, _| !series.contains("worker-300"));
    assert_eq!(summary(&controller).stored(), troubled);
    assert_eq!(summary(&controller).get("summary_nodes prod ok"), Some(100.0));

    let [full, summarised] =
        ["full", "summary"].map(|detail| Prometheus::scraping(detail, &controller.web, "1s", None));
    wait_eq(|| firing(&full).len(), 3);
    wait_eq(|| firing(&summarised), firing(&full));
    every_dashboard_query_gets_data(&summarised, |query| query.contains("controller_certificate_"));

    let (status, text) = controller.get("/metrics?detail=brief");
    assert!(status == 400 && text.contains("`full` or `summary`"), "{text}");
}

#[test]
fn a_silent_cluster_is_one_notification_and_the_watchdog_has_its_own() {
    let bed = Bed::new();
    let (agents, controller) = (Simulator::start(&bed, ["prod"]), bed.controller(""));
    register(&bed, &controller, agents.address(0), &healthy(5));
    drop(agents);
    controller.cli("inspect prod").exits(1);

    let alertmanager = Alertmanager::start();
    let _prometheus = Prometheus::start(&controller.web, "1s", Some(&alertmanager));
    assert_eq!(alertmanager.wait_for("NVKEClusterSilent", "firing").0, "ticket");
    assert_eq!(alertmanager.wait_for("NVKEWatchdog", "firing").0, "dead-mans-switch");
    wait_eq(|| alertmanager.inhibited().len(), 5);
    assert_eq!(alertmanager.deliveries("NVKECertificateInspectionUnavailable"), []);
}

#[test]
fn a_replica_that_is_cut_off_raises_nothing_for_a_node_that_its_successor_sees() {
    let bed = Bed::new();
    let (agents, proxy) = (Simulator::start(&bed, ["prod"]), Proxy::to(bed.postgres.port));
    let mut command = bed.command("");
    let cut_off =
        bed.launch(command.env("NOTAFTER_DATABASE_URL", postgres::url(proxy.port))).ready();
    let nowhere = format!("127.0.0.1:{}", free_port());
    register(&bed, &cut_off, &nowhere, &healthy(1));
    cut_off.wait_metric("certificate_inspection_available prod worker-300-0", 0.0);

    proxy.swallow(true);
    let successor = bed.controller("");
    wait_eq(|| owned(&successor), ["prod"]);
    register(&bed, &successor, agents.address(0), &healthy(1));
    successor.wait_metric("certificate_inspection_available prod worker-300-0", 1.0);

    // The one that is cut off answers only once it has given up on the database.
    let prometheus = Prometheus::start(&format!("{},{}", cut_off.web, successor.web), "7s", None);
    wait_until("the replica's own alert", || {
        firing(&prometheus).concat().contains("NVKECredentialMetricsCollectionFailed")
    });
    assert_eq!(prometheus.query("nvke_controller_certificate_inspection_available").len(), 2);
    assert_eq!(prometheus.query(r#"ALERTS{node!=""}"#), [] as [Value; 0]);
}
