//! Reads what has changed in the clusters that this replica owns.

use std::collections::{BTreeMap, HashSet};

use futures::TryStreamExt;
use notafter_actors::registry::{ClusterDelta, Delta, Known, Summary};
use notafter_model::fleet::{Lease, Revision};

use crate::store::{
    database::{Call, Database, Pool},
    error::Result,
    rows::{select_clusters, select_nodes},
    session::Session,
};

/// Nodes are read this many clusters at a time, each read within its own deadline.
const CLUSTERS_PER_READ: usize = 100;

pub async fn revision(database: &Database) -> Result<Revision> {
    let check = |mut session| async move { database.history.check(&mut session).await };
    Ok(database.call(Call::Revision, Pool::Core, check).await?.marks.revision)
}

pub async fn delta(database: &Database, known: &Known) -> Result<Option<Delta>> {
    if known.revision == Some(revision(database).await?) {
        return Ok(None);
    }
    let read = |session| changed_clusters(database, session, known);
    let (mut session, mut delta) = database.call(Call::Pull, Pool::Core, read).await?;
    for clusters in delta.changed.chunks_mut(CLUSTERS_PER_READ) {
        Call::Read.run(changed_nodes(&mut session, clusters, known)).await?;
    }
    Call::Pull.run(session.commit()).await?;
    Ok(Some(delta))
}

async fn changed_clusters(
    database: &Database,
    session: Session,
    known: &Known,
) -> Result<(Session, Delta)> {
    let mut session = session.snapshot().await?;
    // So that we remember the signatures of all that we are about to hold.
    let revision = database.history.check(&mut session).await?.marks.revision;
    database.trust.update(&mut session, revision).await?;
    let fleet =
        sqlx::query!(r#"SELECT leader, (SELECT count(*) FROM clusters) AS "clusters!" FROM fleet"#);
    let fleet = fleet.fetch_one(session.db()).await?;
    let summary = Summary {
        revision,
        cluster_count: fleet.clusters.unsigned_abs(),
        leader: fleet.leader == Some(database.replica),
    };

    let mut owned = HashSet::new();
    let mut stale = Vec::new();
    let rows =
        sqlx::query!("SELECT id, epoch, revision FROM clusters WHERE owner = $1", database.replica);
    for row in rows.fetch_all(session.db()).await? {
        owned.insert(row.id);
        if known.clusters.get(&Lease { cluster: row.id, epoch: row.epoch }) != Some(&row.revision) {
            stale.push(row.id);
        }
    }

    let mut changed = Vec::with_capacity(stale.len());
    let mut rows =
        select_clusters!("WHERE c.id = ANY($1) ORDER BY c.id", &stale).fetch(session.db());
    while let Some(row) = rows.try_next().await? {
        let removed_at = row.nodes_removed_revision;
        let cluster = row.decode()?;
        let lost_nodes =
            known.clusters.get(&cluster.lease).is_some_and(|since| removed_at > *since);
        changed.push(ClusterDelta {
            cluster,
            nodes: Vec::new(),
            remaining: lost_nodes.then(HashSet::new),
        });
    }
    drop(rows);
    Ok((session, Delta { summary, owned, changed }))
}

async fn changed_nodes(
    session: &mut Session,
    clusters: &mut [ClusterDelta],
    known: &Known,
) -> Result<()> {
    let leases = clusters.iter().map(|delta| delta.cluster.lease);
    let (ids, since): (Vec<_>, Vec<_>) = leases
        .map(|lease| (lease.cluster, known.clusters.get(&lease).copied().unwrap_or(-1)))
        .unzip();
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
            delta.nodes.push(row.decode());
        }
    }
    drop(rows);
    for (id, remaining) in
        by_id.into_iter().filter_map(|(id, delta)| Some((id, delta.remaining.as_mut()?)))
    {
        remaining.extend(
            sqlx::query_scalar!("SELECT id FROM nodes WHERE cluster_id = $1", id)
                .fetch_all(session.db())
                .await?,
        );
    }
    Ok(())
}
