use std::time::Duration;

use notafter_model::{
    credentials::Note,
    fleet::{RenewalMode, csr::ReadError, windows::Windows},
    operations::{
        Action, Action::*, Component, ControlPlaneHealth, EndReason, EtcdMembers, Listing,
        Maintenance, OperationKind, Request,
    },
    samples::POLICY,
    time::{DAY, HOUR, MINUTE},
};
use tokio::time::sleep;

use crate::{
    fakes::{Agent, OPERATION_TIME, World},
    ports::Clock,
};

fn steps(world: &World) -> Vec<(String, Action)> {
    let data = world.data.lock();
    data.operations.iter().map(|(_, step, _)| (step.node.to_string(), step.action)).collect()
}

fn renewed(world: &World) -> Vec<String> {
    steps(world).into_iter().map(|(node, _)| node).collect()
}

fn stored(world: &World) -> Maintenance {
    world.data.lock().cluster.maintenance.clone()
}

/// The latest cycle's reason, and whether the cluster is locked.
fn ending(world: &World) -> (Option<EndReason>, bool) {
    let stored = stored(world);
    (stored.operations[0].end.as_ref().map(|end| end.reason), stored.lock.is_some())
}

fn expires_in(world: &World, node: i64, days: u32) {
    world.machine(node, |machine| machine.not_after = (world.clock.now() + DAY * days).seconds());
}

#[tokio::test(start_paused = true)]
async fn nodes_that_are_due_or_owe_a_restart_go_one_at_a_time() {
    let world = World::new(3);
    for (node, days) in [(1, 29), (2, 31), (3, 300)] {
        expires_in(&world, node, days);
    }
    world.machine(3, |machine| machine.restart_owed = true);
    world.request(Request::default());
    world.start(POLICY).await;
    sleep(HOUR).await;
    assert_eq!(renewed(&world), ["n1", "n3"]);
    assert_eq!(ending(&world), (Some(EndReason::Renewed), false));
    let data = world.data.lock();
    assert!(data.operations[1].2 - data.operations[0].2 >= OPERATION_TIME);
}

#[tokio::test(start_paused = true)]
async fn a_gate_stops_the_cycle_before_the_next_node() {
    let etcd = |voters, healthy_voters, learners| ControlPlaneHealth {
        etcd: Some(EtcdMembers { voters, healthy_voters, learners }),
        ..Default::default()
    };
    for (health, why) in [
        (etcd(3, 2, 0), "n3: etcd can't lose a member"),
        (etcd(3, 1, 0), "n3: etcd has no quorum"),
        (etcd(3, 3, 1), "n3: etcd has a learner"),
        (
            ControlPlaneHealth {
                failing: vec![(Component::Scheduler, "503".into())],
                ..Default::default()
            },
            "n3: kube-sch",
        ),
    ] {
        let world = World::new(3);
        world.request(Request::default());
        world.start(POLICY).await;
        sleep(OPERATION_TIME / 2).await;
        world.machine(3, |machine| machine.health = health);
        sleep(MINUTE * 5).await;
        assert_eq!(renewed(&world), ["n1"]);
        assert_eq!(ending(&world), (Some(EndReason::GateFailed), false));
        assert!(stored(&world).operations[0].end.as_ref().unwrap().detail.starts_with(why));
    }
    assert_eq!(
        [etcd(1, 1, 0), etcd(3, 3, 0), etcd(5, 4, 0)].map(|health| health.gate()),
        [Ok(()), Ok(()), Ok(())]
    );
}

#[tokio::test(start_paused = true)]
async fn a_node_that_was_renewed_by_hand_and_not_restarted_is_due() {
    let world = World::new(3);
    (1..=3).for_each(|node| expires_in(&world, node, 300));
    world.machine(2, |machine| machine.restart_pending = true);
    world.request(Request::default());
    world.start(POLICY).await;
    sleep(HOUR).await;
    assert_eq!(renewed(&world), ["n2"]);
}

#[tokio::test(start_paused = true)]
async fn two_nodes_are_refused_only_where_that_protects_etcds_quorum() {
    for (kind, notes, reason) in [
        (OperationKind::Renewal, vec![], EndReason::TwoControlPlaneNodes),
        (OperationKind::Renewal, vec![Note::ExternalEtcd], EndReason::Renewed),
        (OperationKind::Renewal, vec![Note::HostEtcd], EndReason::Renewed),
        (OperationKind::Rescue, vec![], EndReason::Renewed),
    ] {
        let world = World::new(2);
        (1..=2).for_each(|node| world.machine(node, |machine| machine.notes.clone_from(&notes)));
        world.request(Request { kind, ..Request::default() });
        world.start(POLICY).await;
        sleep(HOUR).await;
        assert_eq!(ending(&world), (Some(reason), false));
    }
}

#[tokio::test(start_paused = true)]
async fn a_gate_waits_for_a_mirror_pod_and_is_not_closed_by_a_kubeconfig_that_fails() {
    let listing = |absent_pods: &[&str]| Listing {
        ready: ["n1", "n2", "n3"].map(|node| (node.to_owned(), true)).into(),
        absent_pods: absent_pods.iter().map(ToString::to_string).collect(),
    };
    for (later, reason, steps) in [
        (Ok(listing(&[])), EndReason::Renewed, 3),
        (Ok(listing(&["etcd-n1"])), EndReason::GateFailed, 1),
        (Err(ReadError::Failed("401".into())), EndReason::Renewed, 3),
    ] {
        let world = World::new(3);
        world.request(Request::default());
        world.start(POLICY).await;
        sleep(OPERATION_TIME / 2).await;
        world.data.lock().listing = Ok(listing(&["etcd-n1"]));
        sleep(OPERATION_TIME + MINUTE / 2).await;
        assert_eq!(renewed(&world), ["n1"]);
        world.data.lock().listing = later;
        sleep(HOUR).await;
        assert_eq!((ending(&world), renewed(&world).len()), ((Some(reason), false), steps));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rescue_passes_no_gate_and_restarts_every_etcd_before_the_rest() {
    let world = World::new(3);
    world.machine(1, |machine| machine.health.failing.push((Component::Etcd, "expired".into())));
    world.request(Request { kind: OperationKind::Rescue, ..Request::default() });
    world.start(POLICY).await;
    sleep(HOUR).await;
    let all = |action| ["n1", "n2", "n3"].map(|node| (node.to_owned(), action));
    assert_eq!(steps(&world), [all(RenewOnly), all(RestartEtcd), all(RestartRest)].concat());
}

#[tokio::test(start_paused = true)]
async fn a_controller_restarted_at_any_moment_starts_no_second_operation() {
    let world = World::new(3);
    world.request(Request::default());
    for _ in 0..100 {
        let tree = world.start(POLICY).await;
        sleep(Duration::from_secs(7)).await;
        tree.shut_down(MINUTE).await;
    }
    assert_eq!(renewed(&world), ["n1", "n2", "n3"]);
    assert_eq!(ending(&world), (Some(EndReason::Renewed), false));
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_goes_silent_leaves_the_cluster_locked() {
    let world = World::new(3);
    world.change(|data| {
        data.cluster.maintenance.set_mode(RenewalMode::Automatic, world.clock.now())
    });
    world.start(POLICY).await;
    sleep(HOUR * 12 + OPERATION_TIME / 2).await;
    world.machine(1, |machine| machine.agent = Agent::Down);
    sleep(HOUR * 13).await;
    assert_eq!(renewed(&world), ["n1"]);
    assert_eq!(ending(&world), (Some(EndReason::Unconfirmed), true));
    assert_eq!(stored(&world).operations.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_confirmed_failure_frees_the_lock_and_is_retried_twice() {
    let world = World::new(1);
    world.machine(1, |machine| machine.agent = Agent::FailsOperations);
    world.change(|data| {
        data.cluster.maintenance.set_mode(RenewalMode::Automatic, world.clock.now())
    });
    world.start(POLICY).await;
    sleep(HOUR * 24).await;
    let data = &world.data.lock().operations.clone();
    let hours: Vec<_> =
        data.iter().map(|(.., began)| (*began - world.clock.0).as_secs() / 3600).collect();
    assert_eq!(hours, [12, 13, 14]);
    assert_eq!(ending(&world), (Some(EndReason::OperationFailed), false));
}

#[tokio::test(start_paused = true)]
async fn a_scheduled_cycle_waits_for_room_and_a_refusal_fails_it() {
    for (nodes, reason) in [(1, EndReason::Unchanged), (2, EndReason::TwoControlPlaneNodes)] {
        let world = World::new(nodes);
        expires_in(&world, 1, 300);
        world.change(|data| {
            data.no_room = true;
            data.cluster.maintenance.set_mode(RenewalMode::Automatic, world.clock.now());
        });
        world.start(POLICY).await;
        sleep(HOUR * 13).await;
        assert_eq!(stored(&world).operations, []);
        world.data.lock().no_room = false;
        sleep(MINUTE).await;
        assert_eq!((ending(&world), renewed(&world)), ((Some(reason), false), vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_planned_node_that_is_removed_stops_the_cycle() {
    let world = World::new(3);
    world.request(Request::default());
    world.start(POLICY).await;
    sleep(OPERATION_TIME / 2).await;
    world.change(|data| data.nodes.remove(&3));
    sleep(MINUTE * 5).await;
    assert_eq!(
        (renewed(&world), ending(&world)),
        (vec!["n1".into()], (Some(EndReason::GateFailed), false))
    );
}

#[tokio::test(start_paused = true)]
async fn an_operation_that_the_database_lost_keeps_its_lock_and_starts_nothing_more() {
    let world = World::new(3);
    world.request(Request::default());
    world.start(POLICY).await;
    sleep(OPERATION_TIME / 2).await;
    world.change(|data| {
        data.cluster.maintenance = Maintenance::default();
        data.history_changed = true;
    });
    sleep(HOUR).await;
    assert_eq!(renewed(&world), ["n1"]);
    assert_eq!(ending(&world), (Some(EndReason::Unconfirmed), true));
}

#[tokio::test(start_paused = true)]
async fn scheduled_work_waits_for_a_window_and_starts_no_node_after_it_closes() {
    let world = World::new(3);
    (1..=3).for_each(|node| expires_in(&world, node, 9));
    let windows = |text| Windows::parse(&[text]).unwrap();
    world.change(|data| {
        data.cluster.maintenance.set_mode(RenewalMode::Automatic, world.clock.now());
        data.cluster.windows = windows("Fri 22:00-23:00 UTC");
    });
    world.start(POLICY).await;
    let opens_in = world.data.lock().cluster.windows.next_open(world.clock.now());
    sleep(opens_in.since(world.clock.now()) - MINUTE).await;
    assert_eq!(stored(&world).operations, []);

    sleep(MINUTE + OPERATION_TIME / 2).await;
    world.change(|data| data.cluster.windows = windows("Sat 00:00-01:00 UTC"));
    sleep(HOUR).await;
    assert_eq!(renewed(&world), ["n1"]);
    assert_eq!(ending(&world), (Some(EndReason::WindowClosed), false));

    expires_in(&world, 1, 365);
    sleep(HOUR * 2).await;
    assert_eq!(renewed(&world), ["n1", "n2", "n3"]);
}

#[tokio::test(start_paused = true)]
async fn an_operator_need_not_wait_for_a_window() {
    let world = World::new(3);
    world.change(|data| data.cluster.windows = Windows::parse(&["Sat 02:00-06:00 UTC"]).unwrap());
    world.request(Request { force: true, ..Request::default() });
    world.start(POLICY).await;
    sleep(HOUR).await;
    assert_eq!(ending(&world), (Some(EndReason::Renewed), false));
}

#[tokio::test(start_paused = true)]
async fn what_would_fall_due_between_two_windows_is_renewed_in_the_first() {
    let world = World::new(3);
    for (node, days) in [(1, 35), (2, 45), (3, 300)] {
        expires_in(&world, node, days);
    }
    world.change(|data| {
        data.cluster.maintenance.set_mode(RenewalMode::Automatic, world.clock.now() - DAY);
        data.cluster.windows = Windows::parse(&["Fri 07:00-12:00 UTC"]).unwrap();
    });
    world.start(POLICY).await;
    sleep(HOUR).await;
    assert_eq!(renewed(&world), ["n1"]);
}
