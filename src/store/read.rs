//! Reads of the whole fleet, for the API and the fleet page. Any replica can answer them.

use std::collections::{HashMap, HashSet};

use futures::TryStreamExt;
use notafter_actors::{
    attention::{self, IDENTITY_WARNING, Problem},
    catalog::Credential,
    model::{Cluster, ClusterId, MAX_CLOCK_SKEW, Node, NodeId},
    names::{ClusterName, NodeName},
    renewal::Peer,
    time::{DAY, Timestamp},
};

use super::{
    Call, ClusterView, Result, Store,
    change::{no_cluster, no_node},
    edit::Requested,
    rows::{NodeRow, parse, select_clusters, select_nodes, sql_time},
};

/// The times that tell, in SQL, which nodes may need attention.
pub(super) struct Limits {
    pub now: i64,
    pub warning: i64,
    pub rotating_warning: i64,
    pub fresh_from: time::OffsetDateTime,
    pub fresh_until: time::OffsetDateTime,
    pub identity: time::OffsetDateTime,
}

impl Store {
    pub(super) fn limits(&self, now: Timestamp) -> Limits {
        let window =
            |it: Credential| (now + DAY * it.warning_days(self.policy.warning_days)).seconds();
        Limits {
            now: now.seconds(),
            warning: window(Credential::Apiserver),
            rotating_warning: window(Credential::KubeletClient),
            fresh_from: sql_time(now - self.policy.observation_max_age),
            fresh_until: sql_time(now + MAX_CLOCK_SKEW),
            identity: sql_time(now + IDENTITY_WARNING),
        }
    }

    /// By name: all, or the one asked for. Nodes are not counted.
    pub async fn clusters(&self, name: Option<&ClusterName>) -> Result<Vec<ClusterView>> {
        let query = select_clusters!(
            "WHERE $1::text IS NULL OR c.name = $1 ORDER BY c.name",
            name.map(ClusterName::as_str)
        );
        let rows = Call::Read
            .run(async { Ok(query.fetch_all(self.session().await?.db()).await?) })
            .await?;
        if let Some(name) = name.filter(|_| rows.is_empty()) {
            return Err(no_cluster(name));
        }
        let view = |mut row: super::rows::ClusterRow| {
            Ok(ClusterView {
                owner: row.owner_name.take(),
                cluster: row.decode()?,
                nodes: 0,
                joined_nodes: 0,
            })
        };
        rows.into_iter().map(view).collect()
    }

    pub async fn cluster(&self, name: &ClusterName) -> Result<Cluster> {
        self.clusters(Some(name))
            .await?
            .pop()
            .map(|view| view.cluster)
            .ok_or_else(|| no_cluster(name))
    }

    pub async fn counted_clusters(&self, name: Option<&ClusterName>) -> Result<Vec<ClusterView>> {
        let mut clusters = self.clusters(name).await?;
        let counts = sqlx::query!(
            r#"SELECT cluster_id, count(*) AS "nodes!", count(*) FILTER (WHERE joined) AS "joined!"
               FROM nodes WHERE $1::bigint IS NULL OR cluster_id = $1 GROUP BY cluster_id"#,
            name.and(clusters.first()).map(|it| it.cluster.lease.cluster)
        );
        let counts = Call::Read
            .run(async { Ok(counts.fetch_all(self.session().await?.db()).await?) })
            .await?;
        let counts: HashMap<_, _> = counts
            .into_iter()
            .map(|it| (it.cluster_id, (it.nodes as u64, it.joined as u64)))
            .collect();
        for view in &mut clusters {
            (view.nodes, view.joined_nodes) =
                counts.get(&view.cluster.lease.cluster).copied().unwrap_or_default();
        }
        Ok(clusters)
    }

    pub async fn node(&self, cluster: &ClusterName, name: &NodeName) -> Result<Node> {
        let id = self.cluster(cluster).await?.lease.cluster;
        let query = select_nodes!("WHERE n.cluster_id = $1 AND n.name = $2", id, name.as_str());
        let row = Call::Read
            .run(async { Ok(query.fetch_optional(self.session().await?.db()).await?) })
            .await?;
        row.ok_or_else(|| no_node(cluster, name))?.decode()
    }

    /// The cluster's next nodes in name order.
    pub async fn nodes_after(
        &self,
        cluster: ClusterId,
        after: &str,
        limit: i64,
    ) -> Result<Vec<Node>> {
        let query = select_nodes!(
            "WHERE n.cluster_id = $1 AND n.name > $2 ORDER BY n.name LIMIT $3",
            cluster,
            after,
            limit
        );
        let rows = Call::Read
            .run(async { Ok(query.fetch_all(self.session().await?.db()).await?) })
            .await?;
        rows.into_iter().map(NodeRow::decode).collect()
    }

    pub async fn nodes_by_id(&self, ids: &[NodeId]) -> Result<Vec<(ClusterId, Node)>> {
        let query = select_nodes!("WHERE n.id = ANY($1) ORDER BY array_position($1, n.id)", ids);
        let rows = Call::Read
            .run(async { Ok(query.fetch_all(self.session().await?.db()).await?) })
            .await?;
        rows.into_iter().map(|row| Ok((row.cluster_id, row.decode()?))).collect()
    }

    pub async fn control_plane(&self, cluster: ClusterId) -> Result<Vec<Peer>> {
        let query = sqlx::query!(
            "SELECT name, address FROM nodes WHERE cluster_id = $1 AND joined AND role = 'control-plane' ORDER BY name",
            cluster
        );
        let rows = Call::Read
            .run(async { Ok(query.fetch_all(self.session().await?.db()).await?) })
            .await?;
        rows.into_iter().map(|row| Ok((parse(&row.name)?, parse(&row.address)?))).collect()
    }

    /// The nodes that a request still waits for.
    pub async fn unserved(&self, request: &Requested) -> Result<HashSet<NodeId>> {
        let query = sqlx::query_scalar!(
            "SELECT id FROM nodes WHERE cluster_id = $1 AND joined AND revision >= $2 AND served_revision < $2",
            request.cluster,
            request.revision
        );
        Call::Read
            .run(async { Ok(query.fetch(self.session().await?.db()).try_collect().await?) })
            .await
    }

    /// What needs attention in these clusters, worst first.
    pub async fn problems(&self, clusters: &[ClusterView], now: Timestamp) -> Result<Vec<Problem>> {
        let names: HashMap<_, _> =
            clusters.iter().map(|it| (it.cluster.lease.cluster, &it.cluster.name)).collect();
        let of_cluster = |it: &ClusterView| {
            attention::of_cluster(&it.cluster, it.joined_nodes, &self.policy, now)
        };
        let mut problems: Vec<_> = clusters.iter().flat_map(of_cluster).collect();
        let (limits, ids) = (self.limits(now), names.keys().copied().collect::<Vec<_>>());
        let suspects = select_nodes!(
            "WHERE n.cluster_id = ANY($1) AND n.joined AND (
                 NOT is_seen(n, $2, $7) OR n.flawed OR n.critical_at < $3
                 OR n.first_expiry < $4 OR n.first_rotating_expiry < $5 OR n.agent_identity_expiry < $6)",
            &ids, limits.fresh_from, limits.now, limits.warning, limits.rotating_warning, limits.identity,
            limits.fresh_until
        );
        Call::Read
            .run(async {
                let mut session = self.session().await?;
                let mut rows = suspects.fetch(session.db());
                while let Some(row) = rows.try_next().await? {
                    problems.extend(attention::of_node(
                        names[&row.cluster_id],
                        &row.decode()?,
                        &self.policy,
                        now,
                    ));
                }
                Ok(())
            })
            .await?;
        attention::sort_worst_first(&mut problems);
        Ok(problems)
    }
}
