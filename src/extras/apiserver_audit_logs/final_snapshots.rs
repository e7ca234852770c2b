//! A last snapshot of each claim, before it goes with its ReplicaSet.
//!
//! A finalizer can't do this: the snapshotter refuses a claim that is being deleted, and with us
//! uninstalled the namespace would never go. So the claim has the configuration object as a second
//! owner, which keeps only the garbage collector from it, until the snapshot is ready.

use k8s_openapi::{
    api::core::v1::{PersistentVolumeClaim, Pod},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{
    Resource, ResourceExt,
    api::{ListParams, Patch},
};
use notafter_model::time::{MINUTE, Timestamp};
use notafter_transport::clock;
use serde_json::{Value, json};

use super::{
    claims,
    resources::AuditLogPersistenceConfig,
    snapshots::{self, Taker, VolumeSnapshot, explain},
};
use crate::kubernetes::management;

const SUFFIX: &str = "final";
/// On a claim that needs no more holding.
const RELEASED: &str = "notafter.io/released";

/// The claim's final snapshot has this name, so there can't be two.
pub fn name(claim: &str) -> String {
    snapshots::name(claim, SUFFIX)
}

pub fn is_final(snapshot: &VolumeSnapshot) -> bool {
    let claim = snapshot.spec.source.persistent_volume_claim_name.as_deref();
    claim.is_some_and(|claim| name(claim) == snapshot.name_any())
}

pub fn is_held(claim: &PersistentVolumeClaim) -> bool {
    claim.owner_references().iter().any(is_hold)
}

fn is_hold(owner: &OwnerReference) -> bool {
    owner.kind == AuditLogPersistenceConfig::kind(&())
}

impl Taker<'_> {
    /// `hold` is `None` when final snapshots are off, and `snapshot` is the claim's final one.
    /// Gives when to look again.
    pub async fn see_off(
        &self,
        claim: &PersistentVolumeClaim,
        hold: Option<&OwnerReference>,
        pod_is_cached: bool,
        snapshot: Option<&VolumeSnapshot>,
    ) -> anyhow::Result<Option<Timestamp>> {
        if claim.metadata.deletion_timestamp.is_some() {
            return Ok(None);
        }
        let changed = match (hold, is_held(claim)) {
            (Some(hold), false) if needs_holding(claim) => self.hold(claim, hold).await,
            (Some(_), true) if !pod_is_cached => return self.finish(claim, snapshot).await,
            // With its pod still there, a claim that has no other owner was orphaned on purpose.
            (None, true) if pod_is_cached => {
                self.set_owners(claim, other_owners(claim), Value::Null).await
            }
            (None, true) => self.release(claim, Value::Null).await,
            _ => Ok(()),
        };
        claims::settle(changed.map(|()| None))
    }

    async fn finish(
        &self,
        claim: &PersistentVolumeClaim,
        snapshot: Option<&VolumeSnapshot>,
    ) -> anyhow::Result<Option<Timestamp>> {
        if let Some(until) = claims::pod_expected_until(claim).filter(|at| *at > clock::now()) {
            return Ok(Some(until));
        }
        let Some(pod) = claim.annotations().get(claims::POD) else { return Ok(None) };
        match snapshot {
            Some(made) if is_kept(made) => {}
            Some(_) => return Ok(None),
            None if self.api::<Pod>().get_metadata_opt(pod).await.map_err(explain)?.is_some() => {
                return Ok(None);
            }
            None if claims::is_bound(claim) => return self.take_final(claim, pod).await,
            // With no volume it has no logs.
            None => {}
        }
        claims::settle(self.release(claim, "true".into()).await.map(|()| None))
    }

    async fn take_final(
        &self,
        claim: &PersistentVolumeClaim,
        pod: &str,
    ) -> anyhow::Result<Option<Timestamp>> {
        let taken = match self.draft(claim, pod, SUFFIX).await {
            Ok(draft) => match self.create(&draft).await {
                // The cache has yet to show it, or its owner has unlabelled it to keep it.
                Err(error) if management::has_code(&error, 409) => {
                    return self.release_if_ready(claim, &draft.name_any()).await;
                }
                created => created.map_err(explain),
            },
            Err(error) => Err(error),
        };
        self.report(taken.as_ref(), &claim.object_ref(&())).await;
        taken.map(|_| None)
    }

    async fn release_if_ready(
        &self,
        claim: &PersistentVolumeClaim,
        snapshot: &str,
    ) -> anyhow::Result<Option<Timestamp>> {
        let named = ListParams::default().fields(&format!("metadata.name={snapshot}"));
        let found = self.api::<VolumeSnapshot>().list(&named).await.map_err(explain)?;
        if !found.iter().any(is_kept) {
            return Ok(Some(clock::now() + MINUTE));
        }
        claims::settle(self.release(claim, "true".into()).await.map(|()| None))
    }

    async fn hold(&self, claim: &PersistentVolumeClaim, hold: &OwnerReference) -> kube::Result<()> {
        let owners = claim.owner_references().iter().chain([hold]).collect();
        self.set_owners(claim, owners, Value::Null).await
    }

    /// The garbage collector never takes a claim with no owners, so that one is ours to delete.
    async fn release(&self, claim: &PersistentVolumeClaim, mark: Value) -> kube::Result<()> {
        let others = other_owners(claim);
        if others.is_empty() {
            management::delete_as_seen(&self.caches.client, claim).await
        } else {
            self.set_owners(claim, others, mark).await
        }
    }

    async fn set_owners(
        &self,
        claim: &PersistentVolumeClaim,
        owners: Vec<&OwnerReference>,
        released: Value,
    ) -> kube::Result<()> {
        let patch = Patch::Merge(json!({"metadata": {
            "resourceVersion": claim.resource_version(),
            "ownerReferences": owners,
            "annotations": {RELEASED: released},
        }}));
        let claims = self.api::<PersistentVolumeClaim>();
        claims.patch(&claim.name_any(), &Default::default(), &patch).await.map(drop)
    }
}

fn other_owners(claim: &PersistentVolumeClaim) -> Vec<&OwnerReference> {
    claim.owner_references().iter().filter(|owner| !is_hold(owner)).collect()
}

fn is_kept(snapshot: &VolumeSnapshot) -> bool {
    snapshot.is_ready() && snapshot.metadata.deletion_timestamp.is_none()
}

/// Nothing deletes a claim that has no owner.
fn needs_holding(claim: &PersistentVolumeClaim) -> bool {
    !claim.owner_references().is_empty() && !claim.annotations().contains_key(RELEASED)
}
