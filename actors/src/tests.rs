use std::{sync::Arc, time::Duration};

use notafter_model::{
    fleet::{
        Policy,
        csr::{Counts, ReadError},
        objects::Reading,
    },
    health::{Facts, Health, assess},
    samples::{self, LEASE, POLICY, report},
    time::{HOUR, MINUTE},
};
use tokio::time::{Instant, sleep};

use super::fakes::{Agent, World};
use crate::{fakes::Machine, ports::Clock, tree::Tree};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn a_failing_node_is_retried_with_backoff_until_it_succeeds() {
    let world = World::new(3);
    world.machine(2, |machine| machine.agent = Agent::Down);
    world.machine(3, |machine| machine.agent = Agent::Old);
    world.start(POLICY).await;
    sleep(MINUTE * 100).await;
    world.machine(2, |machine| machine.agent = Agent::Healthy);
    sleep(MINUTE * 50).await;
    world.machine(2, |machine| machine.agent = Agent::Down);
    sleep(MINUTE * 41).await;
    // The last is because the other was lost.
    assert_eq!(world.inspections(1), [0, 60, 120, 180, 187]);
    assert_eq!(world.inspections(2), [0, 1, 3, 7, 15, 31, 63, 95, 127, 187, 188, 190]);
    assert_eq!(world.inspections(3), [0, 60, 120, 180]);
}

#[tokio::test(start_paused = true)]
async fn a_discovered_node_is_seen_within_a_minute_of_its_agents_late_start() {
    let world = World::new(2);
    for id in [1, 2] {
        world.machine(id, |machine| machine.agent = Agent::Down);
        world.data.lock().nodes.get_mut(&id).unwrap().discovered = true;
    }
    world.start(POLICY).await;
    sleep(MINUTE * 8 + SECOND).await;
    world.machine(1, |machine| machine.agent = Agent::Healthy);
    sleep(MINUTE * 30).await;
    assert_eq!(world.inspections(1).last(), Some(&9));
    assert_eq!(world.inspections(2)[15..], [15, 16, 18, 22, 30]);
}

#[tokio::test(start_paused = true)]
async fn a_clusters_objects_are_read_once_it_has_a_kubeconfig_and_a_restart_keeps_their_time() {
    let world = World::new(0);
    let tree = world.start(POLICY).await;
    sleep(MINUTE * 7).await;
    world.data.lock().objects = Some(Reading::default());
    sleep(MINUTE * 30).await;
    tree.shut_down(SECOND).await;
    world.data.lock().objects = Some(Reading::failed("down"));
    world.start(POLICY).await;
    sleep(MINUTE * 38).await;
    assert_eq!(world.data.lock().object_reads, [0, 5, 10, 70, 72]);
}

#[tokio::test(start_paused = true)]
async fn a_restart_keeps_the_due_time_and_the_backoff_step() {
    let world = World::new(2);
    world.machine(2, |machine| machine.agent = Agent::Down);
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
    world.machine(1, |machine| machine.not_after = 99);
    world.machine(2, |machine| machine.agent = Agent::Silent);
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
    world.machine(1, |machine| machine.agent = Agent::Silent);
    let tree = world.start(POLICY).await;
    sleep(SECOND * 10).await;
    world.machine(1, |machine| machine.agent = Agent::Healthy);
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
    world.machine(2, |machine| machine.agent = Agent::Panics);
    let tree = world.start(POLICY).await;
    sleep(MINUTE).await;
    // After 0.25, 0.5, 1, 2, 4, 8 and 16 seconds.
    assert_eq!(world.inspections(2).len(), 8);
    world.machine(2, |machine| machine.agent = Agent::Healthy);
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
    world.machine(1, |machine| machine.not_after = 99);
    sleep(HOUR).await;
    world.machine(1, |machine| machine.agent = Agent::Down);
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
async fn a_backlog_of_inspections_spaces_the_tallies_out_but_does_not_stop_them() {
    let world = World::new(3000);
    for id in 1..=3000 {
        world.machine(id, |machine| machine.agent = Agent::Silent);
    }
    let tree = world.start(POLICY).await;
    let rounds_in = async |span| {
        let before = world.data.lock().tally_rounds;
        sleep(span).await;
        world.data.lock().tally_rounds - before
    };
    sleep(SECOND * 5).await;
    assert_eq!(rounds_in(MINUTE).await, 2);
    for id in 1..=3000 {
        world.machine(id, |machine| machine.agent = Agent::Healthy);
    }
    sleep(MINUTE * 5).await;
    assert_eq!(tree.shared.inspections.queue().waiting(), 0);
    assert_eq!(rounds_in(MINUTE).await, 30);
}

#[tokio::test(start_paused = true)]
async fn a_fleet_that_never_stops_changing_is_still_tallied() {
    let world = World::new(1);
    world.start(POLICY).await;
    sleep(SECOND).await;
    world.data.lock().tally_rounds = 0;
    for _ in 0..60 {
        world.change(|_| ());
        sleep(SECOND).await;
    }
    assert_eq!(world.data.lock().tally_rounds, 15);
}

#[tokio::test(start_paused = true)]
async fn with_monitoring_off_nothing_is_polled_and_what_is_stored_goes_stale() {
    let world = World::new(1);
    world.machine(1, |machine| machine.not_after = i64::from(i32::MAX));
    let tree = world.start(POLICY).await;
    sleep(SECOND).await;
    tree.shut_down(SECOND).await;

    let off = Policy { monitoring: false, ..POLICY };
    let tree = world.start(off).await;
    let health = || {
        let node = tree.registry().node(LEASE, 1).unwrap();
        assess(Facts::Node(&samples::cluster(), &node), &off, world.clock.now()).health
    };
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
    let gaps: std::collections::BTreeSet<_> =
        writes.windows(2).map(|pair| pair[1] - pair[0]).collect();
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

#[tokio::test(start_paused = true)]
async fn a_result_waits_for_an_edit_of_its_cluster_and_does_not_delay_a_shutdown() {
    let world = World::new(1);
    world.data.lock().being_edited = true;
    let tree = world.start(POLICY).await;
    sleep(MINUTE).await;
    assert_eq!(tree.registry().node(LEASE, 1).unwrap().attempt, None);
    assert!(tree.is_up_to_date().await);
    world.data.lock().being_edited = false;
    sleep(SECOND).await;
    assert!(tree.registry().node(LEASE, 1).unwrap().attempt.is_some());

    world.data.lock().being_edited = true;
    sleep(HOUR).await;
    let began = Instant::now();
    tree.shut_down(MINUTE).await;
    assert!(began.elapsed() < SECOND);
}

#[tokio::test(start_paused = true)]
async fn the_leaders_jobs_stop_when_its_lead_runs_out_and_go_on_when_it_is_renewed() {
    let world = World::new(0);
    let lead = || world.leading_until.send_replace(Some(Instant::now() + SECOND * 15 + SECOND / 2));
    lead();
    world.start(POLICY).await;
    sleep(MINUTE).await;
    assert_eq!(world.data.lock().seconds_led, 15);
    lead();
    sleep(SECOND * 10).await;
    lead();
    sleep(MINUTE).await;
    assert_eq!(world.data.lock().seconds_led, 15 + 25);
}

#[tokio::test(start_paused = true)]
async fn after_a_loss_of_history_every_node_is_inspected_and_the_troubled_go_first() {
    let world = World::new(2000);
    for id in 1..=2000 {
        let not_after = if id == 2000 { 0 } else { i64::from(i32::MAX) };
        world.machine(id, |machine| {
            *machine = Machine { agent: Agent::Slow, not_after, ..Machine::default() }
        });
    }
    world.start(POLICY).await;
    sleep(MINUTE).await;
    world.change(|data| {
        data.inspected.clear();
        data.history_changed = true;
    });
    sleep(MINUTE).await;
    let inspected = world.data.lock().inspected.clone();
    assert_eq!(inspected.len(), 2000);
    // The first to start find the lane empty.
    assert!(inspected[..=256].contains(&2000));
}

fn dark_cluster(nodes: i64, open_files: usize) -> Arc<World> {
    let world = World::new(nodes);
    world.data.lock().open_files = open_files;
    (1..=nodes).for_each(|id| world.machine(id, |machine| machine.agent = Agent::Silent));
    world
}

#[tokio::test(start_paused = true)]
async fn a_cluster_that_goes_dark_shows_in_time_where_the_files_allow() {
    for (nodes, limit) in [(3000, SECOND * 100), (30_000, MINUTE * 10)] {
        let world = dark_cluster(nodes, 65_536);
        let tree = world.start(POLICY).await;
        sleep(limit).await;
        let shown =
            tree.registry().nodes(LEASE).iter().filter(|node| node.attempt.is_some()).count();
        assert_eq!(shown as i64, nodes);
        tree.shut_down(SECOND).await;
    }
}

/// Healthy nodes, of which the first is due half an hour before the others.
async fn staggered_cluster(nodes: i64) -> (Arc<World>, Tree) {
    let world = World::new(nodes);
    world.data.lock().open_files = 65_536;
    let tree = world.start(POLICY).await;
    sleep(MINUTE * 30).await;
    world.change(|data| {
        let others = data.nodes.values_mut().filter(|node| node.id != 1);
        others.for_each(|node| node.revision = data.revision);
    });
    sleep(MINUTE * 29).await;
    (world, tree)
}

#[tokio::test(start_paused = true)]
async fn a_cluster_that_is_cut_off_shows_whole_within_five_minutes_of_its_first_loss() {
    let (world, tree) = staggered_cluster(3000).await;
    (1..=3000).for_each(|id| world.machine(id, |machine| machine.agent = Agent::Silent));
    sleep(MINUTE * 6).await;
    let mut nodes = tree.registry().nodes(LEASE);
    nodes.retain(|node| node.is_inspection_available(&POLICY, world.clock.now()));
    assert_eq!(nodes.len(), 0);
}

#[tokio::test(start_paused = true)]
async fn one_lost_node_has_only_four_others_tried_early() {
    let (world, _tree) = staggered_cluster(50).await;
    world.machine(1, |machine| machine.agent = Agent::Down);
    sleep(MINUTE * 25).await;
    let tried_early = (2..=50).filter(|id| world.inspections(*id) != [0, 30]);
    assert_eq!(tried_early.count(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_asked_for_by_name_starts_at_once_behind_silent_ones() {
    let world = dark_cluster(3000, 1024);
    world.machine(3000, |machine| machine.agent = Agent::Slow);
    let tree = world.start(POLICY).await;
    sleep(SECOND).await;
    world.change(|data| {
        let node = data.nodes.get_mut(&3000).unwrap();
        node.revision = data.revision;
        node.asked_revision = data.revision;
    });
    // The next pull is a second away.
    sleep(SECOND * 2).await;
    assert!(tree.registry().node(LEASE, 3000).unwrap().observation.is_some());
}
