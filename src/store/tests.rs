//! The store against a real PostgreSQL, with no actors.

mod fencing;
mod links;
mod operations;
mod tallies;

use std::sync::Arc;

use notafter_actors::{
    outbox::{NodeWrite, Write},
    ports::{Fate, Store as _},
    registry::Known,
};
use notafter_model::{
    credentials::Role,
    fleet::{
        Attempt, Cluster, Node, Observation,
        names::ClusterName,
        spec::{ClusterSpec, NodeSpec},
    },
    health::{Health, tally::Tally},
    samples::{self, POLICY},
    schedule::Schedule,
    time::{DAY, HOUR},
};
use notafter_testbed::postgres::Postgres;
use notafter_transport::clock;

use super::{Error, Store, fleet::WantedFleet, replicas::Membership, results::Results};

const OPERATOR: &str = "operator:test";

/// One replica. Its lease is good for longer than a test, and nothing renews it.
struct Replica {
    store: Store,
    results: Results,
    _membership: Arc<Membership>,
}

fn prod() -> ClusterName {
    "prod".parse().unwrap()
}

fn cluster_spec() -> ClusterSpec {
    ClusterSpec::named(prod())
}

fn node_spec(name: &str, role: Role) -> NodeSpec {
    NodeSpec {
        name: name.parse().unwrap(),
        address: "localhost".parse().unwrap(),
        role,
        joined: true,
    }
}

impl Replica {
    async fn join(postgres: &Postgres) -> Self {
        let store = Store::new(postgres.url().parse().unwrap(), POLICY);
        let membership = store.join(false).await.unwrap();
        postgres.sql("UPDATE replicas SET expires_at = now() + interval '1 hour'");
        Self { results: store.results(1), store, _membership: membership }
    }

    /// It owns `prod`, whose one node is `cp-1`.
    async fn with_a_node(postgres: &Postgres) -> (Self, Node) {
        let replica = Self::join(postgres).await;
        let fleet = &replica.store.fleet;
        fleet.add_cluster(OPERATOR, &cluster_spec()).await.unwrap();
        let node = fleet.add_node(OPERATOR, &prod(), &node_spec("cp-1", Role::ControlPlane)).await;
        (replica, node.unwrap().1)
    }

    async fn cluster(&self) -> Cluster {
        self.store.queries.cluster(&prod()).await.unwrap()
    }

    /// An inspection that has just found a certificate with this many days left.
    async fn inspection(&self, node: &Node, days_left: u32) -> Write {
        let now = clock::now();
        let schedule = Schedule { due: now + HOUR, step: 0 };
        let report = samples::report((now + DAY * days_left).seconds());
        Write::Node(NodeWrite {
            lease: self.cluster().await.lease,
            node: node.id,
            attempt: Attempt { at: now, failure: None, served: node.revision, schedule },
            observation: Some(Observation { at: now, report }),
            agent_identity_expiry: None,
            traceparent: None,
        })
    }

    async fn count(&self, health: Health) -> u64 {
        let queries = &self.store.queries;
        let clusters = queries.clusters(None).await.unwrap();
        let tallies = queries.tallies(&clusters, clock::now()).await.unwrap();
        tallies.values().map(|tally| tally.count(health)).sum()
    }
}

fn event_kinds(postgres: &Postgres) -> String {
    postgres.sql("SELECT string_agg(kind, ' ' ORDER BY sequence) FROM credential_audit_events")
}

#[tokio::test]
async fn a_batch_that_is_repeated_makes_one_event() {
    let postgres = Postgres::new(false);
    let (replica, node) = Replica::with_a_node(&postgres).await;
    let batch = [replica.inspection(&node, 100).await];
    for _ in 0..2 {
        assert_eq!(replica.results.commit(&batch).await.unwrap(), [Fate::Stored]);
    }
    assert_eq!(event_kinds(&postgres), "cluster_added node_added credentials_changed");
}

#[tokio::test]
async fn a_pull_brings_only_what_changed() {
    let postgres = Postgres::new(false);
    let (replica, _) = Replica::with_a_node(&postgres).await;
    let whole = replica.results.pull(&Known::default()).await.unwrap().unwrap();
    let cluster = &whole.changed[0].cluster;
    let known = Known {
        revision: Some(whole.summary.revision),
        clusters: [(cluster.lease, cluster.revision)].into(),
    };
    assert!(replica.results.pull(&known).await.unwrap().is_none());

    let fleet = &replica.store.fleet;
    let (_, added) =
        fleet.add_node(OPERATOR, &prod(), &node_spec("etcd-1", Role::Etcd)).await.unwrap();
    fleet.remove_node(OPERATOR, &prod(), &"cp-1".parse().unwrap()).await.unwrap();
    let delta = replica.results.pull(&known).await.unwrap().unwrap();
    let roles: Vec<_> = delta.changed[0].nodes.iter().map(|node| node.role).collect();
    assert_eq!(roles, [Role::Etcd]);
    assert_eq!(delta.changed[0].remaining, Some([added.id].into()));
    // 0.1.0 can't decode the role.
    assert_eq!(postgres.sql("SELECT role FROM nodes"), "worker");
}

#[tokio::test]
async fn a_dry_run_counts_and_leaves_nothing() {
    let postgres = Postgres::new(false);
    let (replica, _) = Replica::with_a_node(&postgres).await;
    let clusters = vec![(cluster_spec(), vec![node_spec("cp-2", Role::ControlPlane)])];
    let wanted = WantedFleet { clusters, prune: true, dry_run: true, max_removals: None };
    let applied = replica.store.fleet.apply(OPERATOR, &wanted).await.unwrap();
    assert_eq!((applied.nodes.added, applied.nodes.removed), (1, 1));
    assert_eq!(postgres.sql("SELECT name FROM nodes"), "cp-1");
    assert_eq!(event_kinds(&postgres), "cluster_added node_added");
}

#[tokio::test]
async fn an_addition_that_a_removal_races_still_gives_its_node() {
    let postgres = Postgres::new(false);
    let (replica, _) = Replica::with_a_node(&postgres).await;
    let fleet = &replica.store.fleet;
    let (cluster, spec) = (prod(), node_spec("raced", Role::Worker));
    let remove_once_there = async || {
        while let Err(error) = fleet.remove_node(OPERATOR, &cluster, &spec.name).await {
            assert!(matches!(error, Error::NotFound(_)), "{error}");
        }
    };
    for _ in 0..20 {
        let (added, ()) =
            tokio::join!(fleet.add_node(OPERATOR, &cluster, &spec), remove_once_there());
        assert_eq!(added.unwrap().1.name, spec.name);
    }
}

#[tokio::test]
async fn a_stored_tally_counts_only_until_a_result_or_the_time_outdates_it() {
    let postgres = Postgres::new(false);
    let (owner, node) = Replica::with_a_node(&postgres).await;
    owner.results.commit(&[owner.inspection(&node, 100).await]).await.unwrap();
    let other = Replica::join(&postgres).await;
    // It counts no node, which the rows would never say.
    let store_empty_tally = async || {
        let tally = (Arc::new(owner.cluster().await), Tally::new(clock::now()));
        owner.results.store_tallies(&[tally]).await.unwrap();
    };
    store_empty_tally().await;
    assert_eq!(other.count(Health::Ok).await, 0);
    postgres.sql("UPDATE clusters SET tally_until = now()");
    assert_eq!(other.count(Health::Ok).await, 1);

    store_empty_tally().await;
    assert_eq!(owner.results.untallied(clock::now()).await.unwrap(), []);
    owner.results.commit(&[owner.inspection(&node, 1).await]).await.unwrap();
    assert_eq!(other.count(Health::Critical).await, 1);
}
