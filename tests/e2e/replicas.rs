//! Several controllers on one database.

use notafter_testbed::{
    controller::{Bed, Controller},
    process::Run,
    simulator::Simulator,
    wait_eq, wait_until,
};
use rustix::process::Signal;
use serde_json::json;

pub fn owned(controller: &Controller) -> Vec<String> {
    controller.metrics().after("renewal_mutation_lock_retained")
}

fn fleet(bed: &Bed, controller: &Controller) -> Simulator {
    let agents = Simulator::start(bed, (0..6).map(|n| format!("c{n}")));
    let cluster = |n| json!({"name": format!("c{n}"), "csr": false, "nodes": [{"name": "a", "address": agents.address(n), "role": "worker"}]});
    controller
        .client("apply -f -")
        .feed(&json!({"clusters": (0..6).map(cluster).collect::<Vec<_>>()}).to_string())
        .ok();
    wait_eq(|| bed.postgres.sql("SELECT count(observed_at) FROM nodes"), "6");
    agents
}

#[test]
fn replicas_share_the_clusters_and_any_of_them_serves_the_whole_api() {
    let bed = Bed::new();
    let [mut first, mut second] =
        [(); 2].map(|()| bed.launch(&mut bed.command(""))).map(Controller::ready);
    let agents = fleet(&bed, &first);
    let (of_first, of_second) = (owned(&first), owned(&second));
    assert_eq!(
        (of_first.len(), of_second.len(), second.metric("tenant_clusters")),
        (3, 3, Some(6.0))
    );

    first.cli(&format!("inspect {}", of_second[0])).exits(0);
    first.cli(&format!("node remove {}/a", of_second[0])).ok();
    assert_eq!(second.metrics().after("certificate_inspection_available").len(), 2);

    let third = bed.controller("");
    assert_eq!(owned(&third).len(), 2);
    assert!(
        owned(&first).iter().all(|name| of_first.contains(name))
            && owned(&second).iter().all(|name| of_second.contains(name))
    );

    // The hand-over is part of stopping, so there is nothing to wait for.
    assert_eq!(first.process.stop(Signal::TERM), Some(0));
    assert_eq!((owned(&second).len(), owned(&third).len()), (3, 3));
    second.kill();
    wait_eq(|| owned(&third).len(), 6);
    assert_eq!(agents.calls(), 7);
}

#[test]
fn a_lone_controller_does_not_wait_for_its_own_old_lease() {
    let mut bed = Bed::new();
    let mut controller = bed.controller("");
    let _agents = fleet(&bed, &controller);
    controller.kill();
    bed.postgres.sql("UPDATE replicas SET expires_at = now() + interval '1 day'");
    controller.restart();
    assert_eq!(owned(&controller).len(), 6);

    // As after a reboot.
    controller.kill();
    bed.postgres.sql("UPDATE replicas SET expires_at = now() + interval '1 day'");
    bed.postgres.stop();
    bed.postgres.start();
    controller.restart();
    assert_eq!(owned(&controller).len(), 6);
}

#[test]
fn a_replica_that_was_paused_past_its_lease_writes_nothing() {
    let bed = Bed::new();
    let paused = bed.controller("");
    let agents = fleet(&bed, &paused);
    paused.cli(&format!("node add c0/slow --address {} --role worker", agents.address(0))).ok();
    wait_eq(|| agents.calls(), 7);
    paused.process.signal(Signal::STOP);

    // With monitoring off, any attempt that gets stored can only be the paused replica's.
    let other = bed.controller("credentialMonitoring.enabled=false");
    wait_eq(|| owned(&other).len(), 6);
    paused.process.signal(Signal::CONT);
    wait_until("it to come back", || owned(&other).len() == 3 && owned(&paused).len() == 3);
    paused.wait_metric("workqueue_depth persistence", 0.0);
    assert!(owned(&other).contains(&"c0".to_owned()));
    assert_eq!(other.node("c0/slow").get("attemptedAt"), None);
}

#[test]
fn an_older_replica_runs_and_restarts_across_a_newer_migration() {
    let bed = Bed::new();
    let mut controller = bed.controller("");
    let _agents = fleet(&bed, &controller);
    bed.postgres.sql(
        "ALTER TABLE nodes ADD COLUMN later text; ALTER TABLE clusters ADD COLUMN later int NOT NULL DEFAULT 0;
         INSERT INTO _sqlx_migrations VALUES (9999, 'later', now(), true, '', 0);
         UPDATE nodes SET report = replace(report::text, 'kubelet-client', 'from-the-future')::json",
    );
    controller.cli("inspect c0").exits(0);
    controller.restart();
    controller.wait_metric("certificate_observation_available c1 a kubelet-client", 1.0);
}
