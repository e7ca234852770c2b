//! What a page gets when it may not read every row.

use std::sync::Arc;

use notafter_actors::ports::Store as _;
use notafter_model::{credentials::Role, fleet::spec::ClusterSpec, health::tally::Tally};
use notafter_testbed::postgres::Postgres;
use notafter_transport::clock;

use super::{OPERATOR, Replica, Store, node_spec};

#[tokio::test]
async fn a_cluster_with_more_rows_than_may_be_read_is_outdated_and_never_half_counted() {
    let postgres = Postgres::new(false);
    let (replica, _) = Replica::with_a_node(&postgres).await;
    let Store { fleet, queries, .. } = &replica.store;
    let large = ClusterSpec::named("large".parse().unwrap());
    fleet.add_cluster(OPERATOR, &large).await.unwrap();
    for name in ["a", "b", "c"] {
        fleet.add_node(OPERATOR, &large.name, &node_spec(name, Role::Worker)).await.unwrap();
    }
    let clusters = queries.clusters(None).await.unwrap();
    let counted = async |max_nodes| {
        let tallies = queries.tallies_within(max_nodes, &clusters, clock::now()).await.unwrap();
        (tallies.by_cluster.values().map(Tally::nodes).sum::<u64>(), tallies.outdated.len())
    };
    assert_eq!([counted(0).await, counted(3).await, counted(4).await], [(0, 2), (1, 1), (4, 0)]);

    // The last figures stand in for a cluster that was too large already.
    let mut tallies = queries.tallies(&clusters, clock::now()).await.unwrap();
    let large = Arc::new(clusters[0].cluster.clone());
    let tally = tallies.remove(&large.lease.cluster).unwrap();
    replica.results.store_tallies(&[(large, tally)]).await.unwrap();
    assert_eq!(counted(1).await, (4, 0));
    postgres.sql("UPDATE clusters SET tally_basis = NULL");
    assert_eq!(counted(2).await, (4, 1));
}
