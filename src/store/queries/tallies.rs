//! Each cluster's tally: the one that its owner stored, or where that no longer holds, one of its rows.

use std::collections::HashMap;

use futures::TryStreamExt;
use notafter_model::{
    fleet::{Cluster, ClusterId},
    health::tally::{Census, Tally},
    time::Timestamp,
};

use super::Queries;
use crate::store::{
    database::{Call, Pool},
    error::Result,
    results,
    rows::{ClusterView, select_nodes, sql_time},
    session::Session,
};

#[derive(Default)]
pub struct Tallies {
    /// A cluster that has never been counted may have none.
    pub by_cluster: HashMap<ClusterId, Tally>,
    /// The clusters whose tally here is missing, or no longer holds.
    pub outdated: HashMap<ClusterId, Size>,
}

/// As the rows are now, whatever a tally says.
#[derive(Clone, Copy, Default)]
pub struct Size {
    pub nodes: u64,
    pub joined_nodes: u64,
}

impl Queries {
    /// One that holds for each cluster, however many rows that takes.
    pub async fn tallies(
        &self,
        clusters: &[ClusterView],
        now: Timestamp,
    ) -> Result<HashMap<ClusterId, Tally>> {
        Ok(self.tallies_within(u32::MAX, clusters, now).await?.by_cluster)
    }

    /// Reads at most `max_nodes` rows, and so may leave some clusters outdated.
    pub async fn tallies_within(
        &self,
        max_nodes: u32,
        clusters: &[ClusterView],
        now: Timestamp,
    ) -> Result<Tallies> {
        let mut tallies = self.stored_tallies(clusters, now).await?;
        if max_nodes < u32::MAX {
            self.measure(&mut tallies.outdated).await?;
        }
        let size =
            |cluster: &Cluster| tallies.outdated.get(&cluster.lease.cluster).map(|size| size.nodes);
        let mut chosen: Vec<_> = clusters.iter().map(|view| &view.cluster).collect();
        chosen.retain(|cluster| size(cluster).is_some());
        chosen.sort_by_key(|cluster| size(cluster));
        let mut expected = 0;
        chosen.retain(|cluster| {
            expected += size(cluster).unwrap_or(0);
            expected <= max_nodes.into()
        });
        for (cluster, tally) in self.count_rows(chosen, max_nodes, now).await? {
            tallies.outdated.remove(&cluster);
            tallies.by_cluster.insert(cluster, tally);
        }
        Ok(tallies)
    }

    async fn measure(&self, sizes: &mut HashMap<ClusterId, Size>) -> Result<()> {
        if sizes.is_empty() {
            return Ok(());
        }
        let ids: Vec<_> = sizes.keys().copied().collect();
        let query = sqlx::query!(
            r#"SELECT cluster_id, count(*) AS "nodes!", count(*) FILTER (WHERE joined) AS "joined!"
               FROM nodes WHERE cluster_id = ANY($1) GROUP BY cluster_id"#,
            &ids
        );
        let read = |mut session: Session| async move { Ok(query.fetch_all(session.db()).await?) };
        for row in self.database.call(Call::Read, Pool::Reads, read).await? {
            let (nodes, joined_nodes) = (row.nodes.unsigned_abs(), row.joined.unsigned_abs());
            sizes.insert(row.cluster_id, Size { nodes, joined_nodes });
        }
        Ok(())
    }

    async fn stored_tallies(&self, clusters: &[ClusterView], now: Timestamp) -> Result<Tallies> {
        let ids: Vec<_> = clusters.iter().map(|view| view.cluster.lease.cluster).collect();
        let query = sqlx::query!(
            r#"SELECT id, tally AS "tally!",
                      (tally_until >= $2 AND tally_basis = concat_ws(' ', epoch, revision, $3::text)) IS TRUE AS "holds!"
               FROM clusters WHERE id = ANY($1) AND tally IS NOT NULL"#,
            &ids,
            sql_time(now),
            results::policy_basis(&self.database.policy)
        );
        let read = |mut session: Session| async move { Ok(query.fetch_all(session.db()).await?) };
        let rows = self.database.call(Call::Read, Pool::Reads, read).await?;
        let outdated = ids.into_iter().map(|id| (id, Size::default())).collect();
        let mut tallies = Tallies { outdated, ..Tallies::default() };
        for row in rows {
            // One in a newer release's words is as good as none.
            let Ok(tally) = serde_json::from_str(&row.tally) else { continue };
            tallies.by_cluster.insert(row.id, tally);
            if row.holds {
                tallies.outdated.remove(&row.id);
            }
        }
        Ok(tallies)
    }

    /// Gives only the clusters that were read to their end.
    async fn count_rows(
        &self,
        clusters: Vec<&Cluster>,
        max_nodes: u32,
        now: Timestamp,
    ) -> Result<Vec<(ClusterId, Tally)>> {
        if clusters.is_empty() {
            return Ok(Vec::new());
        }
        let policy = &self.database.policy;
        let begin = |cluster| Census::new(cluster, policy, now);
        let mut censuses: HashMap<_, _> =
            clusters.into_iter().map(|cluster| (cluster.lease.cluster, begin(cluster))).collect();
        let ids: Vec<_> = censuses.keys().copied().collect();
        let query = select_nodes!(
            "WHERE n.cluster_id = ANY($1) ORDER BY n.cluster_id LIMIT $2",
            &ids,
            i64::from(max_nodes) + 1
        );
        let read = |mut session: Session| async move {
            let mut rows = query.fetch(session.db());
            let mut room = max_nodes;
            while let Some(row) = rows.try_next().await? {
                if room == 0 {
                    censuses.retain(|cluster, _| *cluster < row.cluster_id);
                } else if let Some(census) = censuses.get_mut(&row.cluster_id) {
                    census.add(&row.decode());
                    room -= 1;
                }
            }
            Ok(censuses)
        };
        let censuses = self.database.call(Call::Read, Pool::Reads, read).await?;
        Ok(censuses.into_iter().map(|(cluster, census)| (cluster, census.finish())).collect())
    }
}
