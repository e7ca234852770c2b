//! Reads of the whole fleet, for the API and the fleet page. Any replica can answer them.

mod inspections;
mod inventory;
mod page;
mod registered;
mod tallies;
mod verdicts;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use futures::TryStreamExt;
use notafter_model::fleet::{
    Cluster, ClusterId, Node, NodeId, Revision,
    labels::Selector,
    names::{ClusterName, NodeName},
};

pub(super) use self::registered::registered;
pub use self::{inventory::FirstExpiries, page::Link, verdicts::Findings};
use super::{
    database::Database,
    error::{Error, Result, no_cluster, no_node},
    rows::{ClusterView, NodeRow, select_clusters, select_nodes},
    session::Session,
    turns::Turns,
};

#[derive(Clone)]
pub struct Queries {
    database: Arc<Database>,
    fleet_assessments: Turns,
    cluster_assessments: Turns,
}

/// By name: all, or the one asked for, which must exist. Nodes are not counted.
pub(super) async fn clusters(
    session: &mut Session,
    name: Option<&ClusterName>,
) -> Result<Vec<ClusterView>> {
    let query = select_clusters!(
        "WHERE $1::text IS NULL OR c.name = $1 ORDER BY c.name",
        name.map(ClusterName::as_str)
    );
    let mut rows = query.fetch(session.db());
    let mut views = Vec::new();
    while let Some(mut row) = rows.try_next().await? {
        let owner = row.owner_name.take();
        views.push(ClusterView { cluster: row.decode()?, owner, nodes: 0, joined_nodes: 0 });
    }
    match name {
        Some(name) if views.is_empty() => Err(no_cluster(name)),
        _ => Ok(views),
    }
}

pub(super) async fn count_nodes(session: &mut Session, views: &mut [ClusterView]) -> Result<()> {
    let only = match views {
        [only] => Some(only.cluster.lease.cluster),
        _ => None,
    };
    let counts = sqlx::query!(
        r#"SELECT cluster_id, count(*) AS "nodes!", count(*) FILTER (WHERE joined) AS "joined!"
           FROM nodes WHERE $1::bigint IS NULL OR cluster_id = $1 GROUP BY cluster_id"#,
        only
    );
    let counts = counts.fetch_all(session.db()).await?;
    let counts: HashMap<_, _> = counts.into_iter().map(|row| (row.cluster_id, row)).collect();
    for view in views {
        if let Some(counted) = counts.get(&view.cluster.lease.cluster) {
            view.nodes = counted.nodes.unsigned_abs();
            view.joined_nodes = counted.joined.unsigned_abs();
        }
    }
    Ok(())
}

/// A mistyped selector must not pass for a healthy fleet, so it has to choose something.
fn select(mut views: Vec<ClusterView>, selector: &Selector) -> Result<Vec<ClusterView>> {
    if selector.is_empty() {
        return Ok(views);
    }
    views.retain(|view| selector.matches(&view.cluster.all_labels()));
    if views.is_empty() {
        let advice = "`notafter cluster list` shows their labels";
        return Err(Error::NotFound(format!(
            "no cluster matches {selector} among those asked for; {advice}"
        )));
    }
    Ok(views)
}

impl Queries {
    pub(super) fn new(database: Arc<Database>) -> Self {
        Self {
            database,
            fleet_assessments: Turns::new("assessments of the fleet"),
            cluster_assessments: Turns::new("assessments of a cluster"),
        }
    }

    /// By name: all, or the one asked for. Nodes are not counted.
    pub async fn clusters(&self, name: Option<&ClusterName>) -> Result<Vec<ClusterView>> {
        self.database.read(|mut session| async move { clusters(&mut session, name).await }).await
    }

    pub async fn selected_clusters(
        &self,
        name: Option<&ClusterName>,
        selector: &Selector,
    ) -> Result<Vec<ClusterView>> {
        select(self.clusters(name).await?, selector)
    }

    pub async fn cluster(&self, name: &ClusterName) -> Result<Cluster> {
        Ok(self.clusters(Some(name)).await?.swap_remove(0).cluster)
    }

    pub async fn counted_clusters(&self, name: Option<&ClusterName>) -> Result<Vec<ClusterView>> {
        let read = |mut session: Session| async move {
            let mut views = clusters(&mut session, name).await?;
            count_nodes(&mut session, &mut views).await?;
            Ok(views)
        };
        self.database.read(read).await
    }

    pub async fn node(&self, cluster: &ClusterName, name: &NodeName) -> Result<(Cluster, Node)> {
        let stored = self.cluster(cluster).await?;
        let id = stored.lease.cluster;
        let read = |mut session: Session| async move {
            let query = select_nodes!("WHERE n.cluster_id = $1 AND n.name = $2", id, name.as_str());
            Ok(query.fetch_optional(session.db()).await?)
        };
        let row = self.database.read(read).await?;
        Ok((stored, row.ok_or_else(|| no_node(cluster, name))?.decode()))
    }

    /// The cluster's next nodes in name order.
    pub async fn nodes_after(
        &self,
        cluster: ClusterId,
        after: &str,
        limit: i64,
    ) -> Result<Vec<Node>> {
        let read = |mut session: Session| async move {
            let query = select_nodes!(
                "WHERE n.cluster_id = $1 AND n.name > $2 ORDER BY n.name LIMIT $3",
                cluster,
                after,
                limit
            );
            Ok(query.fetch_all(session.db()).await?)
        };
        Ok(self.database.read(read).await?.into_iter().map(NodeRow::decode).collect())
    }

    /// In the order that they are first named.
    pub async fn nodes_by_id(&self, ids: &[NodeId]) -> Result<Vec<(ClusterId, Node)>> {
        let read = |mut session: Session| async move {
            let query =
                select_nodes!("WHERE n.id = ANY($1) ORDER BY array_position($1, n.id)", ids);
            Ok(query.fetch_all(session.db()).await?)
        };
        let rows = self.database.read(read).await?;
        Ok(rows.into_iter().map(|row| (row.cluster_id, row.decode())).collect())
    }

    /// The nodes that a request of this revision still waits for.
    pub async fn unserved(
        &self,
        cluster: ClusterId,
        revision: Revision,
    ) -> Result<HashSet<NodeId>> {
        let read = |mut session: Session| async move {
            let query = sqlx::query_scalar!(
                "SELECT id FROM nodes WHERE cluster_id = $1 AND joined AND served_revision < $2",
                cluster,
                revision
            );
            Ok(query.fetch(session.db()).try_collect().await?)
        };
        self.database.read(read).await
    }

    /// A replica of 0.1.0 would never serve a request for the cluster's objects.
    pub async fn has_owner_that_reads_no_objects(&self, cluster: ClusterId) -> Result<bool> {
        let read = |mut session: Session| async move {
            let query = sqlx::query!(
                "SELECT c.id FROM clusters c JOIN replicas r ON r.id = c.owner
                 WHERE c.id = $1 AND NOT r.reads_cluster_certificates",
                cluster
            );
            Ok(query.fetch_optional(session.db()).await?.is_some())
        };
        self.database.read(read).await
    }

    /// Nodes whose name or address holds `text`.
    pub async fn search(
        &self,
        text: &str,
        cluster: Option<ClusterId>,
        limit: i64,
    ) -> Result<Vec<NodeId>> {
        let read = |mut session: Session| async move {
            let query = sqlx::query_scalar!(
                "SELECT id FROM nodes WHERE (strpos(name, $1) > 0 OR strpos(address, $1) > 0)
                   AND ($2::bigint IS NULL OR cluster_id = $2) ORDER BY name, id LIMIT $3",
                text,
                cluster,
                limit
            );
            Ok(query.fetch_all(session.db()).await?)
        };
        self.database.read(read).await
    }

    /// What `latency.watch` has seen of a kind's objects, by UID. `None` if it has never listed them.
    pub async fn seen_objects(
        &self,
        kind: &str,
    ) -> Result<Option<HashMap<String, serde_json::Value>>> {
        let read = |mut session: Session| async move {
            let listed = sqlx::query!("SELECT kind FROM latency_kinds WHERE kind = $1", kind);
            let listed = listed.fetch_optional(session.db()).await?;
            let rows = sqlx::query!("SELECT uid, state FROM latency_objects WHERE kind = $1", kind);
            let rows = rows.fetch_all(session.db()).await?;
            Ok(listed.map(|_| rows.into_iter().map(|row| (row.uid, row.state)).collect()))
        };
        self.database.read(read).await
    }

    /// Why the database takes none of this replica's writes.
    pub fn write_failure(&self) -> Option<String> {
        self.database.write_failure.lock().clone()
    }
}
