//! The last etcd key rotation, whether we ran it or other tooling reported it.

use super::{Lock, Maintenance, Operation, OperationKind, OperationState, Refusal};
use crate::{closed_set, time::Timestamp};

closed_set! {
    #[strum(serialize_all = "snake_case")]
    pub enum RotationState {
        Running,
        Succeeded,
        Failed,
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rotation {
    pub id: String,
    pub state: RotationState,
    pub phase: String,
    pub progress_at: Timestamp,
}

impl Maintenance {
    /// Our own rotation feeds the same series and alerts as a reported one.
    pub(super) fn mirror_rotation(&mut self) {
        let is_rotation = |latest: &&Operation| latest.request.kind == OperationKind::KeyRotation;
        let Some(operation) = self.operations.first().filter(is_rotation) else { return };
        let step = operation.steps().get(operation.steps_done());
        self.rotation = Some(Rotation {
            id: operation.request.id.clone(),
            state: match operation.state() {
                OperationState::Accepted => RotationState::Running,
                OperationState::Succeeded => RotationState::Succeeded,
                OperationState::Failed => RotationState::Failed,
            },
            phase: step.map(|step| step.action.to_string()).unwrap_or_default(),
            progress_at: operation.progress_at,
        });
    }

    /// Says whether anything changed. `new_id` is used if this starts a rotation.
    pub fn report_rotation(
        &mut self,
        state: RotationState,
        phase: Option<&str>,
        new_id: &str,
        now: Timestamp,
    ) -> Result<bool, Refusal> {
        if let Some(own) = self.active_operation() {
            return Err(Refusal::Locked(own.request.id.clone()));
        }
        let holder = self.lock.as_ref().map(|lock| lock.holder.as_str());
        let current = self.rotation.as_ref().filter(|last| {
            holder == Some(&last.id) || (last.state == state && state == RotationState::Succeeded)
        });
        let phase =
            phase.or(current.map(|rotation| &*rotation.phase)).unwrap_or_default().to_owned();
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
