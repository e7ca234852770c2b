//! One snapshot for each crash at most, and none lost.
//!
//! The snapshot is made first and names the crash it covers; only then is the pod marked. A crash
//! that has to wait is noted on the claim, which outlives the pod.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::{
    Resource, ResourceExt,
    api::{ListParams, Patch},
};
use notafter_model::{
    latency::{ChangeKind, Unobserved},
    time::{MINUTE, Timestamp, rfc3339},
};
use notafter_transport::clock;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    API_SERVER,
    claims::{self, LABEL_MAX, shorten},
    snapshots::{CLAIM_LABEL, Taker, VolumeSnapshot, explain},
};
use crate::{kubernetes::stamp, metrics::change_latency};

const LAST_COUNT: &str = "hypershift.openshift.io/last-observed-restart-count";
const LAST_TIME: &str = "hypershift.openshift.io/last-snapshot-time";
/// A [`Crash`], on the snapshot that covers it and on the claim while it waits.
const CRASH: &str = "notafter.io/crash";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Crash {
    pub pod: String,
    pod_uid: String,
    /// The pod's restart count now, and when it was last snapshotted.
    pub restarts: i32,
    covered: i32,
    /// These three are of the first restart that is not covered.
    pub finished_at: Option<Timestamp>,
    pub exit_code: Option<i32>,
    pub reason: Option<String>,
    last_snapshot_at: Option<Timestamp>,
}

impl Crash {
    /// The restarts of this pod that no snapshot is recorded for.
    pub fn of(pod: &Pod) -> Option<Self> {
        let containers = pod.status.as_ref()?.container_statuses.as_ref()?;
        let status = containers.iter().find(|container| container.name == API_SERVER)?;
        let covered =
            pod.annotations().get(LAST_COUNT).and_then(|count| count.parse().ok()).unwrap_or(0);
        let ending = status.last_state.as_ref().and_then(|state| state.terminated.as_ref());
        let finished = ending.and_then(|ending| ending.finished_at.as_ref());
        let last_snapshot_at =
            pod.annotations().get(LAST_TIME).and_then(|time| rfc3339::parse(time));
        (status.restart_count > covered).then(|| Self {
            pod: pod.name_any(),
            pod_uid: pod.uid().unwrap_or_default(),
            restarts: status.restart_count,
            covered,
            finished_at: finished.map(|at| rfc3339::from_jiff(at.0)),
            exit_code: ending.map(|ending| ending.exit_code),
            reason: ending.and_then(|ending| ending.reason.clone()),
            // A time far ahead would put the snapshot off for ever.
            last_snapshot_at: last_snapshot_at.filter(|at| *at < clock::now() + MINUTE),
        })
    }

    pub fn noted_on(object: &impl ResourceExt) -> Option<Self> {
        serde_json::from_str(object.annotations().get(CRASH)?).ok()
    }
}

impl Taker<'_> {
    /// Reads both afresh, since a cache may lag behind our own last write. Gives when to look again.
    pub async fn handle_crash(
        &self,
        cached: Crash,
        claim: &str,
    ) -> anyhow::Result<Option<Timestamp>> {
        let claims = self.api::<PersistentVolumeClaim>();
        let Some(claim) = claims.get_opt(claim).await.map_err(explain)? else { return Ok(None) };
        let noted = Crash::noted_on(&claim);
        let mut pod = self.api::<Pod>().get_opt(&cached.pod).await.map_err(explain)?;
        if let Some(noted) = &noted {
            // A noted crash of a pod that has gone comes before any of its namesake's.
            pod.take_if(|pod| pod.metadata.uid.as_ref() != Some(&noted.pod_uid));
        }
        let mut crash = match &pod {
            Some(pod) => Crash::of(pod),
            None => Some(noted.clone().unwrap_or(cached)),
        };
        if let (Some(crash), Some(noted)) = (&mut crash, &noted)
            && crash.covered == noted.covered
        {
            crash.finished_at = noted.finished_at;
            crash.exit_code = noted.exit_code;
            crash.reason.clone_from(&noted.reason);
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
        let now = clock::now();
        let due = crash.last_snapshot_at.map(|at| at + self.settings.min_interval());
        // With its pod gone there is nothing to wait for, and the claim may go at any time.
        if pod.is_some() && due.is_some_and(|due| due > now) {
            return Ok(due);
        }
        let subject = pod.map_or_else(|| claim.object_ref(&()), |pod| pod.object_ref(&()));
        let taken = self.take(crash, claim, now).await;
        self.report(taken.as_ref().map(|(snapshot, _)| snapshot), &subject).await;
        let (snapshot, covers) = taken?;
        if pod.is_some() {
            let at = snapshot.created_at().unwrap_or(now);
            let marks = json!({
                LAST_COUNT: covers.to_string(),
                LAST_TIME: rfc3339::from_seconds(at.seconds()),
            });
            let patch =
                Patch::Merge(json!({"metadata": {"uid": crash.pod_uid, "annotations": marks}}));
            let pods = self.api::<Pod>();
            pods.patch(&crash.pod, &Default::default(), &patch).await.map_err(explain)?;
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
        let time = jiff::Timestamp::from_second(now.seconds())?.strftime("%Y%m%d-%H%M%S");
        let mut draft = self.draft(claim, &crash.pod, &time.to_string()).await?;

        // We may have been stopped between making one and marking the pod.
        let label = shorten(&claim.name_any(), LABEL_MAX);
        let of_claim = ListParams::default().labels(&format!("{CLAIM_LABEL}={label}"));
        for snapshot in self.api::<VolumeSnapshot>().list(&of_claim).await.map_err(explain)? {
            if let Some(made) = Crash::noted_on(&snapshot)
                && made.pod_uid == crash.pod_uid
                && made.restarts > crash.covered
            {
                return Ok((snapshot, made.restarts));
            }
        }

        draft.annotations_mut().extend(stamp::annotations(crash.finished_at.unwrap_or(now)));
        draft.annotations_mut().insert(CRASH.into(), json!(crash).to_string());
        let snapshot = self.create(&draft).await.map_err(explain)?;
        let trigger = crash.finished_at.ok_or(Unobserved::Missing);
        change_latency::observe(ChangeKind::ApiserverCrash.as_str(), trigger, clock::now());
        Ok((snapshot, crash.restarts))
    }
}
