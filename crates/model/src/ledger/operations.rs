//! The events that a change to a cluster's maintenance amounts to.

use serde_json::json;

use super::{Event, EventKind, EventOutcome, EventReason};
use crate::operations::{
    Consent, Maintenance, Operation, OperationKind, RotationState, Step, StepState,
};

/// Each step has its own events too, so a plan for thousands of nodes need not list them all.
const STEPS_LISTED: usize = 100;

pub fn events(cluster: &str, old: &Maintenance, new: &Maintenance) -> Vec<Event> {
    let mut events = Vec::new();
    if let Some(operation) = new.operations.first() {
        let before =
            old.operations.first().filter(|before| before.request.id == operation.request.id);
        events.extend(of_operation(cluster, before, operation));
    }
    // Our own rotation has told of itself above.
    let is_reported =
        new.rotation != old.rotation && new.operations.first() == old.operations.first();
    if let Some(rotation) = new.rotation.as_ref().filter(|_| is_reported) {
        let outcome = match rotation.state {
            RotationState::Running => EventOutcome::Started,
            RotationState::Succeeded => EventOutcome::Succeeded,
            RotationState::Failed => EventOutcome::Failed,
        };
        let details = json!({"rotation": rotation.id, "phase": rotation.phase});
        events.push(
            Event::new(cluster, EventKind::RotationReported, EventReason::Requested, details)
                .with(outcome),
        );
    }
    events
}

fn of_operation(cluster: &str, before: Option<&Operation>, operation: &Operation) -> Vec<Event> {
    use EventKind::*;
    let request = &operation.request;
    let reason = if request.scheduled { EventReason::Scheduled } else { EventReason::Requested };
    let is_renewal = request.kind.consent() == Consent::Renewal;
    let [accepted, planned, stepped, ended] = match is_renewal {
        true => [RenewalAccepted, RenewalPlanned, RenewalStep, RenewalEnded],
        false => [RepairAccepted, RepairPlanned, RepairStep, RepairEnded],
    };
    let event = |kind, mut details: serde_json::Value| {
        if !is_renewal {
            details["operation"] = request.kind.as_str().into();
        }
        details["cycle"] = request.id.as_str().into();
        Event::new(cluster, kind, reason, details)
    };
    let of_step = |step: &Step, outcome| {
        let mut details = json!({"action": step.action});
        if let Some(supplier) = &step.supplier {
            details["supplier"] = supplier.as_str().into();
        }
        event(stepped, details).on(&step.node).with(outcome)
    };

    let mut events = Vec::new();
    match before {
        None => {
            let rescue = request.kind == OperationKind::Rescue;
            let details = match is_renewal {
                true => json!({"force": request.force, "rescue": rescue}),
                false => {
                    json!({"rescue": request.force, "days": request.days, "node": request.node})
                }
            };
            events.push(event(accepted, details).with(EventOutcome::Started));
        }
        Some(before) if before.plan.is_none() && operation.plan.is_some() => {
            let describe = |step: &Step| json!({"node": step.node, "address": step.address, "action": step.action});
            let steps: Vec<_> = operation.steps().iter().take(STEPS_LISTED).map(describe).collect();
            events.push(event(planned, json!({"steps": steps, "count": operation.steps().len()})));
            let missed = operation.steps().iter().filter(|step| step.is_missed());
            events.extend(missed.map(|step| of_step(step, EventOutcome::Failed)));
        }
        Some(before) => {
            for (old, new) in before.steps().iter().zip(operation.steps()) {
                if old.state != new.state {
                    let outcome = match new.state {
                        StepState::Done { .. } => EventOutcome::Succeeded,
                        StepState::Missed => EventOutcome::Failed,
                        _ => EventOutcome::Started,
                    };
                    events.push(of_step(new, outcome));
                }
            }
        }
    }
    let had_ended = before.is_some_and(|before| before.end.is_some());
    if let Some(end) = operation.end.as_ref().filter(|_| !had_ended) {
        events.extend(operation.step_under_way().map(|step| of_step(step, EventOutcome::Failed)));
        let outcome =
            if end.reason.is_success() { EventOutcome::Succeeded } else { EventOutcome::Failed };
        let mut skipped = operation.skipped();
        skipped.truncate(STEPS_LISTED);
        let ended = event(ended, json!({"detail": end.detail, "skipped": skipped})).with(outcome);
        events.push(Event { reason: end.reason.as_str(), ..ended });
    }
    events
}
