//! Nodes that get their own identities: who may enrol, and who may renew.

pub mod admission;
pub mod ids;
pub mod refusal;
pub mod token;

#[cfg(test)]
mod tests;

use std::time::Duration;

use self::ids::EnrolmentId;
use crate::time::{DAY, Timestamp};

/// How long after its identity expired a node may still renew it.
pub const GRACE: Duration = DAY.saturating_mul(90);

/// Whom the controller accepts at a node's address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// Any agent of its cluster under our CA.
    HandIssued,
    /// Only this enrolment, whose latest certificate lasts `until`.
    Enrolled { id: EnrolmentId, until: Timestamp },
    /// No one.
    Revoked { at: Timestamp },
}

/// About half the life. `chance` is from 0 to 1, and spreads out nodes that enrolled together.
pub fn renew_in(lifetime: Duration, chance: f64) -> Duration {
    lifetime.mul_f64(0.45 + 0.1 * chance)
}

/// An identity that renews itself is no one's concern until it has failed to for some time.
pub fn is_overdue(issued_at: Timestamp, expiry: Timestamp, now: Timestamp) -> bool {
    expiry.since(now) < expiry.since(issued_at) / 4
}
