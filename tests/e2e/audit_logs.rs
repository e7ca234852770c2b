//! Audit log persistence: the real API server calls the webhooks, under the chart's own RBAC.

mod final_snapshots;
mod hypershift;
mod read_back;
mod snapshots;

use notafter_testbed::{
    checkout, each,
    hosted::{CONFIGS, Hosting, api_server_pod, claim_of, core},
    items,
    process::Run,
    read, wait_eq, wait_for, wait_until,
};
use reqwest::Method;
use serde_json::{Value, json};

#[test]
fn the_resource_refuses_bad_values_and_its_status_says_why_it_is_not_working() {
    let hosting = Hosting::start();
    let Hosting { kubernetes, controller, .. } = &hosting;
    controller.process.wait_for_log("Audit log persistence");
    let by_variable = hosting.bed.command("").env("ENABLE_AUDIT_LOG_PERSISTENCE", "true").run();
    by_variable.exits(2).says("audit log persistence needs webhook.tlsDir");
    hosting.try_configure("other", json!({})).exits(1).says("the only name allowed");
    for (section, field, value) in [
        ("storage", "size", json!("0")),
        ("storage", "size", json!("plenty")),
        ("auditLog", "maxSize", json!(0)),
        ("auditLog", "maxBackup", json!(0)),
        ("snapshots", "minInterval", json!("1y")),
        ("snapshots", "perPodRetentionCount", json!(0)),
        ("snapshots", "namespaceRetentionCount", json!(0)),
    ] {
        hosting.try_configure("cluster", json!({section: {field: value}})).exits(1).says(field);
    }
    assert_eq!(hosting.configure(json!({})), "Disabled");
    let config = || kubernetes.get(&format!("{CONFIGS}/cluster"));
    let snapshots = json!({"enabled": true, "minInterval": "1h", "perPodRetentionCount": 10, "namespaceRetentionCount": 50});
    assert_eq!(
        config()["spec"],
        json!({"enabled": false, "storage": {"size": "5Gi"}, "auditLog": {"maxSize": 200, "maxBackup": 10}, "snapshots": snapshots})
    );

    let reason = || config()["status"]["conditions"][0]["reason"].take();
    assert_eq!(
        hosting.configure(
            json!({"enabled": true, "storage": {"storageClassName": "fast", "size": 1000}})
        ),
        "StorageClassNotFound"
    );
    hosting.storage_class("fast");
    wait_eq(reason, "SnapshotCRDsMissing");
    kubernetes.install_crds();
    wait_eq(reason, "SnapshotClassNotFound");
    hosting.snapshot_class("fast-snapshots", "disk.example.com", false);
    assert_eq!(
        hosting.configure(json!({"enabled": true, "storage": {"size": "2Gi"}})),
        "VolumeTooSmall"
    );
    kubernetes.apply(&read(checkout("docs/examples/audit-log-persistence.yaml"))).ok();
    wait_eq(reason, "Ready");
    kubernetes.kubectl("get alpc").run().says("True");
    controller.wait_metric("change_latency_seconds_count audit_log_config", 4.0);
}

#[test]
fn api_server_pods_get_a_claim_that_goes_with_their_replica_set_and_nothing_is_ever_blocked() {
    let mut hosting = Hosting::start();
    let claims = core("persistentvolumeclaims");
    let create = |hosting: &Hosting, collection: &str, pod| {
        let (status, pod, warnings) =
            hosting.kubernetes.request(Method::POST, collection, Some(pod));
        assert_eq!(status, 201, "{pod}");
        (claim_of(&pod).map(str::to_owned), warnings)
    };
    let named = |name: &str| api_server_pod(json!({"name": name}));
    assert_eq!(create(&hosting, &core("pods"), named("before")), (None, String::new()));

    hosting.kubernetes.start_manager("deployment,replicaset,garbagecollector");
    hosting.storage_class("fast");
    hosting.configure(
        json!({"enabled": true, "storage": {"storageClassName": "fast", "size": "3Gi"}}),
    );
    let Hosting { kubernetes, controller, webhooks, .. } = &hosting;
    controller.wait_metric("audit_log_pods_without_claim", 1.0);
    let calls = || {
        webhooks
            .metrics()
            .0
            .into_iter()
            .filter(|(series, _)| series.contains("admissions_total mutate"))
            .map(|(_, count)| count)
            .sum::<f64>()
    };
    let before = calls();
    create(&hosting, "/api/v1/namespaces/default/pods", named("not-hosted"));
    create(
        &hosting,
        &core("pods"),
        api_server_pod(json!({"name": "etcd", "labels": {"app": "etcd"}})),
    );
    kubernetes.create(&core("configmaps"), json!({"metadata": {"name": "other"}}));
    assert_eq!(calls(), before);
    assert_eq!(
        create(&hosting, &core("pods?dryRun=All"), named("dry")).0.unwrap(),
        "kas-audit-logs-dry"
    );
    assert_eq!(kubernetes.names(&claims), [""; 0]);

    let deployments = "/apis/apps/v1/namespaces/hosted/deployments";
    let template = api_server_pod(json!({"labels": {"real": "yes"}}));
    let spec =
        json!({"replicas": 2, "selector": {"matchLabels": {"real": "yes"}}, "template": template});
    kubernetes.create(deployments, json!({"metadata": {"name": "kube-apiserver"}, "spec": spec}));
    let pods = wait_for("the pods", || {
        Some(kubernetes.list(&core("pods?labelSelector=real")))
            .filter(|pods| items(pods).len() == 2)
    });
    for pod in items(&pods) {
        let name = format!("kas-audit-logs-{}", pod["metadata"]["name"].as_str().unwrap());
        let claim = kubernetes.get(&format!("{claims}/{name}"));
        assert_eq!(
            (claim_of(pod), &pod["spec"]["securityContext"]["fsGroup"]),
            (Some(&*name), &json!(1234))
        );
        assert_eq!(
            each(&claim["metadata"]["ownerReferences"], "/uid"),
            each(&pod["metadata"]["ownerReferences"], "/uid")
        );
        let wanted = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "fast", "volumeMode": "Filesystem", "resources": {"requests": {"storage": "3Gi"}}});
        assert_eq!(claim["spec"], wanted);
    }
    controller.wait_metric("audit_log_pods_cached", 4.0);
    kubernetes.delete(&format!("{deployments}/kube-apiserver"));
    wait_eq(|| kubernetes.names(&claims), [""; 0]);

    rotation_is_set_in_kas_config(&hosting);
    only_a_claim_that_was_never_used_is_removed(&hosting);

    hosting.configure(json!({"enabled": true, "storage": {"storageClassName": "gone"}}));
    let (claim, warning) = create(&hosting, &core("pods"), named("troubled"));
    assert!(claim.is_none() && warning.contains("no StorageClass gone"), "{warning}");
    assert_eq!(webhooks.metric("webhook_admissions_total mutate-kas-audit-logs error"), Some(1.0));
    kubernetes.patch(
        "/apis/storage.k8s.io/v1/storageclasses/fast",
        json!({"metadata": {"annotations": null}}),
    );
    wait_eq(|| hosting.configure(json!({"enabled": true})), "NoDefaultStorageClass");
    assert!(create(&hosting, &core("pods"), named("no-default")).1.contains("no default"));
    hosting.storage_class("new-default");
    hosting.configure(json!({"enabled": false}));
    assert_eq!(create(&hosting, &core("pods"), named("off")), (None, String::new()));
    hosting.configure(json!({"enabled": true}));
    hosting.webhooks.kill();
    assert!(create(&hosting, &core("pods"), named("by-the-standby")).0.is_some());
    hosting.controller.kill();
    assert_eq!(create(&hosting, &core("pods"), named("while-down")).0, None);
}

fn rotation_is_set_in_kas_config(hosting: &Hosting) {
    let (kubernetes, path) = (&hosting.kubernetes, core("configmaps/kas-config"));
    let config =
        r#"{"apiServerArguments": {"audit-log-maxsize": ["10"], "v": ["2"]}, "unknown": 1.50}"#;
    let made = kubernetes.create(
        &core("configmaps"),
        json!({"metadata": {"name": "kas-config"}, "data": {"config.json": config}}),
    );
    let expected = r#"{"apiServerArguments":{"audit-log-maxbackup":["10"],"audit-log-maxsize":["200"],"v":["2"]},"unknown":1.50}"#;
    assert_eq!(made["data"]["config.json"], expected);
    let again = kubernetes.patch(&path, json!({"data": {"config.json": config}}));
    assert_eq!(again["metadata"]["resourceVersion"], made["metadata"]["resourceVersion"]);

    hosting.configure(json!({"enabled": true, "auditLog": {"maxSize": 7}}));
    assert_eq!(
        kubernetes.patch(&path, json!({}))["data"]["config.json"],
        expected.replace("200", "7")
    );
    let (_, broken, warning) =
        kubernetes.request(Method::PATCH, &path, Some(json!({"data": {"config.json": "{"}})));
    assert!(
        broken["data"]["config.json"] == "{" && warning.contains("not a JSON object"),
        "{warning}"
    );
}

fn only_a_claim_that_was_never_used_is_removed(hosting: &Hosting) {
    let (kubernetes, claims) = (&hosting.kubernetes, core("persistentvolumeclaims"));
    let claim = |pod: &str| format!("{claims}/kas-audit-logs-{pod}");
    for name in ["bound", "never"] {
        // Validation refuses it, after admission has made its claim.
        let mut invalid = api_server_pod(json!({"name": name}));
        invalid["spec"]["restartPolicy"] = "Sometimes".into();
        assert_eq!(kubernetes.request(Method::POST, &core("pods"), Some(invalid)).0, 422);
    }
    kubernetes.patch(&claim("bound"), json!({"spec": {"volumeName": "a"}}));
    kubernetes.create(&core("pods"), api_server_pod(json!({"name": "existed"})));
    wait_until("the pod to be noted", || {
        kubernetes.get(&claim("existed")).to_string().contains("pod-existed")
    });
    kubernetes.delete(&core("pods/existed"));
    let long_ago: Value = json!({"metadata": {"annotations": {"notafter.io/last-change-trigger-time": "2020-01-01T00:00:00Z"}}});
    for name in ["bound", "existed", "never"] {
        kubernetes.patch(&claim(name), long_ago.clone());
    }
    wait_eq(|| kubernetes.names(&claims), ["kas-audit-logs-bound", "kas-audit-logs-existed"]);
}
