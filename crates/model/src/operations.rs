//! Work that changes a cluster: its request, its steps, and what comes next.
//!
//! A pure planner turns facts into steps, and one actor runs any plan under the cluster's lock.
//! Each operation and each step is a row. Users know an operation as a cycle.

mod ending;
mod gate;
mod maintenance;
pub mod renewal;
mod step;

pub use self::{ending::*, gate::*, maintenance::*, step::*};
use crate::{closed_set, text, time::Timestamp};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Operation {
    pub request: Request,
    pub accepted_at: Timestamp,
    /// `None` until the nodes have been looked at.
    pub plan: Option<Vec<Step>>,
    pub end: Option<End>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Request {
    pub id: String,
    pub kind: OperationKind,
    pub scheduled: bool,
    pub force: bool,
    pub traceparent: Option<String>,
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
    PassGate { index: usize, gate: Gate },
    Follow { index: usize, step: &'a Step, expires_at: Timestamp },
    Record(Progress),
}

/// What the actor records as it goes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Progress {
    Planned(Vec<Step>),
    StepStarted { index: usize, expires_at: Timestamp },
    StepDone { index: usize, skipped: Vec<Component> },
    Ended { reason: EndReason, detail: String },
}

impl From<Obstacle> for Progress {
    fn from(Obstacle { reason, detail }: Obstacle) -> Self {
        Self::Ended { reason, detail }
    }
}

impl Operation {
    fn accepted(request: Request, now: Timestamp) -> Self {
        Self { request, accepted_at: now, plan: None, end: None }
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

    pub fn steps_done(&self) -> usize {
        self.steps().iter().take_while(|step| step.is_done()).count()
    }

    /// The step whose agent has been asked, and has not said that it succeeded.
    pub fn step_under_way(&self) -> Option<&Step> {
        self.steps().iter().find(|step| step.is_under_way())
    }

    /// The name under which an agent journals a step. It is the same after any restart.
    pub fn step_id(&self, index: usize) -> String {
        format!("{}-{index}", self.request.id)
    }

    /// `node/component` for each that had no manifest.
    pub fn skipped(&self) -> Vec<String> {
        let mut names = Vec::new();
        for step in self.steps() {
            if let StepState::Done { skipped } = &step.state {
                names.extend(skipped.iter().map(|component| format!("{}/{component}", step.node)));
            }
        }
        names
    }

    /// `nodes` are those that a step may be for, as they are registered now.
    pub fn next(&self, nodes: &[Peer]) -> Next<'_> {
        let Some(plan) = &self.plan else { return Next::Plan };
        let index = self.steps_done();
        let Some(step) = plan.get(index) else {
            let reason = if plan.is_empty() { EndReason::Unchanged } else { EndReason::Renewed };
            return Next::Record(Progress::Ended { reason, detail: String::new() });
        };
        if let StepState::Started { expires_at } = step.state {
            return Next::Follow { index, step, expires_at };
        }
        let is_registered = |step: &Step| {
            nodes.iter().any(|(name, address)| *name == step.node && *address == step.address)
        };
        match plan[index..].iter().find(|step| !is_registered(step)) {
            None => Next::PassGate { index, gate: step.gate },
            Some(gone) => {
                let why = "it was removed or changed during the cycle";
                Next::Record(Obstacle::new(EndReason::GateFailed, why).on(&gone.node).into())
            }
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
            (Progress::Planned(steps), None) if is_unplanned => self.plan = Some(steps),
            (Progress::Ended { reason, detail }, _) => {
                self.end = Some(End { at: now, reason, detail: text::clean(&detail) });
            }
            _ => return false,
        }
        true
    }
}
