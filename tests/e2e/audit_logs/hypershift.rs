//! Beside HyperShift: its CRD, and its operator's way of writing `kas-config` again and again.

use notafter_testbed::{
    chart::{NAMESPACE, helm},
    hosted::{CONFIGS, Hosting, api_server_pod, core},
    kubernetes::Kubernetes,
    process::{Run, command, notafter},
    wait_eq, wait_until,
};
use rustix::process::Signal;
use serde_json::{Value, json};

const CRD: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/\
    auditlogpersistenceconfigs.auditlogpersistence.hypershift.openshift.io";
const API_VERSION: &str = "auditlogpersistence.hypershift.openshift.io/v1alpha1";
const KIND: &str = "AuditLogPersistenceConfig";
const THEIRS: &str =
    r#"{"apiServerArguments": {"audit-log-maxbackup": ["1"], "audit-log-maxsize": ["10"]}}"#;

/// Ours without what HyperShift's lacks: the defaults, the stricter rules and part of the status.
fn hypershifts_crd() -> Value {
    fn loosen(schema: &mut Value) {
        let schema = schema.as_object_mut().unwrap();
        for key in ["default", "maximum", "maxLength", "pattern", "x-kubernetes-validations"] {
            schema.remove(key);
        }
        let fields = schema.get_mut("properties").and_then(Value::as_object_mut);
        fields.into_iter().flat_map(|fields| fields.values_mut()).for_each(loosen);
    }
    let mut crd: Value = serde_saphyr::from_str(&notafter().arg("crd").run().ok()).unwrap();
    crd["metadata"]["annotations"] = json!({"controller-gen.kubebuilder.io/version": "v0.15.0"});
    let parts = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
    loosen(&mut parts["spec"]);
    parts["status"]["properties"].as_object_mut().unwrap().retain(|key, _| key == "conditions");
    crd
}

#[test]
fn with_hypershifts_crd_the_chart_installs_and_our_defaults_apply() {
    let kubernetes = Kubernetes::start();
    kubernetes.apply(&hypershifts_crd().to_string()).ok();
    kubernetes.install_crds();
    let theirs = kubernetes.get(CRD);
    let mut hosting = Hosting::on(kubernetes);
    assert_eq!(hosting.kubernetes.get(CRD), theirs);
    hosting.storage_class("fast");
    hosting.snapshot_class("fast", "disk.example.com", false);

    let bare = json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": "cluster"}});
    hosting.kubernetes.create(CONFIGS, bare);
    let conditions =
        || hosting.kubernetes.get(&format!("{CONFIGS}/cluster"))["status"]["conditions"].take();
    wait_eq(|| conditions()[0]["reason"].clone(), "Disabled");
    let odd_class = json!({"enabled": true, "storage": {"storageClassName": "../a b"}});
    assert_eq!(hosting.configure(odd_class), "StorageClassNotFound");
    // The second is how a Go client writes the first.
    let as_go_writes_it =
        json!({"enabled": true, "auditLog": {}, "snapshots": {}, "storage": {"size": "0"}});
    for (pod, spec) in [("a", json!({"enabled": true})), ("b", as_go_writes_it)] {
        assert_eq!(hosting.configure(spec), "Ready");
        hosting.kubernetes.create(&core("pods"), api_server_pod(json!({"name": pod})));
        let claim = core(&format!("persistentvolumeclaims/kas-audit-logs-{pod}"));
        assert_eq!(
            hosting.kubernetes.get(&claim)["spec"]["resources"]["requests"]["storage"],
            "5Gi"
        );
    }
    assert_eq!(conditions()[2]["reason"], "SnapshotClassFound");

    // Each generation counts once, though this CRD has no place for the one that was observed.
    let reports =
        || hosting.controller.metric("workqueue_work_duration_seconds_count audit_log_status");
    let before = reports();
    hosting.storage_class("another");
    wait_until("another report", || reports() > before);
    assert_eq!(
        hosting.controller.metric("change_latency_seconds_count audit_log_config"),
        Some(4.0)
    );

    // With no CRD at all, only the webhooks' own pod is unready, and what was set stays set.
    let ours = create_kas_config(&hosting);
    hosting.webhooks.kill();
    hosting.controller.kill();
    hosting.kubernetes.delete(CRD);
    wait_eq(|| hosting.kubernetes.get(CRD), Value::Null);
    hosting.controller.restart();
    hosting.webhooks.relaunch();
    wait_eq(|| hosting.webhooks.get("/readyz").0, 503);
    assert_eq!(rewrite_kas_config(&hosting), ours);
}

#[test]
fn our_own_crd_stays_in_the_release_until_hypershift_replaces_it() {
    let kubernetes = Kubernetes::start();
    let has_crd = |values: Value| {
        let values = json!({"auditLogPersistence": values});
        helm(
            "upgrade --install --create-namespace notafter",
            "controller",
            &values,
            Some(&kubernetes),
        )
        .ok();
        let mut manifest = command("helm");
        manifest
            .env("KUBECONFIG", kubernetes.admin())
            .words("get manifest notafter -n")
            .arg(NAMESPACE);
        manifest.run().ok().contains("kind: CustomResourceDefinition")
    };
    assert!(!has_crd(json!({"enabled": true, "installCRD": false})));
    assert!(has_crd(json!({"enabled": true})));
    // As `--reuse-values` gives them from a release that had neither.
    assert!(has_crd(json!({"enabled": true, "installCRD": null, "webhooks": null})));
    let path = format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments/notafter-admission");
    assert_eq!(kubernetes.get(&path)["spec"]["replicas"], 2);

    kubernetes.apply(&hypershifts_crd().to_string()).ok();
    let schema = kubernetes.get(CRD)["spec"].take();
    assert!(!has_crd(json!({"enabled": true, "webhooks": {"replicaCount": 0}})));
    assert_eq!(kubernetes.get(CRD)["spec"], schema);
    assert_eq!(kubernetes.get(&path), Value::Null);
}

/// HyperShift rolls the API servers whenever what is stored changes.
fn create_kas_config(hosting: &Hosting) -> Value {
    let config = json!({"metadata": {"name": "kas-config"}, "data": {"config.json": THEIRS}});
    let stored =
        hosting.kubernetes.create(&core("configmaps"), config)["data"]["config.json"].take();
    assert!(stored.as_str().unwrap().contains(r#""audit-log-maxsize":["200"]"#), "{stored}");
    stored
}

fn rewrite_kas_config(hosting: &Hosting) -> Value {
    let patch = json!({"data": {"config.json": THEIRS}});
    hosting.kubernetes.patch(&core("configmaps/kas-config"), patch)["data"]["config.json"].take()
}

#[test]
fn only_a_full_outage_changes_kas_config() {
    let mut hosting = Hosting::start();
    hosting.configure(json!({"enabled": true}));
    let ours = create_kas_config(&hosting);

    hosting.webhooks.kill();
    assert_eq!(rewrite_kas_config(&hosting), ours);

    // From its first answer on, a new pod needs neither the controller nor the database.
    hosting.controller.kill();
    hosting.webhooks.relaunch();
    wait_eq(|| hosting.webhooks.get("/healthz").0, 200);
    assert_eq!(rewrite_kas_config(&hosting), ours);
    wait_eq(|| hosting.webhooks.get("/readyz").0, 200);

    hosting.webhooks.process.signal(Signal::TERM);
    wait_eq(|| hosting.webhooks.get("/readyz"), (503, "stopping\n".to_owned()));
    assert_eq!(rewrite_kas_config(&hosting), ours);
    assert_eq!(hosting.webhooks.process.wait(), Some(0));

    assert_eq!(rewrite_kas_config(&hosting), THEIRS);
}
