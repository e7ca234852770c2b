//! The `AuditLogPersistenceConfig`. The defaults are applied here, since HyperShift's CRD has none.

use std::time::Duration;

use k8s_openapi::{
    ClusterResourceScope,
    apimachinery::pkg::{
        api::resource::Quantity,
        apis::meta::v1::{Condition, OwnerReference},
    },
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta},
};
use serde::{Deserialize, Serialize};

use crate::{config::duration::GoDuration, kubernetes::management};

/// An annotation and not a field, since HyperShift's CRD would drop a field that it lacks.
pub const FINAL_SNAPSHOT: &str = "notafter.io/final-snapshot";
const DEFAULT_SIZE: &str = "5Gi";

/// The suffixes of a quantity, each with its base and power.
const UNITS: [(&str, f64, i32); 15] = [
    ("n", 1000.0, -3),
    ("u", 1000.0, -2),
    ("m", 1000.0, -1),
    ("k", 1000.0, 1),
    ("M", 1000.0, 2),
    ("G", 1000.0, 3),
    ("T", 1000.0, 4),
    ("P", 1000.0, 5),
    ("E", 1000.0, 6),
    ("Ki", 1024.0, 1),
    ("Mi", 1024.0, 2),
    ("Gi", 1024.0, 3),
    ("Ti", 1024.0, 4),
    ("Pi", 1024.0, 5),
    ("Ei", 1024.0, 6),
];

/// Not derived, since kube would then insist on a `spec`.
#[derive(Debug, Clone, Deserialize)]
pub struct AuditLogPersistenceConfig {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub enabled: bool,
    pub storage: Storage,
    pub audit_log: AuditLog,
    pub snapshots: Snapshots,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Storage {
    storage_class_name: Option<String>,
    size: Quantity,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AuditLog {
    pub max_size: u64,
    pub max_backup: u64,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Snapshots {
    pub enabled: bool,
    min_interval: String,
    pub per_pod_retention_count: usize,
    pub namespace_retention_count: usize,
    volume_snapshot_class_name: Option<String>,
}

/// HyperShift's CRD keeps only the conditions.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: Option<i64>,
    pub observed_trigger_time: Option<String>,
    pub conditions: Vec<Condition>,
}

/// A condition's reason and message.
#[derive(Clone)]
pub struct Explanation {
    pub reason: &'static str,
    pub message: String,
}

impl Explanation {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

impl k8s_openapi::Resource for AuditLogPersistenceConfig {
    const API_VERSION: &str = "auditlogpersistence.hypershift.openshift.io/v1alpha1";
    const GROUP: &str = "auditlogpersistence.hypershift.openshift.io";
    const KIND: &str = "AuditLogPersistenceConfig";
    const VERSION: &str = "v1alpha1";
    const URL_PATH_SEGMENT: &str = "auditlogpersistenceconfigs";
    type Scope = ClusterResourceScope;
}

impl k8s_openapi::Metadata for AuditLogPersistenceConfig {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl AuditLogPersistenceConfig {
    /// The second owner that keeps a claim until its final snapshot, if those are wanted.
    pub fn hold(&self) -> Option<OwnerReference> {
        self.owner_ref(&()).filter(|_| is_marked(self, FINAL_SNAPSHOT))
    }

    pub fn takes_snapshots(&self) -> bool {
        self.spec.snapshots.enabled || self.hold().is_some()
    }
}

impl Default for Storage {
    fn default() -> Self {
        Self { storage_class_name: None, size: Quantity(DEFAULT_SIZE.into()) }
    }
}

impl Default for AuditLog {
    fn default() -> Self {
        Self { max_size: 200, max_backup: 10 }
    }
}

impl Default for Snapshots {
    fn default() -> Self {
        Self {
            enabled: true,
            min_interval: "1h".into(),
            per_pod_retention_count: 10,
            namespace_retention_count: 50,
            volume_snapshot_class_name: None,
        }
    }
}

impl Storage {
    pub fn class_name(&self) -> Option<&str> {
        self.storage_class_name.as_deref().filter(|name| !name.is_empty())
    }

    /// A Go client writes a size that was left unset as zero.
    pub fn size(&self) -> &str {
        if bytes(&self.size.0) == Some(0.0) { DEFAULT_SIZE } else { &self.size.0 }
    }
}

pub fn bytes(quantity: &str) -> Option<f64> {
    let scaled = |&(suffix, base, power): &(&str, f64, i32)| {
        let number: f64 = quantity.strip_suffix(suffix)?.parse().ok()?;
        Some(number * base.powi(power))
    };
    quantity.parse().ok().or_else(|| UNITS.iter().find_map(scaled))
}

impl Snapshots {
    /// The pattern lets through one too long to represent.
    pub fn min_interval(&self) -> Duration {
        self.min_interval.parse().map_or(Duration::from_nanos(i64::MAX as u64), GoDuration::or_zero)
    }

    /// The class that is set, else the one for this driver, else the default among several.
    pub async fn class(
        &self,
        client: &Client,
        driver: Option<&str>,
    ) -> kube::Result<Result<String, Explanation>> {
        let kind = GroupVersionKind::gvk("snapshot.storage.k8s.io", "v1", "VolumeSnapshotClass");
        let api = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::from_gvk(&kind));
        let mut classes = match api.list(&Default::default()).await {
            Err(error) if management::has_code(&error, 404) => {
                let message = "the VolumeSnapshot CRDs are not installed";
                return Ok(Err(Explanation::new("SnapshotCRDsMissing", message)));
            }
            listed => listed?.items,
        };
        let wanted = self.volume_snapshot_class_name.as_deref().filter(|name| !name.is_empty());
        let if_none = if let Some(name) = wanted {
            classes.retain(|class| class.name_any() == name);
            format!("there is no VolumeSnapshotClass {name}")
        } else {
            classes.retain(|class| driver.is_some() && class.data["driver"].as_str() == driver);
            let driver = driver.unwrap_or("there is none");
            format!("no VolumeSnapshotClass has the driver of the StorageClass ({driver})")
        };
        let default = classes
            .iter()
            .find(|class| is_marked(*class, "snapshot.storage.kubernetes.io/is-default-class"));
        let best = default.or(classes.first()).map(ResourceExt::name_any);
        Ok(best.ok_or(Explanation::new("SnapshotClassNotFound", if_none)))
    }
}

pub fn is_marked(object: &impl ResourceExt, annotation: &str) -> bool {
    object.annotations().get(annotation).is_some_and(|value| value == "true")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn sizes_read_as_kubernetes_quantities() {
        for (size, expected) in [
            ("5Gi", 5.0 * 1024f64.powi(3)),
            ("1.5k", 1500.0),
            ("2Ki", 2048.0),
            ("1e3", 1000.0),
            ("7", 7.0),
            ("1E", 1e18),
        ] {
            assert_eq!(bytes(size), Some(expected), "{size}");
        }
    }

    fn defaults_in(schema: &Value) -> Option<Value> {
        let Some(fields) = schema["properties"].as_object() else {
            return schema.get("default").cloned();
        };
        Some(fields.iter().filter_map(|(name, field)| Some((name, defaults_in(field)?))).collect())
    }

    #[test]
    fn the_defaults_are_those_of_our_crd() {
        let crd: Value = serde_saphyr::from_str(super::super::CRD).unwrap();
        let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        let written = defaults_in(&schema["properties"]["spec"]).unwrap();
        assert_eq!(written["auditLog"], json!({"maxSize": 200, "maxBackup": 10}));
        assert_eq!(serde_json::from_value::<Spec>(written).unwrap(), Spec::default());
    }
}
