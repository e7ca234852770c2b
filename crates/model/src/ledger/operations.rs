//! The events that a change to a cluster's maintenance amounts to.

use serde_json::json;

use super::{Event, EventKind, EventOutcome, EventReason};
use crate::operations::{Maintenance, Operation, OperationKind, RotationState, Step};

pub fn events(cluster: &str, old: &Maintenance, new: &Maintenance) -> Vec<Event> {
    let mut events = Vec::new();
    if let Some(operation) = new.operations.first() {
        let before =
            old.operations.first().filter(|before| before.request.id == operation.request.id);
        events.extend(of_operation(cluster, before, operation));
    }
    if let Some(rotation) = new.rotation.as_ref().filter(|_| new.rotation != old.rotation) {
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
    let request = &operation.request;
    let reason = if request.scheduled { EventReason::Scheduled } else { EventReason::Requested };
    let event = |kind, mut details: serde_json::Value| {
        details["cycle"] = request.id.as_str().into();
        Event::new(cluster, kind, reason, details)
    };
    let of_step = |step: &Step, outcome| {
        event(EventKind::RenewalStep, json!({"action": step.action})).on(&step.node).with(outcome)
    };

    let mut events = Vec::new();
    match before {
        None => {
            let rescue = request.kind == OperationKind::Rescue;
            let details = json!({"force": request.force, "rescue": rescue});
            events.push(event(EventKind::RenewalAccepted, details).with(EventOutcome::Started));
        }
        Some(before) if before.plan.is_none() && operation.plan.is_some() => {
            let describe = |step: &Step| json!({"node": step.node, "address": step.address, "action": step.action});
            let steps: Vec<_> = operation.steps().iter().map(describe).collect();
            events.push(event(EventKind::RenewalPlanned, json!({"steps": steps})));
        }
        Some(before) => {
            for (old, new) in before.steps().iter().zip(operation.steps()) {
                if old.state != new.state {
                    let outcome =
                        if new.is_done() { EventOutcome::Succeeded } else { EventOutcome::Started };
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
        let details = json!({"detail": end.detail, "skipped": operation.skipped()});
        let ended = event(EventKind::RenewalEnded, details).with(outcome);
        events.push(Event { reason: end.reason.as_str(), ..ended });
    }
    events
}
