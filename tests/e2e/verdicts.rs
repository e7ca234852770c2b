//! What must not look healthy, in `status`, on the page and in the series alike.

use notafter_testbed::{
    controller::{Bed, Controller},
    each, items,
    process::{Run, notafter},
    simulator::Simulator,
    tree::{Tree, YEAR},
    wait_eq, write,
};
use serde_json::json;

/// Every replica says it, whichever owns the cluster.
#[track_caller]
fn all_say(replicas: &[Controller], words: &str) {
    for replica in replicas {
        replica.cli("status").exits(1).says(words);
        assert!(replica.get("/").1.contains(words), "{}", replica.get("/").1);
    }
}

fn exported(replicas: &[Controller], series: &str) -> Option<f64> {
    replicas.iter().find_map(|replica| replica.metric(series))
}

#[test]
fn an_optional_file_may_be_absent_but_not_damaged() {
    let (bed, tree) = (Bed::new(), Tree::new(YEAR));
    let (agent, replicas) = (bed.agent("prod", &tree, ""), bed.replicas(2));
    let check = || notafter().args(["check", "--root", &tree.root()]).run();
    let optional = tree.at("/etc/kubernetes/super-admin.conf");
    std::fs::remove_file(&optional).unwrap();
    replicas[0].add("prod/cp-1", &agent.address);
    replicas[0].cli("status").exits(0);
    check().exits(0);

    write(&optional, "{");
    replicas[0].cli("inspect prod").ok();
    all_say(&replicas, "super-admin is invalid");
    check().exits(1).says("super-admin");
    assert_eq!(exported(&replicas, "certificate_damaged prod cp-1 super-admin"), Some(1.0));
}

#[test]
fn a_cluster_with_no_nodes_needs_attention() {
    let bed = Bed::new();
    let replicas = bed.replicas(2);
    replicas[0].cli("cluster add prod --csr off").ok();
    all_say(&replicas, "no joined nodes");
    assert_eq!(exported(&replicas, "joined_nodes prod"), Some(0.0));
}

#[test]
fn a_row_that_cannot_be_decoded_is_an_unknown_node() {
    for damage in [r#"report = '{"findings": 7}'"#, "role = 'from-the-future'", "address = ''"] {
        let bed = Bed::new();
        let agents = Simulator::start(&bed, ["prod"]);
        let mut first = bed.controller("");
        first.add("prod/cp-1", agents.address(0));
        first.add("prod/cp-2", agents.address(0));
        first.process.stop(rustix::process::Signal::TERM);
        bed.postgres.sql(&format!("UPDATE nodes SET {damage} WHERE name = 'cp-1'"));

        let replicas = [(); 2].map(|()| bed.controller("credentialMonitoring.enabled=false"));
        all_say(&replicas, "its state is unknown");
        assert_eq!(each(&replicas[1].json("node list"), "/health"), ["unknown", "ok"]);
        assert_eq!(exported(&replicas, "certificate_inspection_available prod cp-1"), Some(0.0));
    }
}

#[test]
fn a_listing_has_every_credential_and_unjoining_a_node_notes_what_it_hides() {
    let bed = Bed::new();
    let agents = Simulator::start(&bed, ["prod"]);
    let controller = bed.controller("");
    let apply = |joined: bool| {
        let node = |name, role, joined| json!({"name": name, "address": agents.address(0), "role": role, "joined": joined});
        let nodes = [node("cp-1", "control-plane", true), node("worker-0-a", "worker", joined)];
        let fleet = json!({"clusters": [{"name": "prod", "csr": false, "nodes": nodes}]});
        controller.client("apply -f -").feed(&fleet.to_string())
    };
    apply(true).ok();
    wait_eq(|| each(&controller.json("node list"), "/health"), ["ok", "critical"]);
    let listed = controller.json("node list");
    assert_eq!(items(&listed[0]["credentials"]).len(), 16);

    let note = "Note: prod/worker-0-a: it is not joined, which hides that";
    apply(false).exits(0).says(note);
    controller.cli("status").exits(0).says(note);
    assert_eq!(controller.metrics().after("certificate_inspection_available"), ["prod cp-1"]);
}
