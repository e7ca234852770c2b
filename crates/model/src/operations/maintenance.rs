//! A cluster's lock, its renewal schedule, and the operations and rotations that hold the lock.
//!
//! Every change to these is a method here that takes `now`.

use std::time::Duration;

use super::{
    Consent, EndReason, Obstacle, Operation, OperationKind, Progress, Request, Rotation,
    RotationState,
};
use crate::{
    policy::{Policy, RenewalMode},
    time::{HOUR, Timestamp},
};

pub(super) const RETRY_AFTER: Duration = HOUR;
const MAX_RETRIES: u8 = 2;
/// The ledger has the rest.
pub const OPERATIONS_KEPT: usize = 10;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Maintenance {
    /// `None` for manual renewal.
    pub schedule: Option<RenewalSchedule>,
    pub lock: Option<Lock>,
    /// Newest first.
    pub operations: Vec<Operation>,
    pub rotation: Option<Rotation>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RenewalSchedule {
    /// The opt-in or the last success. A check is due one interval later.
    pub since: Timestamp,
    /// When a scheduled cycle last failed, and which failure in its round of retries that was.
    pub failed: Option<(Timestamp, u8)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lock {
    /// The id of a cycle or a rotation.
    pub holder: String,
    /// Its holder failed, and may still be changing the cluster.
    pub retained: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the cluster's lock is held by {0}; see `notafter maintenance show`")]
    Locked(String),
    #[error("the cluster is not locked")]
    NotLocked,
    #[error("the lock is held by {0}; give that id once you know that its work has stopped")]
    OtherHolder(String),
    #[error("cycle {0} is still running; it releases or retains the lock when it ends")]
    StillRunning(String),
}

impl Maintenance {
    pub fn mode(&self) -> RenewalMode {
        if self.schedule.is_some() { RenewalMode::Automatic } else { RenewalMode::Manual }
    }

    pub fn set_mode(&mut self, mode: RenewalMode, now: Timestamp) {
        if mode != self.mode() {
            let opted_in = RenewalSchedule { since: now, failed: None };
            self.schedule = (mode == RenewalMode::Automatic).then_some(opted_in);
        }
    }

    pub fn active_operation(&self) -> Option<&Operation> {
        self.operations.first().filter(|operation| operation.end.is_none())
    }

    pub fn is_lock_retained(&self) -> bool {
        self.lock.as_ref().is_some_and(|lock| lock.retained)
    }

    pub fn due(&self, policy: &Policy) -> Option<Timestamp> {
        let due = self.schedule.as_ref()?.since + policy.renewal_interval;
        // What a window's close left over is due from then, since the hours of work were not late.
        let last_end = self.latest_of(OperationKind::Renewal).and_then(|last| last.end.as_ref());
        let cut_short = last_end.filter(|end| end.reason == EndReason::WindowClosed);
        Some(cut_short.map_or(due, |end| end.at.max(due)))
    }

    /// When a scheduled cycle may next start. After its retries, a cluster waits a whole interval.
    pub fn next_start(&self, policy: &Policy) -> Option<Timestamp> {
        if !policy.scheduled_renewal || self.lock.is_some() {
            return None;
        }
        match self.schedule.as_ref()?.failed {
            Some((at, count)) if count <= MAX_RETRIES => Some(at + RETRY_AFTER),
            Some((at, _)) => Some(at + policy.renewal_interval),
            None => self.due(policy),
        }
    }

    pub fn ensure_unlocked(&self) -> Result<(), Refusal> {
        self.lock.as_ref().map_or(Ok(()), |lock| Err(Refusal::Locked(lock.holder.clone())))
    }

    /// A rotation may take the lock from one of ours whose agent confirmed that it had stopped.
    pub fn ensure_open_to(&self, kind: OperationKind) -> Result<(), Refusal> {
        let has_stopped_rotating = |last: &Operation| {
            last.request.kind == OperationKind::KeyRotation
                && last.end.as_ref().is_some_and(|end| end.reason != EndReason::Unconfirmed)
                && self.lock == Some(Lock { holder: last.request.id.clone(), retained: true })
        };
        match self.operations.first() {
            Some(last) if kind == OperationKind::KeyRotation && has_stopped_rotating(last) => {
                Ok(())
            }
            _ => self.ensure_unlocked(),
        }
    }

    pub fn accept(&mut self, request: Request, now: Timestamp) -> Result<(), Refusal> {
        self.ensure_open_to(request.kind)?;
        self.lock = Some(Lock { holder: request.id.clone(), retained: false });
        self.remember(Operation::accepted(request, now));
        self.mirror_rotation();
        Ok(())
    }

    /// Accepts a scheduled cycle. One that was refused fails at once, so it never holds the lock.
    pub fn begin_scheduled(
        &mut self,
        id: String,
        refusal: Option<Obstacle>,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        self.accept(Request { id: id.clone(), scheduled: true, ..Request::default() }, now)?;
        if let Some(refusal) = refusal {
            self.advance(&id, refusal.into(), now);
        }
        Ok(())
    }

    /// Says whether anything changed: progress that is already recorded is ignored, so a write
    /// whose outcome is unknown can be repeated.
    pub fn advance(&mut self, id: &str, progress: Progress, now: Timestamp) -> bool {
        let latest = self.operations.first_mut().filter(|operation| operation.request.id == id);
        let Some(operation) = latest else { return false };
        if !operation.record(progress, now) {
            return false;
        }
        self.mirror_rotation();
        let operation = &self.operations[0];
        let Some(end) = &operation.end else { return true };
        let retained = Lock { holder: id.to_owned(), retained: true };
        self.lock = operation.keeps_the_lock().then_some(retained);
        let is_renewal = operation.request.kind.consent() == Consent::Renewal;
        match self.schedule.as_mut().filter(|_| is_renewal) {
            Some(schedule) if end.reason == EndReason::WindowClosed => schedule.failed = None,
            Some(schedule) if end.reason.is_success() => {
                *schedule = RenewalSchedule { since: now, failed: None };
            }
            Some(schedule) if operation.request.scheduled => {
                let before = schedule.failed.map_or(0, |(_, count)| count);
                schedule.failed = Some((now, before % (MAX_RETRIES + 1) + 1));
            }
            _ => {}
        }
        true
    }

    /// The database has lost some of its history, so an agent may be at work on a step that is not
    /// recorded. This ends a running operation with its lock retained.
    pub fn interrupt(&mut self, now: Timestamp) {
        let Some(id) = self.active_operation().map(|active| active.request.id.clone()) else {
            return;
        };
        let detail = "the database lost part of its history, so an agent may still be at work";
        self.advance(&id, Obstacle::new(EndReason::Unconfirmed, detail).into(), now);
    }

    /// An operation whose end alone was lost did end, so it must not count as interrupted.
    fn restore_end(&mut self, remembered: &Self) {
        let (Some(stored), Some(ended)) =
            (self.operations.first_mut(), remembered.operations.first())
        else {
            return;
        };
        let is_confirmed = |operation: &Operation| {
            operation.end.as_ref().is_some_and(|end| end.reason != EndReason::Unconfirmed)
        };
        if stored.request.id == ended.request.id && is_confirmed(ended) && !is_confirmed(stored) {
            *stored = ended.clone();
            self.lock.take_if(|lock| lock.holder == ended.request.id);
            if ended.keeps_the_lock() {
                self.lock.get_or_insert(Lock { holder: ended.request.id.clone(), retained: true });
            }
            self.mirror_rotation();
        }
    }

    /// Puts back a lock, or its release, that a replica remembers and the database has lost.
    pub fn restore_lock(&mut self, remembered: &Self, now: Timestamp) {
        self.restore_end(remembered);
        let Some(lost) = &remembered.lock else { return };
        let held_by_it = |operation: &&Operation| operation.request.id == lost.holder;
        let rotation = remembered.rotation.as_ref().filter(|rotation| rotation.id == lost.holder);
        let is_known_to_have_ended = match rotation {
            Some(_) => self.rotation.as_ref().is_some_and(|stored| {
                stored.id == lost.holder && stored.state != RotationState::Running
            }),
            None => {
                self.operations.iter().find(held_by_it).is_some_and(|stored| stored.end.is_some())
            }
        };
        if is_known_to_have_ended {
            return;
        }
        if self.lock.is_none() {
            if rotation.is_some() {
                self.rotation = rotation.cloned();
            }
            if let Some(operation) = remembered.operations.iter().find(held_by_it) {
                self.remember(operation.clone());
            }
            self.lock = Some(lost.clone());
        }
        self.interrupt(now);
    }

    pub fn release(&mut self, id: &str) -> Result<(), Refusal> {
        let lock = self.lock.as_ref().ok_or(Refusal::NotLocked)?;
        if lock.holder != id {
            return Err(Refusal::OtherHolder(lock.holder.clone()));
        }
        if self.active_operation().is_some() {
            return Err(Refusal::StillRunning(lock.holder.clone()));
        }
        // Its tooling died without saying so.
        if let Some(rotation) = self.rotation.as_mut().filter(|rotation| rotation.id == id) {
            rotation.state = RotationState::Failed;
        }
        self.lock = None;
        Ok(())
    }
}

#[cfg(test)]
mod tests;
