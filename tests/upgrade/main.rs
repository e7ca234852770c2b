//! The released binary, which `NOTAFTER_RELEASED` names, beside this one. `make test-upgrade` builds it.

#![allow(clippy::unwrap_used, reason = "a failure should stop the test")]

use std::{path::Path, process::Command};

use notafter_testbed::{
    controller::{Agent, Bed, Controller},
    each,
    process::{Run, command, notafter_agent},
    read,
    tree::{TEN_DAYS, Tree, YEAR},
    wait_eq, wait_until, write,
};
use rustix::process::Signal;

fn released() -> Command {
    command(std::env::var_os("NOTAFTER_RELEASED").expect("run `make test-upgrade`"))
}

fn released_controller(bed: &Bed) -> Controller {
    bed.launch(released().arg("controller").env("NOTAFTER_DATABASE_URL", bed.postgres.url()))
        .ready()
}

/// Its kubeadm counts its runs, and waits for the file `go`.
fn waiting_agent(bed: &Bed, tree: &Tree, binary: Command) -> Agent {
    let kubeadm = tree.at("/kubeadm-wrapper");
    let script = format!(
        "#!/bin/sh\ncd {}\necho >> runs\nuntil [ -e go ]; do sleep 0.05; done\nexec unshare --map-root-user kubeadm \"$@\"\n",
        tree.root()
    );
    command("install").args(["-m755", "/dev/stdin", &kubeadm]).feed(&script).ok();
    let identity = bed.issue("agent --cluster prod --control-plane");
    Agent::start(binary, &identity, tree, &format!("--allow-renewal --kubeadm {kubeadm}"))
}

/// `first` starts a cycle, and `second` joins in the middle of its step and finishes it.
fn hand_a_cycle_over(
    first: fn(&Bed) -> Controller,
    second: fn(&Bed) -> Controller,
    agent: Command,
) {
    let (bed, tree) = (Bed::new(), Tree::new(TEN_DAYS));
    let agent = waiting_agent(&bed, &tree, agent);
    let mut first = first(&bed);
    first.add("prod/cp-1", &agent.address);
    let _renew = first.client("renew prod").background();
    wait_until("kubeadm to be run", || Path::new(&tree.at("/runs")).exists());

    let second = second(&bed);
    for replica in [&first, &second] {
        replica.cli("renew prod --force").exits(2).says("lock is held");
        replica.cli("rotation report prod --state running").exits(2).says("lock is held");
    }
    // Only a newer replica gives a cycle's kind.
    let [by_first, by_second] = [&first, &second].map(|replica| {
        let mut shown = replica.json("maintenance show prod");
        shown["cycles"][0].as_object_mut().unwrap().remove("kind");
        shown
    });
    assert_eq!(by_first, by_second);
    assert_eq!(first.process.stop(Signal::TERM), Some(0));
    let runs = read(tree.at("/runs"));
    write(tree.at("/go"), "");

    wait_eq(|| each(&second.json("maintenance show prod")["cycles"], "/reason"), ["renewed"]);
    assert_eq!((runs.len(), second.json("maintenance show prod").get("lock")), (1, None));
    second.cli("audit verify").exits(0);
}

#[test]
fn a_new_replica_finishes_a_released_ones_cycle() {
    hand_a_cycle_over(released_controller, |bed| bed.controller(""), released());
}

#[test]
fn a_released_replica_finishes_a_new_ones_cycle() {
    hand_a_cycle_over(|bed| bed.controller(""), released_controller, notafter_agent());
}

#[test]
fn both_versions_share_a_fleet_of_both_versions_of_the_agent() {
    let (bed, tree) = (Bed::new(), Tree::new(YEAR));
    let replicas = [released_controller(&bed), bed.controller("")];
    let mut agents = Vec::new();
    for (cluster, editor) in [("a", 0), ("b", 1), ("c", 1), ("d", 0)] {
        let identity = bed.issue(&format!("agent --cluster {cluster}"));
        for (node, binary) in [("old", released()), ("new", notafter_agent())] {
            let agent = Agent::start(binary, &identity, &tree, "");
            replicas[editor].add(&format!("{cluster}/{node}"), &agent.address);
            agents.push(agent);
        }
    }
    for replica in &replicas {
        assert_eq!(replica.metrics().after("certificate_inspection_available").len(), 4);
        replica.cli("status").exits(0).says("8 joined nodes");
    }

    std::fs::remove_file(tree.at("/etc/kubernetes/pki/apiserver.crt")).unwrap();
    for (index, cluster) in ["a", "b", "c", "d"].into_iter().enumerate() {
        replicas[index % 2].cli(&format!("inspect {cluster}")).ok();
    }
    for replica in &replicas {
        assert_eq!(each(&replica.json("status")["problems"], "/credential"), ["apiserver"; 8]);
        assert!(replica.get("/").1.contains("apiserver is missing"));
        replica.cli("audit verify").exits(0);
    }
}
