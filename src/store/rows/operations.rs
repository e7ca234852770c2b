//! Rows of `operations` and `operation_steps`.

use notafter_model::{
    fleet::{Cluster, names::NodeName},
    operations::{End, EndReason, Operation, OperationKind, Request, Step, StepState},
    time::rfc3339,
};
use serde::Deserialize;

use super::{column, sql_time};
use crate::store::{error::Result, released, session::Session};

/// As PostgreSQL gives it in JSON.
#[derive(Debug, Deserialize)]
pub struct OperationRow {
    id: String,
    kind: String,
    scheduled: bool,
    force: bool,
    days: Option<u32>,
    node: Option<String>,
    traceparent: Option<String>,
    accepted_at: String,
    progress_at: Option<String>,
    planned: bool,
    ended_at: Option<String>,
    end_reason: Option<String>,
    end_detail: Option<String>,
    steps: Vec<StepRow>,
}

#[derive(Debug, Deserialize)]
struct StepRow {
    node: String,
    address: String,
    gate: String,
    action: String,
    supplier: Option<String>,
    expires_at: Option<String>,
    done: bool,
    missed: bool,
    skipped: Vec<String>,
}

impl OperationRow {
    /// `None` for a newer release's kind of work, which we must not try to run. Its lock still holds.
    pub fn decode(&self) -> Option<Operation> {
        let steps: Option<Vec<_>> = self.steps.iter().map(StepRow::decode).collect();
        let reason = self.end_reason.as_ref().and_then(|reason| reason.parse().ok());
        let end = self.ended_at.as_deref().and_then(rfc3339::parse).map(|at| End {
            at,
            reason: reason.unwrap_or(EndReason::OperationFailed),
            detail: self.end_detail.clone().unwrap_or_default(),
        });
        let accepted_at = rfc3339::parse(&self.accepted_at)?;
        Some(Operation {
            request: Request {
                id: self.id.clone(),
                kind: self.kind.parse().ok()?,
                scheduled: self.scheduled,
                force: self.force,
                days: self.days,
                node: self.node.as_deref().map(str::parse).transpose().ok()?,
                traceparent: self.traceparent.clone(),
            },
            accepted_at,
            progress_at: self
                .progress_at
                .as_deref()
                .and_then(rfc3339::parse)
                .unwrap_or(accepted_at),
            plan: self.planned.then_some(steps?),
            end,
        })
    }
}

impl StepRow {
    fn decode(&self) -> Option<Step> {
        let state = match &self.expires_at {
            _ if self.missed => StepState::Missed,
            _ if self.done => {
                let skipped = self.skipped.iter().filter_map(|component| component.parse().ok());
                StepState::Done { skipped: skipped.collect() }
            }
            Some(expires_at) => StepState::Started { expires_at: rfc3339::parse(expires_at)? },
            None => StepState::Pending,
        };
        Some(Step {
            node: self.node.parse().ok()?,
            address: self.address.parse().ok()?,
            gate: self.gate.parse().ok()?,
            action: self.action.parse().ok()?,
            supplier: self.supplier.as_deref().map(str::parse).transpose().ok()?,
            state,
        })
    }
}

/// Only the latest can have changed, since each holds the lock until it ends.
pub async fn save_latest_operation(session: &mut Session, cluster: &Cluster) -> Result<()> {
    let Some(operation) = cluster.maintenance.operations.first() else { return Ok(()) };
    let Operation { request, accepted_at, progress_at, plan, end } = operation;
    let number = sqlx::query_scalar!(
        "INSERT INTO operations (cluster_id, id, kind, scheduled, force, traceparent, accepted_at,
                                 planned, ended_at, end_reason, end_detail, progress_at, hidden, days, node)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)
         ON CONFLICT (cluster_id, id) DO UPDATE SET
             planned = $8, ended_at = $9, end_reason = $10, end_detail = $11, progress_at = $12, hidden = $13
         RETURNING number",
        cluster.lease.cluster,
        request.id,
        request.kind.as_str(),
        request.scheduled,
        request.force,
        request.traceparent,
        sql_time(*accepted_at),
        plan.is_some(),
        end.as_ref().map(|end| sql_time(end.at)),
        end.as_ref().map(|end| end.reason.as_str()),
        end.as_ref().map(|end| &end.detail),
        sql_time(*progress_at),
        released::is_hidden(operation),
        request.days.and_then(|days| i32::try_from(days).ok()),
        request.node.as_ref().map(NodeName::as_str),
    );
    let number = number.fetch_one(session.db()).await?;
    save_steps(session, number, operation.steps()).await?;
    // The model has chosen which to keep, among the kinds that it knows.
    sqlx::query!(
        "DELETE FROM operations WHERE cluster_id = $1 AND id <> ALL($2) AND kind = ANY($3)",
        cluster.lease.cluster,
        column(&cluster.maintenance.operations, |kept| kept.request.id.as_str()) as _,
        column(OperationKind::ALL, |kind| kind.as_str()) as _,
    )
    .execute(session.db())
    .await?;
    Ok(())
}

async fn save_steps(session: &mut Session, operation: i64, steps: &[Step]) -> Result<()> {
    let expires_at = |step: &Step| match step.state {
        StepState::Started { expires_at } => Some(sql_time(expires_at)),
        _ => None,
    };
    let skipped = |step: &Step| match &step.state {
        StepState::Done { skipped } => column(skipped, |component| component.as_str()).join(","),
        _ => String::new(),
    };
    sqlx::query!(
        "INSERT INTO operation_steps (operation, position, node, address, gate, action, expires_at, done, skipped,
                                      supplier, missed)
         SELECT $1, nth - 1, node, address, gate, action, expires_at, done, string_to_array(skipped, ','),
                supplier, missed
         FROM unnest($2::text[], $3::text[], $4::text[], $5::text[], $6::timestamptz[], $7::boolean[], $8::text[],
                     $9::text[], $10::boolean[])
              WITH ORDINALITY AS step (node, address, gate, action, expires_at, done, skipped, supplier, missed, nth)
         ON CONFLICT (operation, position) DO UPDATE SET
             expires_at = excluded.expires_at, done = excluded.done, skipped = excluded.skipped, missed = excluded.missed
         WHERE (operation_steps.expires_at, operation_steps.done, operation_steps.missed)
               IS DISTINCT FROM (excluded.expires_at, excluded.done, excluded.missed)",
        operation,
        column(steps, |step| step.node.as_str()) as _,
        column(steps, |step| step.address.as_str()) as _,
        column(steps, |step| step.gate.as_str()) as _,
        column(steps, |step| step.action.as_str()) as _,
        column(steps, expires_at) as _,
        &column(steps, Step::is_done),
        &column(steps, skipped),
        column(steps, |step| step.supplier.as_ref().map(NodeName::as_str)) as _,
        &column(steps, Step::is_missed),
    )
    .execute(session.db())
    .await?;
    Ok(())
}
