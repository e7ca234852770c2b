//! What we write only so that a replica of 0.1.0 can work beside us. We never read it back: a
//! trigger turns what such a replica writes into our own rows.

use notafter_model::{
    credentials::{Credential, Report, Role},
    operations::{Consent, EndReason, Maintenance, Operation, OperationKind, Step, StepState},
    time::DAY,
};
use serde_json::{Value, json};

/// The columns `role` and `later_role`. 0.1.0 fails on any role but its two.
pub fn role_columns(role: Role) -> (&'static str, Option<&'static str>) {
    match role {
        Role::ControlPlane | Role::Worker => (role.as_str(), None),
        later => (Role::Worker.as_str(), Some(later.as_str())),
    }
}

/// 0.1.0 leaves `later_role` behind when it makes a node a control plane.
pub fn stored_role<'a>(role: &'a str, later_role: Option<&'a str>) -> &'a str {
    later_role.filter(|_| role == Role::Worker.as_str()).unwrap_or(role)
}

/// The column `maintenance`, in which 0.1.0 finds the lock and the cycles that it must run.
pub fn maintenance(maintenance: &Maintenance) -> Value {
    let Maintenance { schedule, lock, operations, rotation } = maintenance;
    let rotation = rotation.as_ref().map(|rotation| {
        json!({"id": rotation.id, "state": rotation.state, "phase": rotation.phase, "progress_at": rotation.progress_at})
    });
    json!({
        "schedule": schedule.as_ref().map(|schedule| json!({"since": schedule.since, "failed": schedule.failed})),
        "lock": lock.as_ref().map(|lock| json!({"holder": lock.holder, "retained": lock.retained})),
        "cycles": operations.iter().filter(|operation| !is_hidden(operation)).map(cycle).collect::<Value>(),
        "rotation": rotation,
    })
}

/// 0.1.0 would take it for a renewal, or fail on its steps. It sees only the lock.
pub fn is_hidden(operation: &Operation) -> bool {
    let consents = operation.steps().iter().map(|step| step.action.consent());
    consents.chain([operation.request.kind.consent()]).any(|consent| consent != Consent::Renewal)
}

fn cycle(operation: &Operation) -> Value {
    let Operation { request, accepted_at, plan, end, .. } = operation;
    let known = |reason| match reason {
        EndReason::WindowClosed => EndReason::Unchanged,
        EndReason::NotAllowed
        | EndReason::IntermediateCa
        | EndReason::NotEncrypted
        | EndReason::KmsProvider => EndReason::NodeNotReady,
        reason => reason,
    };
    let step =
        |step: &Step| json!({"node": step.node, "address": step.address, "action": step.action});
    let step_expires_at = operation.steps().iter().find_map(|step| match step.state {
        StepState::Started { expires_at } => Some(expires_at),
        _ => None,
    });
    json!({
        "request": {
            "id": request.id,
            "scheduled": request.scheduled,
            "force": request.force,
            "rescue": request.kind == OperationKind::Rescue,
            "traceparent": request.traceparent,
        },
        "accepted_at": accepted_at,
        "plan": plan.as_ref().map(|plan| plan.iter().map(step).collect::<Value>()),
        "steps_done": operation.steps_done(),
        "step_expires_at": step_expires_at,
        "skipped": operation.skipped(),
        "end": end.as_ref().map(|end| json!({"at": end.at, "reason": known(end.reason), "detail": end.detail})),
    })
}

/// The columns by which 0.1.0's `status` and page choose which nodes to look at. Unix seconds.
pub struct ReportSummary {
    pub first_expiry: Option<i64>,
    pub first_rotating_expiry: Option<i64>,
    pub critical_at: Option<i64>,
    pub flawed: bool,
}

impl ReportSummary {
    pub fn of(report: &Report) -> Self {
        let mut findings = report.findings.iter();
        Self {
            first_expiry: earliest(report, |credential| {
                (!credential.is_self_rotating()).then_some(0)
            }),
            first_rotating_expiry: earliest(report, |credential| {
                credential.is_self_rotating().then_some(0)
            }),
            critical_at: earliest(report, Credential::critical_days),
            flawed: findings.any(|finding| finding.is_lacking() || finding.restart_pending),
        }
    }
}

/// The earliest of a report's dates, each brought forward by `lead_days` or left out.
fn earliest(report: &Report, lead_days: impl Fn(Credential) -> Option<u32>) -> Option<i64> {
    let dates = report.certificates().filter_map(|(credential, certificate)| {
        let lead = DAY * lead_days(credential)?;
        Some(certificate.not_after - lead.as_secs() as i64)
    });
    dates.min()
}
