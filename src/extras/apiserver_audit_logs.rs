//! Keeps hosted API servers' audit logs on volumes, and snapshots a volume after a crash.
//!
//! The names are HyperShift's, so that its manifests apply unchanged.

pub mod admit;
mod cache;
mod claims;
mod crashes;
mod final_snapshots;
pub mod read_back;
pub mod reconcile;
mod resources;
mod retention;
mod snapshots;
pub mod status;

use std::sync::Arc;

use async_trait::async_trait;
use k8s_openapi::api::{core::v1::Namespace, storage::v1::StorageClass};
use kube::{Api, Client, ResourceExt, core::PartialObjectMeta};
use notafter_actors::ports::{Job, JobError};
use notafter_model::fleet::names::NodeName;

use self::{cache::Cache, resources::AuditLogPersistenceConfig};

pub const CRD: &str = include_str!("apiserver_audit_logs/crd.yaml");

const CONFIG_NAME: &str = "cluster";
const HOSTED: &str = "hypershift.openshift.io/hosted-control-plane";
const API_SERVER: &str = "kube-apiserver";
const LOGS_VOLUME: &str = "logs";
const CLAIM_PREFIX: &str = "kas-audit-logs-";
const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "notafter");

/// Whether it can name an object, and so be part of a request's path.
fn is_name(text: &str) -> bool {
    text.parse::<NodeName>().is_ok_and(|name| name.as_str() == text)
}

/// What every replica keeps in memory, so that admission makes just one call.
pub struct Caches {
    client: Client,
    config: Cache<AuditLogPersistenceConfig>,
    hosted: Cache<PartialObjectMeta<Namespace>>,
    storage_classes: Cache<StorageClass>,
}

impl Caches {
    pub fn new(client: Client) -> Arc<Self> {
        reconcile::register_metrics();
        Arc::new(Self {
            config: Cache::new(&client, ""),
            hosted: Cache::new(&client, &format!("{HOSTED}=true")),
            storage_classes: Cache::new(&client, ""),
            client,
        })
    }

    pub fn is_ready(&self) -> bool {
        self.config.is_ready() && self.hosted.is_ready() && self.storage_classes.is_ready()
    }

    /// `None` with no object, or with `enabled: false`.
    fn config(&self) -> Option<Arc<AuditLogPersistenceConfig>> {
        self.config.get("", CONFIG_NAME).filter(|config| config.spec.enabled)
    }

    /// A namespace that was labelled a moment ago may not be in the cache yet.
    async fn is_hosted(&self, name: &str) -> kube::Result<bool> {
        if self.hosted.get("", name).is_some() {
            return Ok(true);
        }
        let namespace = Api::<Namespace>::all(self.client.clone()).get_metadata_opt(name).await?;
        let label = namespace.as_ref().and_then(|namespace| namespace.labels().get(HOSTED));
        Ok(label.is_some_and(|value| value == "true"))
    }

    fn has_storage_classes(&self) -> bool {
        !self.storage_classes.all().is_empty()
    }

    /// The class with this name, else the cluster's default.
    async fn storage_class(&self, name: Option<&str>) -> kube::Result<Option<Arc<StorageClass>>> {
        let Some(name) = name else { return Ok(self.default_storage_class()) };
        if let Some(cached) = self.storage_classes.get("", name) {
            return Ok(Some(cached));
        }
        // HyperShift's CRD lets any text through.
        if !is_name(name) {
            return Ok(None);
        }
        let classes = Api::<StorageClass>::all(self.client.clone());
        Ok(classes.get_opt(name).await?.map(Arc::new))
    }

    /// The newest that is marked so.
    fn default_storage_class(&self) -> Option<Arc<StorageClass>> {
        let mut classes = self.storage_classes.all();
        classes.retain(|class| {
            resources::is_marked(&**class, "storageclass.kubernetes.io/is-default-class")
        });
        classes.into_iter().max_by_key(|class| class.creation_timestamp())
    }
}

#[async_trait]
impl Job for Caches {
    async fn run(&self) -> Result<(), JobError> {
        tokio::join!(
            self.config.fill(|_| {}),
            self.hosted.fill(|_| {}),
            self.storage_classes.fill(|_| {})
        );
        Ok(())
    }
}
