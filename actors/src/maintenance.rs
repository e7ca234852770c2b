//! A cluster's mutation lock, and the renewal cycles and etcd key rotations that hold it.
//!
//! This is one stored document. Every change to it is a method here that takes `now`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    closed_set,
    model::{Policy, RenewalMode},
    renewal::{Component, Obstacle, Reason, Step},
    text,
    time::{HOUR, Timestamp},
};

const RETRY_AFTER: Duration = HOUR;
const MAX_RETRIES: u8 = 2;
/// The ledger has the rest.
const CYCLES_KEPT: usize = 10;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Maintenance {
    /// `None` for manual renewal.
    pub schedule: Option<Schedule>,
    pub lock: Option<Lock>,
    /// Newest first.
    pub cycles: Vec<Cycle>,
    pub rotation: Option<Rotation>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    /// The opt-in or the last success. A check is due one interval later.
    pub since: Timestamp,
    /// When a scheduled cycle last failed, and which failure in its round of retries that was.
    pub failed: Option<(Timestamp, u8)>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lock {
    /// The id of a cycle or a rotation.
    pub holder: String,
    /// Its holder failed, and may still be changing the cluster.
    pub retained: bool,
}

closed_set! {
    pub enum CycleState {
        Accepted = "accepted",
        Succeeded = "succeeded",
        Failed = "failed",
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    pub id: String,
    pub scheduled: bool,
    pub force: bool,
    pub rescue: bool,
    pub traceparent: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cycle {
    pub request: Request,
    pub accepted_at: Timestamp,
    /// `None` until the nodes have been looked at.
    pub plan: Option<Vec<Step>>,
    pub steps_done: usize,
    /// Set before the next step's agent is first asked, so that a successor asks for the same.
    pub step_expires_at: Option<Timestamp>,
    /// `node/component` for each that had no manifest.
    pub skipped: Vec<String>,
    pub end: Option<End>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    pub at: Timestamp,
    pub reason: Reason,
    pub detail: String,
}

/// What the owner of a cycle records as it goes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Progress {
    Planned(Vec<Step>),
    StepStarted { index: usize, expires_at: Timestamp },
    StepDone { index: usize, skipped: Vec<Component> },
    Ended { reason: Reason, detail: String },
}

closed_set! {
    pub enum RotationState {
        Running = "running",
        Succeeded = "succeeded",
        Failed = "failed",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rotation {
    pub id: String,
    pub state: RotationState,
    pub phase: String,
    pub progress_at: Timestamp,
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

impl Cycle {
    pub fn state(&self) -> CycleState {
        match &self.end {
            None => CycleState::Accepted,
            Some(end) if end.reason.is_success() => CycleState::Succeeded,
            Some(_) => CycleState::Failed,
        }
    }

    pub fn step(&self, index: usize) -> Option<&Step> {
        self.plan.as_ref()?.get(index)
    }
}

impl Maintenance {
    pub fn mode(&self) -> RenewalMode {
        if self.schedule.is_some() { RenewalMode::Automatic } else { RenewalMode::Manual }
    }

    pub fn set_mode(&mut self, mode: RenewalMode, now: Timestamp) {
        if mode != self.mode() {
            let opted_in = Schedule { since: now, failed: None };
            self.schedule = (mode == RenewalMode::Automatic).then_some(opted_in);
        }
    }

    pub fn active_cycle(&self) -> Option<&Cycle> {
        self.cycles.first().filter(|cycle| cycle.end.is_none())
    }

    pub fn is_lock_retained(&self) -> bool {
        self.lock.as_ref().is_some_and(|lock| lock.retained)
    }

    pub fn due(&self, policy: &Policy) -> Option<Timestamp> {
        Some(self.schedule.as_ref()?.since + policy.renewal_interval)
    }

    pub fn overdue(&self, policy: &Policy, now: Timestamp) -> Duration {
        self.due(policy).map(|due| now.since(due)).unwrap_or_default()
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

    pub fn accept(&mut self, request: Request, now: Timestamp) -> Result<(), Refusal> {
        self.ensure_unlocked()?;
        self.lock = Some(Lock { holder: request.id.clone(), retained: false });
        self.cycles.truncate(CYCLES_KEPT - 1);
        let cycle = Cycle {
            request,
            accepted_at: now,
            plan: None,
            steps_done: 0,
            step_expires_at: None,
            skipped: Vec::new(),
            end: None,
        };
        self.cycles.insert(0, cycle);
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
        if let Some(Obstacle { reason, detail }) = refusal {
            self.advance(&id, Progress::Ended { reason, detail }, now);
        }
        Ok(())
    }

    /// Says whether anything changed: progress that is already recorded is ignored, so a write
    /// whose outcome is unknown can be repeated.
    pub fn advance(&mut self, id: &str, progress: Progress, now: Timestamp) -> bool {
        let active = self.cycles.first_mut().filter(|it| it.request.id == id && it.end.is_none());
        let Some(cycle) = active else { return false };
        match progress {
            Progress::Planned(steps) if cycle.plan.is_none() => cycle.plan = Some(steps),
            Progress::StepStarted { index, expires_at }
                if index == cycle.steps_done && cycle.step_expires_at.is_none() =>
            {
                cycle.step_expires_at = Some(expires_at);
            }
            Progress::StepDone { index, skipped } if index == cycle.steps_done => {
                let Some(node) = cycle.step(index).map(|it| it.node.clone()) else { return false };
                cycle.skipped.extend(skipped.iter().map(|component| format!("{node}/{component}")));
                (cycle.steps_done, cycle.step_expires_at) = (index + 1, None);
            }
            Progress::Ended { reason, detail } => {
                cycle.end = Some(End { at: now, reason, detail: text::clean(&detail) });
                let retained = Lock { holder: id.to_owned(), retained: true };
                self.lock = (reason == Reason::Unconfirmed).then_some(retained);
                match &mut self.schedule {
                    Some(schedule) if reason.is_success() => {
                        *schedule = Schedule { since: now, failed: None };
                    }
                    Some(schedule) if cycle.request.scheduled => {
                        let before = schedule.failed.map_or(0, |(_, count)| count);
                        schedule.failed = Some((now, before % (MAX_RETRIES + 1) + 1));
                    }
                    _ => {}
                }
            }
            _ => return false,
        }
        true
    }

    pub fn release(&mut self, id: &str) -> Result<(), Refusal> {
        let lock = self.lock.as_ref().ok_or(Refusal::NotLocked)?;
        if lock.holder != id {
            return Err(Refusal::OtherHolder(lock.holder.clone()));
        }
        if self.active_cycle().is_some() {
            return Err(Refusal::StillRunning(lock.holder.clone()));
        }
        // Its tooling died without saying so.
        if let Some(rotation) = self.rotation.as_mut().filter(|rotation| rotation.id == id) {
            rotation.state = RotationState::Failed;
        }
        self.lock = None;
        Ok(())
    }

    /// Says whether anything changed. `new_id` is used if this starts a rotation.
    pub fn report_rotation(
        &mut self,
        state: RotationState,
        phase: Option<&str>,
        new_id: &str,
        now: Timestamp,
    ) -> Result<bool, Refusal> {
        let holder = self.lock.as_ref().map(|lock| lock.holder.as_str());
        let current = self.rotation.as_ref().filter(|last| {
            holder == Some(&last.id) || (last.state == state && state == RotationState::Succeeded)
        });
        let phase = phase.or(current.map(|it| &*it.phase)).unwrap_or_default().to_owned();
        let id = match current {
            Some(current) if current.state == state && current.phase == phase => return Ok(false),
            Some(current) if holder.is_none_or(|holder| holder == current.id) => current.id.clone(),
            _ => self.ensure_unlocked().map(|()| new_id.to_owned())?,
        };
        let lock = Lock { holder: id.clone(), retained: state == RotationState::Failed };
        self.lock = (state != RotationState::Succeeded).then_some(lock);
        self.rotation = Some(Rotation { id, state, phase, progress_at: now });
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::{RotationState::*, *};
    use crate::tree::fakes::POLICY;

    fn hour(n: u32) -> Timestamp {
        Timestamp::from_seconds(0) + HOUR * n
    }

    fn run(state: &mut Maintenance, reason: Reason, now: Timestamp) {
        let request = Request { id: "c".into(), scheduled: true, ..Request::default() };
        state.accept(request, now).unwrap();
        assert_eq!(state.next_start(&POLICY), None);
        assert!(state.advance("c", Progress::Ended { reason, detail: String::new() }, now));
    }

    #[test]
    fn a_failure_is_retried_twice_and_only_success_moves_the_due_time() {
        let mut state = Maintenance::default();
        assert_eq!(state.overdue(&POLICY, hour(99)), Duration::ZERO);
        state.set_mode(RenewalMode::Automatic, hour(0));
        state.set_mode(RenewalMode::Automatic, hour(5));
        for start in [12, 13, 14, 26, 27] {
            assert_eq!(state.next_start(&POLICY), Some(hour(start)));
            run(&mut state, Reason::GateFailed, hour(start));
            assert_eq!(state.due(&POLICY), Some(hour(12)));
        }
        run(&mut state, Reason::Unchanged, hour(28));
        assert_eq!(state.next_start(&POLICY), Some(hour(40)));
        assert_eq!(state.next_start(&Policy { scheduled_renewal: false, ..POLICY }), None);
    }

    #[test]
    fn an_unconfirmed_stop_keeps_the_lock_until_its_own_id_releases_it() {
        let mut state = Maintenance::default();
        run(&mut state, Reason::Unconfirmed, hour(0));
        assert!(state.is_lock_retained());
        assert_eq!(state.accept(Request::default(), hour(1)), Err(Refusal::Locked("c".into())));
        assert_eq!(state.release("d"), Err(Refusal::OtherHolder("c".into())));
        assert_eq!(state.release("c"), Ok(()));
        state.accept(Request { id: "d".into(), ..Request::default() }, hour(1)).unwrap();
        assert_eq!(state.release("d"), Err(Refusal::StillRunning("d".into())));
        assert!(state.report_rotation(Running, None, "r", hour(1)).is_err());
    }

    #[test]
    fn a_rotation_holds_the_lock_and_a_repeated_phase_is_not_progress() {
        let mut state = Maintenance::default();
        let mut report = |to, phase, at| {
            state.report_rotation(to, phase, &format!("r{at}"), hour(at)).unwrap();
            let rotation = state.rotation.clone().unwrap();
            (rotation.id, rotation.progress_at, state.lock.clone().map(|lock| lock.retained))
        };
        assert_eq!(report(Running, Some("a"), 0), ("r0".into(), hour(0), Some(false)));
        assert_eq!(report(Running, Some("a"), 1), ("r0".into(), hour(0), Some(false)));
        assert_eq!(report(Running, Some("b"), 2), ("r0".into(), hour(2), Some(false)));
        assert_eq!(report(Failed, None, 3), ("r0".into(), hour(3), Some(true)));
        assert_eq!(report(Running, None, 4), ("r0".into(), hour(4), Some(false)));
        assert_eq!(report(Succeeded, None, 5), ("r0".into(), hour(5), None));
        assert_eq!(report(Running, None, 6), ("r6".into(), hour(6), Some(false)));
    }
}
