//! The controller's own alerts, sent to a real Alertmanager with no Prometheus.

use std::net::TcpListener;

use notafter_testbed::{
    controller::{Bed, Controller},
    free_port,
    monitoring::{Alertmanager, Guard},
    process::Run,
    read,
    simulator::Simulator,
    tree::{TEN_DAYS, Tree, YEAR},
    wait_eq, wait_for, wait_until, write,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::replicas::owned;

const LATE: &str = "NVKEKubeletCertificateExpiring";

/// Each cluster gets workers whose kubelets have three days left.
fn register(controller: &Controller, agents: &Simulator, clusters: &[&str], workers: usize) {
    let cluster = |(index, name)| {
        let address = agents.address(index);
        let node = |number| json!({"name": format!("worker-3-{number}"), "address": address, "role": "worker"});
        json!({"name": name, "csr": false, "nodes": (0..workers).map(node).collect::<Value>()})
    };
    let fleet = json!({"clusters": clusters.iter().enumerate().map(cluster).collect::<Value>()});
    controller.client("apply -f -").feed(&fleet.to_string()).ok();
}

/// The status in each notification of the cluster's `kubelet-client` alert.
fn told(alertmanager: &Alertmanager, job: &str, cluster: &str) -> Vec<String> {
    let alerts = alertmanager.deliveries(LATE).into_iter().map(|(_, alert)| alert);
    let is_wanted = |alert: &Value| {
        let labels = ["job", "tenant_cluster", "credential"].map(|name| &alert["labels"][name]);
        labels == [job, cluster, "kubelet-client"]
    };
    alerts.filter(is_wanted).map(|alert| alert["status"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_problem_is_delivered_and_resolved_over_https_while_other_alertmanagers_are_dead() {
    let (bed, tree, guard) = (Bed::new(), Tree::new(TEN_DAYS), Guard::new());
    let (agent, alertmanager) = (bed.agent("prod", &tree, ""), Alertmanager::guarded(&guard));
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let urls = [
        format!("http://{}", silent.local_addr().unwrap()),
        format!("http://me:hunter2@127.0.0.1:{}", free_port()),
        format!("https://me:hunter2@{}", alertmanager.address),
        format!("https://{}@{}/", Guard::LOGIN, alertmanager.address),
    ];
    let mut command = bed.command("alertmanager.runbookUrl=https://wiki.test/runbook");
    command.env("NOTAFTER_ALERTMANAGER_URLS", urls.join(",") + "\n");
    let controller = bed.launch(command.env("SSL_CERT_FILE", &guard.certificate)).ready();
    assert_eq!(alertmanager.wait_for("NVKEWatchdog", "firing").0, "dead-mans-switch");

    // Its alert has a hold, which this test does not outlast.
    controller.add("prod/unreachable", &format!("127.0.0.1:{}", free_port()));
    controller.add("prod/cp-1", &agent.address);
    let is_of_the_apiserver = |status: &str, (_, alert): &(String, Value)| {
        alert["labels"]["credential"] == "apiserver" && alert["status"] == status
    };
    let delivery = |status| {
        wait_for(status, || {
            let mut deliveries = alertmanager.deliveries("NVKECertificateExpiring").into_iter();
            deliveries.find(|delivery| is_of_the_apiserver(status, delivery))
        })
    };
    let (receiver, alert) = delivery("firing");
    let labels = json!({
        "alertname": "NVKECertificateExpiring",
        "severity": "warning",
        "tenant_cluster": "prod",
        "node": "cp-1",
        "credential": "apiserver",
    });
    assert_eq!((&*receiver, &alert["labels"]), ("ticket", &labels));
    let annotation = |name: &str| alert["annotations"][name].as_str().unwrap();
    assert!(annotation("summary").starts_with("prod/cp-1: apiserver expires"), "{alert}");
    assert!(annotation("description").contains("/etc/kubernetes/pki/apiserver.crt"), "{alert}");
    assert!(annotation("response").contains("renew"), "{alert}");
    assert_eq!(annotation("runbook_url"), "https://wiki.test/runbook#nvkecertificateexpiring");

    write(tree.at("/next.yaml"), read(tree.at("/kubeadm.yaml")).replace(TEN_DAYS, YEAR));
    tree.kubeadm("certs renew apiserver --config /next.yaml").ok();
    controller.cli("inspect prod").exits(1);
    delivery("resolved");
    assert_eq!(alertmanager.deliveries("NVKECertificateInspectionUnavailable"), []);

    let failures =
        |index| controller.metric(&format!("alertmanager_requests_total {index} failed"));
    assert_eq!([1, 2, 3].map(|index| failures(index).unwrap() > 0.0), [true, true, false]);
    let log = controller.process.log();
    assert!(log.contains("Connection refused") && log.contains("it answered 401"), "{log}");
    assert!(!log.contains("hunter"), "{log}");
}

#[test]
fn a_take_over_notifies_no_one_again_and_resolves_what_ended_meanwhile() {
    let (bed, other_bed, alertmanager) = (Bed::new(), Bed::new(), Alertmanager::start());
    let settings = |job: &str| {
        format!("alertmanager.urls=http://{} alertmanager.labels=job={job}", alertmanager.address)
    };
    let clusters = ["c0", "c1", "c2", "c3"];
    let (agents, other_agents) =
        (Simulator::start(&bed, clusters), Simulator::start(&other_bed, clusters));
    let [mut first, mut second] = [(); 2].map(|()| bed.controller(&settings("ours")));
    let other_installation = other_bed.controller(&settings("theirs"));
    register(&first, &agents, &clusters, 1);
    register(&other_installation, &other_agents, &clusters, 1);
    for (job, cluster) in ["ours", "theirs"].iter().flat_map(|job| clusters.map(|name| (job, name)))
    {
        wait_eq(|| told(&alertmanager, job, cluster), ["firing"]);
    }

    // Only Alertmanager is left to know that this alert fired.
    let [mended, _] = &owned(&first)[..] else { panic!("the shares are uneven") };
    first.process.signal(Signal::STOP);
    second.cli(&format!("node remove {mended}/worker-3-0")).ok();
    first.kill();
    wait_eq(|| told(&alertmanager, "ours", mended), ["firing", "resolved"]);

    // A hand-over to a new replica, and another as the old one stops.
    let third = bed.controller(&settings("ours"));
    let removed = &owned(&third).into_iter().find(|name| name != mended).unwrap();
    wait_until("the new replica's listing", || {
        third.metric("alertmanager_requests_total 0 succeeded") > Some(0.0)
    });
    assert_eq!(second.process.stop(Signal::TERM), Some(0));
    third.cli(&format!("cluster remove {removed}")).ok();
    wait_eq(|| told(&alertmanager, "ours", removed), ["firing", "resolved"]);

    for cluster in clusters {
        assert_eq!(told(&alertmanager, "theirs", cluster), ["firing"]);
        if cluster != mended && cluster != removed {
            assert_eq!(told(&alertmanager, "ours", cluster), ["firing"]);
        }
    }
}

#[test]
fn more_alerts_than_one_request_holds_all_arrive_and_all_end() {
    let (bed, alertmanager) = (Bed::new(), Alertmanager::start());
    let agents = Simulator::start(&bed, ["prod"]);
    let mut quiet = bed.controller("");
    register(&quiet, &agents, &["prod"], 300);
    wait_eq(|| bed.postgres.sql("SELECT count(observed_at) FROM nodes"), "300");
    quiet.kill();

    let controller = bed.controller(&format!("alertmanager.urls=http://{}", alertmanager.address));
    wait_eq(|| alertmanager.count_firing(LATE), 600);
    controller.cli("cluster remove prod").ok();
    wait_eq(|| alertmanager.count_firing(LATE), 0);
}
