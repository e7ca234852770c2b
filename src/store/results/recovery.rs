//! Makes the fleet true again after the database has lost part of its history.

use std::sync::Arc;

use futures::FutureExt;
use notafter_model::{
    fleet::Cluster,
    ledger::{Event, EventKind, EventOutcome, EventReason},
};
use serde_json::json;

use crate::store::{
    change::{Author, Change, Written},
    database::{Call, Database},
    error::Result,
    history::{Reading, Standing},
};

pub async fn recover(database: &Database, maintained: &[Arc<Cluster>]) -> Result<()> {
    let recovery = Change::make(database, Author::Replica, Call::Bulk, |change| {
        repair(change, maintained).boxed()
    });
    if let Some(era) = recovery.await? {
        database.history.begin_era(era);
        tracing::error!(
            "the database's history changed, as after a failover or a restore: edits may be lost. \
             Reloading, and inspecting every node again"
        );
    }
    Ok(())
}

/// Gives the new era, unless the history is whole after all.
async fn repair(change: &mut Change<'_>, remembered: &[Arc<Cluster>]) -> Result<Option<i64>> {
    let mut clusters = change.lock_clusters(None).await?;
    change.lock_fleet().await?;
    let reading = change.database.history.read(&mut change.session).await?;
    let era = match reading.standing {
        Standing::Continues => return Ok(None),
        Standing::Recovered => reading.marks.era,
        Standing::WentBack => {
            let era = begin_era(change, &reading).await?;
            for cluster in clusters.values_mut() {
                cluster.revision = era;
                cluster.csr_requested = era;
                change.save(cluster);
                let event = Event::new(
                    &cluster.name,
                    EventKind::HistoryChanged,
                    EventReason::DatabaseWentBack,
                    json!({}),
                );
                change.entries.push(event.with(EventOutcome::Observed));
                change
                    .maintain(cluster, |maintenance, now| {
                        maintenance.interrupt(now);
                        Ok(())
                    })
                    .await?;
            }
            era
        }
    };
    for known in remembered {
        let Some(cluster) = clusters.get_mut(&known.name) else { continue };
        change
            .maintain(cluster, |maintenance, now| {
                maintenance.restore_lock(&known.maintenance, now);
                Ok(())
            })
            .await?;
    }
    Ok(Some(era))
}

/// Sets every revision and epoch to a number that the lost history can't have used. New epochs
/// make every replica reload, and with a new target a node is unknown until it has been inspected.
async fn begin_era(change: &mut Change<'_>, reading: &Reading) -> Result<i64> {
    let era = reading.now.micros().max(reading.marks.revision + 1);
    sqlx::query!(
        "WITH whole AS (UPDATE fleet SET era = $1, revision = $1),
              leases AS (UPDATE clusters SET epoch = $1)
         UPDATE nodes SET revision = $1, target_revision = $1",
        era
    )
    .execute(change.session.db())
    .await?;
    change.wrote(Written::Fleet);
    Ok(era)
}
