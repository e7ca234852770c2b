//! Finding a namespace's snapshots, and the claim and pod that make one readable.

use anyhow::{Context, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::{Namespace, PersistentVolumeClaim, Pod};
use kube::{Api, Client, ResourceExt, api::ListParams};
use notafter_model::{text, time::Timestamp};
use notafter_transport::clock;
use serde_json::{Value, json};

use super::{
    CLAIM_PREFIX, CONFIG_NAME,
    claims::{self, LABEL_MAX},
    crashes::Crash,
    final_snapshots, is_name,
    resources::{AuditLogPersistenceConfig, bytes},
    snapshots::{POD_LABEL, STORAGE_CLASS, STORAGE_SIZE, VolumeSnapshot, explain},
};
use crate::kubernetes::management;

pub const MOUNT_PATH: &str = "/logs";

pub struct Listed {
    pub name: String,
    pub pod: String,
    pub claim: Option<String>,
    pub taken_at: Option<Timestamp>,
    pub state: &'static str,
    pub error: Option<String>,
    pub is_final: bool,
    /// HyperShift's own snapshots don't record it.
    pub crash: Option<Crash>,
}

pub struct Reader {
    pub image: String,
    pub user: u32,
    pub storage_class: Option<String>,
}

pub struct Restoration {
    pub namespace: String,
    /// Of both the claim and the pod.
    pub name: String,
    pub claim: Value,
    pub pod: Value,
}

/// Oldest first. Those that were taken by hand, or unlabelled to be kept, are among them.
pub async fn list(client: &Client, namespace: &str) -> anyhow::Result<Vec<Listed>> {
    check_name(namespace)?;
    let mut found = fetch(Api::namespaced(client.clone(), namespace), &Default::default()).await?;
    found.retain(|snapshot| {
        let source = snapshot.spec.source.persistent_volume_claim_name.as_deref();
        source.is_some_and(|claim| claim.starts_with(CLAIM_PREFIX))
    });
    if found.is_empty() {
        let looked_up = Api::<Namespace>::all(client.clone()).get_metadata_opt(namespace).await;
        ensure!(!matches!(looked_up, Ok(None)), "there is no namespace {namespace}");
    }
    found.sort_by_cached_key(|snapshot| (snapshot.created_at(), snapshot.name_any()));
    Ok(found.iter().map(describe).collect())
}

fn describe(snapshot: &VolumeSnapshot) -> Listed {
    let crash = Crash::noted_on(snapshot);
    // The label may have been shortened.
    let annotated = snapshot.annotations().get(claims::POD);
    let crashed = crash.as_ref().map(|crash| &crash.pod);
    let pod = annotated.or(crashed).or(snapshot.labels().get(POD_LABEL));
    let is_deleting = snapshot.metadata.deletion_timestamp.is_some();
    Listed {
        name: snapshot.name_any(),
        pod: pod.map(|pod| text::clean(pod)).unwrap_or_default(),
        claim: snapshot.spec.source.persistent_volume_claim_name.clone(),
        taken_at: snapshot.created_at(),
        state: if is_deleting { "deleting" } else { snapshot.state(clock::now()).into() },
        error: snapshot.error().map(|error| text::clean(&error.message)),
        is_final: final_snapshots::is_final(snapshot),
        crash,
    }
}

async fn fetch(
    api: Api<VolumeSnapshot>,
    which: &ListParams,
) -> anyhow::Result<Vec<VolumeSnapshot>> {
    match api.list(which).await {
        Err(error) if management::has_code(&error, 404) => {
            bail!("the VolumeSnapshot CRDs are not installed in this cluster")
        }
        listed => Ok(listed.map_err(explain).context("cannot list VolumeSnapshots")?.items),
    }
}

fn check_name(name: &str) -> anyhow::Result<()> {
    ensure!(is_name(name), "{} is not a Kubernetes name", text::quoted(name));
    Ok(())
}

/// With no namespace given: in the kubeconfig's, else in the only one that has it.
async fn find(
    client: &Client,
    namespace: Option<&str>,
    name: &str,
) -> anyhow::Result<VolumeSnapshot> {
    let first = namespace.unwrap_or(client.default_namespace());
    check_name(name)?;
    check_name(first)?;
    let named = ListParams::default().fields(&format!("metadata.name={name}"));
    let mut found = fetch(Api::namespaced(client.clone(), first), &named).await?;
    if found.is_empty() {
        ensure!(namespace.is_none(), "there is no snapshot {name} in {first}");
        let anywhere = fetch(Api::all(client.clone()), &named).await;
        found = anywhere.with_context(|| format!("{name} is not in {first}; give --namespace"))?;
    }
    let places: Vec<_> = found.iter().filter_map(ResourceExt::namespace).collect();
    ensure!(places.len() < 2, "{name} is in {}; give --namespace", places.join(" and "));
    found.pop().ok_or_else(|| anyhow!("there is no snapshot {name} in any namespace"))
}

/// Changes nothing.
pub async fn plan(
    client: &Client,
    namespace: Option<&str>,
    name: &str,
    reader: &Reader,
) -> anyhow::Result<Restoration> {
    let snapshot = find(client, namespace, name).await?;
    let Listed { state, error, .. } = describe(&snapshot);
    let cause = error.map(|error| format!(": {error}")).unwrap_or_default();
    let is_usable = snapshot.is_ready() && snapshot.metadata.deletion_timestamp.is_none();
    ensure!(is_usable, "{name} is not ready to be restored ({state}{cause})");

    let namespace = snapshot.namespace().unwrap_or_default();
    let (class, size) = storage_for(client, &namespace, &snapshot).await;
    let restored = claims::shorten(&format!("restored-{name}"), LABEL_MAX);
    let metadata = json!({"name": restored, "namespace": namespace});
    let source =
        json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": name});
    let mut claim = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": metadata,
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": size}},
            "dataSource": source,
        },
    });
    if let Some(class) = reader.storage_class.clone().or(class) {
        claim["spec"]["storageClassName"] = class.into();
    }
    let pod = reader_pod(metadata, &restored, reader);
    Ok(Restoration { namespace, name: restored, claim, pod })
}

/// The class and size of the claim that was snapshotted: as recorded, else as it is, else as
/// configured. Whoever may not read those still gets a claim to adjust.
async fn storage_for(
    client: &Client,
    namespace: &str,
    snapshot: &VolumeSnapshot,
) -> (Option<String>, String) {
    let source = snapshot.spec.source.persistent_volume_claim_name.as_deref();
    let claim = match source.filter(|name| is_name(name)) {
        Some(name) => Api::namespaced(client.clone(), namespace).get(name).await.ok(),
        None => None,
    };
    let config = Api::<AuditLogPersistenceConfig>::all(client.clone()).get(CONFIG_NAME).await;
    let configured = config.map(|config| config.spec.storage).unwrap_or_default();
    let recorded = |key: &str| snapshot.annotations().get(key).map(String::as_str);

    let class = recorded(STORAGE_CLASS)
        .or(claim.as_ref().and_then(claims::class_name))
        .or(configured.class_name());
    let requested = recorded(STORAGE_SIZE)
        .or(claim.as_ref().and_then(claims::size))
        .unwrap_or(configured.size());
    // A driver may have given the claim more than it asked for.
    let larger = snapshot.restore_size().filter(|least| bytes(least) > bytes(requested));
    (class.map(str::to_owned), larger.unwrap_or(requested).to_owned())
}

/// It passes the `restricted` Pod Security level. Only the mount is read-only: the kubelet gives
/// `fsGroup` no files on a read-only volume, and the API server writes them for itself alone.
fn reader_pod(metadata: Value, claim: &str, reader: &Reader) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {
            "automountServiceAccountToken": false,
            "terminationGracePeriodSeconds": 1,
            "securityContext": {
                "runAsNonRoot": reader.user != 0,
                "runAsUser": reader.user,
                "fsGroup": reader.user,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [{
                "name": "reader",
                "image": reader.image,
                "command": ["sleep", "86400"],
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "capabilities": {"drop": ["ALL"]},
                },
                "volumeMounts": [{"name": "logs", "mountPath": MOUNT_PATH, "readOnly": true}],
            }],
            "volumes": [{"name": "logs", "persistentVolumeClaim": {"claimName": claim}}],
        },
    })
}

impl Restoration {
    /// Leaves alone what is there already, so it can be repeated.
    pub async fn apply(&self, client: &Client) -> anyhow::Result<()> {
        let claim: PersistentVolumeClaim = serde_json::from_value(self.claim.clone())?;
        let claims = Api::namespaced(client.clone(), &self.namespace);
        let standing = match claims.create(&Default::default(), &claim).await {
            Err(error) if management::has_code(&error, 409) => claims.get(&self.name).await,
            created => created,
        };
        let standing = standing.map_err(explain).context("cannot create the claim")?;
        let source = |claim: &PersistentVolumeClaim| claim.spec.as_ref()?.data_source.clone();
        ensure!(
            source(&standing) == source(&claim) && standing.metadata.deletion_timestamp.is_none(),
            "the claim {} exists, and is being deleted or is not of this snapshot",
            self.name
        );

        let pod: Pod = serde_json::from_value(self.pod.clone())?;
        let pods = Api::namespaced(client.clone(), &self.namespace);
        match pods.create(&Default::default(), &pod).await {
            Err(error) if !management::has_code(&error, 409) => {
                Err(explain(error).context("the claim was made, but its reader pod was not"))
            }
            _ => Ok(()),
        }
    }
}
