//! The claims that hold audit logs: making one, and removing one that was made for nothing.

use std::time::Duration;

use k8s_openapi::{
    api::core::v1::{PersistentVolumeClaim, Pod},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ObjectMeta, Patch},
};
use notafter_model::time::Timestamp;
use notafter_transport::clock;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{CLAIM_PREFIX, LOGS_VOLUME, MANAGED_BY, resources::AuditLogPersistenceConfig};
use crate::kubernetes::{management, stamp};

pub const LABEL_MAX: usize = 63;
pub const NAME_MAX: usize = 253;
pub const POD: &str = "notafter.io/pod";
/// Set once the pod has been seen. The claim is then never swept.
const POD_EXISTED: &str = "notafter.io/pod-existed";
/// Twice as long as the API server lets the request that creates the pod take.
const GRACE: Duration = Duration::from_secs(120);

/// At most `max` characters. What is cut off is replaced by a hash, so long names stay distinct.
pub fn shorten(name: &str, max: usize) -> String {
    if name.len() <= max {
        return name.to_owned();
    }
    let start: String = name.chars().take(max - 9).collect();
    format!("{}-{}", start.trim_end_matches(['.', '-']), hex::encode(&Sha256::digest(name)[..4]))
}

/// The claim that the pod's logs are on, if it is one of these.
pub fn of(pod: &Pod) -> Option<&str> {
    let volumes = pod.spec.as_ref()?.volumes.as_ref()?;
    let logs = volumes.iter().find(|volume| volume.name == LOGS_VOLUME)?;
    let name = logs.persistent_volume_claim.as_ref()?.claim_name.as_str();
    name.starts_with(CLAIM_PREFIX).then_some(name)
}

pub fn class_name(claim: &PersistentVolumeClaim) -> Option<&str> {
    claim.spec.as_ref()?.storage_class_name.as_deref().filter(|name| !name.is_empty())
}

pub fn size(claim: &PersistentVolumeClaim) -> Option<&str> {
    Some(&claim.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?.get("storage")?.0)
}

pub fn is_bound(claim: &PersistentVolumeClaim) -> bool {
    let volume = claim.spec.as_ref().and_then(|spec| spec.volume_name.as_deref());
    volume.is_some_and(|name| !name.is_empty())
}

/// A claim is made before its pod. `None` once the pod has been seen.
pub fn pod_expected_until(claim: &PersistentVolumeClaim) -> Option<Timestamp> {
    let created = stamp::time(&claim.metadata).ok()?;
    (!claim.annotations().contains_key(POD_EXISTED)).then_some(created + GRACE)
}

/// `pod` is the metadata of a pod that is being admitted.
pub async fn create(
    client: &Client,
    namespace: &str,
    name: &str,
    pod: &ObjectMeta,
    config: &AuditLogPersistenceConfig,
) -> Result<(), String> {
    let claims = Api::<PersistentVolumeClaim>::namespaced(client.clone(), namespace);
    let create = async {
        let claim = new_claim(name, pod, config).map_err(kube::Error::SerdeError)?;
        match claims.create(&Default::default(), &claim).await {
            Err(error) if management::has_code(&error, 409) => claims.get(name).await,
            created => created,
        }
    };
    let claim = create.await.map_err(|error| {
        format!("cannot create the claim {name}: {}", management::describe(&error))
    })?;
    if claim.metadata.deletion_timestamp.is_some() {
        return Err(format!("the claim {name} is being deleted"));
    }
    Ok(())
}

fn new_claim(
    name: &str,
    pod: &ObjectMeta,
    config: &AuditLogPersistenceConfig,
) -> serde_json::Result<PersistentVolumeClaim> {
    let pod_owners = pod.owner_references.iter().flatten();
    let mut owners: Vec<OwnerReference> = pod_owners
        .filter(|owner| owner.kind == "ReplicaSet")
        .map(|owner| OwnerReference {
            controller: None,
            block_owner_deletion: None,
            ..owner.clone()
        })
        .collect();
    if !owners.is_empty() {
        owners.extend(config.hold());
    }
    let storage = &config.spec.storage;
    let mut annotations = stamp::annotations(clock::now());
    annotations.insert(POD.to_owned(), pod.name.clone().unwrap_or_default());
    serde_json::from_value(json!({
        "metadata": {
            "name": name,
            "labels": {MANAGED_BY.0: MANAGED_BY.1},
            "annotations": annotations,
            "ownerReferences": owners,
        },
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": storage.class_name(),
            "resources": {"requests": {"storage": storage.size()}},
        },
    }))
}

pub async fn annotate(
    client: &Client,
    namespace: &str,
    claim: &str,
    key: &str,
    value: Option<String>,
) -> kube::Result<()> {
    let patch = Patch::Merge(json!({"metadata": {"annotations": {key: value}}}));
    Api::<PersistentVolumeClaim>::namespaced(client.clone(), namespace)
        .patch(claim, &Default::default(), &patch)
        .await
        .map(drop)
}

/// Removes a claim that was never bound and whose pod never came to exist. Gives when to look again.
pub async fn sweep(
    client: &Client,
    claim: &PersistentVolumeClaim,
    pod_is_cached: bool,
) -> kube::Result<Option<Timestamp>> {
    let must_stay = !pod_is_cached && may_hold_logs(claim);
    if must_stay || claim.metadata.deletion_timestamp.is_some() {
        return Ok(None);
    }
    let Some(pod) = claim.annotations().get(POD) else { return Ok(None) };
    let Some(until) = pod_expected_until(claim) else { return Ok(None) };
    if !pod_is_cached && clock::now() < until {
        return Ok(Some(until));
    }
    let namespace = claim.namespace().unwrap_or_default();
    let name = claim.name_any();
    let pods = Api::<Pod>::namespaced(client.clone(), &namespace);
    if pod_is_cached || pods.get_metadata_opt(pod).await?.is_some() {
        annotate(client, &namespace, &name, POD_EXISTED, Some("true".into())).await?;
        return Ok(None);
    }
    // It may have been bound since we looked.
    management::delete_as_seen(client, claim).await?;
    tracing::info!(namespace, claim = name, "removed a claim whose pod never came to exist");
    Ok(None)
}

fn may_hold_logs(claim: &PersistentVolumeClaim) -> bool {
    let phase = claim.status.as_ref().and_then(|status| status.phase.as_deref());
    is_bound(claim)
        || phase.is_some_and(|phase| phase != "Pending")
        || claim.annotations().contains_key("volume.kubernetes.io/selected-node")
}

/// A conflict or an absence means that the cache is behind, and its next event brings us back.
pub fn settle(result: kube::Result<Option<Timestamp>>) -> anyhow::Result<Option<Timestamp>> {
    match result {
        Err(error) if management::has_code(&error, 404) || management::has_code(&error, 409) => {
            Ok(None)
        }
        result => result.map_err(|error| anyhow::anyhow!(management::describe(&error))),
    }
}
