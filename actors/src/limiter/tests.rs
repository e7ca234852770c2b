use futures::future::join_all;
use tokio::{sync::Semaphore, time::sleep};

use super::*;

#[tokio::test(start_paused = true)]
async fn silent_peers_delay_no_other_cluster_and_each_gets_its_full_time() {
    for silent_clusters in [1, 100] {
        let limiter = Arc::new(Limiter::new("test", Slots { fast: 256, slow: 320, asked: 0 }));
        let sockets = Arc::new(Semaphore::new(256 + 320));
        let silent = (0..10_000).map(|n| {
            let (limiter, sockets) = (limiter.clone(), sockets.clone());
            tokio::spawn(async move {
                let call = || async {
                    let _socket = sockets.try_acquire().expect("too many calls in flight");
                    sleep(Duration::from_secs(30)).await;
                };
                limiter.run(n % silent_clusters, Urgency::Routine, call).await;
            })
        });
        let silent: Vec<_> = silent.collect();
        sleep(Duration::from_millis(2100)).await;

        let began = Instant::now();
        join_all(
            (0..100)
                .map(|_| limiter.run(999, Urgency::Routine, || sleep(Duration::from_millis(5)))),
        )
        .await;
        assert!(began.elapsed() < Duration::from_secs(2), "{:?}", began.elapsed());
        assert!(join_all(silent).await.iter().all(Result::is_ok));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_waiter_costs_no_slot() {
    let lane = Lane::new(1, 0);
    let held = lane.acquire((Urgency::Routine, 1)).await;
    assert!(timeout(PATIENCE, lane.acquire((Urgency::Routine, 2))).await.is_err());
    drop(held);
    assert!(lane.try_acquire((Urgency::Routine, 3)).is_some());
    assert!(lane.0.lock().shares.is_empty());
}

/// Makes each cluster's calls through one slot, and gives the clusters in the order that they began.
async fn order_of_calls(
    clusters: &[(ClusterId, Urgency, Duration)],
    calls: usize,
) -> Vec<ClusterId> {
    let limiter = Limiter::new("test", Slots { fast: 1, slow: 1000, asked: 0 });
    let order = Mutex::new(Vec::new());
    let one_call = async |&(cluster, urgency, takes): &(ClusterId, Urgency, Duration)| {
        let call = || {
            order.lock().push(cluster);
            sleep(takes)
        };
        limiter.run(cluster, urgency, call).await
    };
    join_all(clusters.iter().cycle().take(clusters.len() * calls).map(one_call)).await;
    order.into_inner()
}

fn longest_turn(order: &[ClusterId], cluster: ClusterId) -> usize {
    let turns = order.chunk_by(PartialEq::eq).filter(|turn| turn[0] == cluster);
    turns.map(<[ClusterId]>::len).max().unwrap()
}

#[tokio::test(start_paused = true)]
async fn turns_are_long_only_while_calls_are_quick() {
    let (quick, silent) = (Duration::from_millis(5), Duration::from_secs(30));
    let both_quick = [(1, Urgency::Routine, quick), (2, Urgency::Routine, quick)];
    let order = order_of_calls(&both_quick, 3 * LONG_TURN).await;
    assert_eq!([1, 2].map(|cluster| longest_turn(&order, cluster)), [LONG_TURN; 2]);

    let both_silent = [(1, Urgency::Routine, silent), (2, Urgency::Routine, silent)];
    let order = order_of_calls(&both_silent, 3 * LONG_TURN).await;
    assert_eq!([1, 2].map(|cluster| longest_turn(&order, cluster)), [1; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_troubled_node_does_not_wait_for_a_long_turn_to_end() {
    let quick = Duration::from_millis(5);
    let order =
        order_of_calls(&[(1, Urgency::Routine, quick), (2, Urgency::Troubled, quick)], 3).await;
    assert_eq!(order, [1, 2, 2, 2, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn many_clusters_that_answer_once_and_fall_silent_delay_another_by_one_round() {
    const CLUSTERS: i64 = 1000;
    let limiter = Arc::new(Limiter::new("test", Slots { fast: 256, slow: 320, asked: 0 }));
    let quick = Duration::from_millis(5);
    for node in 0..11 * CLUSTERS {
        let takes = if node < CLUSTERS { quick } else { Duration::from_secs(30) };
        let (limiter, cluster) = (limiter.clone(), node % CLUSTERS);
        tokio::spawn(async move { limiter.run(cluster, Urgency::Routine, || sleep(takes)).await });
    }
    sleep(Duration::from_millis(100)).await;

    let began = Instant::now();
    join_all((0..100).map(|_| limiter.run(CLUSTERS, Urgency::Routine, || sleep(quick)))).await;
    assert!(began.elapsed() < Duration::from_secs(5), "{:?}", began.elapsed());
}
