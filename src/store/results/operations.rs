//! Starts scheduled operations, and stores the progress of any.

use notafter_model::{
    fleet::Lease,
    operations::{Consent, Obstacle, Progress, Request},
    time::Timestamp,
};

use crate::store::{change::Change, error::Result, operations::new_id, session::Session};

pub async fn has_room(session: &mut Session, max_scheduled: u32) -> Result<bool> {
    let active = sqlx::query_scalar!(
        r#"SELECT count(*) AS "count!" FROM operations WHERE scheduled AND ended_at IS NULL"#
    );
    Ok(active.fetch_one(session.db()).await? < max_scheduled.into())
}

pub async fn begin_scheduled(
    change: &mut Change<'_>,
    lease: Lease,
    refusal: Option<Obstacle>,
    max_scheduled: u32,
) -> Result<()> {
    let mut cluster = change.lock_owned(lease).await?;
    let next_start = cluster.maintenance.next_start(&change.database.policy);
    // So that two replicas can't both take the last place.
    change.lock_fleet().await?;
    if next_start.is_some_and(|start| start <= change.now)
        && cluster.windows.is_open(change.now)
        && has_room(&mut change.session, max_scheduled).await?
    {
        change
            .maintain(&mut cluster, |maintenance, now| {
                maintenance.begin_scheduled(new_id(), refusal, now)
            })
            .await?;
    }
    Ok(())
}

pub async fn begin_catch_up(
    change: &mut Change<'_>,
    lease: Lease,
    max_scheduled: u32,
) -> Result<()> {
    let mut cluster = change.lock_owned(lease).await?;
    let is_due = cluster.maintenance.next_catch_up().is_some_and(|start| start <= change.now);
    change.lock_fleet().await?;
    if is_due
        && cluster.windows.is_open(change.now)
        && has_room(&mut change.session, max_scheduled).await?
    {
        let request = Request { id: new_id(), ..Request::catch_up() };
        change.maintain(&mut cluster, |maintenance, now| maintenance.accept(request, now)).await?;
    }
    Ok(())
}

/// Gives when the operation was accepted, if this ended a renewal that someone asked for.
pub async fn advance(
    change: &mut Change<'_>,
    lease: Lease,
    id: &str,
    progress: &Progress,
) -> Result<Option<Timestamp>> {
    let mut cluster = change.lock_owned(lease).await?;
    let Some(before) = cluster.maintenance.active_operation().cloned() else { return Ok(None) };
    change
        .maintain(&mut cluster, |maintenance, now| {
            maintenance.advance(id, progress.clone(), now);
            Ok(())
        })
        .await?;
    // An agent has been at work on this node, with whatever result.
    if let Some(step) = before.step_under_way().filter(|_| change.has_written()) {
        change.request_inspection(&cluster, Some(&step.node)).await?;
    }
    let has_ended = cluster.maintenance.active_operation().is_none();
    let is_renewal = before.request.kind.consent() == Consent::Renewal;
    Ok((has_ended && is_renewal && !before.request.scheduled).then_some(before.accepted_at))
}
