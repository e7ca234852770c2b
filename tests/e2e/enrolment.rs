//! Agents that get their own identities.

pub mod node;
mod renewing;

use std::fs;

use notafter_testbed::{
    controller::Bed,
    process::{Run, notafter, notafter_agent},
    wait_eq, wait_until,
};
use rustix::process::Signal;

use self::node::{Node, controller, token};

#[test]
fn a_node_joins_is_inspected_and_restarts_with_no_token_and_no_controller() {
    let bed = Bed::new();
    let mut controller = controller(&bed, "");
    let token = token(&controller, "--uses 1");
    let node = Node::new("cp-1", &format!("\u{feff}{}\r\n", token.trim()));

    controller.kill();
    let mut agent = notafter().arg("agent").words(&node.flags(&controller)).background();
    agent.wait_for_log("cannot enrol yet");
    assert!(std::net::TcpStream::connect(&node.address).is_err());
    controller.restart();
    agent.wait_for_log("checked in");
    wait_eq(|| node.shown(&controller)["health"].take(), "ok");
    let shown = node.shown(&controller);
    assert_eq!([&shown["address"], &shown["role"]], [&node.address, "control-plane"]);

    assert_eq!(node.shell("find state -perm /077"), "");
    let key = node.stored("tls.key");
    let secrets = [key.lines().nth(1).unwrap(), token.split('.').nth(2).unwrap()];
    for text in [agent.log(), controller.process.log(), bed.postgres.dump("")] {
        assert!(secrets.iter().all(|secret| !text.contains(secret)));
    }
    node.command(&controller).run().exits(2).says("another agent is using");
    assert_eq!(agent.stop(Signal::TERM), Some(0));

    drop(node.start(&controller));
    fs::remove_file(node.at("token")).unwrap();
    controller.kill();
    let agent = node.command(&controller).background();
    agent.wait_for_log("cannot check in");
    assert!(node.serves_stored());
    controller.restart();
    agent.wait_for_log("checked in");
    node.inspect(&controller, 0);
    assert_eq!(node.stored("tls.key"), key);
}

#[test]
fn a_node_that_cannot_enrol_says_why() {
    let (bed, other_bed) = (Bed::new(), Bed::new());
    let (controller, other) = (controller(&bed, ""), controller(&other_bed, ""));
    let good = token(&controller, "--uses 1");
    let refused = |token: &str| Node::new("cp-1", token).command(&controller).run().exits(2);

    // A good secret beside another installation's pin.
    let foreign = token(&other, "");
    let mispinned = [good.rsplit_once('.').unwrap().0, foreign.rsplit_once('.').unwrap().1];
    refused(&mispinned.join(".")).says("the token was not sent");
    refused(&good[..40]).says("cut short");
    refused("").says("not a join token");
    let node = Node::new("cp-1", "");
    fs::remove_file(node.at("token")).unwrap();
    node.command(&controller).run().exits(2).says("notafter token create");

    // None of that took the token's one use.
    node.give(&good);
    let agent = node.start(&controller);
    node.inspect(&controller, 0);
    refused(&good).says("refused to enrol cp-1");
    refused(&token(&controller, "")).says("notafter node revoke");
    node.inspect(&controller, 0);

    drop(agent);
    let renamed = node.flags(&controller).replace("--node-name cp-1", "--node-name cp-2");
    notafter_agent().words(&renamed).run().exits(2).says("holds the identity of \"cp-1\"");
    node.shell("echo damaged > state/current/tls.key");
    node.command(&controller).run().exits(2).says("the stored identity is damaged");
}

#[test]
fn flags_that_cannot_work_are_refused_at_once() {
    for (flags, complaint) in [
        ("", "give --tls-dir"),
        ("--join localhost:1", "--node-name"),
        ("--join localhost --node-name a", "port too"),
        ("--token-file token --tls-dir tls", "--join"),
        ("--join localhost:1 --node-name a --advertise a:1", "the port is that of --listen"),
        ("--join localhost:1 --node-name a --advertise 0.0.0.0", "controller can call"),
        ("--join localhost:1 --node-name a --state-dir /dev/null/a", "as --state-dir"),
    ] {
        notafter_agent().words(flags).run().exits(2).says(complaint);
    }
}

#[test]
fn a_crash_before_the_first_identity_is_stored_takes_no_second_use() {
    let bed = Bed::new();
    let controller = controller(&bed, "");
    let node = Node::new("cp-1", &token(&controller, "--uses 1"));
    let crash = "mv state/current/tls.key state/enrolling.key; rm -r state/current";
    drop(node.start(&controller));
    let key = node.stored("tls.key");
    node.shell(crash);
    let agent = node.start(&controller);
    node.inspect(&controller, 0);
    assert_eq!(node.stored("tls.key"), key);
    assert_eq!(node.shell("ls state"), "current\n");

    drop(agent);
    node.shell(crash);
    controller.cli("node revoke prod/cp-1 --yes").ok();
    node.give(&token(&controller, ""));
    let _agent = node.start(&controller);
    node.inspect(&controller, 0);
}

#[test]
fn a_revoked_node_says_so_and_comes_back_only_with_a_new_token() {
    let bed = Bed::new();
    let replicas = [controller(&bed, ""), controller(&bed, "")];
    let node = Node::new("cp-1", &token(&replicas[0], ""));
    let agent = node.start(&replicas[1]);
    replicas.iter().for_each(|replica| node.inspect(replica, 0));

    replicas[0].cli("node revoke prod/cp-1 --yes").ok();
    wait_until("the revocation", || replicas[1].cli("inspect prod/cp-1").code != 0);
    drop(agent);
    // Its old token is still good for other nodes.
    let agent = node.command(&replicas[0]).background();
    agent.wait_for_log("put a new token");
    assert!(agent.log().contains("revoked"), "{}", agent.log());
    assert_ne!(node.shown(&replicas[0])["health"], "ok");

    let revoked_key = node.stored("tls.key");
    node.give(&token(&replicas[1], ""));
    agent.wait_for_log("checked in");
    assert!(node.stored("tls.key") != revoked_key);
    wait_eq(|| node.shown(&replicas[0])["health"].take(), "ok");
    replicas.iter().for_each(|replica| node.inspect(replica, 0));
}

#[test]
fn a_node_that_moved_is_called_at_its_new_address() {
    let bed = Bed::new();
    let controller = controller(&bed, "");
    let node = Node::new("cp-1", &token(&controller, ""));
    drop(node.start(&controller));
    let flags = node.flags(&controller).replace(&node.address, "127.0.0.1:0 --advertise localhost");
    let agent = notafter_agent().words(&flags).background();
    agent.wait_for_log("checked in");
    assert!(node.shown(&controller)["address"].as_str().unwrap().starts_with("localhost:"));
    node.inspect(&controller, 0);
}

#[test]
fn a_hand_issued_node_enrols_once_its_old_agent_is_seen_to_be_gone() {
    let bed = Bed::new();
    let controller = controller(&bed, "");
    let node = Node::new("cp-1", &token(&controller, ""));
    let mut hand_issued = bed.agent("prod", &node.tree, "");
    controller.add("prod/cp-1", &hand_issued.address);
    hand_issued.kill();
    node.command(&controller).run().exits(2).says("has this name");
    node.inspect(&controller, 1);
    let _agent = node.start(&controller);
    node.inspect(&controller, 0);
}
