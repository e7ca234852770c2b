//! Snapshots after a crash, and their retention.

use notafter_testbed::{
    each,
    hosted::{Hosting, api_server_pod, core},
    items, seconds, wait_eq, wait_for, wait_until,
};
use serde_json::{Value, json};

pub const SNAPSHOTS: &str = "/apis/snapshot.storage.k8s.io/v1/namespaces/hosted/volumesnapshots";
const COUNT: &str = "hypershift.openshift.io/last-observed-restart-count";
const TIME: &str = "hypershift.openshift.io/last-snapshot-time";

/// A hosting cluster whose API server pods can be made to crash.
pub struct Crashing(Hosting);

impl std::ops::Deref for Crashing {
    type Target = Hosting;

    fn deref(&self) -> &Hosting {
        &self.0
    }
}

impl std::ops::DerefMut for Crashing {
    fn deref_mut(&mut self) -> &mut Hosting {
        &mut self.0
    }
}

impl Crashing {
    pub fn with_pods(pods: &[&str], snapshots: Value) -> Self {
        let hosting = Hosting::start();
        hosting.kubernetes.install_crds();
        hosting.storage_class("fast");
        hosting.configure(json!({"enabled": true, "snapshots": snapshots}));
        for name in pods {
            hosting.kubernetes.create(&core("pods"), api_server_pod(json!({"name": name})));
        }
        Self(hosting)
    }

    pub fn crash(&self, pod: &str, restarts: u32) {
        let ended = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled", "finishedAt": format!("{:.0}", jiff::Timestamp::now())}});
        let status =
            json!({"name": "kube-apiserver", "restartCount": restarts, "lastState": ended});
        self.kubernetes.patch(
            &core(&format!("pods/{pod}/status")),
            json!({"status": {"containerStatuses": [status]}}),
        );
    }

    /// Gives the time that the pod records for its snapshot.
    pub fn covered(&self, pod: &str, restarts: u32) -> i64 {
        wait_for("a snapshot to be recorded", || {
            let marks =
                self.kubernetes.get(&core(&format!("pods/{pod}")))["metadata"]["annotations"]
                    .take();
            (marks[COUNT].as_str()?.parse() == Ok(restarts)).then(|| seconds(&marks[TIME]))
        })
    }

    pub fn snapshots(&self) -> Vec<String> {
        self.kubernetes.names(SNAPSHOTS)
    }
}

#[test]
fn each_crash_gets_one_snapshot_and_none_is_lost() {
    let long = "a".repeat(250);
    let mut hosting = Crashing::with_pods(&["kas", &long], json!({"minInterval": "3s"}));
    let events = |hosting: &Hosting| each(&hosting.kubernetes.list(&core("events")), "/reason");

    hosting.snapshot_class("a-other-driver", "other.example.com", true);
    hosting.crash("kas", 1);
    wait_until("a failure", || events(&hosting).contains(&"AuditLogSnapshotFailed".into()));
    assert!(hosting.controller.metric("audit_log_snapshot_errors_total") > Some(0.0));
    assert_eq!(
        hosting.kubernetes.get(&core("pods/kas"))["metadata"]["annotations"][COUNT],
        Value::Null
    );
    hosting.snapshot_class("c-default", "disk.example.com", true);
    hosting.snapshot_class("b-plain", "disk.example.com", false);
    let first = hosting.covered("kas", 1);
    hosting.crash("kas", 2);
    hosting.crash("kas", 3);
    assert!(hosting.covered("kas", 3) >= first + 3);

    let made = hosting.kubernetes.list(SNAPSHOTS);
    assert_eq!(each(&made, "/spec/volumeSnapshotClassName"), ["c-default"; 2]);
    let (metadata, label) =
        (&made[0]["metadata"], |name: &str| format!("hypershift.openshift.io/{name}"));
    jiff::civil::DateTime::strptime(
        "kas-audit-logs-kas-snapshot-%Y%m%d-%H%M%S",
        metadata["name"].as_str().unwrap(),
    )
    .unwrap();
    let labels = ["audit-logs-pvc", "audit-logs-pod", "hosted-control-plane-namespace"]
        .map(|name| &metadata["labels"][label(name)]);
    assert_eq!(labels, ["kas-audit-logs-kas", "kas", "hosted"]);
    assert_eq!(
        (metadata.get("ownerReferences"), &made[0]["spec"]["source"]["persistentVolumeClaimName"]),
        (None, labels[0])
    );
    assert_eq!(
        hosting.controller.metric("change_latency_seconds_count apiserver_crash"),
        Some(2.0)
    );
    assert!(events(&hosting).contains(&"AuditLogSnapshotCreated".into()));

    // As if it was killed between making the snapshot and marking the pod, and then missed a crash.
    hosting.controller.kill();
    hosting
        .kubernetes
        .patch(&core("pods/kas"), json!({"metadata": {"annotations": {COUNT: "1", TIME: null}}}));
    hosting.crash(&long, 1);
    hosting.controller.restart();
    hosting.covered("kas", 3);
    hosting.covered(&long, 1);
    assert_eq!(hosting.snapshots().len(), 3);

    // A crash that is waiting out the interval outlives its pod.
    hosting.configure(json!({"enabled": true}));
    hosting.crash("kas", 4);
    let claim = core("persistentvolumeclaims/kas-audit-logs-kas");
    wait_until("the crash to be noted", || {
        hosting.kubernetes.get(&claim).to_string().contains("notafter.io/crash")
    });
    assert_eq!(hosting.snapshots().len(), 3);
    hosting.kubernetes.delete(&core("pods/kas"));
    wait_eq(|| hosting.snapshots().len(), 4);
}

#[test]
fn retention_takes_snapshots_that_failed_for_good_first_then_the_oldest_and_only_ours() {
    let limits = |pod: u32, namespace: u32| json!({"minInterval": "1s", "perPodRetentionCount": pod, "namespaceRetentionCount": namespace});
    let hosting = Crashing::with_pods(&["a", "b"], limits(9, 9));
    hosting.snapshot_class("fast", "disk.example.com", false);
    let foreign = json!({
        "apiVersion": "snapshot.storage.k8s.io/v1", "kind": "VolumeSnapshot", "metadata": {"name": "mine"},
        "spec": {"source": {"persistentVolumeClaimName": "kas-audit-logs-a"}},
    });
    hosting.kubernetes.create(SNAPSHOTS, foreign);
    for (pod, restarts) in [("a", 1), ("a", 2), ("a", 3), ("b", 1), ("b", 2)] {
        hosting.crash(pod, restarts);
        hosting.covered(pod, restarts);
    }
    let all = hosting.snapshots();
    let keeping =
        |indexes: &[usize]| indexes.iter().map(|index| all[*index].clone()).collect::<Vec<_>>();
    let set_status = |index: usize, status: Value| {
        let path = format!("{SNAPSHOTS}/{}/status", all[index]);
        hosting.kubernetes.patch(&path, json!({"status": status}));
    };
    let error_since = |time: &str| json!({"error": {"message": "no room", "time": time}});
    let now = format!("{:.0}", jiff::Timestamp::now());
    set_status(1, error_since("2020-01-01T00:00:00Z"));
    set_status(2, error_since(&now));
    set_status(3, json!({"readyToUse": true}));
    set_status(4, error_since(&now));
    hosting.controller.wait_metric("audit_log_snapshots_failed", 3.0);

    hosting.configure(json!({"enabled": true, "snapshots": limits(2, 9)}));
    wait_eq(|| hosting.snapshots(), keeping(&[0, 2, 3, 4, 5]));
    // The newest has a passing error, and does not displace the last good one of its claim.
    hosting.configure(json!({"enabled": true, "snapshots": limits(1, 1)}));
    wait_eq(|| hosting.snapshots(), keeping(&[3, 4, 5]));
    set_status(4, json!({"readyToUse": true, "error": null}));
    wait_eq(|| hosting.snapshots(), keeping(&[4, 5]));

    let reconciles =
        || hosting.controller.metric("workqueue_work_duration_seconds_count audit_log_snapshots");
    hosting.configure(json!({"enabled": false, "snapshots": limits(1, 1)}));
    let before = reconciles();
    hosting.crash("a", 4);
    wait_until("the crash to be looked at", || reconciles() > before);
    assert_eq!(hosting.snapshots(), keeping(&[4, 5]));
    assert_eq!(items(&hosting.kubernetes.list(&core("persistentvolumeclaims"))).len(), 2);
}
