//! The claims that hold audit logs: making one, and removing one that was made for nothing.

use std::time::Duration;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, Preconditions},
};
use notafter_actors::time::Timestamp;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{CLAIM_PREFIX, LOGS_VOLUME, MANAGED_BY, resources::Storage};
use crate::{latency::stamp, management};

const POD: &str = "notafter.io/pod";
/// Set once the pod has been seen. The claim is then never ours to remove.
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
    let logs =
        pod.spec.as_ref()?.volumes.as_ref()?.iter().find(|volume| volume.name == LOGS_VOLUME)?;
    Some(&*logs.persistent_volume_claim.as_ref()?.claim_name)
        .filter(|name| name.starts_with(CLAIM_PREFIX))
}

/// `pod` is the metadata of a pod that is being admitted.
pub async fn create(
    client: &Client,
    namespace: &str,
    name: &str,
    pod: &Value,
    storage: &Storage,
) -> Result<(), String> {
    let owners = pod["ownerReferences"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|owner| owner["kind"] == "ReplicaSet");
    let owners = owners.map(|it| json!({"apiVersion": it["apiVersion"], "kind": it["kind"], "name": it["name"], "uid": it["uid"]}));
    let mut annotations = json!(stamp::annotations(Timestamp::now()));
    annotations[POD] = pod["name"].clone();
    let claim = serde_json::from_value(json!({
        "metadata": {"name": name, "labels": {MANAGED_BY.0: MANAGED_BY.1}, "annotations": annotations, "ownerReferences": owners.collect::<Value>()},
        "spec": {"accessModes": ["ReadWriteOnce"], "storageClassName": storage.class_name(), "resources": {"requests": {"storage": storage.size}}},
    }));
    let claims = Api::<PersistentVolumeClaim>::namespaced(client.clone(), namespace);
    let create = async {
        match claims.create(&Default::default(), &claim.map_err(kube::Error::SerdeError)?).await {
            Err(error) if management::has_code(&error, 409) => claims.get(name).await,
            created => created,
        }
    };
    let claim = create.await.map_err(|error| {
        format!("cannot create the claim {name}: {}", management::describe(&error))
    })?;
    claim
        .metadata
        .deletion_timestamp
        .map_or(Ok(()), |_| Err(format!("the claim {name} is being deleted")))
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
    let (namespace, name, annotations) =
        (claim.namespace().unwrap_or_default(), claim.name_any(), claim.annotations());
    let may_hold_logs = claim
        .spec
        .as_ref()
        .is_some_and(|spec| spec.volume_name.as_ref().is_some_and(|it| !it.is_empty()))
        || claim
            .status
            .as_ref()
            .and_then(|status| status.phase.as_deref())
            .is_some_and(|phase| phase != "Pending")
        || annotations.contains_key("volume.kubernetes.io/selected-node")
        || annotations.contains_key(POD_EXISTED);
    let (Some(pod), Ok(created), false, None) = (
        annotations.get(POD),
        stamp::time(&claim.metadata),
        may_hold_logs,
        &claim.metadata.deletion_timestamp,
    ) else {
        return Ok(None);
    };
    if !pod_is_cached && Timestamp::now() < created + GRACE {
        return Ok(Some(created + GRACE));
    }
    if pod_is_cached
        || Api::<Pod>::namespaced(client.clone(), &namespace).get_metadata_opt(pod).await?.is_some()
    {
        return annotate(client, &namespace, &name, POD_EXISTED, Some("true".into()))
            .await
            .map(|()| None);
    }
    // Only the version that we judged: it may have been bound since.
    let unchanged = Preconditions { resource_version: claim.resource_version(), uid: claim.uid() };
    let params = DeleteParams::default().preconditions(unchanged);
    Api::<PersistentVolumeClaim>::namespaced(client.clone(), &namespace)
        .delete(&name, &params)
        .await?;
    tracing::info!(namespace, claim = name, "removed a claim whose pod never came to exist");
    Ok(None)
}
