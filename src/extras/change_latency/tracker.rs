//! Follows each object of one kind from a new generation until its controller has observed it.

use std::collections::{HashMap, HashSet};

use notafter_model::{
    latency::{Trigger, Unobserved},
    time::Timestamp,
};
use serde::{Deserialize, Serialize};

/// Later changes are served together with the last of these, and so report its trigger.
const MAX_PENDING: usize = 16;

/// All that is kept of an object.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Seen {
    generation: i64,
    /// When we first saw that generation.
    since: Option<Timestamp>,
    /// Generations not yet observed, with their triggers, oldest first.
    pending: Vec<(i64, Timestamp)>,
}

/// What an event or a list says of an object.
#[derive(Debug, Clone, Default)]
pub struct Sighting {
    pub uid: String,
    pub generation: i64,
    pub observed: Option<i64>,
    /// If it was written for this generation.
    pub stamp: Option<Timestamp>,
    /// When a manager last wrote its spec.
    pub managed_at: Option<Timestamp>,
}

#[derive(Default)]
pub struct Tracker {
    pub objects: HashMap<String, Seen>,
    /// Objects whose entry has changed or gone since it was last stored.
    pub dirty: HashSet<String>,
    /// False during the very first list, where what has converged is history.
    pub has_listed: bool,
}

impl Tracker {
    /// Gives the trigger of a change that took effect. `live` is false for an object from a list.
    pub fn see(&mut self, sighting: Sighting, live: bool, now: Timestamp) -> Option<Trigger> {
        let seen = self.objects.entry(sighting.uid.clone()).or_default();
        let before = seen.clone();
        if sighting.generation > seen.generation {
            // Some changes make a generation and leave the spec's last write as it was.
            let managed_at = sighting.managed_at.filter(|at| !live && Some(*at) > seen.since);
            let known = sighting.stamp.or(managed_at);
            seen.since = Some(now);
            if seen.pending.len() < MAX_PENDING {
                let trigger = known.map_or(now, |at| at.min(now));
                seen.pending.push((sighting.generation, trigger));
            } else if let Some(last) = seen.pending.last_mut() {
                last.0 = sighting.generation;
            }
        }
        seen.generation = sighting.generation;
        let served =
            seen.pending.partition_point(|(generation, _)| Some(*generation) <= sighting.observed);
        let oldest = seen.pending.drain(..served).map(|(_, trigger)| trigger).min();
        if *seen != before {
            self.dirty.insert(sighting.uid);
        }
        let trigger = oldest.filter(|_| self.has_listed)?;
        Some(if live { Ok(trigger) } else { Err(Unobserved::Unwatched) })
    }

    pub fn forget(&mut self, uid: &str) {
        self.dirty.extend(self.objects.remove_entry(uid).map(|(uid, _)| uid));
    }

    /// Ends a list that had just these objects.
    pub fn listed(&mut self, present: &HashSet<String>) {
        let gone = self.objects.extract_if(|uid, _| !present.contains(uid));
        self.dirty.extend(gone.map(|(uid, _)| uid));
        self.has_listed = true;
    }

    pub fn oldest_pending(&self) -> Option<Timestamp> {
        self.objects.values().flat_map(|seen| &seen.pending).map(|(_, trigger)| *trigger).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_seconds(seconds)
    }

    fn object(generation: i64, observed: i64, stamp: Option<i64>) -> Sighting {
        Sighting {
            uid: "u".into(),
            generation,
            observed: Some(observed),
            stamp: stamp.map(at),
            managed_at: Some(at(40)),
        }
    }

    fn tracker() -> Tracker {
        let mut tracker = Tracker::default();
        assert_eq!(tracker.see(object(1, 1, Some(0)), false, at(10)), None);
        tracker.listed(&["u".into()].into());
        tracker
    }

    #[test]
    fn changes_served_together_report_the_oldest_trigger_once() {
        let mut tracker = tracker();
        assert_eq!(tracker.see(object(2, 1, Some(20)), true, at(21)), None);
        assert_eq!(tracker.see(object(3, 1, None), true, at(30)), None);
        assert_eq!(tracker.see(object(4, 3, Some(99)), true, at(50)), Some(Ok(at(20))));
        // A stamp from the future is no stamp.
        assert_eq!(tracker.oldest_pending(), Some(at(50)));
        assert_eq!(tracker.see(object(4, 4, Some(99)), true, at(51)), Some(Ok(at(50))));
        assert_eq!(tracker.see(object(4, 4, Some(99)), false, at(200)), None);
    }

    #[test]
    fn our_downtime_is_not_the_controllers_latency() {
        let mut tracker = tracker();
        assert_eq!(
            tracker.see(object(2, 2, Some(20)), false, at(900)),
            Some(Err(Unobserved::Unwatched))
        );
        // Its spec was last written before we saw the generation before this one.
        assert_eq!(tracker.see(object(3, 2, None), false, at(950)), None);
        assert_eq!(tracker.see(object(3, 3, None), true, at(955)), Some(Ok(at(950))));
    }

    #[test]
    fn a_change_that_we_missed_dates_from_its_managed_fields() {
        let mut tracker = tracker();
        assert_eq!(tracker.see(object(2, 1, None), false, at(900)), None);
        assert_eq!(tracker.see(object(2, 2, None), true, at(905)), Some(Ok(at(40))));
    }

    #[test]
    fn an_object_that_went_while_pending_is_forgotten() {
        let mut tracker = tracker();
        for generation in 2..100 {
            tracker.see(object(generation, 1, None), true, at(generation));
        }
        assert_eq!(tracker.objects["u"].pending.len(), MAX_PENDING);
        tracker.listed(&HashSet::new());
        assert_eq!(tracker.oldest_pending(), None);
    }
}
