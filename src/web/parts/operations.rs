//! Operations, their steps and silences. Kinds and actions are printed in the model's own words.

use maud::{Markup, html};
use notafter_model::{
    fleet::{Cluster, names::NodeName, silence::Silence},
    operations::{Operation, OperationState, Step, StepState},
    time::Timestamp,
};

use super::{
    lists::table,
    marks::{self, Tone, badge, moment},
};

/// A plan may have a step for every node of a cluster.
const STEPS_SHOWN: usize = 30;

/// What it is, how far it has come and how it ended.
pub fn headline(operation: &Operation, now: Timestamp) -> Markup {
    let Operation { request, end, .. } = operation;
    let (done, steps) = (operation.steps_done(), operation.steps().len());
    html! {
        @match operation.state() {
            OperationState::Accepted => (badge(Tone::Busy, "running")),
            OperationState::Succeeded => (badge(Tone::Ok, "succeeded")),
            OperationState::Failed => (badge(Tone::Critical, "failed")),
        }
        " " strong { (request.kind.title()) } " " code { (request.id) }
        @if request.scheduled { ", scheduled" }
        ", started " (moment(operation.accepted_at, now))
        @if steps > 0 { ", " (done) " of " (marks::count(steps as u64, "step")) " done" }
        @if let Some(end) = end {
            ", ended " (moment(end.at, now)) " (" (marks::words(end.reason)) ")"
            @if !end.detail.is_empty() { ": " (end.detail) }
        } @else if steps > 0 {
            " " progress value=(done) max=(steps) aria-label="Steps done" {}
        } @else {
            ", and its nodes are being looked at"
        }
    }
}

/// Those around the step that it has come to, and what it leaves for people to do.
pub fn steps(cluster: &Cluster, operation: &Operation, now: Timestamp) -> Markup {
    let current = operation.steps_done();
    let row = |(index, step): (usize, &Step)| {
        [
            html! { (index + 1) ". " (marks::node_link(&cluster.name, &step.node, &step.node)) },
            html! { (step.action.doing()) },
            progress(step, index == current, operation.end.is_some(), now),
        ]
    };
    let all = operation.steps();
    let first = current.saturating_sub(STEPS_SHOWN / 2).min(all.len().saturating_sub(STEPS_SHOWN));
    let shown = all.iter().enumerate().skip(first).take(STEPS_SHOWN);
    html! {
        @for advice in operation.advice() { p { (advice) } }
        @if !all.is_empty() { (table("Steps", ["Step", "Action", "Progress"], shown.map(row))) }
        @if all.len() > STEPS_SHOWN {
            p.quiet { "These are steps " (first + 1) " to " (first + STEPS_SHOWN) " of " (all.len()) "." }
        }
    }
}

fn progress(step: &Step, is_next: bool, has_ended: bool, now: Timestamp) -> Markup {
    html! {
        @match &step.state {
            StepState::Done { skipped } => {
                (badge(Tone::Ok, "done"))
                @if !skipped.is_empty() {
                    @let names: Vec<_> = skipped.iter().map(|component| component.as_str()).collect();
                    " " small { "neither checked nor restarted: " (names.join(", ")) }
                }
            }
            StepState::Started { .. } if has_ended => (badge(Tone::Critical, "not finished")),
            StepState::Started { expires_at } => {
                (badge(Tone::Busy, "under way")) " " small { "its time is up " (moment(*expires_at, now)) }
            }
            StepState::Missed => (badge(Tone::Warning, "left out")),
            StepState::Pending if has_ended => (badge(Tone::Idle, "not started")),
            StepState::Pending if is_next => {
                (badge(Tone::Busy, "at its gate")) " " small { (marks::words(step.gate)) }
            }
            StepState::Pending => (badge(Tone::Idle, "waiting")),
        }
    }
}

/// What holds the cluster's lock.
pub fn lock(cluster: &Cluster) -> Markup {
    html! {
        @match &cluster.maintenance.lock {
            None => "free",
            Some(lock) => { @if lock.retained { "retained by " } @else { "held by " } code { (lock.holder) } }
        }
    }
}

/// The clusters that are locked, each with its work.
pub fn under_way(clusters: &[&Cluster], now: Timestamp) -> Markup {
    let row = |cluster: &&Cluster| {
        let maintenance = &cluster.maintenance;
        let holder = maintenance.lock.as_ref().map(|lock| &lock.holder);
        let operation = maintenance.operations.iter().find(|each| Some(&each.request.id) == holder);
        let work = match operation {
            Some(operation) => headline(operation, now),
            None => html! { "etcd key rotation: " (rotation(cluster, now)) },
        };
        [marks::cluster_link(&cluster.name), work, lock(cluster)]
    };
    table("Work under way", ["Cluster", "Work", "Lock"], clusters.iter().map(row))
}

/// The last one that was reported.
pub fn rotation(cluster: &Cluster, now: Timestamp) -> Markup {
    html! {
        @match &cluster.maintenance.rotation {
            Some(rotation) => { (rotation.state) " " (rotation.phase) ", " (moment(rotation.progress_at, now)) }
            None => "none recorded",
        }
    }
}

/// With the node that it is set on, unless it is the whole cluster's.
pub type Silenced<'a> = (&'a Cluster, Option<&'a NodeName>, &'a Silence);

pub fn silences(silences: &[Silenced], now: Timestamp) -> Markup {
    let row = |(cluster, node, silence): &Silenced| {
        [
            match node {
                Some(node) => marks::full_node_link(&cluster.name, node),
                None => marks::cluster_link(&cluster.name),
            },
            moment(silence.until, now),
            html! { span.word { (silence.actor) } },
            html! { (silence.reason) },
        ]
    };
    table("Silences", ["Silenced", "Ends", "By", "Reason"], silences.iter().map(row))
}
