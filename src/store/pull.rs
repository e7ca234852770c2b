//! Reads what has changed in the clusters that this replica owns.

use std::collections::{BTreeMap, HashSet};

use futures::TryStreamExt;
use notafter_actors::{
    model::{Lease, Revision},
    registry::{ClusterDelta, Delta, Known, Summary},
};

use super::{
    Call, Result, Store,
    rows::{select_clusters, select_nodes},
    session::Session,
};

/// Nodes are read this many clusters at a time, each read within its own deadline.
const CLUSTERS_PER_READ: usize = 100;

impl Store {
    pub async fn revision(&self) -> Result<Revision> {
        Call::Revision
            .run(async {
                Ok(sqlx::query_scalar!("SELECT revision FROM fleet")
                    .fetch_one(self.session().await?.db())
                    .await?)
            })
            .await
    }

    pub(super) async fn delta(&self, known: &Known) -> Result<Option<Delta>> {
        if known.revision == Some(self.revision().await?) {
            return Ok(None);
        }
        let (mut session, mut delta) = Call::Pull.run(self.changed_clusters(known)).await?;
        for clusters in delta.changed.chunks_mut(CLUSTERS_PER_READ) {
            Call::Read.run(changed_nodes(&mut session, clusters, known)).await?;
        }
        Call::Pull.run(session.commit()).await?;
        Ok(Some(delta))
    }

    async fn changed_clusters(&self, known: &Known) -> Result<(Session, Delta)> {
        let mut session = self.snapshot().await?;
        let fleet = sqlx::query!(
            r#"SELECT revision, leader, (SELECT count(*) FROM clusters) AS "clusters!" FROM fleet"#
        );
        let fleet = fleet.fetch_one(session.db()).await?;
        let owned =
            sqlx::query!("SELECT id, epoch, revision FROM clusters WHERE owner = $1", self.replica);
        let owned = owned.fetch_all(session.db()).await?;
        let stale = owned.iter().filter(|it| {
            known.clusters.get(&Lease { cluster: it.id, epoch: it.epoch }) != Some(&it.revision)
        });
        let stale: Vec<_> = stale.map(|it| it.id).collect();

        let mut changed = Vec::new();
        for row in select_clusters!("WHERE c.id = ANY($1) ORDER BY c.id", &stale)
            .fetch_all(session.db())
            .await?
        {
            let (removed_at, cluster) = (row.nodes_removed_revision, row.decode()?);
            // A revision that went back means a restored backup.
            let since = known.clusters.get(&cluster.lease);
            let remaining = since
                .filter(|since| removed_at > **since || cluster.revision < **since)
                .map(|_| HashSet::new());
            changed.push(ClusterDelta { cluster, nodes: Vec::new(), remaining });
        }
        let summary = Summary {
            revision: fleet.revision,
            cluster_count: fleet.clusters.unsigned_abs(),
            leader: fleet.leader == Some(self.replica),
        };
        Ok((session, Delta { summary, owned: owned.iter().map(|it| it.id).collect(), changed }))
    }
}

async fn changed_nodes(
    session: &mut Session,
    clusters: &mut [ClusterDelta],
    known: &Known,
) -> Result<()> {
    let since = |it: &ClusterDelta| {
        known.clusters.get(&it.cluster.lease).copied().filter(|since| *since <= it.cluster.revision)
    };
    let (ids, since): (Vec<_>, Vec<_>) =
        clusters.iter().map(|it| (it.cluster.lease.cluster, since(it).unwrap_or(-1))).unzip();
    let mut by_id: BTreeMap<_, _> = ids.iter().copied().zip(clusters).collect();
    let query = select_nodes!(
        "JOIN unnest($1::bigint[], $2::bigint[]) AS known (id, revision)
           ON n.cluster_id = known.id AND n.revision > known.revision",
        &ids,
        &since
    );
    let mut rows = query.fetch(session.db());
    while let Some(row) = rows.try_next().await? {
        if let Some(delta) = by_id.get_mut(&row.cluster_id) {
            delta.nodes.push(row.decode()?);
        }
    }
    drop(rows);
    for (id, remaining) in
        by_id.into_iter().filter_map(|(id, it)| Some((id, it.remaining.as_mut()?)))
    {
        remaining.extend(
            sqlx::query_scalar!("SELECT id FROM nodes WHERE cluster_id = $1", id)
                .fetch_all(session.db())
                .await?,
        );
    }
    Ok(())
}
