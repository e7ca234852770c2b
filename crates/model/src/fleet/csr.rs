//! Snapshots of a cluster's kubelet-serving CSRs, and when one is worth a write.

pub mod holders;
pub mod listing;
pub mod mode;
pub mod name;
pub mod request;
pub mod review;

#[cfg(test)]
mod tests;

use std::time::Duration;

use self::review::Review;
use crate::{
    fleet::Revision,
    time::{MINUTE, Timestamp},
};

pub const POLL_INTERVAL: Duration = MINUTE;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    pub pending: u64,
    pub failed: u64,
    pub denied: u64,
    pub oldest_pending: Option<Timestamp>,
}

/// What one complete list came to.
#[derive(Debug, Clone, Default)]
pub struct Reading {
    pub counts: Counts,
    pub review: Review,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Snapshot {
    pub counts: Counts,
    pub observed_at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    #[error("it has no kubeconfig")]
    NoKubeconfig,
    #[error("{0}")]
    Failed(String),
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct State {
    /// From the last complete list.
    pub snapshot: Option<Snapshot>,
    /// Of that list. It is empty if a 0.1.0 replica read it.
    pub review: Review,
    /// Why the latest read failed, if it did.
    pub error: Option<ReadError>,
    /// The request that the latest read served.
    pub served: Revision,
}

impl State {
    /// The state to store after a read, or `None` if the stored one will do. An unchanged snapshot
    /// is refreshed at the second poll after it was stored, or at the third if `late`.
    pub fn after(
        &self,
        read: Result<Reading, ReadError>,
        served: Revision,
        late: bool,
        now: Timestamp,
    ) -> Option<Self> {
        let next = match read {
            Ok(Reading { counts, review }) => {
                let snapshot = Some(Snapshot { counts, observed_at: now });
                Self { snapshot, review, error: None, served }
            }
            Err(error) => Self { error: Some(error), served, ..self.clone() },
        };
        // Half a poll early, so that a slow read doesn't push the refresh to the next poll.
        let refresh_after = POLL_INTERVAL * (2 + u32::from(late)) - POLL_INTERVAL / 2;
        let changed = match (self.snapshot, next.snapshot) {
            (Some(old), Some(new)) => {
                old.counts != new.counts
                    || new.observed_at < old.observed_at
                    || new.observed_at.since(old.observed_at) >= refresh_after
            }
            (old, new) => old != new,
        };
        let has_other_causes = next.error != self.error || next.review != self.review;
        (changed || has_other_causes || served > self.served).then_some(next)
    }
}
