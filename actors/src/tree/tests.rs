use std::time::Duration;

use tokio::time::sleep;

use super::fakes::{Agent, LEASE, POLICY, World, report};
use crate::{
    attention::{self, Health},
    csr::{Counts, ReadError},
    model::Policy,
    time::{Clock, HOUR, MINUTE},
};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn a_failing_node_is_retried_with_backoff_until_it_succeeds() {
    let world = World::new(3);
    world.machine(2, |it| it.agent = Agent::Down);
    world.machine(3, |it| it.agent = Agent::Old);
    world.start(POLICY).await;
    sleep(MINUTE * 100).await;
    world.machine(2, |it| it.agent = Agent::Healthy);
    sleep(MINUTE * 50).await;
    world.machine(2, |it| it.agent = Agent::Down);
    sleep(MINUTE * 41).await;
    assert_eq!(world.inspections(1), [0, 60, 120, 180]);
    assert_eq!(world.inspections(2), [0, 1, 3, 7, 15, 31, 63, 95, 127, 187, 188, 190]);
    assert_eq!(world.inspections(3), [0, 60, 120, 180]);
}

#[tokio::test(start_paused = true)]
async fn a_restart_keeps_the_due_time_and_the_backoff_step() {
    let world = World::new(2);
    world.machine(2, |it| it.agent = Agent::Down);
    let tree = world.start(POLICY).await;
    sleep(MINUTE * 8).await;
    tree.shut_down(SECOND).await;
    world.start(POLICY).await;
    sleep(MINUTE * 53).await;
    assert_eq!(world.inspections(1), [0, 60]);
    assert_eq!(world.inspections(2), [0, 1, 3, 7, 15, 31]);
}

#[tokio::test(start_paused = true)]
async fn shutdown_commits_what_is_pending_and_blames_no_attempt_it_cuts_short() {
    let world = World::new(2);
    let tree = world.start(POLICY).await;
    sleep(MINUTE * 59).await;
    world.data.lock().database_down = true;
    world.machine(1, |it| it.not_after = 99);
    world.machine(2, |it| it.agent = Agent::Silent);
    sleep(MINUTE + SECOND * 5).await;
    world.data.lock().database_down = false;
    tree.shut_down(SECOND).await;
    sleep(HOUR).await;
    let data = world.data.lock();
    assert_eq!(data.nodes[&1].observation.as_ref().unwrap().report, report(99));
    assert_eq!(data.machines[&2].inspections, [0, 60]);
    assert_eq!(data.nodes[&2].attempt.as_ref().unwrap().failure, None);
}

#[tokio::test(start_paused = true)]
async fn a_new_address_is_inspected_at_once_and_the_old_attempt_is_dropped() {
    let world = World::new(1);
    world.machine(1, |it| it.agent = Agent::Silent);
    let tree = world.start(POLICY).await;
    sleep(SECOND * 10).await;
    world.machine(1, |it| it.agent = Agent::Healthy);
    world.change(|data| {
        let node = data.nodes.get_mut(&1).unwrap();
        (node.revision, node.target_revision) = (2, 2);
    });
    for _ in 0..2 {
        sleep(SECOND * 15).await;
        let attempt = tree.registry().node(LEASE, 1).unwrap().attempt.clone().unwrap();
        assert_eq!((attempt.served, attempt.failure), (2, None));
    }
}

#[tokio::test(start_paused = true)]
async fn a_removed_node_is_left_alone() {
    let world = World::new(1);
    let tree = world.start(POLICY).await;
    sleep(MINUTE).await;
    world.change(|data| data.nodes.clear());
    sleep(HOUR * 2).await;
    assert_eq!((world.inspections(1), tree.registry().node(LEASE, 1)), (vec![0], None));
}

#[tokio::test(start_paused = true)]
async fn a_panic_restarts_one_actor_with_backoff_and_disturbs_no_other() {
    let world = World::new(2);
    world.machine(2, |it| it.agent = Agent::Panics);
    let tree = world.start(POLICY).await;
    sleep(MINUTE).await;
    // After 0.25, 0.5, 1, 2, 4, 8 and 16 seconds.
    assert_eq!(world.inspections(2).len(), 8);
    world.machine(2, |it| it.agent = Agent::Healthy);
    sleep(MINUTE).await;
    assert!(tree.registry().node(LEASE, 2).unwrap().observation.is_some());
    assert_eq!((world.inspections(1), world.data.lock().csr_reads >= 2), (vec![0], true));
}

#[tokio::test(start_paused = true)]
async fn an_outage_holds_one_write_for_each_sender_and_loses_no_dates() {
    let world = World::new(2);
    let tree = world.start(POLICY).await;
    sleep(MINUTE).await;
    world.data.lock().database_down = true;
    world.machine(1, |it| it.not_after = 99);
    sleep(HOUR).await;
    world.machine(1, |it| it.agent = Agent::Down);
    sleep(HOUR * 3).await;
    let date = || {
        let node = tree.registry().node(LEASE, 1).unwrap();
        node.observation.as_ref().unwrap().report.first_to_expire().unwrap().1.not_after
    };
    assert_eq!((tree.shared.outbox.len(), date()), (3, 0));
    world.data.lock().database_down = false;
    sleep(SECOND * 5).await;
    assert_eq!((tree.shared.outbox.len(), date()), (0, 99));
}

#[tokio::test(start_paused = true)]
async fn a_result_that_cannot_be_stored_stalls_no_other() {
    let world = World::new(20);
    world.data.lock().poisoned_node = Some(7);
    let tree = world.start(POLICY).await;
    sleep(SECOND).await;
    let unstored =
        (1..=20).filter(|id| tree.registry().node(LEASE, *id).unwrap().attempt.is_none());
    assert_eq!(unstored.collect::<Vec<_>>(), [7]);
}

#[tokio::test(start_paused = true)]
async fn with_monitoring_off_nothing_is_polled_and_what_is_stored_goes_stale() {
    let world = World::new(1);
    world.machine(1, |it| it.not_after = i64::from(i32::MAX));
    let tree = world.start(POLICY).await;
    sleep(SECOND).await;
    tree.shut_down(SECOND).await;

    let off = Policy { monitoring: false, ..POLICY };
    let tree = world.start(off).await;
    let health =
        || attention::health(&tree.registry().node(LEASE, 1).unwrap(), &off, world.clock.now());
    sleep(MINUTE * 179).await;
    assert_eq!(health(), Health::Ok);
    sleep(MINUTE * 2).await;
    assert_eq!(health(), Health::Unknown);
    assert_eq!(world.data.lock().csr_reads, 1);
    tree.shut_down(SECOND).await;

    world.start(POLICY).await;
    sleep(SECOND).await;
    assert_eq!(world.inspections(1), [0, 181]);
}

#[tokio::test(start_paused = true)]
async fn csrs_are_read_each_minute_and_stored_on_a_change_or_every_two_to_three() {
    let world = World::new(0);
    let tree = world.start(POLICY).await;
    sleep(HOUR * 2 + SECOND * 10).await;
    let writes = world.data.lock().csr_writes.clone();
    let gaps: std::collections::BTreeSet<_> = writes.windows(2).map(|it| it[1] - it[0]).collect();
    assert_eq!((world.data.lock().csr_reads, gaps), (121, [120, 180].into()));

    let stored = || tree.registry().cluster(LEASE).unwrap().csr.clone();
    for denied in 1..4 {
        world.data.lock().csrs = Ok(Counts { denied, ..Counts::default() });
        sleep(MINUTE).await;
        assert_eq!(stored().snapshot.unwrap().counts.denied, denied);
    }

    let (last, writes) = (stored().snapshot, world.data.lock().csr_writes.len());
    world.data.lock().csrs = Err(ReadError::Failed("refused".into()));
    sleep(HOUR).await;
    assert_eq!((stored().snapshot, stored().error.is_some()), (last, true));
    assert_eq!(world.data.lock().csr_writes.len(), writes + 1);
}

#[tokio::test(start_paused = true)]
async fn a_panic_while_committing_loses_no_result() {
    let world = World::new(1);
    world.data.lock().commit_panics = true;
    let tree = world.start(POLICY).await;
    sleep(MINUTE).await;
    assert!(tree.registry().node(LEASE, 1).unwrap().observation.is_some());
    assert_eq!((world.inspections(1), world.data.lock().commit_panics), (vec![0], false));
}
