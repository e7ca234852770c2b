//! The nodes' part of a batch.

use std::collections::{HashMap, HashSet};

use notafter_actors::outbox::NodeWrite;
use notafter_model::{
    credentials::Report,
    fleet::{Lease, NodeId, Policy},
    latency::ChangeKind,
    ledger::{
        Event,
        credentials::{self, Verdict},
    },
};
use time::OffsetDateTime;

use super::Effects;
use crate::store::{
    error::Result,
    released::ReportSummary,
    rows::{column, sql_time, stamp},
    session::Session,
};

struct Stored {
    id: NodeId,
    name: String,
    revision: i64,
    target_revision: i64,
    served_revision: i64,
    joined_trigger: Option<OffsetDateTime>,
    requested_trigger: Option<OffsetDateTime>,
    attempted_at: Option<OffsetDateTime>,
    failure_kind: Option<String>,
    failure_detail: Option<String>,
    agent_identity_expiry: Option<OffsetDateTime>,
    report: Option<String>,
    ledger_state: Option<String>,
    unrecorded_since: Option<OffsetDateTime>,
}

/// A node's write, with the columns that change only when its report does.
struct Update<'a> {
    write: &'a NodeWrite,
    report: Option<&'a Report>,
    ledger_state: Option<String>,
}

/// Gives the nodes that took their write.
///
/// It compares with what is stored rather than with the registry, so that repeating a batch whose
/// commit was never acknowledged makes no second event or sample.
pub async fn store(
    session: &mut Session,
    writes: &HashMap<NodeId, &NodeWrite>,
    cluster_names: &HashMap<Lease, String>,
    policy: &Policy,
    effects: &mut Effects,
) -> Result<HashSet<NodeId>> {
    let ids: Vec<_> = writes.keys().copied().collect();
    let rows = sqlx::query_as!(
        Stored,
        "SELECT id, name, revision, target_revision, served_revision, joined_trigger, requested_trigger,
                attempted_at, failure_kind, failure_detail, agent_identity_expiry, report::text, ledger_state::text,
                unrecorded_since
         FROM nodes WHERE id = ANY($1) AND joined ORDER BY id FOR NO KEY UPDATE",
        &ids
    );
    let mut updates = Vec::with_capacity(writes.len());
    for stored in rows.fetch_all(session.db()).await? {
        let write = writes[&stored.id];
        if write.attempt.served < stored.target_revision {
            continue;
        }
        let requested =
            stored.requested_trigger.filter(|_| write.attempt.served >= stored.revision);
        for (kind, trigger) in [
            (ChangeKind::NodeJoined, stored.joined_trigger),
            (ChangeKind::InspectionRequested, requested),
        ] {
            effects.served.extend(trigger.map(|at| (kind, stamp(at))));
        }
        let update = compare_reports(&stored, write, &cluster_names[&write.lease], effects);
        if update.report.is_some()
            || update.ledger_state.is_some()
            || !only_refreshes(&stored, write, policy)
        {
            effects.changed.insert(write.lease.cluster);
        }
        updates.push(update);
    }
    update_rows(session, &updates).await?;
    Ok(updates.iter().map(|update| update.write.node).collect())
}

/// Whether the attempt tells what the last one did, before that had gone stale.
fn only_refreshes(stored: &Stored, write: &NodeWrite, policy: &Policy) -> bool {
    let attempt = &write.attempt;
    let failure_kind = attempt.failure.as_ref().map(|failure| failure.kind.as_str());
    let identity_expiry =
        write.identity_expiry_after(stored.agent_identity_expiry.map(stamp)).map(sql_time);
    stored.attempted_at.is_some_and(|last| policy.is_fresh(stamp(last), attempt.at))
        && stored.served_revision == attempt.served
        && stored.failure_kind.as_deref() == failure_kind
        && stored.failure_detail.as_deref()
            == attempt.failure.as_ref().map(|failure| failure.detail())
        && stored.agent_identity_expiry == identity_expiry
}

fn compare_reports<'a>(
    stored: &Stored,
    write: &'a NodeWrite,
    cluster: &str,
    effects: &mut Effects,
) -> Update<'a> {
    let mut update = Update { write, report: None, ledger_state: None };
    let Some(observation) = &write.observation else { return update };
    let old: Report = decode_or_default(&stored.report);
    let mut state: credentials::State = decode_or_default(&stored.ledger_state);
    update.report = Some(&observation.report).filter(|new| **new != old);
    if stored.unrecorded_since.is_none() && (update.report.is_some() || state.holds_back()) {
        match state.observe(&old, &observation.report, observation.at) {
            Verdict::Nothing => {}
            Verdict::RateLimited => effects.rate_limited += 1,
            Verdict::Event(details) => {
                effects.entries.push(Event::credentials_changed(cluster, &stored.name, details))
            }
        }
        update.ledger_state = serde_json::to_string(&state).ok();
    }
    update
}

fn decode_or_default<T: serde::de::DeserializeOwned + Default>(json: &Option<String>) -> T {
    json.as_ref().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

async fn update_rows(session: &mut Session, updates: &[Update<'_>]) -> Result<()> {
    if updates.is_empty() {
        return Ok(());
    }
    let writes = column(updates, |update| update.write);
    let failures = column(&writes, |write| write.attempt.failure.as_ref());
    let summaries = column(updates, |update| update.report.map(ReportSummary::of));
    sqlx::query!(
        "UPDATE nodes n SET
             attempted_at = u.attempted_at, served_revision = u.served,
             failure_kind = u.failure_kind, failure_detail = u.failure_detail,
             next_attempt_at = u.next_attempt_at, backoff_step = u.backoff_step,
             agent_identity_expiry = COALESCE(u.agent_identity_expiry, CASE WHEN u.observed_at IS NULL THEN n.agent_identity_expiry END),
             observed_at = COALESCE(u.observed_at, n.observed_at),
             report = COALESCE(u.report::json, n.report),
             first_expiry = CASE WHEN u.report IS NULL THEN n.first_expiry ELSE u.first_expiry END,
             first_rotating_expiry = CASE WHEN u.report IS NULL THEN n.first_rotating_expiry ELSE u.first_rotating_expiry END,
             critical_at = CASE WHEN u.report IS NULL THEN n.critical_at ELSE u.critical_at END,
             flawed = COALESCE(u.flawed, n.flawed),
             ledger_state = COALESCE(u.ledger_state::json, n.ledger_state),
             joined_trigger = NULL,
             requested_trigger = CASE WHEN u.served < n.revision THEN n.requested_trigger END,
             traceparent = CASE WHEN u.served < n.revision THEN n.traceparent END
         FROM unnest($1::bigint[], $2::timestamptz[], $3::bigint[], $4::text[], $5::text[], $6::timestamptz[],
                     $7::smallint[], $8::timestamptz[], $9::timestamptz[], $10::text[], $11::bigint[],
                     $12::bigint[], $13::bigint[], $14::boolean[], $15::text[])
           AS u (id, attempted_at, served, failure_kind, failure_detail, next_attempt_at,
                 backoff_step, agent_identity_expiry, observed_at, report, first_expiry,
                 first_rotating_expiry, critical_at, flawed, ledger_state)
         WHERE n.id = u.id AND n.id = ANY($1)",
        &column(&writes, |write| write.node),
        &column(&writes, |write| sql_time(write.attempt.at)),
        &column(&writes, |write| write.attempt.served),
        column(&failures, |failure| Some((*failure)?.kind.as_str())) as _,
        column(&failures, |failure| Some((*failure)?.detail())) as _,
        &column(&writes, |write| sql_time(write.attempt.schedule.due)),
        &column(&writes, |write| i16::from(write.attempt.schedule.step)),
        column(&writes, |write| write.agent_identity_expiry.map(sql_time)) as _,
        column(&writes, |write| Some(sql_time(write.observation.as_ref()?.at))) as _,
        column(updates, |update| serde_json::to_string(update.report?).ok()) as _,
        column(&summaries, |summary| summary.as_ref()?.first_expiry) as _,
        column(&summaries, |summary| summary.as_ref()?.first_rotating_expiry) as _,
        column(&summaries, |summary| summary.as_ref()?.critical_at) as _,
        column(&summaries, |summary| Some(summary.as_ref()?.flawed)) as _,
        column(updates, |update| update.ledger_state.as_deref()) as _,
    )
    .execute(session.db())
    .await?;
    Ok(())
}
