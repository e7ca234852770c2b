//! Commits a batch of inspection results and CSR snapshots, with the ledger's events for them.

use std::collections::HashMap;

use notafter_actors::{
    catalog::Credential,
    change::{self, Kind},
    csr::{self, ReadError},
    inspection::Report,
    model::{ClusterId, Lease},
    outbox::{NodeWrite, Write},
    ports::StoreError,
    time::{DAY, Timestamp},
};
use tracing::field::Empty;

use super::{
    Result, Store,
    ledger::Entries,
    rows::{column, sql_time, stamp},
    session::Session,
};
use crate::{
    ledger::{
        self, Event, Outcome, Reason, WriteResult,
        credentials::{self, Verdict},
    },
    telemetry,
};

/// What to count once the transaction has committed.
struct Effects {
    entries: Entries,
    rate_limited: usize,
    served: Vec<(Kind, Timestamp)>,
}

/// A node's write, with the columns that change only when its report does.
struct Update<'a> {
    write: &'a NodeWrite,
    report: Option<&'a Report>,
    ledger_state: Option<String>,
}

impl Store {
    pub(super) async fn write_batch(&self, writes: &[Write]) -> Result<Vec<bool>> {
        let _spans: Vec<_> = writes.iter().filter_map(span).collect();
        let mut session = self.transaction().await?;
        let held = self
            .hold_leases(
                &mut session,
                &writes.iter().map(|it| it.lease().cluster).collect::<Vec<_>>(),
            )
            .await?;
        let (mut nodes, mut snapshots) = (HashMap::new(), Vec::new());
        for write in writes.iter().filter(|write| held.contains_key(&write.lease())) {
            match write {
                Write::Node(write) => drop(nodes.insert(write.node, write)),
                Write::Csr(lease, state) => snapshots.push((lease.cluster, state)),
            }
        }
        let mut effects = Effects {
            entries: Entries::new(ledger::AUTOMATIC),
            rate_limited: 0,
            served: Vec::new(),
        };
        let updates = compare(&mut session, &nodes, &held, &mut effects).await?;
        update_nodes(&mut session, &updates).await?;
        update_snapshots(&mut session, &snapshots, &mut effects).await?;
        effects.entries.write(&mut session).await?;
        // Triggers are on the database's clock, so their effect is too.
        let now = sqlx::query_scalar!(r#"SELECT clock_timestamp() AS "now!""#)
            .fetch_one(session.db())
            .await?;
        session.commit().await?;

        effects.entries.committed();
        WriteResult::RateLimited.count(effects.rate_limited);
        for (kind, trigger) in effects.served {
            change::observe(kind.as_str(), Ok(trigger), stamp(now));
        }
        let updated: std::collections::HashSet<_> =
            updates.iter().map(|it| it.write.node).collect();
        let kept = |write: &Write| {
            held.contains_key(&write.lease())
                && !matches!(write, Write::Node(it) if !updated.contains(&it.node))
        };
        Ok(writes.iter().map(kept).collect())
    }

    /// Locks those of the clusters that we own against a change of owner, and gives their names.
    async fn hold_leases(
        &self,
        session: &mut Session,
        clusters: &[ClusterId],
    ) -> Result<HashMap<Lease, String>> {
        let held = sqlx::query!(
            "SELECT id, epoch, name FROM clusters WHERE id = ANY($1) AND owner = $2 ORDER BY id FOR SHARE",
            clusters,
            self.replica
        );
        let held = held.fetch_all(session.db()).await?;
        if !held.is_empty() {
            self.ensure_live(session).await?;
        }
        Ok(held
            .into_iter()
            .map(|it| (Lease { cluster: it.id, epoch: it.epoch }, it.name))
            .collect())
    }

    /// A replica whose lease has run out writes nothing, even if no other has taken over yet.
    pub(super) async fn ensure_live(&self, session: &mut Session) -> Result<()> {
        let live = sqlx::query!(
            "SELECT id FROM replicas WHERE id = $1 AND expires_at > clock_timestamp()",
            self.replica
        );
        let live = live.fetch_optional(session.db()).await?;
        Ok(live
            .map(drop)
            .ok_or(StoreError::Unavailable("this replica's lease has run out".into()))?)
    }
}

fn span(write: &Write) -> Option<tracing::Span> {
    let Write::Node(NodeWrite { traceparent: Some(parent), .. }) = write else { return None };
    let span = tracing::info_span!(parent: None, "store_result", db.system = "postgresql", trace_id = Empty);
    telemetry::resume(&span, Some(parent));
    Some(span)
}

/// Compares with what is stored rather than with the registry, so that repeating a batch whose
/// commit was never acknowledged makes no second event or sample.
async fn compare<'a>(
    session: &mut Session,
    writes: &HashMap<i64, &'a NodeWrite>,
    names: &HashMap<Lease, String>,
    effects: &mut Effects,
) -> Result<Vec<Update<'a>>> {
    let stored = sqlx::query!(
        "SELECT id, name, revision, target_revision, joined_trigger, requested_trigger, report::text, ledger_state::text
         FROM nodes WHERE id = ANY($1) AND joined ORDER BY id FOR NO KEY UPDATE",
        &writes.keys().copied().collect::<Vec<_>>()
    );
    let mut updates = Vec::with_capacity(writes.len());
    for row in stored.fetch_all(session.db()).await? {
        let Some(write) = writes.get(&row.id).filter(|it| it.attempt.served >= row.target_revision)
        else {
            continue;
        };
        let requested = row.requested_trigger.filter(|_| write.attempt.served >= row.revision);
        for (kind, trigger) in
            [(Kind::NodeJoined, row.joined_trigger), (Kind::InspectionRequested, requested)]
        {
            effects.served.extend(trigger.map(|at| (kind, stamp(at))));
        }
        let mut update = Update { write, report: None, ledger_state: None };
        if let Some(observation) = &write.observation {
            let old: Report =
                row.report.and_then(|it| serde_json::from_str(&it).ok()).unwrap_or_default();
            let mut state: credentials::State =
                row.ledger_state.and_then(|it| serde_json::from_str(&it).ok()).unwrap_or_default();
            update.report = Some(&observation.report).filter(|new| **new != old);
            if update.report.is_some() || state.holds_back() {
                match state.observe(&old, &observation.report, observation.at) {
                    Verdict::Nothing => {}
                    Verdict::RateLimited => effects.rate_limited += 1,
                    Verdict::Event(details) => {
                        let event = Event::new(
                            &names[&write.lease],
                            ledger::Kind::CredentialsChanged,
                            Reason::Inspection,
                            details,
                        );
                        effects.entries.push(event.on(row.name).with(Outcome::Observed));
                    }
                }
                update.ledger_state = serde_json::to_string(&state).ok();
            }
        }
        updates.push(update);
    }
    Ok(updates)
}

/// The earliest of a report's dates, each brought forward by `lead_days` or left out.
fn earliest(report: Option<&Report>, lead_days: impl Fn(Credential) -> Option<u32>) -> Option<i64> {
    report?
        .certificates()
        .filter_map(|(it, at)| Some(at.not_after - (DAY * lead_days(it)?).as_secs() as i64))
        .min()
}

async fn update_nodes(session: &mut Session, updates: &[Update<'_>]) -> Result<()> {
    if updates.is_empty() {
        return Ok(());
    }
    let failure = |it: &Update| it.write.attempt.failure.clone();
    let flawed =
        |report: &Report| report.findings.iter().any(|it| it.is_lacking() || it.restart_pending);
    sqlx::query!(
        "UPDATE nodes n SET
             attempted_at = u.attempted_at, served_revision = u.served,
             failure_kind = u.failure_kind, failure_detail = u.failure_detail,
             next_attempt_at = u.next_attempt_at, backoff_step = u.backoff_step,
             agent_identity_expiry = COALESCE(u.agent_identity_expiry, n.agent_identity_expiry),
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
        &column(updates, |it| it.write.node),
        &column(updates, |it| sql_time(it.write.attempt.at)),
        &column(updates, |it| it.write.attempt.served),
        column(updates, |it| failure(it).map(|failure| failure.kind.as_str())) as _,
        column(updates, |it| failure(it).map(|failure| failure.detail().to_owned())) as _,
        &column(updates, |it| sql_time(it.write.attempt.schedule.due)),
        &column(updates, |it| i16::from(it.write.attempt.schedule.step)),
        column(updates, |it| it.write.agent_identity_expiry.map(sql_time)) as _,
        column(updates, |it| it.write.observation.as_ref().map(|it| sql_time(it.at))) as _,
        column(updates, |it| serde_json::to_string(it.report?).ok()) as _,
        column(updates, |it| earliest(it.report, |it| (!it.is_self_rotating()).then_some(0))) as _,
        column(updates, |it| earliest(it.report, |it| it.is_self_rotating().then_some(0))) as _,
        column(updates, |it| earliest(it.report, Credential::critical_days)) as _,
        column(updates, |it| it.report.map(flawed)) as _,
        column(updates, |it| it.ledger_state.clone()) as _,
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
    let counts =
        |it: &(ClusterId, &csr::State)| it.1.snapshot.map(|it| it.counts).unwrap_or_default();
    let error = |it: &(ClusterId, &csr::State)| it.1.error.as_ref().map(ToString::to_string);
    let triggers = sqlx::query_scalar!(
        "UPDATE csr_snapshots s SET
             pending = u.pending, failed = u.failed, denied = u.denied, oldest_pending_at = u.oldest_pending_at,
             observed_at = u.observed_at, no_kubeconfig = u.no_kubeconfig, error = u.error, served_revision = u.served,
             added_trigger = CASE WHEN u.observed_at IS NULL THEN s.added_trigger END
         FROM csr_snapshots before,
              unnest($1::bigint[], $2::bigint[], $3::bigint[], $4::bigint[], $5::timestamptz[], $6::timestamptz[],
                     $7::boolean[], $8::text[], $9::bigint[])
                AS u (id, pending, failed, denied, oldest_pending_at, observed_at, no_kubeconfig, error, served)
         WHERE s.cluster_id = u.id AND before.cluster_id = u.id
         RETURNING CASE WHEN u.observed_at IS NOT NULL THEN before.added_trigger END",
        &column(snapshots, |it| it.0),
        &column(snapshots, |it| counts(it).pending as i64),
        &column(snapshots, |it| counts(it).failed as i64),
        &column(snapshots, |it| counts(it).denied as i64),
        column(snapshots, |it| counts(it).oldest_pending.map(sql_time)) as _,
        column(snapshots, |it| it.1.snapshot.map(|it| sql_time(it.observed_at))) as _,
        &column(snapshots, |it| it.1.error == Some(ReadError::NoKubeconfig)),
        column(snapshots, error) as _,
        &column(snapshots, |it| it.1.served),
    );
    let triggers = triggers.fetch_all(session.db()).await?;
    effects.served.extend(triggers.into_iter().flatten().map(|at| (Kind::ClusterAdded, stamp(at))));
    Ok(())
}
