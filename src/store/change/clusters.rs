//! What a change can do to clusters.

use std::collections::{BTreeMap, HashSet};

use notafter_actors::ports::StoreError;
use notafter_model::{
    fleet::{Cluster, Lease, names::ClusterName, spec::ClusterSpec},
    ledger::{self, EventKind},
    operations::{Maintenance, Refusal},
    time::{Timestamp, rfc3339::precise},
};
use serde_json::json;

use super::{Change, Written};
use crate::store::{
    error::{Result, no_cluster},
    released,
    rows::{column, parse, save_latest_operation, select_clusters},
};

const CLUSTERS_PER_STATEMENT: usize = 2000;

impl Change<'_> {
    /// Those with these names, or all. Each comes with the revision that it will have if it is saved.
    pub async fn lock_clusters(
        &mut self,
        names: Option<&[&str]>,
    ) -> Result<BTreeMap<ClusterName, Cluster>> {
        // The weak lock on `clusters` holds off 0.1.0's edits, and lets the owner change.
        let locked = sqlx::query_scalar!(
            "SELECT c.id FROM cluster_edit_locks edit JOIN clusters c ON c.id = edit.cluster_id
             WHERE $1::text[] IS NULL OR c.name = ANY($1) ORDER BY c.name
             FOR UPDATE OF edit FOR KEY SHARE OF c",
            names as _
        );
        let locked = locked.fetch_all(self.session.db()).await?;
        let mut clusters = BTreeMap::new();
        for row in
            select_clusters!("WHERE c.id = ANY($1)", &locked).fetch_all(self.session.db()).await?
        {
            let mut cluster = row.decode()?;
            cluster.revision += 1;
            clusters.insert(cluster.name.clone(), cluster);
        }
        Ok(clusters)
    }

    pub async fn lock_cluster(&mut self, name: &ClusterName) -> Result<Cluster> {
        let mut locked = self.lock_clusters(Some(&[name.as_str()])).await?;
        locked.remove(name).ok_or_else(|| no_cluster(name))
    }

    pub async fn lock_owned(&mut self, lease: Lease) -> Result<Cluster> {
        let name = sqlx::query_scalar!("SELECT name FROM clusters WHERE id = $1", lease.cluster);
        let name = name.fetch_optional(self.session.db()).await?.ok_or(StoreError::Fenced)?;
        let locked = self.lock_clusters(Some(&[&name])).await?;
        Ok(locked.into_values().find(|cluster| cluster.lease == lease).ok_or(StoreError::Fenced)?)
    }

    /// Adds those that don't exist, and gives their names. The caller must lock, configure and save each.
    /// Their epoch starts at the era, since an id that the database has lost is used again.
    pub async fn insert_clusters(&mut self, names: &[&str]) -> Result<HashSet<ClusterName>> {
        let added = sqlx::query_scalar!(
            r#"WITH added AS (
                   INSERT INTO clusters (name, discovered, csr_enabled, revision, csr_requested_revision, maintenance, epoch)
                   SELECT wanted, false, true, 0, 1, '{}', (SELECT era FROM fleet) FROM unnest($1::text[]) AS wanted
                   WHERE NOT EXISTS (SELECT FROM clusters WHERE name = wanted) ORDER BY wanted COLLATE "C"
                   ON CONFLICT (name) DO NOTHING RETURNING id, name),
                    snapshots AS (INSERT INTO csr_snapshots (cluster_id, added_trigger) SELECT id, now() FROM added)
               SELECT name FROM added"#,
            names as _
        );
        let added = added.fetch_all(self.session.db()).await?;
        self.added_clusters |= !added.is_empty();
        added.iter().map(|name| parse(name)).collect()
    }

    /// Applies the spec and records the event, if it changes anything. Says whether it did.
    pub fn configure(
        &mut self,
        cluster: &mut Cluster,
        spec: &ClusterSpec,
        kind: EventKind,
    ) -> bool {
        let before = cluster.clone();
        if let Some(secret) = &spec.kubeconfig_secret {
            // Once an operator says where its kubeconfig is, the cluster is no longer discovery's.
            cluster.discovered &= !self.is_an_operators();
            cluster.kubeconfig_secret = secret.clone();
        }
        if let Some(namespaces) = &spec.tls_secrets {
            cluster.tls_secrets = namespaces.clone();
        }
        if let Some(labels) = &spec.labels {
            cluster.labels = labels.clone();
        }
        cluster.objects_enabled = spec.certificates.unwrap_or(cluster.objects_enabled);
        if let Some(windows) = spec.windows.as_ref().filter(|given| **given != before.windows) {
            cluster.windows = windows.clone();
            cluster.windows_changed_at = Some(self.now);
        }
        let wants_approval = spec.csr_approval.unwrap_or(cluster.csr_approval);
        cluster.csr_enabled = spec.csr.unwrap_or(cluster.csr_enabled || wants_approval);
        cluster.csr_approval = cluster.csr_enabled && wants_approval;
        cluster.maintenance.set_mode(spec.renewal.unwrap_or(before.maintenance.mode()), self.now);
        if cluster.kubeconfig_secret != before.kubeconfig_secret
            || cluster.csr_enabled != before.csr_enabled
            || cluster.csr_approval != before.csr_approval
            || cluster.objects_enabled != before.objects_enabled
            || cluster.tls_secrets != before.tls_secrets
        {
            cluster.csr_requested = cluster.revision;
            // Whatever still uses the kubeconfig judges it again.
            cluster.rejections.clear();
        }
        let changed = kind == EventKind::ClusterAdded || *cluster != before;
        if changed {
            let mut details = json!({
                "kubeconfigSecret": cluster.kubeconfig_secret,
                "renewal": cluster.maintenance.mode(),
                "csr": cluster.csr_enabled,
            });
            if cluster.csr_approval || before.csr_approval {
                details["csrApproval"] = cluster.csr_approval.into();
            }
            if !cluster.windows.is_empty() || !before.windows.is_empty() {
                details["windows"] = cluster.windows.texts().into();
            }
            if !cluster.objects_enabled {
                details["certificates"] = false.into();
            }
            if !cluster.tls_secrets.is_empty() {
                details["tlsSecrets"] = json!(cluster.tls_secrets);
            }
            if !cluster.labels.is_empty() || !before.labels.is_empty() {
                details["labels"] = json!(cluster.labels);
            }
            self.record(cluster, kind, details);
            self.save(cluster);
        }
        changed
    }

    /// Changes the cluster's lock, operations or rotation, with the events that this amounts to.
    pub async fn maintain(
        &mut self,
        cluster: &mut Cluster,
        edit: impl FnOnce(&mut Maintenance, Timestamp) -> Result<(), Refusal>,
    ) -> Result<()> {
        let before = cluster.maintenance.clone();
        edit(&mut cluster.maintenance, self.now)?;
        if cluster.maintenance == before {
            return Ok(());
        }
        for event in
            ledger::operations::events(cluster.name.as_str(), &before, &cluster.maintenance)
        {
            self.entries.push(event);
        }
        if cluster.maintenance.operations.first() != before.operations.first() {
            save_latest_operation(&mut self.session, cluster).await?;
        }
        self.save(cluster);
        Ok(())
    }

    /// Marks the cluster as changed for its owner. Its row is written when the change settles.
    pub fn save(&mut self, cluster: &Cluster) {
        self.wrote(Written::Fleet);
        self.saved.insert(cluster.lease.cluster, cluster.clone());
    }

    /// Gives how many nodes went with it.
    pub async fn delete_cluster(&mut self, cluster: &Cluster) -> Result<u64> {
        let nodes = self.delete_node_rows(cluster, None).await?.len() as u64;
        self.record(cluster, EventKind::ClusterRemoved, json!({"nodes": nodes}));
        self.wrote(Written::Fleet);
        self.deleted.push(cluster.lease.cluster);
        Ok(nodes)
    }

    pub(super) async fn write_clusters(&mut self) -> Result<()> {
        let saved: Vec<_> = std::mem::take(&mut self.saved).into_values().collect();
        for clusters in saved.chunks(CLUSTERS_PER_STATEMENT) {
            self.update_cluster_rows(clusters).await?;
        }
        if !self.deleted.is_empty() {
            sqlx::query!("DELETE FROM clusters WHERE id = ANY($1)", &self.deleted)
                .execute(self.session.db())
                .await?;
        }
        Ok(())
    }

    async fn update_cluster_rows(&mut self, clusters: &[Cluster]) -> Result<()> {
        let row = |cluster: &Cluster| {
            let Maintenance { schedule, lock, rotation, .. } = &cluster.maintenance;
            let failed = schedule.as_ref().and_then(|schedule| schedule.failed);
            json!({
                "id": cluster.lease.cluster,
                "revision": cluster.revision,
                "kubeconfig_secret": cluster.kubeconfig_secret,
                "discovered": cluster.discovered,
                "discovery": cluster.discovery,
                "labels": cluster.labels,
                "copied_labels": cluster.copied_labels,
                "silences": cluster.silences,
                "csr_enabled": cluster.csr_enabled,
                "csr_approval": cluster.csr_approval,
                "open_csr_approval": cluster.open_csr_approval,
                "windows": cluster.windows.texts(),
                "windows_changed_at": cluster.windows_changed_at.map(precise),
                "csr_requested_revision": cluster.csr_requested,
                "certificates_enabled": cluster.objects_enabled,
                "tls_secrets": cluster.tls_secrets,
                "kubeconfig_rejections": cluster.rejections,
                "lock_holder": lock.as_ref().map(|lock| &lock.holder),
                "lock_retained": cluster.maintenance.is_lock_retained(),
                "renewal_since": schedule.as_ref().map(|schedule| precise(schedule.since)),
                "renewal_failed_at": failed.map(|(at, _)| precise(at)),
                "renewal_failures": failed.map_or(0, |(_, count)| count),
                "rotation_id": rotation.as_ref().map(|rotation| &rotation.id),
                "rotation_state": rotation.as_ref().map(|rotation| rotation.state),
                "rotation_phase": rotation.as_ref().map(|rotation| &rotation.phase),
                "rotation_progress_at": rotation.as_ref().map(|rotation| precise(rotation.progress_at)),
                "maintenance": released::maintenance(&cluster.maintenance),
            })
            .to_string()
        };
        let lost_nodes =
            column(clusters, |cluster| self.lost_nodes.contains(&cluster.lease.cluster));
        sqlx::query!(
            "WITH given AS (
                 SELECT fields.*, lost_nodes
                 FROM unnest($1::text[], $2::boolean[]) AS saved (document, lost_nodes),
                      jsonb_populate_record(NULL::clusters, document::jsonb) AS fields),
                  no_snapshot_to_wait_for AS (
                 UPDATE csr_snapshots SET added_trigger = NULL FROM given
                 WHERE cluster_id = given.id AND NOT given.csr_enabled AND added_trigger IS NOT NULL)
             UPDATE clusters c SET
                 revision = given.revision, kubeconfig_secret = given.kubeconfig_secret,
                 discovered = given.discovered, discovery = given.discovery,
                 csr_enabled = given.csr_enabled, csr_requested_revision = given.csr_requested_revision,
                 csr_approval = given.csr_approval, open_csr_approval = given.open_csr_approval,
                 windows = given.windows, windows_changed_at = given.windows_changed_at,
                 traceparent = CASE WHEN given.csr_requested_revision = given.revision THEN $3 ELSE c.traceparent END,
                 nodes_removed_revision = CASE WHEN lost_nodes THEN given.revision ELSE c.nodes_removed_revision END,
                 labels = given.labels, copied_labels = given.copied_labels, silences = given.silences,
                 certificates_enabled = given.certificates_enabled,
                 tls_secrets = given.tls_secrets, kubeconfig_rejections = given.kubeconfig_rejections,
                 lock_holder = given.lock_holder, lock_retained = given.lock_retained,
                 renewal_since = given.renewal_since, renewal_failed_at = given.renewal_failed_at,
                 renewal_failures = given.renewal_failures,
                 rotation_id = given.rotation_id, rotation_state = given.rotation_state,
                 rotation_phase = given.rotation_phase, rotation_progress_at = given.rotation_progress_at,
                 maintenance = given.maintenance, maintenance_copies = c.maintenance_copies + 1
             FROM given WHERE c.id = given.id",
            &column(clusters, row),
            &lost_nodes,
            self.traceparent,
        )
        .execute(self.session.db())
        .await?;
        Ok(())
    }
}
