//! What a node keeps beside its identity, and when it next calls the controller. It reads no clock.

use std::time::Duration;

use notafter_model::{
    enrolment::ids::KeyHash,
    time::{DAY, MINUTE, Timestamp},
};
use serde::{Deserialize, Serialize};

const SECOND: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(500);
/// The longest wait between tries, for a node that has no valid identity.
pub const URGENT_RETRY: Duration = Duration::from_secs(30);
/// And for any other.
pub const SLOW_RETRY: Duration = MINUTE.saturating_mul(5);

/// Its times are by the node's own clock, so a clock that is wrong but steady does no harm.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lease {
    pub node: String,
    pub issued_at: i64,
    pub renew_at: i64,
    pub expires_at: i64,
    /// The pins that the node's owner had given when the controller last answered. The controller's
    /// own bundle has replaced them, so that an old token can't bring back a retired CA.
    pub replaced_pins: Vec<KeyHash>,
}

impl Lease {
    /// The controller's advice on renewal is followed within 45% to 55% of the life.
    pub fn new(node: &str, renew_in_seconds: u64, lifetime_seconds: u64, now: Timestamp) -> Self {
        let life = Duration::from_secs(lifetime_seconds);
        let advised = Duration::from_secs(renew_in_seconds);
        let renew_in = advised.clamp(life / 100 * 45, life / 100 * 55).max(SECOND * 2);
        Self {
            node: node.to_owned(),
            issued_at: now.seconds(),
            renew_at: (now + renew_in).seconds(),
            expires_at: (now + life).seconds(),
            replaced_pins: Vec::new(),
        }
    }

    /// Stands for one that was lost. It is due at once.
    pub fn unknown(node: &str) -> Self {
        Self::new(node, 0, 0, Timestamp::from_seconds(0))
    }

    /// After the clock was set back, the time that is left can't be told.
    pub fn is_due(&self, now: Timestamp) -> bool {
        !(self.issued_at..self.renew_at).contains(&now.seconds())
    }

    pub fn next_check_in(&self, now: Timestamp) -> Duration {
        if self.is_due(now) {
            return Duration::ZERO;
        }
        Timestamp::from_seconds(self.renew_at).since(now).min(DAY)
    }

    /// Short enough for several tries between half-life and expiry.
    pub fn longest_retry(&self, now: Timestamp) -> Duration {
        let expiry = Timestamp::from_seconds(self.expires_at);
        let life = expiry.since(Timestamp::from_seconds(self.issued_at));
        let longest = if now < expiry { SLOW_RETRY } else { URGENT_RETRY };
        if life.is_zero() { longest } else { (life / 10).clamp(SECOND, longest) }
    }
}

/// `chance` is from 0 to 1. It spreads the nodes that lost the controller at the same moment.
pub fn retry_delay(failures: u32, longest: Duration, chance: f64) -> Duration {
    let doubled = FIRST_RETRY.saturating_mul(2u32.saturating_pow(failures));
    doubled.min(longest).mul_f64(0.5 + chance / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::from_seconds(1_800_000_000);

    #[test]
    fn renewal_is_near_half_life_whatever_the_controller_advises() {
        for (advised, followed) in [(0, 9), (10, 10), (u64::MAX, 11)] {
            let lease = Lease::new("a", advised, 20, NOW);
            assert_eq!(lease.next_check_in(NOW), SECOND * followed);
            assert!(!lease.is_due(NOW + SECOND * (followed - 1)));
            assert!(lease.is_due(NOW + SECOND * followed));
        }
        assert_eq!(Lease::new("a", u64::MAX, u64::MAX, NOW).next_check_in(NOW), DAY);
    }

    #[test]
    fn a_lost_lease_and_a_clock_that_went_back_renew_at_once() {
        assert!(Lease::unknown("a").is_due(NOW));
        assert_eq!(Lease::new("a", 1000, 2000, NOW).next_check_in(NOW - MINUTE), Duration::ZERO);
    }

    #[test]
    fn retries_slow_down_but_fit_into_the_life_that_is_left() {
        let month = Lease::new("a", 15 * 86_400, 30 * 86_400, NOW);
        assert_eq!(month.longest_retry(NOW), SLOW_RETRY);
        assert_eq!(month.longest_retry(NOW + DAY * 31), URGENT_RETRY);
        assert_eq!(Lease::new("a", 10, 20, NOW).longest_retry(NOW), SECOND * 2);
        let delays = [0, 3, u32::MAX].map(|failures| retry_delay(failures, MINUTE, 1.0));
        assert_eq!(delays, [FIRST_RETRY, SECOND * 4, MINUTE]);
        assert_eq!(retry_delay(u32::MAX, MINUTE, 0.0), MINUTE / 2);
    }
}
