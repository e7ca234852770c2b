//! One change to the fleet: a transaction with the next revision, its trigger time, its trace
//! context and its ledger events.

use std::collections::BTreeMap;

use notafter_actors::{
    catalog::Role,
    model::{Cluster, ClusterId, Lease, NodeId, Revision},
    names::{Address, ClusterName, NodeName},
    time::Timestamp,
};
use serde_json::json;
use sqlx::types::Json;

use super::{
    Error, Result, Store,
    edit::NodeSpec,
    ledger::Entries,
    rows::{column, parse, select_clusters, stamp},
    session::Session,
};
use crate::{
    ledger::{self, Event, Kind, Reason},
    telemetry,
};

pub const CHANNEL: &str = "notafter_fleet";
const NODES_PER_STATEMENT: usize = 5000;

pub struct Change<'a> {
    store: &'a Store,
    pub session: Session,
    pub entries: Entries,
    pub revision: Revision,
    /// When the transaction began, on the database's clock.
    pub now: Timestamp,
    pub traceparent: Option<String>,
    reason: Reason,
    /// Something was written, so the revision must be kept.
    pub dirty: bool,
}

pub struct StoredNode {
    pub id: NodeId,
    pub address: Address,
    pub role: Role,
    pub joined: bool,
    pub discovered: bool,
}

impl StoredNode {
    pub fn matches(&self, spec: &NodeSpec) -> bool {
        (&self.address, self.role, self.joined) == (&spec.address, spec.role, spec.joined)
    }
}

pub fn no_cluster(name: &ClusterName) -> Error {
    Error::NotFound(format!("there is no cluster {name}; see `notafter cluster list`"))
}

pub fn no_node(cluster: &ClusterName, name: &NodeName) -> Error {
    Error::NotFound(format!(
        "there is no node {cluster}/{name}; see `notafter node list {cluster}`"
    ))
}

impl Store {
    pub(super) async fn change(&self, actor: &str) -> Result<Change<'_>> {
        let mut session = self.transaction().await?;
        let fleet = sqlx::query!(
            r#"UPDATE fleet SET revision = revision + 1 RETURNING revision, now() AS "now!""#
        );
        let fleet = fleet.fetch_one(session.db()).await?;
        Ok(Change {
            store: self,
            session,
            entries: Entries::new(actor),
            revision: fleet.revision,
            now: stamp(fleet.now),
            traceparent: telemetry::traceparent(),
            reason: if actor == ledger::AUTOMATIC { Reason::Discovery } else { Reason::Requested },
            dirty: false,
        })
    }
}

impl Change<'_> {
    pub async fn commit(mut self) -> Result<()> {
        if !self.dirty {
            return self.roll_back().await;
        }
        self.entries.write(&mut self.session).await?;
        sqlx::query!("SELECT FROM pg_notify($1, '')", CHANNEL).execute(self.session.db()).await?;
        self.session.commit().await?;
        self.entries.committed();
        self.store.changed.notify_one();
        Ok(())
    }

    pub async fn roll_back(mut self) -> Result<()> {
        self.entries.discard();
        self.session.roll_back().await
    }

    pub fn is_discovery(&self) -> bool {
        self.reason == Reason::Discovery
    }

    pub fn event(&self, cluster: &Cluster, kind: Kind, details: serde_json::Value) -> Event {
        Event::new(&cluster.name, kind, self.reason, details)
    }

    /// Those with these names, or all.
    pub async fn lock_clusters(
        &mut self,
        names: Option<&[&str]>,
    ) -> Result<BTreeMap<ClusterName, Cluster>> {
        let query = select_clusters!(
            "WHERE $1::text[] IS NULL OR c.name = ANY($1) ORDER BY c.id FOR UPDATE OF c",
            names as _
        );
        let rows = query.fetch_all(self.session.db()).await?;
        rows.into_iter().map(|row| row.decode().map(|it| (it.name.clone(), it))).collect()
    }

    pub async fn lock_cluster(&mut self, name: &ClusterName) -> Result<Cluster> {
        self.lock_clusters(Some(&[name.as_str()]))
            .await?
            .remove(name)
            .ok_or_else(|| no_cluster(name))
    }

    /// For a write that only the cluster's owner may make.
    pub async fn lock_owned(&mut self, lease: Lease) -> Result<Cluster> {
        let query = select_clusters!(
            "WHERE c.id = $1 AND c.epoch = $2 AND c.owner = $3 FOR UPDATE OF c",
            lease.cluster,
            lease.epoch,
            self.store.replica
        );
        let row = query.fetch_optional(self.session.db()).await?;
        self.store.ensure_live(&mut self.session).await?;
        row.ok_or(Error::Refused("this replica no longer owns the cluster".into()))?.decode()
    }

    /// It has no owner until [`Self::assign_owners`].
    pub async fn insert_cluster(&mut self, name: &ClusterName) -> Result<Cluster> {
        sqlx::query!(
            "WITH added AS (
                 INSERT INTO clusters (name, discovered, csr_enabled, revision, csr_requested_revision, maintenance)
                 VALUES ($1, false, true, $2, $2, '{}') RETURNING id)
             INSERT INTO csr_snapshots (cluster_id, added_trigger) SELECT id, now() FROM added",
            name.as_str(),
            self.revision
        )
        .execute(self.session.db())
        .await?;
        self.lock_cluster(name).await
    }

    /// Stores the cluster's settings and maintenance, and marks it as changed for its owner.
    pub async fn save(&mut self, cluster: &Cluster) -> Result<()> {
        self.dirty = true;
        sqlx::query!(
            "WITH no_snapshot_to_wait_for AS (
                 UPDATE csr_snapshots SET added_trigger = NULL WHERE cluster_id = $1 AND NOT $5 AND added_trigger IS NOT NULL)
             UPDATE clusters SET revision = $2, kubeconfig_secret = $3, discovered = $4, csr_enabled = $5,
                 csr_requested_revision = $6, traceparent = CASE WHEN $6::bigint = $2::bigint THEN $7 ELSE traceparent END,
                 maintenance = $8, discovery = $9
             WHERE id = $1",
            cluster.lease.cluster,
            self.revision,
            cluster.kubeconfig_secret.as_ref().map(|secret| secret.as_str()),
            cluster.discovered,
            cluster.csr_enabled,
            cluster.csr_requested,
            self.traceparent,
            Json(&cluster.maintenance) as _,
            Json(&cluster.discovery) as _,
        )
        .execute(self.session.db())
        .await?;
        Ok(())
    }

    /// Gives how many nodes went with it.
    pub async fn delete_cluster(&mut self, cluster: &Cluster) -> Result<u64> {
        self.dirty = true;
        let id = cluster.lease.cluster;
        let nodes = sqlx::query!("DELETE FROM nodes WHERE cluster_id = $1", id)
            .execute(self.session.db())
            .await?
            .rows_affected();
        sqlx::query!("DELETE FROM clusters WHERE id = $1", id).execute(self.session.db()).await?;
        self.entries.push(self.event(cluster, Kind::ClusterRemoved, json!({"nodes": nodes})));
        Ok(nodes)
    }

    /// The cluster's nodes, or the one with this name.
    pub async fn nodes(
        &mut self,
        cluster: ClusterId,
        name: Option<&NodeName>,
    ) -> Result<BTreeMap<NodeName, StoredNode>> {
        let rows = sqlx::query!(
            "SELECT id, name, address, role, joined, discovered FROM nodes WHERE cluster_id = $1 AND ($2::text IS NULL OR name = $2)",
            cluster,
            name.map(NodeName::as_str)
        );
        let rows = rows.fetch_all(self.session.db()).await?.into_iter();
        rows.map(|it| {
            let (address, role) = (parse(&it.address)?, parse(&it.role)?);
            Ok((
                parse(&it.name)?,
                StoredNode {
                    id: it.id,
                    address,
                    role,
                    joined: it.joined,
                    discovered: it.discovered,
                },
            ))
        })
        .collect()
    }

    /// Adds or changes nodes, each with its kind of event. They are due at once if they are joined.
    /// The caller must [`Self::save`] the cluster, as after any change to its nodes.
    pub async fn put_nodes(
        &mut self,
        cluster: &Cluster,
        nodes: &[(&NodeSpec, Kind)],
        discovered: bool,
    ) -> Result<()> {
        for nodes in nodes.chunks(NODES_PER_STATEMENT) {
            sqlx::query!(
                "INSERT INTO nodes AS n (cluster_id, discovered, revision, target_revision, traceparent, joined_trigger,
                                         name, address, role, joined)
                 SELECT $1, $2, $3, $3, $4, CASE WHEN u.joined THEN now() END, u.*
                 FROM unnest($5::text[], $6::text[], $7::text[], $8::boolean[]) AS u (name, address, role, joined)
                 ON CONFLICT (cluster_id, name) DO UPDATE SET
                     address = excluded.address, role = excluded.role, joined = excluded.joined, discovered = $2,
                     revision = $3, target_revision = $3, traceparent = $4,
                     joined_trigger = CASE WHEN n.joined AND excluded.joined THEN n.joined_trigger ELSE excluded.joined_trigger END,
                     requested_trigger = CASE WHEN excluded.joined THEN n.requested_trigger END",
                cluster.lease.cluster,
                discovered,
                self.revision,
                self.traceparent,
                column(nodes, |it| it.0.name.as_str()) as _,
                column(nodes, |it| it.0.address.as_str()) as _,
                column(nodes, |it| it.0.role.as_str()) as _,
                &column(nodes, |it| it.0.joined),
            )
            .execute(self.session.db())
            .await?;
            for (node, kind) in nodes {
                let details =
                    json!({"address": node.address, "role": node.role, "joined": node.joined});
                self.entries.push(self.event(cluster, *kind, details).on(&node.name));
            }
            self.entries.spill(&mut self.session).await?;
        }
        Ok(())
    }

    pub async fn delete_nodes(
        &mut self,
        cluster: &Cluster,
        nodes: &[(NodeName, StoredNode)],
    ) -> Result<()> {
        for nodes in nodes.chunks(NODES_PER_STATEMENT) {
            sqlx::query!(
                "WITH removed AS (DELETE FROM nodes WHERE id = ANY($1)) UPDATE clusters SET nodes_removed_revision = $2 WHERE id = $3",
                &column(nodes, |it| it.1.id),
                self.revision,
                cluster.lease.cluster
            )
            .execute(self.session.db())
            .await?;
            for (name, _) in nodes {
                self.entries.push(self.event(cluster, Kind::NodeRemoved, json!({})).on(name));
            }
            self.entries.spill(&mut self.session).await?;
        }
        Ok(())
    }

    /// Makes the cluster's joined nodes due, or the one with this name, and gives their ids.
    pub async fn request_inspection(
        &mut self,
        cluster: ClusterId,
        name: Option<&NodeName>,
    ) -> Result<Vec<NodeId>> {
        let ids = sqlx::query_scalar!(
            "UPDATE nodes SET revision = $3, traceparent = $4, requested_trigger = COALESCE(requested_trigger, now())
             WHERE cluster_id = $1 AND joined AND ($2::text IS NULL OR name = $2) RETURNING id",
            cluster,
            name.map(NodeName::as_str),
            self.revision,
            self.traceparent
        );
        Ok(ids.fetch_all(self.session.db()).await?)
    }
}
