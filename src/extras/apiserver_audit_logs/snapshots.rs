//! The VolumeSnapshots of audit logs: what state one is in, and making one.

use std::time::Duration;

use anyhow::anyhow;
use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{ObjectReference, PersistentVolumeClaim},
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::Time},
};
use kube::{
    Api, CustomResource, Resource, ResourceExt,
    runtime::events::{Event, EventType, Recorder},
};
use metrics::counter;
use notafter_model::time::{HOUR, Timestamp, rfc3339};
use serde::{Deserialize, Serialize};

use super::{
    Caches, MANAGED_BY,
    claims::{self, LABEL_MAX, NAME_MAX, shorten},
    resources::Snapshots,
};
use crate::kubernetes::management;

pub const CLAIM_LABEL: &str = "hypershift.openshift.io/audit-logs-pvc";
pub const POD_LABEL: &str = "hypershift.openshift.io/audit-logs-pod";
const NAMESPACE_LABEL: &str = "hypershift.openshift.io/hosted-control-plane-namespace";
/// The claim's, for a restore after it has gone.
pub const STORAGE_CLASS: &str = "notafter.io/storage-class";
pub const STORAGE_SIZE: &str = "notafter.io/storage-size";
/// The snapshotter retries after every error and never says that it has given up.
const PATIENCE: Duration = HOUR;

/// Selects the snapshots that retention may delete, HyperShift's among them.
pub fn selector() -> String {
    [CLAIM_LABEL, POD_LABEL, NAMESPACE_LABEL].join(",")
}

#[derive(CustomResource, Debug, Clone, Default, Serialize, Deserialize)]
#[kube(group = "snapshot.storage.k8s.io", version = "v1", kind = "VolumeSnapshot", namespaced)]
#[kube(status = "SnapshotStatus", schema = "disabled")]
#[serde(default, rename_all = "camelCase")]
pub struct SnapshotSpec {
    pub source: SnapshotSource,
    volume_snapshot_class_name: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SnapshotSource {
    pub persistent_volume_claim_name: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SnapshotStatus {
    ready_to_use: Option<bool>,
    /// When the driver cut it.
    creation_time: Option<Time>,
    restore_size: Option<Quantity>,
    error: Option<SnapshotError>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SnapshotError {
    pub message: String,
    time: Option<Time>,
}

/// From the least chance of giving the logs back to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum State {
    Failed,
    Pending,
    /// The driver has the data, but can't restore from it at present.
    Cut,
    Ready,
}

impl VolumeSnapshot {
    pub fn state(&self, now: Timestamp) -> State {
        if self.is_ready() {
            State::Ready
        } else if self.fails_at().is_some_and(|at| at <= now) {
            State::Failed
        } else if self.status.as_ref().is_some_and(|status| status.creation_time.is_some()) {
            State::Cut
        } else {
            State::Pending
        }
    }

    pub fn is_ready(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.ready_to_use == Some(true))
    }

    pub fn error(&self) -> Option<&SnapshotError> {
        self.status.as_ref()?.error.as_ref().filter(|_| !self.is_ready())
    }

    /// When its error will have stood for too long to be a passing one.
    pub fn fails_at(&self) -> Option<Timestamp> {
        let since = self.error()?.time.as_ref().map(|at| rfc3339::from_jiff(at.0));
        Some(since.or(self.created_at())? + PATIENCE)
    }

    /// Perhaps no snapshotter runs.
    pub fn is_overdue(&self, now: Timestamp) -> bool {
        !self.is_ready() && self.created_at().is_some_and(|at| now.since(at) > PATIENCE)
    }

    pub fn created_at(&self) -> Option<Timestamp> {
        self.creation_timestamp().map(|at| rfc3339::from_jiff(at.0))
    }

    pub fn restore_size(&self) -> Option<&str> {
        Some(&self.status.as_ref()?.restore_size.as_ref()?.0)
    }
}

/// `<claim>-snapshot-<suffix>`.
pub fn name(claim: &str, suffix: &str) -> String {
    let suffix = format!("-snapshot-{suffix}");
    shorten(claim, NAME_MAX - suffix.len()) + &suffix
}

pub fn explain(error: kube::Error) -> anyhow::Error {
    anyhow!(management::describe(&error))
}

/// Makes the snapshots of one namespace.
pub struct Taker<'a> {
    pub caches: &'a Caches,
    pub events: &'a Recorder,
    pub settings: &'a Snapshots,
    pub namespace: &'a str,
}

impl Taker<'_> {
    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.caches.client.clone(), self.namespace)
    }

    /// A snapshot that is yet to be created.
    pub async fn draft(
        &self,
        claim: &PersistentVolumeClaim,
        pod: &str,
        suffix: &str,
    ) -> anyhow::Result<VolumeSnapshot> {
        let claim_name = claim.name_any();
        let spec = SnapshotSpec {
            source: SnapshotSource { persistent_volume_claim_name: Some(claim_name.clone()) },
            volume_snapshot_class_name: Some(self.snapshot_class(claim).await?),
        };
        let mut snapshot = VolumeSnapshot::new(&name(&claim_name, suffix), spec);
        for (key, value) in [
            (CLAIM_LABEL, claim_name.as_str()),
            (POD_LABEL, pod),
            (NAMESPACE_LABEL, self.namespace),
            MANAGED_BY,
        ] {
            snapshot.labels_mut().insert(key.to_owned(), shorten(value, LABEL_MAX));
        }
        for (key, value) in [
            (claims::POD, Some(pod)),
            (STORAGE_CLASS, claims::class_name(claim)),
            (STORAGE_SIZE, claims::size(claim)),
        ] {
            snapshot.annotations_mut().extend(value.map(|value| (key.into(), value.into())));
        }
        Ok(snapshot)
    }

    pub async fn create(&self, draft: &VolumeSnapshot) -> kube::Result<VolumeSnapshot> {
        let snapshot = self.api().create(&Default::default(), draft).await?;
        let name = snapshot.name_any();
        tracing::info!(namespace = self.namespace, snapshot = name, "snapshotted audit logs");
        counter!("nvke_controller_audit_log_snapshots_created_total").increment(1);
        Ok(snapshot)
    }

    /// Leaves an Event on `subject`, and counts a failure.
    pub async fn report(
        &self,
        taken: Result<&VolumeSnapshot, &anyhow::Error>,
        subject: &ObjectReference,
    ) {
        counter!("nvke_controller_audit_log_snapshot_errors_total")
            .increment(taken.is_err().into());
        let (type_, reason, note) = match taken {
            Ok(snapshot) => {
                let note = format!("created the VolumeSnapshot {}", snapshot.name_any());
                (EventType::Normal, "AuditLogSnapshotCreated", note)
            }
            Err(error) => (EventType::Warning, "AuditLogSnapshotFailed", error.to_string()),
        };
        let event = Event {
            type_,
            reason: reason.into(),
            note: Some(note),
            action: "Snapshot".into(),
            secondary: None,
        };
        let _ = self.events.publish(&event, subject).await;
    }

    async fn snapshot_class(&self, claim: &PersistentVolumeClaim) -> anyhow::Result<String> {
        let storage_class =
            self.caches.storage_class(claims::class_name(claim)).await.map_err(explain)?;
        let driver = storage_class.as_ref().map(|class| class.provisioner.as_str());
        let found = self.settings.class(&self.caches.client, driver).await.map_err(explain)?;
        found.map_err(|why| anyhow!(why.message))
    }
}
