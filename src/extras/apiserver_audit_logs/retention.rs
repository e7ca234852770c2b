//! Which of a namespace's snapshots to delete.

use std::{cmp::Reverse, collections::HashMap, sync::Arc};

use kube::ResourceExt;
use notafter_model::time::Timestamp;

use super::snapshots::{CLAIM_LABEL, State, VolumeSnapshot};

/// Per claim, then per namespace: those that have failed for good first, then the oldest. None is
/// displaced by one that is further from ready, since that may still fail.
pub fn excess(
    mut snapshots: Vec<Arc<VolumeSnapshot>>,
    per_claim: usize,
    per_namespace: usize,
    now: Timestamp,
) -> Vec<Arc<VolumeSnapshot>> {
    snapshots.retain(|snapshot| snapshot.metadata.deletion_timestamp.is_none());
    snapshots.sort_by_cached_key(|snapshot| {
        Reverse((snapshot.state(now) != State::Failed, snapshot.created_at(), snapshot.name_any()))
    });
    let mut kept_by_claim: HashMap<Option<String>, Vec<State>> = HashMap::new();
    let mut kept = Vec::new();
    let mut excess = Vec::new();
    for snapshot in snapshots {
        let state = snapshot.state(now);
        let rivals = |kept: &[State]| kept.iter().filter(|other| **other >= state).count();
        let claim = snapshot.labels().get(CLAIM_LABEL).cloned();
        let of_claim = kept_by_claim.entry(claim).or_default();
        if rivals(of_claim) < per_claim && rivals(&kept) < per_namespace {
            of_claim.push(state);
            kept.push(state);
        } else {
            excess.push(snapshot);
        }
    }
    excess
}

#[cfg(test)]
mod tests {
    use notafter_model::time::rfc3339;
    use serde_json::json;

    use super::*;

    const NOW: &str = "2027-01-09T00:30:00Z";

    /// A name is its claim, its day of the month, and then any of: `r`eady, `c`ut, `d`eleting, a new
    /// `e`rror, an `o`ld error, and an `u`ndated one.
    fn snapshot(name: &str) -> Arc<VolumeSnapshot> {
        let at = format!("2027-01-0{}T00:00:00Z", &name[1..2]);
        let has = |flag: char| name[2..].contains(flag);
        let metadata = json!({
            "name": name,
            "labels": {CLAIM_LABEL: &name[..1]},
            "creationTimestamp": at,
            "deletionTimestamp": has('d').then_some(&at),
        });
        let errors = [('e', Some(NOW)), ('o', Some(at.as_str())), ('u', None)];
        let error = errors.into_iter().find(|(flag, _)| has(*flag));
        let status = json!({
            "readyToUse": has('r'),
            "creationTime": has('c').then_some(&at),
            "error": error.map(|(_, time)| json!({"time": time})),
        });
        serde_json::from_value(json!({"metadata": metadata, "spec": {}, "status": status})).unwrap()
    }

    fn doomed(names: &[&str], per_claim: usize, per_namespace: usize) -> Vec<String> {
        let snapshots = names.iter().copied().map(snapshot).collect();
        let excess = excess(snapshots, per_claim, per_namespace, rfc3339::parse(NOW).unwrap());
        let mut doomed: Vec<_> = excess.iter().map(|snapshot| snapshot.name_any()).collect();
        doomed.sort();
        doomed
    }

    #[test]
    fn snapshots_that_failed_for_good_go_first_and_then_the_oldest() {
        let names = ["a1", "a3", "a5o", "a6d", "b2", "b4", "b7"];
        assert_eq!(doomed(&names, 3, 6), [""; 0]);
        assert_eq!(doomed(&names, 2, 6), ["a5o", "b2"]);
        assert_eq!(doomed(&names, 2, 3), ["a1", "a5o", "b2"]);
        assert_eq!(doomed(&names, 3, 4), ["a1", "a5o"]);
        assert_eq!(doomed(&["a1r", "a2u"], 1, 9), ["a2u"]);
    }

    #[test]
    fn a_passing_error_costs_a_snapshot_nothing() {
        for newest in ["a9e", "a9u", "a9o", "a8e", "a8ce"] {
            assert_eq!(doomed(&["a1r", "a2r", newest], 2, 2), [""; 0], "{newest}");
            assert_eq!(doomed(&["a1", "a2", newest], 2, 2), ["a1"], "{newest}");
        }
        assert_eq!(doomed(&["a1r", "a2ro"], 1, 1), ["a1r"]);
    }

    #[test]
    fn none_is_displaced_by_one_that_is_further_from_ready() {
        assert_eq!(doomed(&["a1r", "a2", "a3"], 1, 1), ["a2"]);
        assert_eq!(doomed(&["a1r", "a2r", "a3"], 1, 1), ["a1r"]);
        assert_eq!(doomed(&["a1r", "b2c", "b3e"], 1, 1), [""; 0]);
        assert_eq!(doomed(&["a1ce", "a2", "a3"], 1, 1), ["a2"]);
    }
}
