use std::{collections::BTreeMap, ops::Range, time::Duration};

use notafter_actors::registry;
use notafter_model::{
    credentials::ShortLife,
    fleet::{NodeId, silence::Request},
    samples::{self, NOW, POLICY},
    time::HOUR,
};

use super::*;

fn node_with(id: NodeId, finding: Finding) -> Node {
    samples::inspected(id, samples::report_of([finding]))
}

fn expiring(ids: Range<NodeId>, left: Duration) -> Vec<Node> {
    ids.map(|id| node_with(id, samples::expiring_in(Credential::APISERVER, left))).collect()
}

fn fleet<const N: usize>(clusters: [(&str, Vec<Node>); N]) -> Snapshot {
    let entry = |(name, nodes): (&str, Vec<Node>)| {
        let cluster = Cluster { name: name.parse().unwrap(), ..samples::cluster() };
        (Arc::new(cluster), nodes.into_iter().map(Arc::new).collect())
    };
    Snapshot {
        summary: registry::Summary { revision: 1, cluster_count: N as u64, leader: true },
        clusters: clusters.map(entry).into(),
    }
}

fn listed(snapshot: &Snapshot, room: usize) -> Vec<NodeId> {
    let summary = Summary::new(snapshot, &POLICY, NOW, room);
    summary.listed().iter().flat_map(|(_, nodes)| *nodes).map(|node| node.id).collect()
}

/// One family's values, by the text of their labels.
fn family(snapshot: &Snapshot, room: usize, name: &str) -> BTreeMap<String, i64> {
    let mut text = Vec::new();
    let mut emit = |chunk: bytes::Bytes| io::Write::write_all(&mut text, &chunk);
    let mut out = Output::new(&mut emit);
    Summary::new(snapshot, &POLICY, NOW, room).render(&mut out).unwrap();
    out.finish().unwrap();
    let start = format!("nvke_controller_{name}{{tenant_cluster=");
    let sample = |line: &str| {
        let (labels, value) = line.strip_prefix(&start)?.split_once("} ")?;
        Some((labels.replace('"', ""), value.parse().unwrap()))
    };
    String::from_utf8(text).unwrap().lines().filter_map(sample).collect()
}

fn values<const N: usize>(samples: [(&str, i64); N]) -> BTreeMap<String, i64> {
    samples.map(|(labels, value)| (labels.to_owned(), value)).into()
}

#[test]
fn a_node_is_listed_from_a_day_before_its_window() {
    let nodes = [expiring(1..2, DAY * 46 + HOUR), expiring(2..3, DAY * 46 - HOUR)].concat();
    assert_eq!(listed(&fleet([("prod", nodes)]), 10), [2]);
}

#[test]
fn a_short_lived_certificate_gets_shorter_notice() {
    let with_hours_left = |hours: u32| {
        let mut finding = samples::expiring_in(Credential::KUBELET_CLIENT, HOUR * hours);
        finding.short_life = ShortLife::from_seconds(40 * 3600);
        node_with(hours.into(), finding)
    };
    assert_eq!(listed(&fleet([("prod", [20, 6, 4].map(with_hours_left).into())]), 10), [4]);
}

#[test]
fn an_identity_lists_no_node_and_still_gives_its_date() {
    let mut nodes = expiring(1..3, DAY * 300);
    nodes[1].agent_identity_expiry = Some(NOW + DAY);
    let snapshot = fleet([("prod", nodes)]);
    assert_eq!(listed(&snapshot, 10), [] as [NodeId; 0]);
    let summary = Summary::new(&snapshot, &POLICY, NOW, 10);
    assert_eq!(summary.first_identity_expiries(), [("prod", NOW + DAY)]);
}

#[test]
fn the_roll_ups_count_every_node_whatever_is_listed() {
    let nodes =
        [expiring(1..4, DAY * 300), expiring(4..6, DAY * 20), vec![samples::node(6)]].concat();
    let snapshot = fleet([("prod", nodes), ("empty", Vec::new())]);
    assert_eq!(
        family(&snapshot, 1, "summary_nodes"),
        values([
            ("prod,state=ok", 3),
            ("prod,state=expiring", 2),
            ("prod,state=unknown", 1),
            ("empty,state=ok", 0),
        ])
    );
    assert_eq!(
        family(&snapshot, 1, "summary_nodes_not_inspected"),
        values([("prod", 1), ("empty", 0)])
    );
    assert_eq!(
        family(&snapshot, 1, "summary_not_after_timestamp_seconds"),
        values([("prod,credential=apiserver", (NOW + DAY * 20).seconds())])
    );
}

#[test]
fn when_it_is_full_each_cluster_keeps_its_worst_and_the_rest_are_counted() {
    let flooded = [expiring(1..50, DAY * 20), expiring(50..60, DAY)].concat();
    let snapshot = fleet([
        ("soon", expiring(200..203, DAY * 45 + HOUR)),
        ("flooded", flooded),
        ("small", expiring(100..102, DAY * 20)),
    ]);
    assert_eq!(listed(&snapshot, 6), [50, 51, 52, 53, 100, 101]);
    assert_eq!(
        family(&snapshot, 6, "summary_nodes_left_out"),
        values([
            ("flooded,worst=critical", 6),
            ("flooded,worst=warning", 49),
            ("soon,worst=due_soon", 3),
        ])
    );
    assert_eq!(listed(&snapshot, 1), [50]);
    assert_eq!(family(&snapshot, 64, "summary_nodes_left_out"), values([]));
}

#[test]
fn a_silenced_node_gets_only_room_that_no_other_wants() {
    let nodes = [expiring(1..3, DAY), expiring(3..4, DAY * 46 - HOUR), expiring(4..5, DAY * 30)];
    let mut snapshot = fleet([("prod", nodes.concat())]);
    let silence = Request::new(HOUR, "repairs").unwrap().begin("operator:ann", NOW);
    let silences = &mut Arc::make_mut(&mut snapshot.clusters[0].0).silences;
    silences.add(Some(&samples::node(1).name), silence).unwrap();
    assert_eq!(listed(&snapshot, 4), [2, 4, 3, 1]);
    assert_eq!(
        family(&snapshot, 3, "summary_nodes_left_out"),
        values([("prod,worst=silenced", 1)])
    );
}
