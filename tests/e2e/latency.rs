//! The time from a change to its effect, for our own changes and for another controller's.

use std::time::Instant;

use notafter_testbed::{
    chart,
    controller::{Bed, Controller},
    kubernetes::Kubernetes,
    process::Run,
    simulator::Simulator,
    wait_eq, wait_until,
};
use rustix::process::Signal;
use serde_json::{Value, json};

const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";

/// How many samples a kind has, and their sum.
fn samples(controller: &Controller, kind: &str) -> (f64, f64) {
    let metrics = controller.metrics();
    let part = |part| metrics.get(&format!("change_latency_seconds_{part} {kind}")).unwrap();
    (part("count"), part("sum"))
}

#[test]
fn a_change_made_before_downtime_reports_all_of_it_once() {
    let bed = Bed::new();
    let (agents, mut off) =
        (Simulator::start(&bed, ["prod"]), bed.controller("credentialMonitoring.enabled=false"));
    off.cli("cluster add prod --csr off").ok();
    for name in ["early", "skewed"] {
        off.cli(&format!("node add prod/{name} --address {} --role worker", agents.address(0)))
            .ok();
    }
    off.kill();
    bed.postgres.sql("UPDATE nodes SET joined_trigger = joined_trigger + CASE name WHEN 'early' THEN -3 ELSE 1 END * interval '1 hour'");

    let mut controller = bed.controller("");
    wait_eq(|| samples(&controller, "node_joined").0, 1.0);
    assert!((3.0 * 3600.0..4.0 * 3600.0).contains(&samples(&controller, "node_joined").1));
    controller.wait_metric("change_latency_unobserved_total node_joined future", 1.0);
    controller.restart();
    controller.cli("inspect prod/early").ok();
    wait_eq(|| samples(&controller, "inspection_requested").0, 1.0);
    assert_eq!(samples(&controller, "node_joined"), (0.0, 0.0));
}

#[test]
fn a_paused_controller_shows_as_pending_and_then_as_one_sample() {
    let (mut kubernetes, bed) = (Kubernetes::start(), Bed::new());
    kubernetes.install_crds();
    kubernetes.start_manager("deployment");
    let watch = [
        ("apps/v1", "Deployment"),
        ("example.com/v1", "Policy"),
        ("example.com/v1", "Ghost"),
        ("v1", "ConfigMap"),
    ];
    let watch: Value =
        watch.iter().map(|(version, kind)| json!({"apiVersion": version, "kind": kind})).collect();
    let mut command = chart::install(&kubernetes, &bed, &json!({"latency": {"watch": watch}}));
    kubernetes.delete("/apis/apps/v1/namespaces/notafter/deployments/notafter");
    let mut controller = bed.launch(&mut command).ready();
    assert!(controller.process.wait_for_log("no such kind").contains("Ghost"));
    controller.process.wait_for_log("ConfigMap: it has no observedGeneration");
    controller.wait_metric("change_watch_up deployment.apps", 1.0);
    controller.wait_metric("change_watch_up policy.example.com", 1.0);

    let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "a", "image": "none"}]}});
    let deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"},
        "spec": {"selector": {"matchLabels": {"a": "b"}}, "template": template},
    });
    let stamp = |object: &Value| {
        object["metadata"]["annotations"]["notafter.io/last-change-trigger-time"].clone()
    };
    chart::wait_for_webhook(&kubernetes, DEPLOYMENTS, &deployment, |admitted| {
        stamp(admitted).is_string()
    });
    let (path, kind) = (format!("{DEPLOYMENTS}/web"), "deployment.apps");
    let settled = || {
        wait_until("the Deployment controller", || {
            let current = kubernetes.get(&path);
            current["status"]["observedGeneration"] == current["metadata"]["generation"]
        });
    };
    kubernetes.apply(&deployment.to_string()).ok();
    settled();
    wait_eq(|| samples(&controller, kind).0, 1.0);
    let made = kubernetes.get(&path);
    kubernetes.apply(&deployment.to_string()).ok();
    let relabelled = kubernetes.patch(&path, json!({"metadata": {"labels": {"c": "d"}}}));
    assert_eq!(
        (stamp(&relabelled), &relabelled["metadata"]["generation"]),
        (stamp(&made), &made["metadata"]["generation"])
    );

    // Each gives the sample, which can't be more than the time that the whole took.
    let manager = kubernetes.manager.as_ref().unwrap();
    let while_paused = |controller: &Controller, seconds: f64, change: &dyn Fn()| {
        let (before, began) = (samples(controller, kind), Instant::now());
        manager.signal(Signal::STOP);
        change();
        wait_until("the pending age", || {
            controller.metric("change_oldest_pending_age_seconds deployment.apps") >= Some(seconds)
        });
        manager.signal(Signal::CONT);
        wait_eq(|| samples(controller, kind).0, before.0 + 1.0);
        let sample = samples(controller, kind).1 - before.1;
        assert!((seconds..began.elapsed().as_secs_f64()).contains(&sample), "{sample}");
        controller.wait_metric("change_oldest_pending_age_seconds deployment.apps", 0.0);
    };
    let change =
        |value: u32| drop(kubernetes.patch(&path, json!({"spec": {"minReadySeconds": value}})));
    while_paused(&controller, 5.0, &|| change(1));
    // This bypasses the webhook, and must not take the stamp that is over five seconds old.
    while_paused(&controller, 1.0, &|| {
        drop(kubernetes.kubectl("scale deployment web --replicas 3").run().ok())
    });

    let policies = "/apis/example.com/v1/namespaces/default/policies";
    kubernetes.create(policies, json!({"apiVersion": "example.com/v1", "kind": "Policy", "metadata": {"name": "a"}, "spec": {}}));
    kubernetes.patch(
        &format!("{policies}/a/status"),
        json!({"status": {"conditions": [{"observedGeneration": 1}]}}),
    );
    wait_eq(|| samples(&controller, "policy.example.com").0, 1.0);

    wait_eq(
        || bed.postgres.sql("SELECT count(*) FROM latency_objects WHERE state -> 'pending' = '[]'"),
        "2",
    );
    controller.kill();
    change(2);
    settled();
    controller.restart();
    controller.wait_metric("change_latency_unobserved_total deployment.apps unwatched", 1.0);
    assert_eq!([kind, "policy.example.com"].map(|kind| samples(&controller, kind).0), [0.0; 2]);
}
