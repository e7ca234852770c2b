//! A limit on calls in flight that is fair between clusters, and that peers which never answer
//! can't hold.
//!
//! A call starts in the fast lane. If it has not finished after [`PATIENCE`], it moves to the slow
//! lane. If that is full, the call is cancelled with no verdict and made again when the slow lane
//! has room. So a fast slot is never more than `PATIENCE` away, whatever the other clusters do.
//!
//! Clusters take turns. A turn is [`LONG_TURN`] slots, or just one while any calls are slow.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use notafter_model::fleet::ClusterId;
use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout},
};

use crate::workqueue::Queue;

const PATIENCE: Duration = Duration::from_secs(1);

/// A cluster that holds this many slow slots leaves the last eighth of the lane to the others.
const MODEST_SHARE: usize = 16;

/// A cluster's calls are cheaper side by side, since they share packets to its relay.
const LONG_TURN: usize = 32;
/// Slots come free slowly while peers are silent, so turns stay short for this long after a slow call.
const WARY_FOR: Duration = PATIENCE.saturating_mul(2);

/// The size of each lane.
pub struct Slots {
    pub fast: usize,
    pub slow: usize,
    pub asked: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Urgency {
    /// Someone is waiting for this very call. It has a lane of its own.
    Asked,
    /// It goes before the routine calls that wait for the fast lane.
    Troubled,
    Routine,
}

pub struct Limiter {
    fast: Arc<Lane>,
    slow: Arc<Lane>,
    asked: Arc<Lane>,
    queue: Queue,
}

impl Limiter {
    pub fn new(name: &'static str, slots: Slots) -> Self {
        Self {
            fast: Lane::new(slots.fast, 0),
            slow: Lane::new(slots.slow, slots.slow / 8),
            asked: Lane::new(slots.asked, 0),
            queue: Queue::new(name),
        }
    }

    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// `call` must be safe to cancel and make again.
    pub async fn run<F: Future>(
        &self,
        cluster: ClusterId,
        urgency: Urgency,
        call: impl Fn() -> F,
    ) -> F::Output {
        let patient_lane = if urgency == Urgency::Asked {
            &self.asked
        } else {
            let waiting = self.queue.add();
            let fast = self.fast.acquire((urgency, cluster)).await;
            let _working = waiting.start();
            let mut first = pin!(call());
            if let Ok(output) = timeout(PATIENCE, &mut first).await {
                return output;
            }
            if let Some(_slow) = self.slow.try_acquire((Urgency::Routine, cluster)) {
                drop(fast);
                return first.await;
            }
            &self.slow
        };
        let waiting = self.queue.add();
        let _slot = patient_lane.acquire((Urgency::Routine, cluster)).await;
        let _working = waiting.start();
        call().await
    }
}

/// Calls that are served in turn.
type Group = (Urgency, ClusterId);

/// A semaphore that gives each turn to the most urgent group, then to the one with the fewest slots,
/// then to the one that has spent the least time in them.
struct Lane(Mutex<Occupancy>);

#[derive(Default)]
struct Occupancy {
    free: usize,
    /// How many of the free slots only a group with a modest share may take.
    reserve: usize,
    /// Clusters that hold a slot or wait for one.
    shares: HashMap<Group, Share>,
    /// The ranks of those that wait.
    order: BTreeSet<(Urgency, usize, Duration, Group)>,
    turn: Option<Turn>,
    last_slow_call: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Turn {
    group: Group,
    slots_taken: usize,
}

#[derive(Default)]
struct Share {
    holding: usize,
    used: Duration,
    waiters: VecDeque<oneshot::Sender<Permit>>,
}

struct Permit {
    lane: Option<Arc<Lane>>,
    group: Group,
    since: Instant,
}

impl Occupancy {
    fn has_slot_for(&self, group: Group) -> bool {
        let holding = self.shares.get(&group).map_or(0, |share| share.holding);
        self.free > if holding < MODEST_SHARE { 0 } else { self.reserve }
    }

    fn may_go_on(&self, Turn { group, slots_taken }: Turn) -> bool {
        let is_wary = self.last_slow_call.is_some_and(|ended| ended.elapsed() < WARY_FOR);
        let wants_more = self.shares.get(&group).is_some_and(|share| !share.waiters.is_empty());
        !is_wary && wants_more && slots_taken < LONG_TURN && self.has_slot_for(group)
    }

    /// Whose turn it is, if there is a slot for it.
    fn next_to_serve(&mut self) -> Option<Group> {
        let &(most_urgent, .., first) = self.order.first()?;
        let going_on =
            self.turn.filter(|turn| turn.group.0 == most_urgent && self.may_go_on(*turn));
        let Turn { group, slots_taken } = going_on.unwrap_or(Turn { group: first, slots_taken: 0 });
        if !self.has_slot_for(group) {
            return None;
        }
        self.turn = Some(Turn { group, slots_taken: slots_taken + 1 });
        Some(group)
    }

    fn update<T>(&mut self, group: Group, change: impl FnOnce(&mut Share) -> T) -> T {
        let share = self.shares.entry(group).or_default();
        self.order.remove(&(group.0, share.holding, share.used, group));
        let output = change(share);
        if !share.waiters.is_empty() {
            self.order.insert((group.0, share.holding, share.used, group));
        } else if share.holding == 0 {
            self.shares.remove(&group);
        }
        output
    }
}

impl Lane {
    fn new(slots: usize, reserve: usize) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Occupancy { free: slots, reserve, ..Occupancy::default() })))
    }

    fn permit(self: &Arc<Self>, group: Group) -> Permit {
        Permit { lane: Some(self.clone()), group, since: Instant::now() }
    }

    fn try_acquire(self: &Arc<Self>, group: Group) -> Option<Permit> {
        let mut slots = self.0.lock();
        if !slots.has_slot_for(group) {
            return None;
        }
        slots.free -= 1;
        slots.update(group, |share| share.holding += 1);
        Some(self.permit(group))
    }

    async fn acquire(self: &Arc<Self>, group: Group) -> Option<Permit> {
        let (grant, granted) = oneshot::channel();
        {
            let mut slots = self.0.lock();
            slots.update(group, |share| share.waiters.push_back(grant));
            self.grant(&mut slots);
        }
        granted.await.ok()
    }

    fn grant(self: &Arc<Self>, slots: &mut Occupancy) {
        while let Some(group) = slots.next_to_serve() {
            let taken = slots.update(group, |share| {
                let Some(waiter) = share.waiters.pop_front() else { return 0 };
                match waiter.send(self.permit(group)) {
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
        let held_for = self.since.elapsed();
        if held_for >= PATIENCE {
            slots.last_slow_call = Some(Instant::now());
        }
        slots.free += 1;
        slots.update(self.group, |share| {
            share.holding -= 1;
            share.used += held_for;
        });
        lane.grant(&mut slots);
    }
}
