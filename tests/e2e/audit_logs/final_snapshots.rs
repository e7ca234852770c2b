//! The final snapshot, with the real garbage collector and namespace controller.

use notafter_testbed::{
    each,
    hosted::{CONFIGS, Hosting, api_server_pod, claim_of, core},
    items, wait_eq, wait_for, wait_until,
};
use serde_json::{Value, json};

use super::snapshots::SNAPSHOTS;

const REPLICA_SETS: &str = "/apis/apps/v1/namespaces/hosted/replicasets";

fn ask_for_final_snapshots(hosting: &Hosting, value: Value) {
    let annotations = json!({"notafter.io/final-snapshot": value});
    let patch = json!({"metadata": {"annotations": annotations}});
    hosting.kubernetes.patch(&format!("{CONFIGS}/cluster"), patch);
}

fn path_of(claim: &str) -> String {
    core(&format!("persistentvolumeclaims/{claim}"))
}

fn owners(hosting: &Hosting, claim: &str) -> Vec<String> {
    each(&hosting.kubernetes.get(&path_of(claim))["metadata"]["ownerReferences"], "/kind")
}

/// A ReplicaSet of one pod. Gives the claim.
fn deploy(hosting: &Hosting, name: &str, is_bound: bool) -> String {
    let kubernetes = &hosting.kubernetes;
    let labels = json!({"revision": name});
    let template = api_server_pod(json!({"labels": labels}));
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    kubernetes.create(REPLICA_SETS, json!({"metadata": {"name": name}, "spec": spec}));
    let claim = wait_for("the pod", || {
        let pods = kubernetes.list(&core(&format!("pods?labelSelector=revision={name}")));
        Some(claim_of(items(&pods).first()?).unwrap().to_owned())
    });
    if is_bound {
        kubernetes.patch(&path_of(&claim), json!({"spec": {"volumeName": name}}));
    }
    wait_until("the pod to be noted", || {
        kubernetes.get(&path_of(&claim)).to_string().contains("pod-existed")
    });
    claim
}

/// Waits for the claim's final snapshot, and gives its path.
fn final_snapshot(hosting: &Hosting, claim: &str) -> String {
    let path = format!("{SNAPSHOTS}/{claim}-snapshot-final");
    wait_until("the final snapshot", || !hosting.kubernetes.get(&path).is_null());
    path
}

fn set_ready(hosting: &Hosting, snapshot: &str) {
    hosting
        .kubernetes
        .patch(&format!("{snapshot}/status"), json!({"status": {"readyToUse": true}}));
}

#[test]
fn a_claim_outlives_its_replica_set_until_its_final_snapshot_is_ready_and_holds_up_no_namespace() {
    const HOLD: &str = "AuditLogPersistenceConfig";
    let mut hosting = Hosting::start();
    hosting.kubernetes.install_crds();
    hosting.kubernetes.start_manager("replicaset,garbagecollector,namespace");
    hosting.storage_class("fast");
    hosting.snapshot_class("fast", "disk.example.com", false);
    hosting.configure(json!({"enabled": true, "snapshots": {"namespaceRetentionCount": 1}}));
    let kubernetes = &hosting.kubernetes;
    let retire = |name: &str| kubernetes.delete(&format!("{REPLICA_SETS}/{name}"));
    let wait_until_gone = |claim: &str| wait_eq(|| kubernetes.get(&path_of(claim)), Value::Null);

    let lost = deploy(&hosting, "without", true);
    retire("without");
    wait_until_gone(&lost);
    assert_eq!(kubernetes.names(SNAPSHOTS), [""; 0]);

    let earlier = deploy(&hosting, "earlier", true);
    ask_for_final_snapshots(&hosting, "yes".into());
    let reason = || {
        kubernetes.get(&format!("{CONFIGS}/cluster"))["status"]["conditions"][0]["reason"].take()
    };
    wait_eq(reason, "InvalidAnnotation");
    ask_for_final_snapshots(&hosting, "true".into());
    wait_eq(|| owners(&hosting, &earlier), ["ReplicaSet", HOLD]);

    // A rollout scales a ReplicaSet down, and removes it some rollouts later.
    kubernetes.patch(&format!("{REPLICA_SETS}/earlier"), json!({"spec": {"replicas": 0}}));
    let first = final_snapshot(&hosting, &earlier);
    let removed = deploy(&hosting, "removed", true);
    let unbound = deploy(&hosting, "unbound", false);
    retire("removed");
    retire("unbound");
    let second = final_snapshot(&hosting, &removed);
    wait_until_gone(&unbound);
    wait_eq(|| owners(&hosting, &removed), [HOLD]);
    // The snapshotter refuses a claim that is being deleted.
    assert_eq!(kubernetes.get(&path_of(&removed))["metadata"]["deletionTimestamp"], Value::Null);
    assert_eq!(kubernetes.names(SNAPSHOTS).len(), 2);

    set_ready(&hosting, &first);
    wait_eq(|| owners(&hosting, &earlier), ["ReplicaSet"]);
    retire("earlier");
    wait_until_gone(&earlier);
    set_ready(&hosting, &second);
    wait_until_gone(&removed);
    wait_eq(|| kubernetes.names(SNAPSHOTS), [format!("{removed}-snapshot-final")]);
    assert_eq!(hosting.controller.metric("audit_log_snapshots_created_total"), Some(2.0));
    assert_eq!(hosting.controller.metric("audit_log_snapshot_errors_total"), Some(0.0));
    super::read_back::audit_logs(&hosting, "list hosted").exits(0).says("none, its pod went");

    let running = deploy(&hosting, "running", true);
    ask_for_final_snapshots(&hosting, Value::Null);
    wait_eq(|| owners(&hosting, &running), ["ReplicaSet"]);
    ask_for_final_snapshots(&hosting, "true".into());
    wait_eq(|| owners(&hosting, &running), ["ReplicaSet", HOLD]);

    // As after an uninstall.
    hosting.controller.kill();
    hosting.webhooks.kill();
    hosting.kubernetes.delete("/api/v1/namespaces/hosted");
    wait_eq(|| hosting.kubernetes.get("/api/v1/namespaces/hosted"), Value::Null);
}
