//! A row of `clusters`, with its CSR snapshot and its operations, read in one statement.

use notafter_model::{
    fleet::{
        Cluster, ClusterId, Discovery, Lease,
        csr::{self, ReadError},
        objects::{self, Reading},
        windows::Windows,
    },
    operations::{Lock, Maintenance, RenewalSchedule, Rotation, RotationState},
};
use sqlx::types::Json;
use time::OffsetDateTime;

use super::{operations::OperationRow, parse, stamp};
use crate::store::error::Result;

const UNDECODABLE: &str = "what is stored is damaged, or from a newer release";

/// A cluster with what only the database knows of it.
pub struct ClusterView {
    pub cluster: Cluster,
    pub owner: Option<String>,
    pub nodes: u64,
    pub joined_nodes: u64,
}

pub struct ClusterRow {
    pub id: ClusterId,
    pub epoch: i64,
    pub name: String,
    pub revision: i64,
    pub nodes_removed_revision: i64,
    pub owner_name: Option<String>,
    pub kubeconfig_secret: Option<String>,
    pub discovered: bool,
    pub csr_enabled: bool,
    pub csr_approval: bool,
    pub open_csr_approval: Option<serde_json::Value>,
    pub csr_review: Option<String>,
    pub windows: Vec<String>,
    pub windows_changed_at: Option<OffsetDateTime>,
    pub csr_requested_revision: i64,
    pub traceparent: Option<String>,
    pub lock_holder: Option<String>,
    pub lock_retained: bool,
    pub renewal_since: Option<OffsetDateTime>,
    pub renewal_failed_at: Option<OffsetDateTime>,
    pub renewal_failures: i16,
    pub rotation_id: Option<String>,
    pub rotation_state: Option<String>,
    pub rotation_phase: Option<String>,
    pub rotation_progress_at: Option<OffsetDateTime>,
    pub operations: Option<Json<Vec<OperationRow>>>,
    pub discovery: serde_json::Value,
    pub pending: i64,
    pub failed: i64,
    pub denied: i64,
    pub oldest_pending_at: Option<OffsetDateTime>,
    pub observed_at: Option<OffsetDateTime>,
    pub no_kubeconfig: bool,
    pub error: Option<String>,
    pub served_revision: i64,
    pub certificates_enabled: bool,
    pub labels: serde_json::Value,
    pub copied_labels: serde_json::Value,
    pub silences: serde_json::Value,
    pub tls_secrets: Vec<String>,
    pub kubeconfig_rejections: serde_json::Value,
    pub objects_served: Option<i64>,
    pub objects_attempted_at: Option<OffsetDateTime>,
    pub objects_known: Option<String>,
}

/// A checked query for [`ClusterRow`]s from `clusters c`, given what follows its `FROM`. With an
/// outer join, sqlx takes any column for nullable unless it is marked.
macro_rules! select_clusters {
    ($rest:tt $(, $argument:expr)*) => {
        sqlx::query_as!(
            $crate::store::rows::ClusterRow,
            r#"SELECT c.id AS "id!", c.epoch AS "epoch!", c.name AS "name!", c.revision AS "revision!",
                      c.nodes_removed_revision AS "nodes_removed_revision!",
                      (SELECT name FROM replicas WHERE id = c.owner) AS owner_name,
                      c.kubeconfig_secret, c.discovered AS "discovered!", c.csr_enabled AS "csr_enabled!",
                      c.csr_requested_revision AS "csr_requested_revision!", c.traceparent,
                      c.discovery AS "discovery!", c.lock_holder, c.lock_retained AS "lock_retained!",
                      c.renewal_since, c.renewal_failed_at, c.renewal_failures AS "renewal_failures!",
                      c.rotation_id, c.rotation_state, c.rotation_phase, c.rotation_progress_at,
                      (SELECT jsonb_agg(to_jsonb(o) || jsonb_build_object('steps', ARRAY(
                           SELECT step FROM operation_steps step WHERE operation = o.number ORDER BY position
                       )) ORDER BY o.number DESC)
                       FROM operations o WHERE o.cluster_id = c.id) AS "operations: _",
                      s.pending AS "pending!", s.failed AS "failed!", s.denied AS "denied!",
                      s.oldest_pending_at, s.observed_at, s.no_kubeconfig AS "no_kubeconfig!", s.error,
                      s.served_revision AS "served_revision!", c.tls_secrets AS "tls_secrets!",
                      c.kubeconfig_rejections AS "kubeconfig_rejections!", c.certificates_enabled AS "certificates_enabled!",
                      c.labels AS "labels!", c.copied_labels AS "copied_labels!", c.silences AS "silences!",
                      c.csr_approval AS "csr_approval!", c.open_csr_approval,
                      CASE WHEN s.reviewed_at = s.observed_at THEN s.review END AS csr_review,
                      c.windows AS "windows!", c.windows_changed_at,
                      inside.served_revision AS "objects_served?", inside.attempted_at AS "objects_attempted_at?",
                      inside.known AS "objects_known?"
               FROM clusters c JOIN csr_snapshots s ON s.cluster_id = c.id
               LEFT JOIN cluster_certificates inside ON inside.cluster_id = c.id "# + $rest
            $(, $argument)*
        )
    };
}
pub(in crate::store) use select_clusters;

impl ClusterRow {
    pub fn decode(self) -> Result<Cluster> {
        let maintenance = self.maintenance();
        let objects = self.objects().into();
        let counts = csr::Counts {
            pending: self.pending.unsigned_abs(),
            failed: self.failed.unsigned_abs(),
            denied: self.denied.unsigned_abs(),
            oldest_pending: self.oldest_pending_at.map(stamp),
        };
        Ok(Cluster {
            lease: Lease { cluster: self.id, epoch: self.epoch },
            name: parse(&self.name)?,
            revision: self.revision,
            kubeconfig_secret: self.kubeconfig_secret.as_deref().map(parse).transpose()?,
            discovered: self.discovered,
            // If these are damaged, the cluster's alerts still fire, by the default route.
            labels: serde_json::from_value(self.labels).unwrap_or_default(),
            copied_labels: serde_json::from_value(self.copied_labels).unwrap_or_default(),
            silences: serde_json::from_value(self.silences).unwrap_or_default(),
            csr_enabled: self.csr_enabled,
            csr_approval: self.csr_approval,
            open_csr_approval: self
                .open_csr_approval
                .and_then(|stored| serde_json::from_value(stored).ok()),
            csr_requested: self.csr_requested_revision,
            csr: csr::State {
                snapshot: self
                    .observed_at
                    .map(|at| csr::Snapshot { counts, observed_at: stamp(at) }),
                // Without it, a request that waits is still a problem, with no reason given.
                review: self
                    .csr_review
                    .and_then(|stored| serde_json::from_str(&stored).ok())
                    .unwrap_or_default(),
                error: self
                    .no_kubeconfig
                    .then_some(ReadError::NoKubeconfig)
                    .or(self.error.map(ReadError::Failed)),
                served: self.served_revision,
            },
            tls_secrets: self
                .tls_secrets
                .iter()
                .map(|namespace| parse(namespace))
                .collect::<Result<_>>()?,
            objects_enabled: self.certificates_enabled,
            objects,
            // The next use of the kubeconfig judges it again.
            rejections: serde_json::from_value(self.kubeconfig_rejections).unwrap_or_default(),
            discovery: serde_json::from_value(self.discovery).unwrap_or_else(|_| Discovery {
                error: Some(UNDECODABLE.into()),
                ..Discovery::default()
            }),
            maintenance,
            windows: Windows::from_stored(self.windows),
            windows_changed_at: self.windows_changed_at.map(stamp),
            traceparent: self.traceparent.map(Into::into),
        })
    }

    fn objects(&self) -> objects::State {
        let decode = |json: &String| {
            let undecodable = |_| Reading::failed(UNDECODABLE);
            serde_json::from_str(json).unwrap_or_else(undecodable)
        };
        objects::State {
            known: self.objects_known.as_ref().map(decode).unwrap_or_default(),
            attempted_at: self.objects_attempted_at.map(stamp),
            served: self.objects_served.unwrap_or(0),
        }
    }

    fn maintenance(&self) -> Maintenance {
        let failures = self.renewal_failures.try_into().unwrap_or(0);
        let failed = self.renewal_failed_at.map(|at| (stamp(at), failures));
        let operations = self.operations.iter().flat_map(|rows| &rows.0);
        Maintenance {
            schedule: self
                .renewal_since
                .map(|since| RenewalSchedule { since: stamp(since), failed }),
            lock: self
                .lock_holder
                .clone()
                .map(|holder| Lock { holder, retained: self.lock_retained }),
            operations: operations.filter_map(OperationRow::decode).collect(),
            rotation: self.rotation(),
        }
    }

    fn rotation(&self) -> Option<Rotation> {
        Some(Rotation {
            id: self.rotation_id.clone()?,
            state: self.rotation_state.as_ref()?.parse().unwrap_or(RotationState::Failed),
            phase: self.rotation_phase.clone()?,
            progress_at: stamp(self.rotation_progress_at?),
        })
    }
}
