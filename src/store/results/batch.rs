//! Commits a batch of inspection results and reads of clusters, with the ledger's events for them.

mod nodes;

use std::collections::{HashMap, HashSet};

use notafter_actors::{
    outbox::{NodeWrite, Write},
    ports::{Fate, StoreError},
};
use notafter_model::{
    fleet::{
        ClusterId, Lease,
        csr::{self, ReadError},
        objects,
    },
    latency::ChangeKind,
    ledger::AUTOMATIC,
    time::Timestamp,
};
use notafter_transport::telemetry;
use tracing::field::Empty;

use crate::{
    metrics::{change_latency, ledger_writes::WriteResult},
    store::{
        database::Database,
        entries::Entries,
        error::Result,
        history::History,
        rows::{column, sql_time, stamp},
        session::Session,
    },
};

/// What a batch has come to besides its rows.
struct Effects {
    entries: Entries,
    rate_limited: usize,
    /// Each change that it serves, with its trigger time.
    served: Vec<(ChangeKind, Timestamp)>,
    /// Clusters in which more has changed than the time of a node's last inspection.
    changed: HashSet<ClusterId>,
}

/// Those of a batch's clusters that we own.
#[derive(Default)]
struct Leases {
    /// With their names. Until we commit, these can neither be edited nor change owner.
    held: HashMap<Lease, String>,
    being_edited: HashSet<Lease>,
}

pub async fn commit(database: &Database, session: Session, writes: &[Write]) -> Result<Vec<Fate>> {
    let _spans: Vec<_> = writes.iter().filter_map(span).collect();
    let mut session = session.transaction().await?;
    let leases = hold_leases(database, &mut session, writes).await?;
    let mut marks = database.history.check(&mut session).await?.marks;

    let mut of_nodes = HashMap::new();
    let mut snapshots = Vec::new();
    let mut readings = Vec::new();
    for write in writes.iter().filter(|write| leases.held.contains_key(&write.lease())) {
        match write {
            Write::Node(write) => drop(of_nodes.insert(write.node, write)),
            Write::Csr(lease, state) => snapshots.push((lease.cluster, state)),
            Write::Objects(lease, state) => readings.push((lease.cluster, &**state)),
        }
    }
    let mut effects = Effects {
        entries: Entries::new(AUTOMATIC),
        rate_limited: 0,
        served: Vec::new(),
        changed: HashSet::new(),
    };
    let stored_nodes =
        nodes::store(&mut session, &of_nodes, &leases.held, &database.policy, &mut effects).await?;
    update_snapshots(&mut session, &snapshots, &mut effects).await?;
    store_objects(&mut session, &readings).await?;
    effects.entries.write(&mut session).await?;
    void_tallies(&mut session, &effects.changed).await?;
    // Losing any other batch would only make nodes look less fresh than they are.
    if !effects.changed.is_empty() || !snapshots.is_empty() || !readings.is_empty() {
        History::sign(&mut session, database.replica, &mut marks).await?;
    }
    // Triggers are on the database's clock, so their effect is too.
    let now = sqlx::query_scalar!(r#"SELECT clock_timestamp() AS "now!""#);
    let now = stamp(now.fetch_one(session.db()).await?);
    session.commit().await?;

    database.history.learn(marks);
    effects.entries.committed();
    WriteResult::RateLimited.count(effects.rate_limited);
    for (kind, trigger) in effects.served {
        change_latency::observe(kind.as_str(), Ok(trigger), now);
    }
    let fate = |write: &Write| match write {
        _ if leases.being_edited.contains(&write.lease()) => Fate::Deferred,
        _ if !leases.held.contains_key(&write.lease()) => Fate::Dropped,
        Write::Node(write) if !stored_nodes.contains(&write.node) => Fate::Dropped,
        _ => Fate::Stored,
    };
    Ok(writes.iter().map(fate).collect())
}

async fn hold_leases(
    database: &Database,
    session: &mut Session,
    writes: &[Write],
) -> Result<Leases> {
    let ids = column(writes, |write| write.lease().cluster);
    let free = sqlx::query_scalar!(
        "SELECT cluster_id FROM cluster_edit_locks WHERE cluster_id = ANY($1) FOR KEY SHARE SKIP LOCKED",
        &ids
    );
    let free = free.fetch_all(session.db()).await?;
    let owned = sqlx::query!(
        r#"WITH held AS (SELECT id, epoch, name FROM clusters WHERE id = ANY($2) AND owner = $3
                         ORDER BY id FOR NO KEY UPDATE)
           SELECT id AS "id!", epoch AS "epoch!", name AS "name?" FROM held
           UNION ALL
           SELECT id, epoch, NULL FROM clusters WHERE id = ANY($1) AND id <> ALL($2) AND owner = $3"#,
        &ids,
        &free,
        database.replica
    );
    let mut leases = Leases::default();
    for row in owned.fetch_all(session.db()).await? {
        let lease = Lease { cluster: row.id, epoch: row.epoch };
        match row.name {
            Some(name) => drop(leases.held.insert(lease, name)),
            None => drop(leases.being_edited.insert(lease)),
        }
    }
    if !leases.held.is_empty() {
        ensure_live(database, session).await?;
    }
    Ok(leases)
}

/// A replica whose lease has run out writes nothing, even if no other has taken over yet.
async fn ensure_live(database: &Database, session: &mut Session) -> Result<()> {
    let live = sqlx::query!(
        "SELECT id FROM replicas WHERE id = $1 AND expires_at > clock_timestamp()",
        database.replica
    );
    match live.fetch_optional(session.db()).await? {
        Some(_) => Ok(()),
        None => Err(StoreError::Unavailable("this replica's lease has run out".into()).into()),
    }
}

fn span(write: &Write) -> Option<tracing::Span> {
    let Write::Node(NodeWrite { traceparent: Some(parent), .. }) = write else { return None };
    let span = tracing::info_span!(parent: None, "store_result", db.system = "postgresql", trace_id = Empty);
    telemetry::resume(&span, Some(parent));
    Some(span)
}

async fn void_tallies(session: &mut Session, clusters: &HashSet<ClusterId>) -> Result<()> {
    if !clusters.is_empty() {
        let ids: Vec<_> = clusters.iter().copied().collect();
        sqlx::query!(
            "UPDATE clusters SET tally_basis = NULL WHERE id = ANY($1) AND tally_basis IS NOT NULL",
            &ids
        )
        .execute(session.db())
        .await?;
    }
    Ok(())
}

async fn store_objects(
    session: &mut Session,
    readings: &[(ClusterId, &objects::State)],
) -> Result<()> {
    if readings.is_empty() {
        return Ok(());
    }
    sqlx::query!(
        "INSERT INTO cluster_certificates SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::timestamptz[], $4::text[])
         ON CONFLICT (cluster_id) DO UPDATE SET
             served_revision = excluded.served_revision, attempted_at = excluded.attempted_at, known = excluded.known",
        &column(readings, |(id, _)| *id),
        &column(readings, |(_, state)| state.served),
        column(readings, |(_, state)| state.attempted_at.map(sql_time)) as _,
        &column(readings, |(_, state)| serde_json::to_string(&state.known).unwrap_or_default()),
    )
    .execute(session.db())
    .await?;
    Ok(())
}

async fn update_snapshots(
    session: &mut Session,
    snapshots: &[(ClusterId, &csr::State)],
    effects: &mut Effects,
) -> Result<()> {
    if snapshots.is_empty() {
        return Ok(());
    }
    let counts = column(snapshots, |(_, state)| {
        state.snapshot.map(|snapshot| snapshot.counts).unwrap_or_default()
    });
    let triggers = sqlx::query_scalar!(
        "UPDATE csr_snapshots s SET
             pending = u.pending, failed = u.failed, denied = u.denied, oldest_pending_at = u.oldest_pending_at,
             observed_at = u.observed_at, no_kubeconfig = u.no_kubeconfig, error = u.error, served_revision = u.served,
             review = u.review, reviewed_at = u.observed_at,
             added_trigger = CASE WHEN u.observed_at IS NULL THEN s.added_trigger END
         FROM csr_snapshots before,
              unnest($1::bigint[], $2::bigint[], $3::bigint[], $4::bigint[], $5::timestamptz[], $6::timestamptz[],
                     $7::boolean[], $8::text[], $9::bigint[], $10::text[])
                AS u (id, pending, failed, denied, oldest_pending_at, observed_at, no_kubeconfig, error, served, review)
         WHERE s.cluster_id = u.id AND before.cluster_id = u.id
         RETURNING CASE WHEN u.observed_at IS NOT NULL THEN before.added_trigger END",
        &column(snapshots, |(id, _)| *id),
        &column(&counts, |counts| counts.pending as i64),
        &column(&counts, |counts| counts.failed as i64),
        &column(&counts, |counts| counts.denied as i64),
        column(&counts, |counts| counts.oldest_pending.map(sql_time)) as _,
        column(snapshots, |(_, state)| state.snapshot.map(|read| sql_time(read.observed_at))) as _,
        &column(snapshots, |(_, state)| state.error == Some(ReadError::NoKubeconfig)),
        column(snapshots, |(_, state)| state.error.as_ref().map(ToString::to_string)) as _,
        &column(snapshots, |(_, state)| state.served),
        &column(snapshots, |(_, state)| serde_json::to_string(&state.review).unwrap_or_default()),
    );
    let triggers = triggers.fetch_all(session.db()).await?;
    effects
        .served
        .extend(triggers.into_iter().flatten().map(|at| (ChangeKind::ClusterAdded, stamp(at))));
    Ok(())
}
