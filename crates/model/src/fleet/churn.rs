//! Tells a cluster whose workers come and go all day, so that they don't fill its ledger.
//!
//! Each worker that discovery removes adds an hour to a debt, which time pays off. While the debt
//! is over a day, a new worker enters the ledger only once it has stayed for [`SETTLED_AFTER`].

use std::time::Duration;

use crate::time::{DAY, HOUR, Timestamp};

pub const SETTLED_AFTER: Duration = DAY;
const CHURNING_OVER: Duration = DAY;
/// So that it ends a day after the last removal.
const LARGEST_DEBT: Duration = DAY.saturating_mul(2);

/// When the debt will have been paid.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Churn(pub Timestamp);

impl Churn {
    pub fn is_high(self, now: Timestamp) -> bool {
        self.0 > now + CHURNING_OVER
    }

    pub fn after(self, removals: usize, now: Timestamp) -> Self {
        let added = HOUR.saturating_mul(removals.try_into().unwrap_or(u32::MAX)).min(LARGEST_DEBT);
        Self((self.0.max(now) + added).min(now + LARGEST_DEBT))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::NOW;

    #[test]
    fn a_rolling_replacement_is_recorded_and_an_autoscalers_day_is_not() {
        let after_a_week = |removals_an_hour| {
            let hours = (0..=7 * 24).map(|hour| NOW + HOUR * hour);
            hours.fold(Churn(NOW), |churn, now| churn.after(removals_an_hour, now))
        };
        let end = NOW + DAY * 7;
        assert!(!after_a_week(1).is_high(end));
        assert!(after_a_week(2).is_high(end));
        assert!(!after_a_week(usize::MAX).is_high(end + DAY));
    }
}
