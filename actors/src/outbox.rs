//! Results that wait to be committed: at most one for each node, and two for each cluster.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
};

use notafter_model::{
    fleet::{Attempt, Lease, NodeId, Observation, csr, objects},
    time::Timestamp,
};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::workqueue::{Queue, Waiting, Working};

#[derive(Debug, Clone)]
pub struct NodeWrite {
    pub lease: Lease,
    pub node: NodeId,
    pub attempt: Attempt,
    /// `None` keeps the stored one.
    pub observation: Option<Observation>,
    pub agent_identity_expiry: Option<Timestamp>,
    /// W3C trace context of the attempt, if it is traced.
    pub traceparent: Option<Box<str>>,
}

impl NodeWrite {
    /// Only a successful inspection can clear the date, as it does once an enrolled node has renewed.
    pub fn identity_expiry_after(&self, before: Option<Timestamp>) -> Option<Timestamp> {
        self.agent_identity_expiry.or(before.filter(|_| self.observation.is_none()))
    }
}

#[derive(Debug, Clone)]
pub enum Write {
    Node(NodeWrite),
    Csr(Lease, csr::State),
    Objects(Lease, Arc<objects::State>),
}

/// Sorted by cluster, so that a batch locks few of them.
type Key = (Lease, Place);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Csr,
    Objects,
    Node(NodeId),
}

impl Write {
    pub fn lease(&self) -> Lease {
        self.key().0
    }

    fn key(&self) -> Key {
        match self {
            Self::Node(write) => (write.lease, Place::Node(write.node)),
            Self::Csr(lease, _) => (*lease, Place::Csr),
            Self::Objects(lease, _) => (*lease, Place::Objects),
        }
    }

    /// A failed attempt must not cost the dates that an unwritten success found.
    fn absorb(&mut self, older: Self) {
        if let (Self::Node(newer), Self::Node(older)) = (self, older) {
            newer.agent_identity_expiry = newer.identity_expiry_after(older.agent_identity_expiry);
            newer.observation = newer.observation.take().or(older.observation);
        }
    }
}

/// Shared rather than the persistence actor's mailbox, so it is bounded and outlives a restart.
pub struct Outbox {
    pending: Mutex<Pending>,
    filled: Notify,
    queue: Queue,
}

#[derive(Default)]
struct Pending {
    writes: BTreeMap<Key, (Write, Waiting)>,
    /// Where the last batch ended. The next goes on from there, so that no cluster starves.
    cursor: Option<Key>,
}

/// Writes taken out to be committed. Any still here when it is dropped go back.
pub struct Batch<'a> {
    outbox: &'a Outbox,
    pub writes: Vec<Write>,
    _working: Vec<Working>,
}

impl Default for Outbox {
    fn default() -> Self {
        Self { pending: Mutex::default(), filled: Notify::new(), queue: Queue::new("persistence") }
    }
}

impl Outbox {
    pub fn put(&self, write: Write) {
        match self.pending.lock().writes.entry(write.key()) {
            Entry::Vacant(slot) => drop(slot.insert((write, self.queue.add()))),
            Entry::Occupied(mut slot) => {
                let older = std::mem::replace(&mut slot.get_mut().0, write);
                slot.get_mut().0.absorb(older);
            }
        }
        self.filled.notify_one();
    }

    /// For a write that was taken and not stored. A newer one that has come since stays.
    pub fn put_back(&self, write: Write) {
        match self.pending.lock().writes.entry(write.key()) {
            Entry::Vacant(slot) => drop(slot.insert((write, self.queue.add()))),
            Entry::Occupied(mut newer) => newer.get_mut().0.absorb(write),
        }
    }

    pub fn len(&self) -> usize {
        self.pending.lock().writes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub async fn filled(&self) {
        while self.is_empty() {
            self.filled.notified().await;
        }
    }

    pub fn take(&self, at_most: usize) -> Batch<'_> {
        let mut pending = self.pending.lock();
        let Pending { writes, cursor } = &mut *pending;
        let start = cursor.unwrap_or((Lease { cluster: 0, epoch: 0 }, Place::Csr));
        let from_the_cursor = writes.range((Excluded(start), Unbounded));
        let keys = from_the_cursor.chain(writes.range(..=start)).map(|(key, _)| *key);
        let keys: Vec<_> = keys.take(at_most).collect();
        *cursor = keys.last().copied();
        let taken = keys.iter().filter_map(|key| writes.remove(key));
        let (writes, _working) = taken.map(|(write, waiting)| (write, waiting.start())).unzip();
        Batch { outbox: self, writes, _working }
    }
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        for write in self.writes.drain(..) {
            self.outbox.queue.retried();
            self.outbox.put_back(write);
        }
    }
}
