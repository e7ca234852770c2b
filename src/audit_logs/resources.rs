//! The custom resources that we read. `crd.yaml` has the defaults and rules of our own, and the
//! API server applies them.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::Condition};
use kube::{
    Api, Client, CustomResource, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use notafter_actors::time::{HOUR, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{config::duration::GoDuration, management, rfc3339};

#[derive(CustomResource, Debug, Clone, Serialize, Deserialize)]
#[kube(
    group = "auditlogpersistence.hypershift.openshift.io",
    version = "v1alpha1",
    kind = "AuditLogPersistenceConfig"
)]
#[kube(status = "Status", schema = "disabled")]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    pub enabled: bool,
    pub storage: Storage,
    pub audit_log: AuditLog,
    pub snapshots: Snapshots,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Storage {
    storage_class_name: Option<String>,
    pub size: Quantity,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AuditLog {
    pub max_size: u32,
    pub max_backup: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshots {
    pub enabled: bool,
    min_interval: String,
    pub per_pod_retention_count: usize,
    pub namespace_retention_count: usize,
    volume_snapshot_class_name: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: Option<i64>,
    pub observed_trigger_time: Option<String>,
    pub conditions: Vec<Condition>,
}

#[derive(CustomResource, Debug, Clone, Default, Serialize, Deserialize)]
#[kube(group = "snapshot.storage.k8s.io", version = "v1", kind = "VolumeSnapshot", namespaced)]
#[kube(status = "SnapshotStatus", schema = "disabled")]
#[serde(default, rename_all = "camelCase")]
pub struct SnapshotSpec {
    pub source: SnapshotSource,
    pub volume_snapshot_class_name: Option<String>,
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
    error: Option<serde_json::Value>,
}

impl VolumeSnapshot {
    pub fn is_ready(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.ready_to_use == Some(true))
    }

    pub fn has_failed(&self) -> bool {
        !self.is_ready() && self.status.as_ref().is_some_and(|status| status.error.is_some())
    }

    /// Perhaps no snapshotter runs.
    pub fn is_overdue(&self, now: Timestamp) -> bool {
        !self.is_ready()
            && self
                .creation_timestamp()
                .is_some_and(|at| now.since(rfc3339::from_jiff(at.0)) > HOUR)
    }
}

impl Storage {
    pub fn class_name(&self) -> Option<&str> {
        self.storage_class_name.as_deref().filter(|name| !name.is_empty())
    }

    pub fn bytes(&self) -> Option<f64> {
        let text = &self.size.0;
        let scaled = |(power, prefix): (i32, char)| {
            let binary =
                text.strip_suffix('i').and_then(|it| it.strip_suffix(prefix.to_ascii_uppercase()));
            let (number, base) = binary
                .map(|it| (it, 1024f64))
                .or(text.strip_suffix(prefix).map(|it| (it, 1000.0)))?;
            Some(number.parse::<f64>().ok()? * base.powi(power))
        };
        text.parse().ok().or_else(|| {
            (1..).zip("kMGTPE".chars()).chain([(-1, 'm'), (-2, 'u'), (-3, 'n')]).find_map(scaled)
        })
    }
}

impl Snapshots {
    /// The pattern lets through one too long to represent.
    pub fn min_interval(&self) -> Duration {
        self.min_interval.parse().map_or(Duration::from_nanos(i64::MAX as u64), GoDuration::or_zero)
    }

    /// The class that is set, else the one for this driver, else the default among several.
    /// The inner error is a condition's reason and message.
    pub async fn class(
        &self,
        client: &Client,
        driver: Option<&str>,
    ) -> kube::Result<Result<String, (&'static str, String)>> {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(
            "snapshot.storage.k8s.io",
            "v1",
            "VolumeSnapshotClass",
        ));
        let mut classes = match Api::<DynamicObject>::all_with(client.clone(), &resource)
            .list(&Default::default())
            .await
        {
            Err(error) if management::has_code(&error, 404) => {
                return Ok(Err((
                    "SnapshotCRDsMissing",
                    "the VolumeSnapshot CRDs are not installed".into(),
                )));
            }
            classes => classes?.items,
        };
        let wanted = match (
            self.volume_snapshot_class_name.as_deref().filter(|it| !it.is_empty()),
            driver,
        ) {
            (Some(name), _) => {
                classes.retain(|class| class.name_any() == name);
                format!("there is no VolumeSnapshotClass {name}")
            }
            (None, driver) => {
                classes.retain(|class| driver.is_some() && class.data["driver"].as_str() == driver);
                format!(
                    "no VolumeSnapshotClass has the driver of the StorageClass ({})",
                    driver.unwrap_or("there is none")
                )
            }
        };
        let best = classes
            .iter()
            .find(|class| is_marked(*class, "snapshot.storage.kubernetes.io/is-default-class"));
        Ok(best
            .or(classes.first())
            .map(ResourceExt::name_any)
            .ok_or(("SnapshotClassNotFound", wanted)))
    }
}

pub fn is_marked(object: &impl ResourceExt, annotation: &str) -> bool {
    object.annotations().get(annotation).is_some_and(|value| value == "true")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_kubernetes_quantities() {
        for (size, bytes) in [
            ("5Gi", 5.0 * 1024f64.powi(3)),
            ("1.5k", 1500.0),
            ("2Ki", 2048.0),
            ("1e3", 1000.0),
            ("7", 7.0),
            ("1E", 1e18),
        ] {
            assert_eq!(
                Storage { storage_class_name: None, size: Quantity(size.into()) }.bytes(),
                Some(bytes),
                "{size}"
            );
        }
    }
}
