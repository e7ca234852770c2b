//! The certificates inside a cluster, and those of the kubeconfig that reaches it.
//!
//! What may soon need attention is kept whole, and of the rest only the first few names and dates, so
//! a tenant's size costs little memory. What a read could not see stays as it was last seen.

mod object;
mod section;

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use self::section::RECHECK_AHEAD;
pub use self::{
    object::{Condition, Life, Object, ObjectKind},
    section::{Gap, MAX_KEPT, MAX_OTHERS, Outlook, Section},
};
use super::{MAX_CLOCK_SKEW, Policy, Revision};
use crate::time::{MINUTE, Timestamp};

/// After a failure, or a broken object, which may be a passing state. It doubles twice.
const RETRY: Duration = MINUTE.saturating_mul(2);

/// What one read found.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reading {
    /// A kind that was read whole and has no certificate needs none.
    pub sections: BTreeMap<ObjectKind, Section>,
    /// The first cause of a [`Gap::Failed`].
    pub failure: Option<String>,
    /// How many reads in a row have failed or found a broken object, up to three.
    pub troubled_reads: u8,
}

impl Reading {
    pub fn section(&mut self, kind: ObjectKind) -> &mut Section {
        self.sections.entry(kind).or_default()
    }

    pub fn fail(&mut self, kind: ObjectKind, cause: &str) {
        self.section(kind).gap = Some(Gap::Failed);
        self.failure.get_or_insert_with(|| cause.to_owned());
    }

    /// Of a cluster that could not be reached at all.
    pub fn failed(cause: &str) -> Self {
        let mut reading = Self::default();
        ObjectKind::ALL.iter().for_each(|kind| reading.fail(*kind, cause));
        reading
    }

    /// What the kubeconfig has no right to read.
    pub fn forbidden(&self) -> impl Iterator<Item = ObjectKind> {
        let sections = self.sections.iter();
        sections.filter(|(_, section)| section.gap == Some(Gap::Forbidden)).map(|(kind, _)| *kind)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct State {
    /// The latest read, with what earlier ones knew of its gaps.
    pub known: Reading,
    /// `None` for a cluster that has no kubeconfig.
    pub attempted_at: Option<Timestamp>,
    /// The request that the latest read served.
    pub served: Revision,
}

impl State {
    /// `reading` is `None` if there is no kubeconfig. That forgets what was known only if the
    /// cluster `needs_no_kubeconfig`, since a file may have been deleted by mistake.
    pub fn after(
        &self,
        reading: Option<Reading>,
        needs_no_kubeconfig: bool,
        served: Revision,
        outlook: Outlook,
    ) -> Self {
        let mut known = match reading {
            Some(reading) => reading,
            None if needs_no_kubeconfig || self.attempted_at.is_none() => {
                return Self { served, ..Self::default() };
            }
            None => Reading::failed("it no longer has a kubeconfig"),
        };
        let earlier = Outlook { now: self.attempted_at.unwrap_or(outlook.now), ..outlook };
        for (kind, section) in &mut known.sections {
            if let Some(before) = self.known.sections.get(kind) {
                section.carry_over(*kind, before, earlier);
            }
            section.prune(*kind, outlook);
        }
        known.sections.retain(|_, section| *section != Section::default());
        let mut objects = known.sections.values().flat_map(|section| &section.objects);
        if known.failure.is_some() || objects.any(|object| object.life().is_none()) {
            known.troubled_reads = self.known.troubled_reads.min(2) + 1;
        }
        Self { known, attempted_at: Some(outlook.now), served }
    }

    /// When the next read is due, if there has been one.
    pub fn due(&self, policy: &Policy, now: Timestamp) -> Option<Timestamp> {
        let last = self.attempted_at.filter(|last| *last <= now + MAX_CLOCK_SKEW)?;
        let mut due = last + policy.inspection_interval;
        if let Some(doublings) = self.known.troubled_reads.min(3).checked_sub(1) {
            due = due.min(last + RETRY * (1 << doublings));
        }
        for (kind, section) in &self.known.sections {
            let renewed = section.objects.iter().filter(|object| object.is_renewed);
            let alarms = renewed.flat_map(|object| object.alarms(*kind, policy.warning_days));
            for recheck in alarms.map(|from| from - RECHECK_AHEAD).filter(|at| *at > last) {
                due = due.min(recheck.max(last + MINUTE));
            }
        }
        Some(due)
    }

    /// The latest read saw all that it has a right to, and is fresh.
    pub fn is_available(&self, policy: &Policy, now: Timestamp) -> bool {
        self.known.failure.is_none() && self.attempted_at.is_some_and(|at| policy.is_fresh(at, now))
    }
}
