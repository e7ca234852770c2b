//! Only a live owner, or the live leader, writes what it learns.

use notafter_actors::{
    fact::Fact,
    ports::{Fate, Store as _, StoreError},
};
use notafter_model::fleet::Discovery;
use notafter_testbed::postgres::Postgres;

use super::Replica;

fn facts_of_the_leader() -> [Fact; 2] {
    let found = ("team.new".parse().unwrap(), "team/new-kubeconfig".parse().unwrap());
    [
        Fact::ClustersFound {
            clusters: [found].into(),
            complete: true,
            labels: None,
            failure: None,
        },
        Fact::ObjectsSeen {
            kind: "kind".into(),
            watched: vec!["kind".into()],
            objects: Vec::new(),
        },
    ]
}

async fn assert_fenced(replica: &Replica, facts: impl IntoIterator<Item = Fact>) {
    for fact in facts {
        let receipt = replica.results.record(&fact).await;
        assert!(matches!(receipt, Err(StoreError::Fenced)), "{fact:?}: {receipt:?}");
    }
}

#[tokio::test]
async fn the_leaders_facts_are_refused_from_any_other_and_once_its_lease_has_run_out() {
    let postgres = Postgres::new(false);
    let leader = Replica::join(&postgres).await;
    let follower = Replica::join(&postgres).await;
    assert_fenced(&follower, facts_of_the_leader()).await;

    postgres.sql("UPDATE replicas SET expires_at = now()");
    assert_fenced(&leader, facts_of_the_leader()).await;
    let rows = "SELECT (SELECT count(*) FROM clusters) + (SELECT count(*) FROM latency_kinds)";
    assert_eq!(postgres.sql(rows), "0");

    postgres.sql("UPDATE replicas SET expires_at = now() + interval '1 hour'");
    for fact in facts_of_the_leader() {
        assert!(leader.results.record(&fact).await.unwrap());
    }
    assert_eq!(postgres.sql(rows), "2");
}

#[tokio::test]
async fn what_was_learnt_under_an_earlier_epoch_is_not_stored() {
    let postgres = Postgres::new(false);
    let (replica, node) = Replica::with_a_node(&postgres).await;
    let result = replica.inspection(&node, 100).await;
    let discovery = Discovery { error: Some("403".into()), ..Discovery::default() };
    let fact = Fact::NodeDiscoveryWent { lease: result.lease(), discovery };

    postgres.sql("UPDATE clusters SET epoch = epoch + 1");
    assert_eq!(replica.results.commit(&[result]).await.unwrap(), [Fate::Dropped]);
    assert_fenced(&replica, [fact]).await;
    assert_eq!(postgres.sql("SELECT count(observed_at) FROM nodes"), "0");
}
