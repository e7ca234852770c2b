//! Work that changes a cluster: its request, its steps, and what comes next.
//!
//! A pure planner turns facts into steps, and one actor runs any plan under the cluster's lock.
//! Each operation and each step is a row. Users know an operation as a cycle.

pub mod ca_extension;
mod consent;
mod ending;
mod gate;
mod history;
pub mod key_rotation;
pub mod kubelet_rescue;
mod maintenance;
pub mod renewal;
mod rotation;
mod step;
mod survey;
#[cfg(test)]
mod tests;
mod words;

use std::collections::BTreeSet;

pub use self::{consent::*, ending::*, gate::*, maintenance::*, rotation::*, step::*, survey::*};
use crate::{
    closed_set,
    names::NodeName,
    text,
    time::{DAY, Timestamp},
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Operation {
    pub request: Request,
    pub accepted_at: Timestamp,
    /// When anything was last recorded of it.
    pub progress_at: Timestamp,
    /// `None` until the nodes have been looked at.
    pub plan: Option<Vec<Step>>,
    pub end: Option<End>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Request {
    pub id: String,
    pub kind: OperationKind,
    pub scheduled: bool,
    /// A renewal takes nodes that are not due. A CA extension passes no gate.
    pub force: bool,
    /// How long the CAs are to last. Without it, an extension only replaces old copies.
    pub days: Option<u32>,
    /// The one node that a kubelet rescue is for.
    pub node: Option<NodeName>,
    pub traceparent: Option<String>,
}

impl Request {
    pub fn catch_up() -> Self {
        Self { kind: OperationKind::CaExtension, scheduled: true, ..Self::default() }
    }

    pub fn ca_not_after(&self, from: Timestamp) -> Option<Timestamp> {
        self.days.map(|days| from + DAY * days)
    }
}

closed_set! {
    /// Chooses the planner.
    #[derive(Default)]
    #[strum(serialize_all = "snake_case")]
    pub enum OperationKind {
        #[default]
        Renewal,
        /// For a control plane that has already expired, and so could pass no gate.
        Rescue,
        CaExtension,
        KubeletRescue,
        KeyRotation,
    }
}

closed_set! {
    #[strum(serialize_all = "snake_case")]
    pub enum OperationState {
        Accepted,
        Succeeded,
        Failed,
    }
}

/// What the actor does next for an operation that has not ended.
#[derive(Debug, PartialEq, Eq)]
pub enum Next<'a> {
    Plan,
    PassGate { index: usize, step: &'a Step },
    Follow { index: usize, step: &'a Step, expires_at: Timestamp },
    Record(Progress),
}

/// What the actor records as it goes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Progress {
    Planned(Vec<Step>),
    StepStarted { index: usize, expires_at: Timestamp },
    StepDone { index: usize, skipped: Vec<Component> },
    StepMissed { index: usize },
    Ended { reason: EndReason, detail: String },
}

impl From<Obstacle> for Progress {
    fn from(Obstacle { reason, detail }: Obstacle) -> Self {
        Self::Ended { reason, detail }
    }
}

impl Operation {
    pub fn accepted(request: Request, now: Timestamp) -> Self {
        Self { request, accepted_at: now, progress_at: now, plan: None, end: None }
    }

    pub fn state(&self) -> OperationState {
        match &self.end {
            None => OperationState::Accepted,
            Some(end) if end.reason.is_success() => OperationState::Succeeded,
            Some(_) => OperationState::Failed,
        }
    }

    pub fn steps(&self) -> &[Step] {
        self.plan.as_deref().unwrap_or_default()
    }

    /// Missed ones count too.
    pub fn steps_done(&self) -> usize {
        self.steps().iter().take_while(|step| step.is_done() || step.is_missed()).count()
    }

    /// What it counts as stuck from. Work on every kubelet takes as long as the cluster is large.
    pub fn stalled_since(&self) -> Timestamp {
        if self.request.kind == OperationKind::Renewal {
            self.accepted_at
        } else {
            self.progress_at
        }
    }

    /// The step whose agent has been asked, and has not said that it succeeded.
    pub fn step_under_way(&self) -> Option<&Step> {
        self.steps().iter().find(|step| step.is_under_way())
    }

    /// The name under which an agent journals a step. It is the same after any restart.
    pub fn step_id(&self, index: usize) -> String {
        format!("{}-{index}", self.request.id)
    }

    pub fn order(&self, index: usize, step: &Step, expires_at: Timestamp) -> Order {
        Order {
            node: step.node.to_string(),
            id: self.step_id(index),
            cycle: self.request.id.clone(),
            action: step.action,
            consent: self.request.kind.consent_for(step.action),
            expires_at,
            ca_not_after: self.request.ca_not_after(self.accepted_at).map(Timestamp::seconds),
        }
    }

    /// Whether the step is the first of a run of steps on its node.
    pub fn begins_a_node(&self, index: usize) -> bool {
        let node_of = |index: usize| self.steps().get(index).map(|step| &step.node);
        index.checked_sub(1).and_then(node_of) != node_of(index)
    }

    /// `node/component` for each that was not there.
    pub fn skipped(&self) -> Vec<String> {
        let (mut names, mut seen) = (Vec::new(), BTreeSet::new());
        for step in self.steps() {
            if let StepState::Done { skipped } = &step.state {
                let new = skipped.iter().filter(|component| seen.insert((&step.node, **component)));
                names.extend(new.map(|component| format!("{}/{component}", step.node)));
            }
        }
        names
    }

    /// `members` are those that a step may be for, as they are registered now.
    pub fn next(&self, members: &[Member]) -> Next<'_> {
        let Some(plan) = &self.plan else { return Next::Plan };
        let index = self.steps_done();
        let Some(step) = plan.get(index) else {
            return Next::Record(Progress::Ended { reason: self.success(), detail: String::new() });
        };
        if let StepState::Started { expires_at } = step.state {
            return Next::Follow { index, step, expires_at };
        }
        let mut needed = plan[index..].iter().filter(|step| step.gate != Gate::NodeAnswers);
        match needed.find(|step| !step.member(members).is_some_and(|own| own.is_control_plane)) {
            None => Next::PassGate { index, step },
            Some(gone) => {
                let why = "it was removed or changed during the cycle";
                Next::Record(Obstacle::new(EndReason::GateFailed, why).on(&gone.node).into())
            }
        }
    }

    fn success(&self) -> EndReason {
        match self.request.kind {
            _ if !self.steps().iter().any(Step::is_done) => EndReason::Unchanged,
            OperationKind::Renewal | OperationKind::Rescue => EndReason::Renewed,
            OperationKind::CaExtension => EndReason::Extended,
            OperationKind::KubeletRescue => EndReason::Rescued,
            OperationKind::KeyRotation => EndReason::Rotated,
        }
    }

    /// Says whether this was news.
    fn record(&mut self, progress: Progress, now: Timestamp) -> bool {
        if self.end.is_some() {
            return false;
        }
        let current = self.steps_done();
        let is_unplanned = self.plan.is_none();
        let step = self.plan.as_mut().and_then(|plan| plan.get_mut(current));
        match (progress, step) {
            (Progress::StepStarted { index, expires_at }, Some(step))
                if index == current && step.state == StepState::Pending =>
            {
                step.state = StepState::Started { expires_at };
            }
            (Progress::StepDone { index, skipped }, Some(step)) if index == current => {
                step.state = StepState::Done { skipped };
            }
            (Progress::StepMissed { index }, Some(step))
                if index == current && step.state == StepState::Pending =>
            {
                // A node's later steps build on this one.
                let node = step.node.clone();
                let later = self.plan.iter_mut().flatten().skip(index);
                later
                    .filter(|step| step.node == node)
                    .for_each(|step| step.state = StepState::Missed);
            }
            (Progress::Planned(steps), None) if is_unplanned => self.plan = Some(steps),
            (Progress::Ended { reason, detail }, _) => {
                self.end = Some(End { at: now, reason, detail: text::clean(&detail) });
            }
            _ => return false,
        }
        self.progress_at = now;
        true
    }
}
