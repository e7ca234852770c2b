//! What a cluster's past operations still say about it.

use super::{
    EndReason, Gate, Maintenance, OPERATIONS_KEPT, Operation, OperationKind, OperationState, Step,
    maintenance::RETRY_AFTER,
};
use crate::{names::NodeName, time::Timestamp};

impl Operation {
    /// Half a rotation is safe, and still nothing else should start until someone has looked.
    pub(super) fn keeps_the_lock(&self) -> bool {
        let is_half_rotated = self.request.kind == OperationKind::KeyRotation
            && self.state() == OperationState::Failed;
        is_half_rotated || self.end.as_ref().is_some_and(|end| end.reason == EndReason::Unconfirmed)
    }
}

impl Maintenance {
    /// A renewal and a rescue count as one kind. One that met a closed window and did nothing
    /// does not count, since it has mended no earlier failure.
    pub(super) fn latest_of(&self, kind: OperationKind) -> Option<&Operation> {
        self.operations.iter().find(|operation| {
            let met_a_closed_window =
                operation.end.as_ref().is_some_and(|end| end.reason == EndReason::WindowClosed);
            operation.request.kind.consent() == kind.consent()
                && (!met_a_closed_window || operation.steps().iter().any(Step::is_done))
        })
    }

    fn is_a_standing_failure(&self, operation: &Operation) -> bool {
        operation.state() == OperationState::Failed
            && self.latest_of(operation.request.kind).is_some_and(|latest| latest == operation)
    }

    /// Rotations have series and alerts of their own.
    fn cycles(&self) -> impl Iterator<Item = &Operation> {
        let operations = self.operations.iter();
        operations.filter(|operation| operation.request.kind != OperationKind::KeyRotation)
    }

    /// The one that `status` and the series speak of. Only its own kind's success mends a failure.
    pub fn telling_cycle(&self) -> Option<&Operation> {
        self.cycles().find(|cycle| self.is_a_standing_failure(cycle)).or(self.cycles().next())
    }

    pub fn running_cycle(&self) -> Option<&Operation> {
        self.active_operation().filter(|active| active.request.kind != OperationKind::KeyRotation)
    }

    fn last_extension(&self) -> Option<&Operation> {
        self.operations.iter().find(|operation| {
            operation.request.kind == OperationKind::CaExtension
                && operation.plan.is_some()
                && operation.end.is_some()
        })
    }

    fn steps_left_by_extension(&self) -> impl Iterator<Item = &Step> {
        let steps = self.last_extension().into_iter().flat_map(Operation::steps);
        steps.filter(|step| step.gate == Gate::NodeAnswers && !step.is_done())
    }

    /// The workers that the last CA extension did not reach.
    pub fn nodes_behind(&self) -> Vec<NodeName> {
        let mut nodes: Vec<_> =
            self.steps_left_by_extension().map(|step| step.node.clone()).collect();
        nodes.dedup();
        nodes
    }

    pub fn is_behind(&self, node: &NodeName) -> bool {
        self.steps_left_by_extension().any(|step| step.node == *node)
    }

    /// From when the nodes behind may be tried again. What an operator asked for and saw fail is
    /// theirs to ask for again.
    pub fn next_catch_up(&self) -> Option<Timestamp> {
        self.steps_left_by_extension().next().filter(|_| self.lock.is_none())?;
        let mut operations = self.operations.iter();
        let latest = operations.find(|latest| latest.request.kind == OperationKind::CaExtension)?;
        let end = latest.end.as_ref()?;
        match end.reason.is_success() {
            true => Some(end.at),
            false => latest.request.scheduled.then_some(end.at + RETRY_AFTER),
        }
    }

    /// Makes room by dropping the oldest that no longer says anything.
    pub(super) fn remember(&mut self, operation: Operation) {
        self.operations.insert(0, operation);
        while self.operations.len() > OPERATIONS_KEPT {
            let has_nodes_behind = self.steps_left_by_extension().next().is_some();
            let still_tells = |old: &Operation| {
                self.is_a_standing_failure(old)
                    || (has_nodes_behind && self.last_extension() == Some(old))
            };
            let oldest = self.operations.iter().rposition(|old| !still_tells(old));
            self.operations.remove(oldest.unwrap_or(OPERATIONS_KEPT));
        }
    }
}
