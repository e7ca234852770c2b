//! A cluster's renewal schedule, as its windows bend it.

use std::time::Duration;

use crate::{
    fleet::{Cluster, Policy},
    time::{HOUR, Timestamp},
};

/// How long a renewal may be due, while it could start, before that is a problem.
const OVERDUE_AFTER: Duration = HOUR;

impl Cluster {
    /// Time before the windows last changed was spent under other windows, so it does not count.
    fn renewal_wanted_from(&self, policy: &Policy) -> Option<Timestamp> {
        let due = self.maintenance.due(policy)?;
        Some(self.windows_changed_at.map_or(due, |changed_at| due.max(changed_at)))
    }

    /// When a scheduled check could first start.
    pub fn renewal_due(&self, policy: &Policy) -> Option<Timestamp> {
        let wanted = self.renewal_wanted_from(policy)?;
        Some(self.windows.next_span(wanted).map_or(wanted, |span| span.start))
    }

    /// When the windows will have been open for an hour since a check fell due. Windows
    /// that never open excuse nothing.
    pub fn renewal_overdue_at(&self, policy: &Policy) -> Option<Timestamp> {
        let wanted = self.renewal_wanted_from(policy)?;
        Some(self.windows.after_open_for(wanted, OVERDUE_AFTER).unwrap_or(wanted + OVERDUE_AFTER))
    }

    /// It passes an hour at [`Self::renewal_overdue_at`], which is what the alert rule tests.
    pub fn renewal_lateness(&self, policy: &Policy, now: Timestamp) -> Duration {
        let overdue_at = self.renewal_overdue_at(policy);
        overdue_at.map(|moment| now.since(moment - OVERDUE_AFTER)).unwrap_or_default()
    }
}
