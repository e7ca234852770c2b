//! Enrolled identities that are renewed, expire, or are caught by a crash.

use std::time::SystemTime;

use notafter_testbed::{
    controller::{Bed, Controller},
    process::{Run, notafter},
    read, seconds, wait_eq, wait_until, write,
};
use rustix::process::Signal;

use super::node::{Node, controller, token};

#[test]
fn a_short_identity_is_renewed_in_time_and_an_expired_one_comes_back() {
    let bed = Bed::new();
    let replicas = [(); 2].map(|()| controller(&bed, "enrolment.identityLifetime=20s"));
    let token = token(&replicas[0], "");
    let [running, stopped] = ["running", "stopped"].map(|name| Node::new(name, &token));
    let expiry = |node: &Node| seconds(&node.shown(&replicas[0])["agentIdentityNotAfter"]);
    let agent = running.start(&replicas[0]);
    let first_key = running.stored("tls.key");
    let stopped_agent = stopped.start(&replicas[0]);
    stopped.inspect(&replicas[0], 0);
    let end = expiry(&stopped);
    drop(stopped_agent);
    stopped.inspect(&replicas[0], 1);

    wait_until("the first identities to expire", || {
        running.inspect(&replicas[1], 0);
        SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 > end
    });
    assert!(expiry(&running) > end && running.stored("tls.key") != first_key);
    assert_eq!(running.shown(&replicas[0])["health"], "ok");
    assert!(!agent.log().contains("ERROR"), "{}", agent.log());

    // It needs no token, and nobody has to ask for an inspection.
    stopped.give("");
    let _agent = stopped.start(&replicas[1]);
    wait_until("an inspection of the new identity", || expiry(&stopped) > end);
    wait_eq(|| stopped.shown(&replicas[0])["failure"].take(), serde_json::Value::Null);
}

/// Leaves `old/` and `new/` in place of the node's state. The controller has issued `new`, and has
/// not seen it used.
fn crash_after_a_renewal(node: &Node, controller: &Controller) {
    wait_until("a crash in time", || {
        node.forget_lease();
        let mut agent = node.command(controller).background();
        agent.wait_for_log("renewed");
        agent.stop(Signal::KILL);
        // A check-in may be under way some time before it is logged.
        let stored = std::fs::metadata(node.at("state/current/tls.crt")).unwrap();
        stored.modified().unwrap().elapsed().unwrap().as_secs() < 1
    });
    node.shell("rm -rf old new; mv state/previous old; mv state/current new");
}

#[test]
fn no_crash_in_a_renewal_locks_the_node_out() {
    let bed = Bed::new();
    let controller = controller(&bed, "");
    let node = Node::new("cp-1", &token(&controller, ""));
    drop(node.start(&controller));
    node.give("");
    for left_on_disk in [
        "mv old state/current",
        "mv old state/current; mkdir state/next; mv new/tls.key state/next",
        "mv old state/current; mv new state/next; truncate -s 200 state/next/tls.crt",
        "mv old state/current; mv new state/next; mkdir state/previous",
        "mv old state/previous; mv new state/next",
        "mv old state/previous; mv new state/current",
        "mv old state/previous",
    ] {
        crash_after_a_renewal(&node, &controller);
        node.shell(left_on_disk);
        let _agent = node.start(&controller);
        node.inspect(&controller, 0);
        assert_eq!(node.shell("ls state"), "current\nprevious\n", "{left_on_disk}");
    }
}

#[test]
fn a_renewal_that_the_database_has_lost_is_made_again() {
    let mut bed = Bed::new();
    let mut controller = controller(&bed, "");
    let node = Node::new("cp-1", &token(&controller, ""));
    drop(node.start(&controller));
    node.give("");
    let backup = bed.postgres.base_backup();
    node.forget_lease();
    drop(node.start(&controller));

    bed.postgres.fail_over_to(backup);
    controller.restart();
    let agent = node.start(&controller);
    assert!(agent.log().contains("renewed"));
    node.inspect(&controller, 0);
}

#[test]
fn a_node_follows_a_roll_over_of_the_ca_or_says_that_it_missed_it() {
    let bed = Bed::new();
    let controller = controller(&bed, "");
    let first_token = token(&controller, "");
    let [present, absent] = ["present", "absent"].map(|name| Node::new(name, &first_token));
    drop((present.start(&controller), absent.start(&controller)));

    notafter().args(["pki", "init", "--dir", &bed.at("next")]).run().ok();
    let [old_ca, new_ca] = ["pki", "next"].map(|dir| read(bed.at(&format!("{dir}/ca.crt"))));
    let trust = |bundle: &str| {
        for holder in ["controller", "operator"] {
            write(bed.at(&format!("pki/{holder}/ca.crt")), bundle);
        }
    };
    trust(&format!("{old_ca}{new_ca}"));
    // It reads its files before it checks in, so the new CA comes with no restart.
    let agent = present.start(&controller);
    for (holder, flags) in [("controller", ""), ("operator", "--name admin")] {
        let (next, out) = (bed.at("next"), bed.at(&format!("pki/{holder}")));
        notafter()
            .words(&format!("pki issue {holder} {flags} --dir {next} --out {out}"))
            .run()
            .ok();
    }
    trust(&new_ca);
    present.inspect(&controller, 0);
    drop(agent);
    drop(present.start(&controller));
    assert_eq!(present.stored("ca.crt"), new_ca);

    let agent = absent.command(&controller).background();
    agent.wait_for_log("no CA that this node trusts");
    absent.give(&token(&controller, ""));
    agent.wait_for_log("checked in");
    absent.inspect(&controller, 0);
}
