//! Which of a namespace's snapshots to delete.

use std::{collections::HashMap, sync::Arc};

use kube::ResourceExt;

use super::{crashes::CLAIM_LABEL, resources::VolumeSnapshot};

/// Per claim, then per namespace: failed ones first, then the oldest. One that is not ready yet
/// displaces no ready one, since it may still fail.
pub fn excess(
    mut snapshots: Vec<Arc<VolumeSnapshot>>,
    per_claim: usize,
    per_namespace: usize,
) -> Vec<Arc<VolumeSnapshot>> {
    snapshots.retain(|snapshot| snapshot.metadata.deletion_timestamp.is_none());
    snapshots.sort_by_cached_key(|it| {
        std::cmp::Reverse((!it.has_failed(), it.creation_timestamp(), it.name_any()))
    });
    // Each count is of all that are kept, and of the ready ones among them.
    let (mut by_claim, mut in_namespace) = (HashMap::new(), [0; 2]);
    snapshots.retain(|snapshot| {
        let of_claim =
            by_claim.entry(snapshot.labels().get(CLAIM_LABEL).cloned()).or_insert([0; 2]);
        let rivals = usize::from(snapshot.is_ready());
        let keep = of_claim[rivals] < per_claim && in_namespace[rivals] < per_namespace;
        for counts in [of_claim, &mut in_namespace].into_iter().filter(|_| keep) {
            counts[..=rivals].iter_mut().for_each(|count| *count += 1);
        }
        !keep
    });
    snapshots
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A name is its claim, its age rank from the oldest, then `f`ailed, `d`eleting or `r`eady.
    fn doomed(names: &[&str], per_claim: usize, per_namespace: usize) -> Vec<String> {
        let snapshot = |name: &&str| {
            let at = format!("2027-01-0{}T00:00:00Z", &name[1..2]);
            let metadata = json!({
                "name": name, "labels": {CLAIM_LABEL: &name[..1]}, "creationTimestamp": at,
                "deletionTimestamp": name.ends_with('d').then_some(&at),
            });
            let status = json!({"readyToUse": name.ends_with('r'), "error": name.ends_with('f').then_some(json!({}))});
            Arc::new(
                serde_json::from_value(json!({"metadata": metadata, "spec": {}, "status": status}))
                    .unwrap(),
            )
        };
        let mut doomed: Vec<_> =
            excess(names.iter().map(snapshot).collect(), per_claim, per_namespace)
                .iter()
                .map(|it| it.name_any())
                .collect();
        doomed.sort();
        doomed
    }

    #[test]
    fn failed_snapshots_go_first_and_then_the_oldest() {
        let names = ["a1", "a3", "a5f", "a6d", "b2", "b4", "b7"];
        assert_eq!(doomed(&names, 3, 6), [""; 0]);
        assert_eq!(doomed(&names, 2, 6), ["a5f", "b2"]);
        assert_eq!(doomed(&names, 2, 3), ["a1", "a5f", "b2"]);
        assert_eq!(doomed(&names, 3, 4), ["a1", "a5f"]);
        assert_eq!(doomed(&["a1r", "a2", "a3"], 1, 1), ["a2"]);
        assert_eq!(doomed(&["a1r", "a2r", "a3"], 1, 1), ["a1r"]);
    }
}
