//! A management cluster that hosts API servers, with the chart's audit log persistence installed.

use serde_json::{Value, json};

use super::{
    chart,
    controller::{Bed, Controller},
    kubernetes::Kubernetes,
    wait_until,
};

pub const CONFIGS: &str =
    "/apis/auditlogpersistence.hypershift.openshift.io/v1alpha1/auditlogpersistenceconfigs";
pub const HOSTED: &str = "hypershift.openshift.io/hosted-control-plane";

pub struct Hosting {
    pub controller: Controller,
    /// `notafter webhooks`, for which the controller stands by.
    pub webhooks: Controller,
    pub kubernetes: Kubernetes,
    pub bed: Bed,
}

pub fn api_server_pod(metadata: Value) -> Value {
    let mut pod = json!({
        "metadata": {"labels": {"app": "kube-apiserver"}},
        "spec": {
            "containers": [{"name": "kube-apiserver", "image": "none", "securityContext": {"runAsUser": 1234}}],
            "volumes": [{"name": "other", "emptyDir": {}}, {"name": "logs", "emptyDir": {}}],
        },
    });
    json_patch::merge(&mut pod["metadata"], &metadata);
    pod
}

pub fn claim_of(pod: &Value) -> Option<&str> {
    pod["spec"]["volumes"][1]["persistentVolumeClaim"]["claimName"].as_str()
}

/// A collection in the namespace `hosted`.
pub fn core(resource: &str) -> String {
    format!("/api/v1/namespaces/hosted/{resource}")
}

impl Hosting {
    /// With the hosted namespace `hosted`, and no configuration yet.
    pub fn start() -> Self {
        Self::on(Kubernetes::start())
    }

    pub fn on(kubernetes: Kubernetes) -> Self {
        let bed = Bed::new();
        kubernetes.namespace("hosted", json!({HOSTED: "true"}));
        let mut command =
            chart::install(&kubernetes, &bed, &json!({"auditLogPersistence": {"enabled": true}}));
        let webhooks = chart::run_webhooks(&kubernetes, &bed);
        let controller = bed.launch(&mut command).ready();
        wait_until("the webhooks", || webhooks.get("/readyz").0 == 200);
        // The API server takes a moment to learn where they are.
        let dry_run = core("pods?dryRun=All");
        wait_until("a call to the webhooks", || {
            kubernetes.create(&dry_run, api_server_pod(json!({"name": "probe"})));
            webhooks.metric("webhook_admissions_total mutate-kas-audit-logs unchanged") > Some(0.0)
        });
        Self { controller, webhooks, kubernetes, bed }
    }

    /// Replaces the spec, and waits until the status reflects it. Gives the reason of `Ready`.
    pub fn configure(&self, spec: Value) -> String {
        self.try_configure("cluster", spec).ok();
        super::wait_for("the status", || {
            let config = self.kubernetes.get(&format!("{CONFIGS}/cluster"));
            let ready = &config["status"]["conditions"][0];
            let reason = ready["reason"].as_str()?.to_owned();
            (ready["observedGeneration"] == config["metadata"]["generation"]).then_some(reason)
        })
    }

    pub fn try_configure(&self, name: &str, spec: Value) -> super::process::Ran {
        let config = json!({"apiVersion": "auditlogpersistence.hypershift.openshift.io/v1alpha1", "kind": "AuditLogPersistenceConfig", "metadata": {"name": name}, "spec": spec});
        self.kubernetes.apply(&config.to_string())
    }

    pub fn storage_class(&self, name: &str) {
        let metadata = json!({"name": name, "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}});
        self.kubernetes.create(
            "/apis/storage.k8s.io/v1/storageclasses",
            json!({"metadata": metadata, "provisioner": "disk.example.com"}),
        );
    }

    pub fn snapshot_class(&self, name: &str, driver: &str, is_default: bool) {
        let metadata = json!({"name": name, "annotations": {"snapshot.storage.kubernetes.io/is-default-class": is_default.to_string()}});
        let class = json!({"apiVersion": "snapshot.storage.k8s.io/v1", "kind": "VolumeSnapshotClass", "metadata": metadata, "driver": driver, "deletionPolicy": "Delete"});
        self.kubernetes.create("/apis/snapshot.storage.k8s.io/v1/volumesnapshotclasses", class);
    }
}
