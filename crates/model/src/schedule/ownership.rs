//! Which replica owns which cluster.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::names::ClusterId;

pub type ReplicaId = i64;

/// The fewest moves that give every cluster a live owner and leave the replicas' shares within one
/// cluster of each other.
pub fn rebalance(
    replicas: &[ReplicaId],
    owners: &[(ClusterId, Option<ReplicaId>)],
) -> Vec<(ClusterId, ReplicaId)> {
    if replicas.is_empty() {
        return Vec::new();
    }
    let mut shares: BTreeMap<_, _> = replicas.iter().map(|id| (*id, Vec::new())).collect();
    let mut spare = Vec::new();
    for (cluster, owner) in owners {
        owner.and_then(|id| shares.get_mut(&id)).unwrap_or(&mut spare).push(*cluster);
    }
    // The remainder stays with those that hold the most already.
    let mut shares: Vec<_> = shares.into_iter().collect();
    shares.sort_by_key(|(_, share)| Reverse(share.len()));
    let (even, remainder) = (owners.len() / shares.len(), owners.len() % shares.len());
    let quota = |rank: usize| even + usize::from(rank < remainder);

    for (rank, (_, share)) in shares.iter_mut().enumerate() {
        spare.extend(share.drain(quota(rank).min(share.len())..));
    }
    let vacancies = shares
        .iter()
        .enumerate()
        .flat_map(|(rank, (id, share))| std::iter::repeat_n(*id, quota(rank) - share.len()));
    spare.into_iter().zip(vacancies).collect()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_new_replica_takes_only_its_share() {
        let owners: Vec<_> = (0..9).map(|cluster| (cluster, Some(cluster % 2))).collect();
        let moves = rebalance(&[0, 1, 2], &owners);
        assert_eq!(moves.iter().map(|(_, to)| *to).collect::<Vec<_>>(), [2, 2, 2]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..Default::default() })]

        #[test]
        fn shares_even_out_and_then_stay(
            live in 1i64..6,
            owners in prop::collection::vec(prop::option::of(0i64..8), 0..60),
        ) {
            let replicas: Vec<_> = (0..live).collect();
            let mut owners: Vec<_> = (0..).zip(owners).collect();
            let moves = rebalance(&replicas, &owners);
            for (cluster, _) in &moves {
                let from = owners[*cluster as usize].1;
                prop_assert!(moves.iter().all(|(_, to)| Some(*to) != from), "gave and took");
            }
            for (cluster, to) in moves {
                owners[cluster as usize].1 = Some(to);
            }
            let size = |id| owners.iter().filter(|(_, owner)| *owner == Some(id)).count();
            let sizes: Vec<_> = (0..live).map(size).collect();
            prop_assert_eq!(sizes.iter().sum::<usize>(), owners.len());
            prop_assert!(sizes.iter().max().unwrap() - sizes.iter().min().unwrap() <= 1);
            prop_assert_eq!(rebalance(&replicas, &owners), []);
        }
    }
}
