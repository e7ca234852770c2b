//! The controller's side of enrolment, called as an agent calls it.

mod accounts;
mod revoking;
mod strangers;

use std::sync::LazyLock;

use futures::future::join_all;
use notafter_proto as pb;
use notafter_testbed::{
    controller::{Agent, Bed, Controller},
    each, free_port, items,
    joiner::Joiner,
    process::{Process, Run, notafter_agent},
    tree::{Tree, YEAR},
    wait_eq, wait_until, write,
};
use notafter_transport::join::{Cause, JoinError};
use serde_json::json;
use tokio::runtime::Runtime;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

fn token(controller: &Controller, words: &str) -> String {
    let cluster = words.split(' ').next().unwrap();
    controller.cli(&format!("cluster add {cluster} --csr off"));
    controller.cli(&format!("token create {words}")).ok()
}

fn control_plane(name: &str, token: &str) -> Joiner {
    Joiner { role: pb::Role::ControlPlane, ..Joiner::new(name, token, free_port()) }
}

fn enrol(joiner: &Joiner, controller: &Controller) -> Result<pb::EnrolResponse, JoinError> {
    RUNTIME.block_on(joiner.enrol(&controller.api))
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, JoinError>, cause: Cause, words: &str) {
    let error = result.unwrap_err();
    assert!(error.cause == cause && error.message.contains(words), "{error:?}");
}

/// Gives the TLS directory.
fn store(bed: &Bed, joiner: &Joiner, identity: Option<pb::IssuedIdentity>) -> String {
    let dir = bed.at(&format!("enrolled-{}", fastrand::u64(..)));
    write(format!("{dir}/tls.key"), &joiner.key_pem);
    write(format!("{dir}/tls.crt"), identity.unwrap().certificate_chain);
    write(format!("{dir}/ca.crt"), notafter_testbed::read(bed.at("pki/ca.crt")));
    dir
}

/// A real agent on the joiner's port, which would answer for any name.
fn serve(joiner: &Joiner, tls_dir: &str, tree: &Tree) -> Process {
    let flags =
        format!("--listen 127.0.0.1:{} --tls-dir {tls_dir} --root {}", joiner.port, tree.root());
    let agent = notafter_agent().words(&flags).background();
    agent.wait_for_log("listening");
    agent
}

/// Enrols it, and waits until it has been found healthy. Gives its agent and its TLS directory.
fn bring_up(bed: &Bed, joiner: &Joiner, controller: &Controller, tree: &Tree) -> (Process, String) {
    let reply = enrol(joiner, controller).unwrap();
    let tls_dir = store(bed, joiner, reply.identity);
    let agent = serve(joiner, &tls_dir, tree);
    RUNTIME.block_on(joiner.check_in(&controller.api, None)).unwrap();
    let node = format!("{}/{}", reply.membership.unwrap().cluster, joiner.name);
    wait_eq(|| controller.node(&node)["health"].take(), "ok");
    (agent, tls_dir)
}

fn kinds(controller: &Controller, cluster: &str) -> Vec<String> {
    each(&controller.json(&format!("audit list {cluster}")), "/kind")
}

#[test]
fn a_tokens_uses_hold_across_replicas_and_a_repeat_takes_none() {
    let bed = Bed::new();
    let replicas = bed.replicas(2);
    let text = token(&replicas[0], "prod --uses 5");
    let joiners: Vec<_> = (0..20).map(|n| Joiner::new(&format!("n{n}"), &text, 1)).collect();
    let calls =
        joiners.iter().flat_map(|joiner| replicas.iter().map(|each| joiner.enrol(&each.api)));
    let results = RUNTIME.block_on(join_all(calls));

    let (admitted, refused): (Vec<_>, Vec<_>) = results.into_iter().partition(Result::is_ok);
    assert_eq!(admitted.len(), 2 * 5);
    refused.into_iter().for_each(|result| assert_refused(result, Cause::Unrecognised, "used up"));
    assert_eq!(items(&replicas[1].json("node list")).len(), 5);
    let listed = replicas[1].json("token list prod")[0].take();
    assert_eq!((&listed["uses"], &listed["state"]), (&json!(5), &json!("used-up")));
    let enrolments = kinds(&replicas[0], "prod").into_iter().filter(|kind| kind == "node_enrolled");
    assert_eq!(enrolments.count(), 5);
    replicas[0].cli("audit verify").ok();

    let secret = text.split('.').nth(2).unwrap();
    for kept in [bed.postgres.dump(""), replicas[0].process.log(), replicas[1].process.log()] {
        assert!(!kept.contains(secret) && !kept.contains("PRIVATE KEY"));
    }
}

#[test]
fn a_token_admits_only_what_it_was_made_for() {
    let bed = Bed::new();
    let controller = bed.controller("tenants.discovery.maxNodes=3");
    let plain = token(&controller, "prod");
    controller.cli("token create typo").exits(2).says("there is no cluster typo");
    controller.cli("token create prod --lifetime 0s").exits(2).says("from one second");
    let viewer = bed.issue("viewer");
    controller.cli(&format!("token create prod --tls-dir {viewer}")).exits(2).says("an operator's");

    let claimant = enrol(&control_plane("claimant", &plain), &controller).unwrap();
    assert_eq!(claimant.membership.unwrap().role(), pb::Role::Worker);
    assert_refused(
        enrol(&control_plane("claimant", &plain), &controller),
        Cause::Refused,
        "node revoke",
    );
    controller.cli("node add prod/cp-1 --address 127.0.0.1:1 --role control-plane").ok();
    assert_refused(
        enrol(&control_plane("cp-1", &plain), &controller),
        Cause::Refused,
        "--control-plane",
    );

    let first = Joiner::new("first", &plain, 1);
    enrol(&first, &controller).unwrap();
    let clone = Joiner { name: "clone".into(), ..first };
    assert_refused(enrol(&clone, &controller), Cause::Refused, "another enrolment's");
    let late = |token: &str| enrol(&Joiner::new("late", token, 1), &controller);
    assert_refused(late(&plain), Cause::Blocked, "maxNodes");

    let secret = plain.split('.').nth(2).unwrap();
    assert_refused(
        late(&plain.replace(secret, &"0".repeat(64))),
        Cause::Unrecognised,
        "does not know",
    );
    let brief = token(&controller, "prod --lifetime 1s");
    wait_until("its expiry", || late(&brief).unwrap_err().message.contains("has expired"));
    controller.cli(&format!("token revoke {plain}")).exits(0).says("2 nodes");
    assert_refused(late(&plain), Cause::Unrecognised, "was revoked");
    assert_eq!(each(&controller.json("token list"), "/state"), ["revoked", "expired"]);
    assert!(kinds(&controller, "prod").iter().any(|kind| kind == "token_revoked"));
}

#[test]
fn an_enrolled_node_answers_only_for_itself_whichever_replica_signed() {
    let (bed, tree) = (Bed::new(), Tree::new(YEAR));
    let replicas = bed.replicas(2);
    let controller = &replicas[0];
    let text = token(controller, "prod --control-plane");
    let (one, two) = (control_plane("one", &text), control_plane("two", &text));
    let (_agent, identity_of_one) = bring_up(&bed, &one, &replicas[0], &tree);
    drop(bring_up(&bed, &two, &replicas[1], &tree));
    assert_eq!(bed.postgres.sql("SELECT count(*) FROM signers"), "2");
    controller.cli("renew prod").exits(2).says("--allow-renewal");

    for (tls_dir, kind) in
        [(&identity_of_one, "wrong_node"), (&bed.issue("agent --cluster prod"), "identity")]
    {
        let _stand_in = serve(&two, tls_dir, &tree);
        controller.cli("inspect prod/two").exits(1);
        assert_eq!(controller.node("prod/two")["failure"]["kind"], kind);
    }
    let by_hand = controller.add("prod/by-hand", &format!("127.0.0.1:{}", one.port));
    assert_eq!(by_hand["failure"]["kind"], "identity");
    controller.cli(&format!("node list --tls-dir {identity_of_one}")).exits(2);

    let live = Agent::start(notafter_agent(), &bed.issue("agent --cluster prod"), &tree, "");
    assert_eq!(controller.add("prod/live", &live.address)["health"], "ok");
    assert_refused(enrol(&control_plane("live", &text), controller), Cause::Refused, "node revoke");
}

#[test]
fn pruning_removes_an_enrolled_node_only_once_a_file_has_listed_it() {
    let bed = Bed::new();
    let controller = bed.controller("");
    let text = token(&controller, "prod");
    let prune = |nodes: &[&str]| {
        let node = |name| json!({"name": name, "address": "127.0.0.1:1", "role": "worker"});
        let nodes: Vec<_> = nodes.iter().map(node).collect();
        let fleet = json!({"clusters": [{"name": "prod", "csr": false, "nodes": nodes}]});
        controller.client("apply --prune -f -").feed(&fleet.to_string()).ok();
        each(&controller.json("node list"), "/name")
    };
    prune(&["adopted"]);
    let joiners = ["adopted", "listed", "own"].map(|name| Joiner::new(name, &text, 1));
    joiners.iter().for_each(|joiner| drop(enrol(joiner, &controller).unwrap()));
    assert_eq!(prune(&["listed"]), ["listed", "own"]);
    assert_eq!(controller.node("prod/listed")["enrolled"], true);
    assert_eq!(prune(&[]), ["own"]);
    let removed = RUNTIME.block_on(joiners[1].check_in(&controller.api, None));
    assert_refused(removed, Cause::Unrecognised, "removed");
}

#[test]
fn a_short_identity_is_a_problem_only_while_its_renewal_is_overdue() {
    const SERIES: &str = "agent_identity_not_after_timestamp_seconds prod";
    let (bed, tree) = (Bed::new(), Tree::new(YEAR));
    let controller = bed.controller("enrolment.identityLifetime=28s");
    let node = control_plane("cp-1", &token(&controller, "prod --control-plane"));
    let (agent, _) = bring_up(&bed, &node, &controller, &tree);
    controller.cli("status").ok();
    assert_eq!(controller.metric(SERIES), None);
    assert!(controller.node("prod/cp-1")["agentIdentityNotAfter"].is_string());

    wait_until("the last quarter of its life", || {
        controller.cli("inspect prod/cp-1").ok();
        controller.metric(SERIES).is_some()
    });
    controller.cli("status").exits(1).says("has failed to renew it");

    drop(agent);
    let next = Joiner { port: node.port, ..control_plane("cp-1", &node.token) };
    let renewed = RUNTIME.block_on(node.check_in(&controller.api, Some(&next))).unwrap();
    let _agent = serve(&next, &store(&bed, &next, renewed.identity), &tree);
    RUNTIME.block_on(next.check_in(&controller.api, None)).unwrap();
    wait_eq(|| controller.cli("status").code, 0);
    assert_eq!(controller.metric(SERIES), None);
    let old_key = RUNTIME.block_on(node.check_in(&controller.api, None));
    assert_refused(old_key, Cause::Unrecognised, "does not know");
}

#[test]
fn a_locked_cluster_holds_up_only_its_own_nodes() {
    let bed = Bed::new();
    let controller = bed.controller("");
    let [busy, free] = ["busy", "free"].map(|name| Joiner::new("n", &token(&controller, name), 1));
    bed.postgres.sql("CREATE TABLE go ()");
    let edit = "DO $$ BEGIN
        PERFORM FROM cluster_edit_locks WHERE cluster_id = (SELECT id FROM clusters WHERE name = 'busy') FOR UPDATE;
        WHILE NOT EXISTS (SELECT FROM go) LOOP PERFORM pg_sleep(0.05); END LOOP; END $$";
    let sleeping = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    std::thread::scope(|scope| {
        scope.spawn(|| bed.postgres.sql(edit));
        wait_eq(|| bed.postgres.sql(sleeping), "1");
        let api = controller.api.clone();
        let waiting = RUNTIME.spawn(async move { busy.enrol(&api).await });
        let admitted = enrol(&free, &controller);
        let was_waiting = !waiting.is_finished();
        bed.postgres.sql("INSERT INTO go DEFAULT VALUES");
        assert!(admitted.is_ok() && was_waiting, "{admitted:?}");
        RUNTIME.block_on(waiting).unwrap().unwrap();
    });
}
