//! `node set`, `node rename`, `cluster show`, and `inspect` of the whole fleet.

use notafter_testbed::{
    controller::{Bed, Controller},
    each, items,
    process::{Run, notafter_agent},
    simulator::Simulator,
    tree::{Tree, YEAR},
    wait_eq, write,
};
use serde_json::json;

use crate::enrolment::node::{self, Node};

/// `NODE KIND` of each event in the node's history.
fn history(controller: &Controller, filter: &str) -> Vec<String> {
    let events = controller.json(&format!("audit list {filter}"));
    let kinds = each(&events, "/node").into_iter().zip(each(&events, "/kind"));
    kinds.map(|(node, kind)| format!("{node} {kind}")).collect()
}

#[test]
fn node_set_changes_only_what_is_given() {
    let bed = Bed::new();
    let (agents, controller) = (Simulator::start(&bed, ["prod"]), bed.controller(""));
    controller.add("prod/a", "127.0.0.1:1");
    let set = |flags: &str| controller.cli(&format!("node set prod/a {flags}"));
    set(&format!("--address {}", agents.address(0))).exits(0).says("control-plane at");
    controller.wait_metric("certificate_inspection_available prod a", 1.0);

    set("--role worker --joined off").exits(0).says(agents.address(0)).says("not joined");
    wait_eq(|| controller.metric("certificate_inspection_available prod a"), None);
    let events = history(&controller, "--node a");
    set("--role worker").exits(0).says("not joined");
    assert_eq!(history(&controller, "--node a"), events);
    assert_eq!(events.iter().filter(|event| *event == "a node_changed").count(), 2);

    set("").exits(2).says("--address");
    controller.cli("node set prod/b --role worker").exits(2).says("node list prod");
    bed.postgres.sql("UPDATE nodes SET role = 'damaged'");
    set("--joined on").exits(2).says("give both");
    set(&format!("--address {} --role worker --joined on", agents.address(0))).ok();
    controller.wait_metric("certificate_inspection_available prod a", 1.0);
}

#[test]
fn a_renamed_node_keeps_its_dates_and_history_and_the_chain_stays_whole() {
    let (bed, tree) = (Bed::new(), Tree::new(YEAR));
    let agent = bed.agent("prod", &tree, "--node-name a");
    let controller = bed.controller("");
    let before = controller.add("prod/a", &agent.address);
    let heads = write(bed.at("heads.txt"), controller.cli("audit verify").ok());

    controller.cli("node rename prod/a b").exits(0).says("--node-name b");
    // Its agent still answers for the old name, so its dates are only the last known.
    controller.cli("inspect prod/b").exits(1);
    let renamed = controller.node("prod/b");
    assert!(renamed["credentials"] == before["credentials"] && renamed["health"] == "unknown");
    assert!(controller.metrics().after("certificate_required prod a").is_empty());
    let agent = bed.agent("prod", &tree, "--node-name b");
    controller.cli(&format!("node set prod/b --address {}", agent.address)).ok();
    controller.wait_metric("certificate_inspection_available prod b", 1.0);

    // Another node takes the old name, and is renamed in its turn.
    controller.add("prod/a", "127.0.0.1:1");
    controller.cli("node rename prod/a b").exits(2).says("prod/b exists");
    controller.cli("node rename prod/a other").ok();
    controller.cli("node rename prod/b c").ok();
    let first = [
        "a node_added",
        "a credentials_changed",
        "b node_renamed",
        "b node_changed",
        "c node_renamed",
    ];
    assert_eq!(history(&controller, "prod --node c"), first);
    assert_eq!(history(&controller, "--node other"), ["a node_added", "other node_renamed"]);
    assert!(controller.get("/clusters/prod/nodes/c").1.contains("first_seen"));
    controller.cli(&format!("audit verify --heads {heads}")).ok();

    controller.cli("rotation report prod --state running").ok();
    controller.cli("node rename prod/c d").exits(2).says("lock");
    bed.postgres.sql("UPDATE nodes SET discovered = true");
    controller.cli("node rename prod/c d").exits(2).says("was discovered");
}

#[test]
fn an_enrolled_node_keeps_its_enrolment_under_either_name() {
    let bed = Bed::new();
    let controller = node::controller(&bed, "");
    let mut node = Node::new("cp-1", &node::token(&controller, "--uses 1"));
    let agent = node.start(&controller);
    let key = node.stored("tls.key");
    controller.cli("node rename prod/cp-1 east").ok();
    controller.cli("inspect prod/east").ok();

    drop(agent);
    drop(node.start(&controller));
    let cloned = node.flags(&controller).replace("--node-name cp-1", "--node-name west");
    notafter_agent().words(&cloned).run().exits(2).says("notafter node rename");
    node.name = "east".into();
    let _agent = node.start(&controller);
    node.inspect(&controller, 0);
    assert_eq!(node.stored("tls.key"), key);
    assert!(node.stored("lease.json").contains("east"));
    assert_eq!(each(&controller.json("node list"), "/name"), ["east"]);
}

#[test]
fn the_whole_fleet_is_inspected_across_replicas_and_a_cluster_is_shown() {
    let bed = Bed::new();
    let (agents, replicas) = (Simulator::start(&bed, ["c0", "c59"]), bed.replicas(2));
    let controller = &replicas[0];
    controller.cli("inspect").exits(0).says("0 nodes in 0 clusters");
    let clusters: Vec<_> =
        (0..60).map(|n| json!({"name": format!("c{n}"), "csr": false})).collect();
    controller.client("apply -f -").feed(&json!({"clusters": clusters}).to_string()).ok();
    controller.add("c0/a", agents.address(0));
    controller.add("c59/b", agents.address(1));
    controller.cli("node add c0/idle --address 127.0.0.1:1 --role worker --not-joined").ok();

    let calls = agents.calls();
    let all = controller.client("inspect -o json").run().exits(0).json();
    assert_eq!((items(&all["nodes"]).len(), items(&all["clusters"]).len()), (2, 60));
    assert_eq!(agents.calls(), calls + 2);
    controller.add("c0/down", "127.0.0.1:1");
    replicas[1].cli("inspect").exits(1).says("c0/down").says("3 nodes in 60 clusters; 1 failed");
    controller.cli("inspect --no-wait").exits(0).says("3 nodes");
    controller.client("inspect").arg("").run().exits(2).says("name is empty");

    controller.cli("cluster set c0 --csr on").ok();
    controller.cli("inspect c0");
    let counts = json!({"ok": 1, "unknown": 1, "not-joined": 1});
    wait_eq(|| replicas[1].json("cluster show c0")["nodesByHealth"].take(), counts);
    let shown = controller.cli("cluster show c0").exits(0);
    shown.says("3: 1 unknown, 1 ok, 1 not-joined").says("it has no kubeconfig");
    let first = controller.json("certs c0")[0]["notAfter"].take();
    assert_eq!(controller.json("cluster show c0")["firstNodeExpiry"], first);
    controller.cli("cluster show nosuch").exits(2).says("cluster list");
}
