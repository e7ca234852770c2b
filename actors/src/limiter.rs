//! A limit on calls in flight that is fair between clusters, and that peers which never answer
//! can't hold.
//!
//! A call starts in the fast lane. If it has not finished after [`PATIENCE`], it moves to the slow
//! lane. If that is full, the call is cancelled with no verdict and made again when the slow lane
//! has room. So a fast slot is never more than `PATIENCE` away, whatever the other clusters do.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout},
};

use crate::{model::ClusterId, workqueue::Queue};

const PATIENCE: Duration = Duration::from_secs(1);

pub struct Limiter {
    fast: Arc<Lane>,
    slow: Arc<Lane>,
    queue: Queue,
}

impl Limiter {
    pub fn new(name: &'static str, fast: usize, slow: usize) -> Self {
        Self { fast: Lane::new(fast), slow: Lane::new(slow), queue: Queue::new(name) }
    }

    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// `call` must be safe to cancel and make again.
    pub async fn run<F: Future>(&self, cluster: ClusterId, call: impl Fn() -> F) -> F::Output {
        {
            let waiting = self.queue.add();
            let fast = self.fast.acquire(cluster).await;
            let _working = waiting.start();
            let mut first = pin!(call());
            if let Ok(output) = timeout(PATIENCE, &mut first).await {
                return output;
            }
            if let Some(_slow) = self.slow.try_acquire(cluster) {
                drop(fast);
                return first.await;
            }
        }
        let waiting = self.queue.add();
        let _slow = self.slow.acquire(cluster).await;
        let _working = waiting.start();
        call().await
    }
}

/// A semaphore that serves the cluster with the fewest slots, then the least time spent in them.
struct Lane(Mutex<Slots>);

#[derive(Default)]
struct Slots {
    free: usize,
    /// Clusters that hold a slot or wait for one.
    shares: HashMap<ClusterId, Share>,
    /// The ranks of those that wait.
    order: BTreeSet<(usize, Duration, ClusterId)>,
}

#[derive(Default)]
struct Share {
    holding: usize,
    used: Duration,
    waiters: VecDeque<oneshot::Sender<Permit>>,
}

struct Permit {
    lane: Option<Arc<Lane>>,
    cluster: ClusterId,
    since: Instant,
}

impl Slots {
    fn update<T>(&mut self, cluster: ClusterId, change: impl FnOnce(&mut Share) -> T) -> T {
        let share = self.shares.entry(cluster).or_default();
        self.order.remove(&(share.holding, share.used, cluster));
        let output = change(share);
        if !share.waiters.is_empty() {
            self.order.insert((share.holding, share.used, cluster));
        } else if share.holding == 0 {
            self.shares.remove(&cluster);
        }
        output
    }
}

impl Lane {
    fn new(slots: usize) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Slots { free: slots, ..Slots::default() })))
    }

    fn permit(self: &Arc<Self>, cluster: ClusterId) -> Permit {
        Permit { lane: Some(self.clone()), cluster, since: Instant::now() }
    }

    fn try_acquire(self: &Arc<Self>, cluster: ClusterId) -> Option<Permit> {
        let mut slots = self.0.lock();
        slots.free = slots.free.checked_sub(1)?;
        slots.update(cluster, |share| share.holding += 1);
        Some(self.permit(cluster))
    }

    async fn acquire(self: &Arc<Self>, cluster: ClusterId) -> Option<Permit> {
        let (grant, granted) = oneshot::channel();
        {
            let mut slots = self.0.lock();
            slots.update(cluster, |share| share.waiters.push_back(grant));
            self.grant(&mut slots);
        }
        granted.await.ok()
    }

    fn grant(self: &Arc<Self>, slots: &mut Slots) {
        while slots.free > 0
            && let Some(&(_, _, cluster)) = slots.order.first()
        {
            let taken = slots.update(cluster, |share| {
                let Some(waiter) = share.waiters.pop_front() else { return 0 };
                match waiter.send(self.permit(cluster)) {
                    Ok(()) => {
                        share.holding += 1;
                        1
                    }
                    // The waiter has gone. Releasing this permit would take the lock again.
                    Err(mut unused) => {
                        unused.lane = None;
                        0
                    }
                }
            });
            slots.free -= taken;
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let Some(lane) = self.lane.take() else { return };
        let mut slots = lane.0.lock();
        slots.free += 1;
        slots.update(self.cluster, |share| {
            share.holding -= 1;
            share.used += self.since.elapsed();
        });
        lane.grant(&mut slots);
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::{sync::Semaphore, time::sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn silent_peers_delay_no_other_cluster_and_each_gets_its_full_time() {
        for silent_clusters in [1, 100] {
            let limiter = Arc::new(Limiter::new("test", 256, 320));
            let sockets = Arc::new(Semaphore::new(256 + 320));
            let silent = (0..10_000).map(|n| {
                let (limiter, sockets) = (limiter.clone(), sockets.clone());
                tokio::spawn(async move {
                    let call = || async {
                        let _socket = sockets.try_acquire().expect("too many calls in flight");
                        sleep(Duration::from_secs(30)).await;
                    };
                    limiter.run(n % silent_clusters, call).await;
                })
            });
            let silent: Vec<_> = silent.collect();
            sleep(Duration::from_millis(2100)).await;

            let began = Instant::now();
            join_all((0..100).map(|_| limiter.run(999, || sleep(Duration::from_millis(5))))).await;
            assert!(began.elapsed() < Duration::from_secs(2), "{:?}", began.elapsed());
            assert!(join_all(silent).await.iter().all(Result::is_ok));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_cancelled_waiter_costs_no_slot() {
        let lane = Lane::new(1);
        let held = lane.acquire(1).await;
        assert!(timeout(PATIENCE, lane.acquire(2)).await.is_err());
        drop(held);
        assert!(lane.try_acquire(3).is_some());
        assert!(lane.0.lock().shares.is_empty());
    }
}
