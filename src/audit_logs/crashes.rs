//! One snapshot for each crash at most, and none lost.
//!
//! The snapshot is made first and names the crash it covers; only then is the pod marked. A crash
//! that has to wait is noted on the claim, which outlives the pod.

use anyhow::anyhow;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::{
    Api, Resource, ResourceExt,
    api::{ListParams, Patch},
    runtime::events::{Event, EventType, Recorder},
};
use metrics::counter;
use notafter_actors::{
    change::{self, Kind, Unobserved},
    time::{MINUTE, Timestamp},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    API_SERVER, Caches, MANAGED_BY,
    claims::{self, shorten},
    resources::{SnapshotSource, SnapshotSpec, Snapshots, VolumeSnapshot},
};
use crate::{latency::stamp, management, rfc3339};

pub const CLAIM_LABEL: &str = "hypershift.openshift.io/audit-logs-pvc";
const POD_LABEL: &str = "hypershift.openshift.io/audit-logs-pod";
const NAMESPACE_LABEL: &str = "hypershift.openshift.io/hosted-control-plane-namespace";
const LAST_COUNT: &str = "hypershift.openshift.io/last-observed-restart-count";
const LAST_TIME: &str = "hypershift.openshift.io/last-snapshot-time";
/// A [`Crash`], on the snapshot that covers it and on the claim while it waits.
const CRASH: &str = "notafter.io/crash";
const LABEL_MAX: usize = 63;
const NAME_MAX: usize = 253;

/// Selects the snapshots that retention may delete, HyperShift's among them.
pub fn selector() -> String {
    [CLAIM_LABEL, POD_LABEL, NAMESPACE_LABEL].join(",")
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Crash {
    pod: String,
    pod_uid: String,
    /// The pod's restart count now, and when it was last snapshotted.
    restarts: i32,
    covered: i32,
    /// Of the first restart that is not covered.
    finished_at: Option<Timestamp>,
    last_snapshot_at: Option<Timestamp>,
}

impl Crash {
    /// The restarts of this pod that no snapshot is recorded for.
    pub fn of(pod: &Pod) -> Option<Self> {
        let status = pod
            .status
            .as_ref()?
            .container_statuses
            .as_ref()?
            .iter()
            .find(|it| it.name == API_SERVER)?;
        let covered =
            pod.annotations().get(LAST_COUNT).and_then(|count| count.parse().ok()).unwrap_or(0);
        let finished = status
            .last_state
            .as_ref()
            .and_then(|state| state.terminated.as_ref()?.finished_at.as_ref());
        let last_snapshot_at =
            pod.annotations().get(LAST_TIME).and_then(|time| rfc3339::parse(time));
        (status.restart_count > covered).then(|| Self {
            pod: pod.name_any(),
            pod_uid: pod.uid().unwrap_or_default(),
            restarts: status.restart_count,
            covered,
            finished_at: finished.map(|at| rfc3339::from_jiff(at.0)),
            // A time far ahead would put the snapshot off for ever.
            last_snapshot_at: last_snapshot_at.filter(|at| *at < Timestamp::now() + MINUTE),
        })
    }

    pub fn noted_on(object: &impl ResourceExt) -> Option<Self> {
        serde_json::from_str(object.annotations().get(CRASH)?).ok()
    }
}

pub struct Handler<'a> {
    pub caches: &'a Caches,
    pub events: &'a Recorder,
    pub settings: &'a Snapshots,
    pub namespace: &'a str,
}

fn explain(error: kube::Error) -> anyhow::Error {
    anyhow!(management::describe(&error))
}

impl Handler<'_> {
    fn api<K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>>(
        &self,
    ) -> Api<K> {
        Api::namespaced(self.caches.client.clone(), self.namespace)
    }

    /// Reads both afresh, since a cache may lag behind our own last write. Gives when to look again.
    pub async fn handle(&self, cached: Crash, claim: &str) -> anyhow::Result<Option<Timestamp>> {
        let Some(claim) =
            self.api::<PersistentVolumeClaim>().get_opt(claim).await.map_err(explain)?
        else {
            return Ok(None);
        };
        let pod = self.api::<Pod>().get_opt(&cached.pod).await.map_err(explain)?;
        let noted = Crash::noted_on(&claim);
        // A noted crash of a pod that has gone comes before any of its namesake's.
        let pod = pod.filter(|pod| {
            noted.as_ref().is_none_or(|noted| pod.uid().as_ref() == Some(&noted.pod_uid))
        });
        let mut crash = pod.as_ref().map_or(noted.clone().or(Some(cached)), Crash::of);
        if let Some((crash, noted)) =
            crash.as_mut().zip(noted.as_ref()).filter(|(new, old)| new.covered == old.covered)
        {
            crash.finished_at = noted.finished_at;
        }
        let outcome = match &crash {
            Some(crash) => self.cover(crash, pod.as_ref(), &claim).await,
            None => Ok(None),
        };
        let waiting = crash.filter(|_| !matches!(outcome, Ok(None)));
        if waiting != noted {
            let note = waiting.map(|crash| json!(crash).to_string());
            claims::annotate(&self.caches.client, self.namespace, &claim.name_any(), CRASH, note)
                .await
                .map_err(explain)?;
        }
        outcome
    }

    async fn cover(
        &self,
        crash: &Crash,
        pod: Option<&Pod>,
        claim: &PersistentVolumeClaim,
    ) -> anyhow::Result<Option<Timestamp>> {
        let now = Timestamp::now();
        let due = crash.last_snapshot_at.map(|at| at + self.settings.min_interval());
        // With its pod gone there is nothing to wait for, and the claim may go at any time.
        if pod.is_some() && due.is_some_and(|due| due > now) {
            return Ok(due);
        }
        let subject = pod.map_or_else(|| claim.object_ref(&()), |pod| pod.object_ref(&()));
        let taken = self.take(crash, claim, now).await;
        let (type_, reason, note) = match &taken {
            Ok((snapshot, _)) => (
                EventType::Normal,
                "AuditLogSnapshotCreated",
                format!("created the VolumeSnapshot {}", snapshot.name_any()),
            ),
            Err(error) => (EventType::Warning, "AuditLogSnapshotFailed", error.to_string()),
        };
        counter!("nvke_controller_audit_log_snapshot_errors_total")
            .increment(taken.is_err().into());
        let event = Event {
            type_,
            reason: reason.into(),
            note: Some(note),
            action: "Snapshot".into(),
            secondary: None,
        };
        let _ = self.events.publish(&event, &subject).await;
        let (snapshot, covers) = taken?;
        if pod.is_some() {
            let at = snapshot.creation_timestamp().map_or(now, |at| rfc3339::from_jiff(at.0));
            let marks = json!({LAST_COUNT: covers.to_string(), LAST_TIME: rfc3339::from_seconds(at.seconds())});
            let patch =
                Patch::Merge(json!({"metadata": {"uid": crash.pod_uid, "annotations": marks}}));
            self.api::<Pod>()
                .patch(&crash.pod, &Default::default(), &patch)
                .await
                .map_err(explain)?;
        }
        Ok(None)
    }

    /// Gives the snapshot and the restart count that it covers.
    async fn take(
        &self,
        crash: &Crash,
        claim: &PersistentVolumeClaim,
        now: Timestamp,
    ) -> anyhow::Result<(VolumeSnapshot, i32)> {
        let storage_class = claim
            .spec
            .as_ref()
            .and_then(|spec| spec.storage_class_name.as_deref())
            .filter(|it| !it.is_empty());
        let storage_class = self.caches.storage_class(storage_class).await.map_err(explain)?;
        let class = self
            .settings
            .class(&self.caches.client, storage_class.as_ref().map(|it| &*it.provisioner))
            .await;
        let class = class.map_err(explain)?.map_err(|(_, why)| anyhow!(why))?;

        // We may have been stopped between making one and marking the pod.
        let claim = claim.name_any();
        let of_claim =
            ListParams::default().labels(&format!("{CLAIM_LABEL}={}", shorten(&claim, LABEL_MAX)));
        for snapshot in self.api::<VolumeSnapshot>().list(&of_claim).await.map_err(explain)? {
            if let Some(made) = Crash::noted_on(&snapshot)
                .filter(|it| it.pod_uid == crash.pod_uid && it.restarts > crash.covered)
            {
                return Ok((snapshot, made.restarts));
            }
        }

        let suffix = format!(
            "-snapshot-{}",
            jiff::Timestamp::from_second(now.seconds())?.strftime("%Y%m%d-%H%M%S")
        );
        let source = SnapshotSource { persistent_volume_claim_name: Some(claim.clone()) };
        let name = shorten(&claim, NAME_MAX - suffix.len()) + &suffix;
        let mut snapshot = VolumeSnapshot::new(
            &name,
            SnapshotSpec { source, volume_snapshot_class_name: Some(class) },
        );
        let labels = [
            (CLAIM_LABEL, &*claim),
            (POD_LABEL, &crash.pod),
            (NAMESPACE_LABEL, self.namespace),
            MANAGED_BY,
        ];
        snapshot
            .labels_mut()
            .extend(labels.map(|(key, value)| (key.to_owned(), shorten(value, LABEL_MAX))));
        snapshot.annotations_mut().extend(stamp::annotations(crash.finished_at.unwrap_or(now)));
        snapshot.annotations_mut().insert(CRASH.into(), json!(crash).to_string());
        let snapshot = self
            .api::<VolumeSnapshot>()
            .create(&Default::default(), &snapshot)
            .await
            .map_err(explain)?;
        tracing::info!(
            namespace = self.namespace,
            pod = crash.pod,
            snapshot = name,
            "snapshotted audit logs after a crash"
        );
        counter!("nvke_controller_audit_log_snapshots_created_total").increment(1);
        change::observe(
            Kind::ApiserverCrash.as_str(),
            crash.finished_at.ok_or(Unobserved::Missing),
            Timestamp::now(),
        );
        Ok((snapshot, crash.restarts))
    }
}
