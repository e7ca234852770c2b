//! Which of a namespace's snapshots to delete.

use std::{collections::HashMap, sync::Arc};

use kube::ResourceExt;

use super::{crashes::CLAIM_LABEL, resources::VolumeSnapshot};

/// Per claim, then per namespace: failed ones first, then the oldest.
pub fn excess(
    mut snapshots: Vec<Arc<VolumeSnapshot>>,
    per_claim: usize,
    per_namespace: usize,
) -> Vec<Arc<VolumeSnapshot>> {
    snapshots.retain(|snapshot| snapshot.metadata.deletion_timestamp.is_none());
    snapshots.sort_by_cached_key(|it| {
        std::cmp::Reverse((!it.has_failed(), it.creation_timestamp(), it.name_any()))
    });
    let (mut by_claim, mut kept) = (HashMap::new(), 0);
    snapshots.retain(|snapshot| {
        let of_claim = by_claim.entry(snapshot.labels().get(CLAIM_LABEL).cloned()).or_insert(0);
        *of_claim += 1;
        let keep = *of_claim <= per_claim && kept < per_namespace;
        kept += usize::from(keep);
        !keep
    });
    snapshots
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A name is its claim, its age rank from the oldest, then `f` if failed or `d` if being deleted.
    fn doomed(names: &[&str], per_claim: usize, per_namespace: usize) -> Vec<String> {
        let snapshot = |name: &&str| {
            let at = format!("2027-01-0{}T00:00:00Z", &name[1..2]);
            let metadata = json!({
                "name": name, "labels": {CLAIM_LABEL: &name[..1]}, "creationTimestamp": at,
                "deletionTimestamp": name.ends_with('d').then_some(&at),
            });
            let status = json!({"error": name.ends_with('f').then_some(json!({}))});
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
    }
}
