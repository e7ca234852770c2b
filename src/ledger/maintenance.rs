//! The events that a change to a cluster's maintenance amounts to.

use notafter_actors::maintenance::{Cycle, Maintenance, RotationState};
use serde_json::json;

use super::{Event, Kind, Outcome, Reason};

pub fn events(cluster: &str, old: &Maintenance, new: &Maintenance) -> Vec<Event> {
    let mut events = Vec::new();
    if let Some(cycle) = new.cycles.first() {
        let before = old.cycles.first().filter(|it| it.request.id == cycle.request.id);
        of_cycle(cluster, before, cycle, &mut events);
    }
    if let Some(rotation) = new.rotation.as_ref().filter(|_| new.rotation != old.rotation) {
        let outcome = match rotation.state {
            RotationState::Running => Outcome::Started,
            RotationState::Succeeded => Outcome::Succeeded,
            RotationState::Failed => Outcome::Failed,
        };
        let details = json!({"rotation": rotation.id, "phase": rotation.phase});
        events.push(
            Event::new(cluster, Kind::RotationReported, Reason::Requested, details).with(outcome),
        );
    }
    events
}

fn of_cycle(cluster: &str, before: Option<&Cycle>, cycle: &Cycle, events: &mut Vec<Event>) {
    let request = &cycle.request;
    let reason = if request.scheduled { Reason::Scheduled } else { Reason::Requested };
    let event = |kind, mut details: serde_json::Value| {
        details["cycle"] = request.id.as_str().into();
        Event::new(cluster, kind, reason, details)
    };
    let step = |index: usize, outcome| {
        let step = cycle.step(index)?;
        Some(event(Kind::RenewalStep, json!({"action": step.action})).on(&step.node).with(outcome))
    };
    match before {
        None => {
            let details = json!({"force": request.force, "rescue": request.rescue});
            events.push(event(Kind::RenewalAccepted, details).with(Outcome::Started));
        }
        Some(before) if before.plan != cycle.plan => {
            events.push(event(Kind::RenewalPlanned, json!({"steps": cycle.plan})));
        }
        Some(before) if before.steps_done < cycle.steps_done => {
            events.extend(step(before.steps_done, Outcome::Succeeded));
        }
        Some(before) if before.step_expires_at != cycle.step_expires_at => {
            events.extend(step(cycle.steps_done, Outcome::Started));
        }
        Some(_) => {}
    }
    if let Some(end) = cycle.end.as_ref().filter(|_| before.is_none_or(|it| it.end.is_none())) {
        events.extend(cycle.step_expires_at.and_then(|_| step(cycle.steps_done, Outcome::Failed)));
        let outcome = if end.reason.is_success() { Outcome::Succeeded } else { Outcome::Failed };
        let ended =
            event(Kind::RenewalEnded, json!({"detail": end.detail, "skipped": cycle.skipped}));
        events.push(Event { reason: end.reason.as_str(), ..ended.with(outcome) });
    }
}
