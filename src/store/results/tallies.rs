//! Keeps each owned cluster's stored tally true. An edit or a change of owner voids one by changing
//! its basis, and a batch of results by clearing it.

use std::sync::Arc;

use notafter_model::{
    fleet::{Cluster, Lease, Policy},
    health::tally::Tally,
    time::Timestamp,
};

use crate::store::{
    database::Database,
    error::Result,
    rows::{column, sql_time},
    session::Session,
};

/// The settings that a verdict on a node depends on. Replicas can differ in them during a rollout.
pub fn policy_basis(policy: &Policy) -> String {
    let max_age = policy.observation_max_age.as_secs();
    format!("{} {max_age} {} {}", policy.warning_days, policy.monitoring, policy.scheduled_renewal)
}

pub async fn missing(
    database: &Database,
    mut session: Session,
    now: Timestamp,
) -> Result<Vec<Lease>> {
    let query = sqlx::query_as!(
        Lease,
        "SELECT id AS cluster, epoch FROM clusters WHERE owner = $1
           AND (tally_until >= $2 AND tally_basis = concat_ws(' ', epoch, revision, $3::text)) IS NOT TRUE",
        database.replica,
        sql_time(now),
        policy_basis(&database.policy)
    );
    Ok(query.fetch_all(session.db()).await?)
}

/// A cluster whose row is locked is about to change anyway.
pub async fn store(
    database: &Database,
    mut session: Session,
    tallies: &[(Arc<Cluster>, Tally)],
) -> Result<()> {
    sqlx::query!(
        "UPDATE clusters c SET
             tally = given.tally, tally_until = given.until,
             tally_basis = concat_ws(' ', given.epoch, given.revision, $6::text)
         FROM (SELECT id FROM clusters WHERE id = ANY($1) FOR NO KEY UPDATE SKIP LOCKED) free
         JOIN unnest($1::bigint[], $2::bigint[], $3::bigint[], $4::text[], $5::timestamptz[])
           AS given (id, epoch, revision, tally, until) USING (id)
         WHERE c.id = given.id AND c.epoch = given.epoch AND c.revision = given.revision",
        &column(tallies, |(cluster, _)| cluster.lease.cluster),
        &column(tallies, |(cluster, _)| cluster.lease.epoch),
        &column(tallies, |(cluster, _)| cluster.revision),
        &column(tallies, |(_, tally)| serde_json::to_string(tally).unwrap_or_default()),
        &column(tallies, |(_, tally)| sql_time(tally.holds_until)),
        policy_basis(&database.policy),
    )
    .execute(session.db())
    .await?;
    Ok(())
}
