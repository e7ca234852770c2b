//! Keeps the resource's status answering "why isn't it working?", on the leader.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{Api, api::Patch};
use notafter_actors::{
    change::{self, Kind, Unobserved},
    ports::{Job, JobError},
    time::Timestamp,
    workqueue::Queue,
};
use serde_json::json;
use tracing::{Instrument, field::Empty};

use super::{
    CONFIG_NAME, Caches,
    resources::{AuditLogPersistenceConfig, Spec, Status},
};
use crate::{latency::stamp, management, telemetry};

/// Snapshot classes and their CRDs are not watched.
const RECHECK: Duration = Duration::from_secs(10);
const KIND: &str = "auditlogpersistenceconfig.auditlogpersistence.hypershift.openshift.io";

pub struct Reporter(pub Arc<Caches>);

/// A reason and a message, either way.
type Verdict = Result<(&'static str, String), (&'static str, String)>;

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
                match self.report(&config).await {
                    Err(error) if !management::has_code(&error, 409) => {
                        queue.retried();
                        tracing::warn!(
                            error = management::describe(&error),
                            "cannot update the audit log status"
                        );
                    }
                    _ => {}
                }
            }
            let _ = tokio::time::timeout(
                if self.0.is_ready() { RECHECK } else { RECHECK / 20 },
                changes.next(),
            )
            .await;
        }
    }
}

impl Reporter {
    async fn report(&self, config: &AuditLogPersistenceConfig) -> kube::Result<()> {
        let (metadata, old) = (&config.metadata, config.status.clone().unwrap_or_default());
        let condition = |(kind, verdict): (&str, Verdict)| {
            let status = if verdict.is_ok() { "True" } else { "False" };
            let unchanged =
                old.conditions.iter().find(|it| it.type_ == kind && it.status == status);
            let (Ok((reason, message)) | Err((reason, message))) = verdict;
            Condition {
                type_: kind.into(),
                status: status.into(),
                reason: reason.into(),
                message,
                observed_generation: metadata.generation,
                last_transition_time: unchanged
                    .map_or(Time(jiff::Timestamp::now()), |it| it.last_transition_time.clone()),
            }
        };
        let is_new = old.observed_generation != metadata.generation;
        let stamped = stamp::annotation(metadata, stamp::TRIGGER_TIME).map(str::to_owned);
        let status = Status {
            observed_generation: metadata.generation,
            observed_trigger_time: if is_new {
                stamped.clone()
            } else {
                old.observed_trigger_time.clone()
            },
            conditions: self.verdicts(&config.spec).await?.into_iter().map(condition).collect(),
        };
        if status == old {
            return Ok(());
        }
        let span = tracing::info_span!("audit_log_status", trace_id = Empty);
        telemetry::resume(
            &span,
            stamp::annotation(metadata, stamp::TRACEPARENT).filter(|_| is_new),
        );
        // With the version that we read, so that only one write can be the first to reflect a generation.
        let patch = Patch::Merge(
            json!({"metadata": {"resourceVersion": metadata.resource_version}, "status": status}),
        );
        let api = Api::<AuditLogPersistenceConfig>::all(self.0.client.clone());
        api.patch_status(CONFIG_NAME, &Default::default(), &patch).instrument(span).await?;
        if is_new {
            let trigger = match stamp::annotation(metadata, stamp::STAMPED_FOR) {
                _ if stamped == old.observed_trigger_time => Err(Unobserved::Missing),
                Some(_) => stamp::current(metadata, KIND),
                None => stamp::time(metadata),
            };
            change::observe(Kind::AuditLogConfig.as_str(), trigger, Timestamp::now());
        }
        Ok(())
    }

    async fn verdicts(&self, spec: &Spec) -> kube::Result<Vec<(&'static str, Verdict)>> {
        let class = self.0.storage_class(spec.storage.class_name()).await?;
        let storage = match (&class, spec.storage.class_name()) {
            (Some(class), _) => Ok((
                "StorageClassFound",
                format!("claims use the StorageClass {}", kube::ResourceExt::name_any(&**class)),
            )),
            (None, Some(name)) => Err((
                "StorageClassNotFound",
                format!("there is no StorageClass {name}, so new pods get no claim"),
            )),
            (None, None) if self.0.has_storage_classes() => Err((
                "NoDefaultStorageClass",
                "there is no default StorageClass, so new pods get no claim".into(),
            )),
            (None, None) => Err((
                "NoStorageClasses",
                "there is no StorageClass at all, so a new pod waits for a volume made by hand"
                    .into(),
            )),
        };
        let snapshots = match spec.snapshots.enabled {
            false => Ok(("SnapshotsDisabled", "spec.snapshots.enabled is false".into())),
            true => {
                let found = spec
                    .snapshots
                    .class(&self.0.client, class.as_ref().map(|it| &*it.provisioner))
                    .await?;
                found.map(|name| {
                    ("SnapshotClassFound", format!("snapshots use the VolumeSnapshotClass {name}"))
                })
            }
        };
        let megabytes =
            u64::from(spec.audit_log.max_size) * (u64::from(spec.audit_log.max_backup) + 1);
        let sizes = format!(
            "maxSize x (maxBackup + 1) is {megabytes} MB, and storage.size is {}",
            spec.storage.size.0
        );
        // The API server's megabyte is 1024 x 1024 bytes.
        let fits =
            spec.storage.bytes().is_some_and(|bytes| bytes >= megabytes as f64 * 1024.0 * 1024.0);
        let fit = if fits { Ok(("LogsFit", sizes)) } else { Err(("VolumeTooSmall", sizes)) };

        let parts = [("StorageReady", storage), ("SnapshotsReady", snapshots), ("LogsFit", fit)];
        let ready = match parts.iter().find(|(_, verdict)| verdict.is_err()) {
            _ if !spec.enabled => Err(("Disabled", "spec.enabled is false".into())),
            Some((_, problem)) => problem.clone(),
            None => Ok(("Ready", "new API server pods keep their audit logs on a claim".into())),
        };
        Ok([("Ready", ready)].into_iter().chain(parts).collect())
    }
}
