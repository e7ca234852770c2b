//! What the operator has decided, for the fleet and for a cluster.

use std::time::Duration;

use crate::{closed_set, time::Timestamp};

/// The settings that decisions depend on.
#[derive(Debug, Clone, Copy)]
pub struct Policy {
    pub monitoring: bool,
    pub inspection_interval: Duration,
    pub observation_max_age: Duration,
    pub warning_days: u32,
    /// Only `check` changes it, since the alert rules know the default.
    pub critical_days: u32,
    pub scheduled_renewal: bool,
    pub renewal_interval: Duration,
    pub renewal_threshold: Duration,
}

/// A stored time further ahead than this is from a wrong clock, and says nothing of how old it is.
pub const MAX_CLOCK_SKEW: Duration = Duration::from_secs(5 * 60);

impl Policy {
    /// For judging a node's files with no controller.
    pub fn for_check(warning_days: u32, critical_days: u32) -> Self {
        Self {
            monitoring: true,
            inspection_interval: Duration::ZERO,
            observation_max_age: Duration::ZERO,
            warning_days,
            critical_days,
            scheduled_renewal: false,
            renewal_interval: Duration::ZERO,
            renewal_threshold: Duration::ZERO,
        }
    }

    pub fn is_fresh(&self, at: Timestamp, now: Timestamp) -> bool {
        (now - self.observation_max_age..=now + MAX_CLOCK_SKEW).contains(&at)
    }
}

closed_set! {
    #[strum(serialize_all = "snake_case")]
    pub enum RenewalMode {
        Manual,
        Automatic,
    }
}
