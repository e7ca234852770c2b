//! Keeps the resource's status answering "why isn't it working?", on the leader.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::{StreamExt, stream};
use k8s_openapi::{
    api::storage::v1::StorageClass,
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
};
use kube::{Api, ResourceExt, api::Patch};
use notafter_actors::{
    ports::{Job, JobError},
    workqueue::Queue,
};
use notafter_model::latency::{ChangeKind, Unobserved};
use notafter_transport::{clock, telemetry};
use serde_json::json;
use tracing::{Instrument, field::Empty};

use super::{
    CONFIG_NAME, Caches,
    resources::{self, AuditLogPersistenceConfig, Explanation, FINAL_SNAPSHOT, Spec, Status},
};
use crate::{
    kubernetes::{management, stamp},
    metrics::change_latency,
};

/// Snapshot classes and their CRDs are not watched.
const RECHECK: Duration = Duration::from_secs(10);
const KIND: &str = "auditlogpersistenceconfig.auditlogpersistence.hypershift.openshift.io";

pub struct Reporter(pub Arc<Caches>);

/// Whether a condition is true, and why.
type Verdict = Result<Explanation, Explanation>;

#[async_trait]
impl Job for Reporter {
    async fn run(&self) -> Result<(), JobError> {
        let mut changes = stream::select(
            self.0.config.changes().boxed(),
            self.0.storage_classes.changes().boxed(),
        );
        let queue = Queue::new("audit_log_status");
        loop {
            if let Some(config) = self.0.config.get("", CONFIG_NAME).filter(|_| self.0.is_ready()) {
                let _working = queue.add().start();
                if let Err(error) = self.report(&config).await
                    && !management::has_code(&error, 409)
                {
                    queue.retried();
                    let error = management::describe(&error);
                    tracing::warn!(error, "cannot update the audit log status");
                }
            }
            let pause = if self.0.is_ready() { RECHECK } else { RECHECK / 20 };
            let _ = tokio::time::timeout(pause, changes.next()).await;
        }
    }
}

impl Reporter {
    async fn report(&self, config: &AuditLogPersistenceConfig) -> kube::Result<()> {
        let metadata = &config.metadata;
        let old = &config.status;
        let reported = old.conditions.first().and_then(|ready| ready.observed_generation);
        let is_new = reported != metadata.generation;
        let stamped = stamp::annotation(metadata, stamp::TRIGGER_TIME).map(str::to_owned);
        let trigger_time = if is_new { &stamped } else { &old.observed_trigger_time };
        let verdicts = self.verdicts(config).await?;
        let conditions =
            verdicts.map(|(type_, verdict)| condition(type_, verdict, metadata.generation, old));
        let status = Status {
            observed_generation: metadata.generation,
            observed_trigger_time: trigger_time.clone(),
            conditions: conditions.into(),
        };
        if status.conditions == old.conditions {
            return Ok(());
        }
        let span = tracing::info_span!("audit_log_status", trace_id = Empty);
        let parent = stamp::annotation(metadata, stamp::TRACEPARENT).filter(|_| is_new);
        telemetry::resume(&span, parent);
        // With the version that we read, so that only one write can be the first for a generation.
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": metadata.resource_version},
            "status": status,
        }));
        let api = Api::<AuditLogPersistenceConfig>::all(self.0.client.clone());
        api.patch_status(CONFIG_NAME, &Default::default(), &patch).instrument(span).await?;
        if is_new {
            let trigger = match stamp::annotation(metadata, stamp::STAMPED_FOR) {
                _ if stamped == old.observed_trigger_time => Err(Unobserved::Missing),
                Some(_) => stamp::current(metadata, KIND),
                None => stamp::time(metadata),
            };
            change_latency::observe(ChangeKind::AuditLogConfig.as_str(), trigger, clock::now());
        }
        Ok(())
    }

    async fn verdicts(
        &self,
        config: &AuditLogPersistenceConfig,
    ) -> kube::Result<[(&'static str, Verdict); 4]> {
        let spec = &config.spec;
        let class = self.0.storage_class(spec.storage.class_name()).await?;
        let storage = self.storage(class.as_deref(), spec.storage.class_name());
        let snapshots = self.snapshots(class.as_deref(), config).await?;
        let fit = logs_fit(spec);
        let first_problem = [&storage, &snapshots, &fit].into_iter().find(|part| part.is_err());
        let ready = match first_problem {
            _ if !spec.enabled => Err(Explanation::new("Disabled", "spec.enabled is false")),
            Some(problem) => problem.clone(),
            None => {
                let message = "new API server pods keep their audit logs on a claim";
                Ok(Explanation::new("Ready", message))
            }
        };
        Ok([
            ("Ready", ready),
            ("StorageReady", storage),
            ("SnapshotsReady", snapshots),
            ("LogsFit", fit),
        ])
    }

    fn storage(&self, found: Option<&StorageClass>, wanted: Option<&str>) -> Verdict {
        match (found, wanted) {
            (Some(class), _) => Ok(Explanation::new(
                "StorageClassFound",
                format!("claims use the StorageClass {}", class.name_any()),
            )),
            (None, Some(name)) => Err(Explanation::new(
                "StorageClassNotFound",
                format!("there is no StorageClass {name}, so new pods get no claim"),
            )),
            (None, None) if self.0.has_storage_classes() => Err(Explanation::new(
                "NoDefaultStorageClass",
                "there is no default StorageClass, so new pods get no claim",
            )),
            (None, None) => Err(Explanation::new(
                "NoStorageClasses",
                "there is no StorageClass at all, so a new pod waits for a volume made by hand",
            )),
        }
    }

    async fn snapshots(
        &self,
        class: Option<&StorageClass>,
        config: &AuditLogPersistenceConfig,
    ) -> kube::Result<Verdict> {
        let asked = config.annotations().get(FINAL_SNAPSHOT);
        if asked.is_some_and(|value| value != "true" && value != "false") {
            let message = format!("the annotation {FINAL_SNAPSHOT} must be true or false");
            return Ok(Err(Explanation::new("InvalidAnnotation", message)));
        }
        if !config.takes_snapshots() {
            return Ok(Ok(Explanation::new(
                "SnapshotsDisabled",
                "spec.snapshots.enabled is false",
            )));
        }
        let driver = class.map(|class| class.provisioner.as_str());
        let found = config.spec.snapshots.class(&self.0.client, driver).await?;
        let finals = if config.hold().is_some() { "on" } else { "off" };
        Ok(found.map(|name| {
            let message =
                format!("snapshots use the VolumeSnapshotClass {name}; final ones are {finals}");
            Explanation::new("SnapshotClassFound", message)
        }))
    }
}

fn logs_fit(spec: &Spec) -> Verdict {
    let files = u128::from(spec.audit_log.max_backup) + 1;
    let megabytes = u128::from(spec.audit_log.max_size) * files;
    let size = spec.storage.size();
    let sizes = format!("maxSize x (maxBackup + 1) is {megabytes} MB, and storage.size is {size}");
    // The API server's megabyte is 1024 x 1024 bytes.
    let needed = megabytes as f64 * 1024.0 * 1024.0;
    if resources::bytes(size).is_some_and(|bytes| bytes >= needed) {
        Ok(Explanation::new("LogsFit", sizes))
    } else {
        Err(Explanation::new("VolumeTooSmall", sizes))
    }
}

fn condition(type_: &str, verdict: Verdict, generation: Option<i64>, old: &Status) -> Condition {
    let status = if verdict.is_ok() { "True" } else { "False" };
    let unchanged = old.conditions.iter().find(|old| old.type_ == type_ && old.status == status);
    let since = unchanged.map(|old| old.last_transition_time.clone());
    let (Ok(explanation) | Err(explanation)) = verdict;
    Condition {
        type_: type_.into(),
        status: status.into(),
        reason: explanation.reason.into(),
        message: explanation.message,
        observed_generation: generation,
        last_transition_time: since.unwrap_or(Time(jiff::Timestamp::now())),
    }
}
