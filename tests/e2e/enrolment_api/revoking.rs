//! Revoking nodes, and hand-issued identities.

use std::{io::Read, net::TcpListener, time::Duration};

use notafter_testbed::{
    controller::{Agent, Bed},
    each,
    process::{Run, command, notafter, notafter_agent},
    tree::{Tree, YEAR},
    wait_eq, wait_until,
};
use notafter_transport::join::Cause;

use super::{RUNTIME, assert_refused, bring_up, control_plane, enrol, kinds, token};

#[test]
fn a_revoked_node_is_unknown_at_once_and_comes_back_only_with_a_later_token() {
    let (bed, tree) = (Bed::new(), Tree::new(YEAR));
    let replicas = bed.replicas(2);
    let earlier = token(&replicas[0], "prod --control-plane");
    let node = control_plane("cp-1", &earlier);
    let (_agent, tls_dir) = bring_up(&bed, &node, &replicas[0], &tree);
    replicas[0].cli(&format!("pki revoke {tls_dir}")).exits(2).says("node revoke");

    replicas[0].cli("node revoke prod/cp-1 --yes").ok();
    for replica in &replicas {
        assert_eq!(replica.node("prod/cp-1")["health"], "unknown");
        replica.cli("status").exits(1).says("notafter token create prod");
        replica.cli("inspect prod/cp-1").exits(1).says("this node was revoked");
        replica.cli("renew prod").exits(2).says("this node was revoked");
        let renewal = RUNTIME.block_on(node.check_in(&replica.api, Some(&node)));
        assert_refused(renewal, Cause::Unrecognised, "was revoked");
        for returning in [&node, &control_plane("cp-1", &earlier)] {
            assert_refused(
                enrol(returning, replica),
                Cause::Refused,
                "after the join token was made",
            );
        }
    }
    replicas[1].cli("node revoke prod/cp-1").ok();
    replicas[1].cli("node revoke prod/typo").exits(2).says("there is no node");

    let rebuilt = control_plane("cp-1", &token(&replicas[0], "prod --control-plane"));
    bring_up(&bed, &rebuilt, &replicas[1], &tree);
    let mut kinds = kinds(&replicas[0], "prod");
    kinds.retain(|kind| kind != "credentials_changed");
    let enrolment = ["token_created", "node_enrolled"];
    assert_eq!(kinds, [&["cluster_added"][..], &enrolment, &["node_revoked"], &enrolment].concat());
}

#[test]
fn revoking_a_node_closes_the_calls_that_are_under_way() {
    /// Less than a call's own deadline.
    const PATIENCE: Duration = Duration::from_secs(20);
    let bed = Bed::new();
    let replicas = bed.replicas(2);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut node = control_plane("cp-1", &token(&replicas[0], "prod --control-plane"));
    node.port = silent.local_addr().unwrap().port();
    enrol(&node, &replicas[0]).unwrap();
    let (inspection, _) = silent.accept().unwrap();
    let _renew = replicas[1].client("renew prod").background();
    let (survey, _) = silent.accept().unwrap();

    replicas[0].cli("node revoke prod/cp-1").ok();
    for mut call in [inspection, survey] {
        call.set_read_timeout(Some(PATIENCE)).unwrap();
        call.read_to_end(&mut Vec::new()).unwrap();
    }
}

#[test]
fn a_revoked_person_loses_an_open_stream_on_another_replica_and_stays_out() {
    let bed = Bed::new();
    let mut replicas = bed.replicas(2);
    let alice = bed.issue("operator --name alice");
    let stream = command("grpcurl")
        .words(&format!("-cacert {alice}/ca.crt -cert {alice}/tls.crt -key {alice}/tls.key"))
        .words("-authority controller.notafter.internal")
        .args([&replicas[1].api, "grpc.health.v1.Health/Watch"])
        .background();
    stream.wait_for_log("SERVING");

    let revoke = |words: &str| replicas[0].cli(&format!("pki revoke {words}"));
    revoke(&bed.at("pki/controller")).exits(2).says("roll the CA over");
    revoke(&bed.at("pki/operator")).exits(2).says("calling with");
    let issued = notafter().words("pki list -o json --dir").arg(bed.at("pki")).run().json();
    let position = each(&issued, "/name").iter().position(|name| name == "alice").unwrap();
    let key = each(&issued, "/keySha256").swap_remove(position);
    revoke(&key).exits(2).says("--dir");
    assert!(stream.is_running());
    revoke(&format!("{key} --dir {}", bed.at("pki"))).exits(0).says("operator alice");
    wait_until("the stream's end", || !stream.is_running());
    revoke(&alice).exits(0).says("Already revoked");

    replicas[0].restart();
    for replica in &replicas {
        replica.cli(&format!("cluster list --tls-dir {alice}")).exits(2).says("was revoked");
    }
    let events = replicas[1].json("audit list notafter.internal");
    assert_eq!(each(&events, "/details/keySha256"), [key]);
}

#[test]
fn only_the_nodes_that_hold_a_revoked_identity_become_unknown() {
    let (bed, tree) = (Bed::new(), Tree::new(YEAR));
    let controller = bed.controller("");
    let stolen = bed.issue("agent --cluster prod");
    let agents = [Agent::start(notafter_agent(), &stolen, &tree, ""), bed.agent("prod", &tree, "")];
    assert_eq!(controller.add("prod/cp-1", &agents[0].address)["health"], "ok");
    assert_eq!(controller.add("prod/cp-2", &agents[1].address)["health"], "ok");

    controller.cli(&format!("pki revoke {stolen}/tls.crt")).ok();
    wait_eq(|| each(&controller.json("node list"), "/health"), ["unknown", "ok"]);
    controller.cli("inspect prod/cp-1").exits(1).says("identity was revoked");
    controller.cli("inspect prod/cp-2").ok();
    assert!(kinds(&controller, "prod").contains(&"identity_revoked".into()));
}
