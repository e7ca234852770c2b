//! What this replica owns, exactly as committed. Only the persistence actor changes it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use notafter_model::{
    credentials::Role,
    fleet::{Cluster, ClusterId, Lease, Node, NodeId, Revision, Undecodable},
};
use parking_lot::RwLock;
use tokio::sync::Notify;

use crate::outbox::Write;

#[derive(Default)]
pub struct Registry(RwLock<Fleet>);

#[derive(Default)]
struct Fleet {
    /// `None` until the first load.
    summary: Option<Summary>,
    clusters: BTreeMap<ClusterId, Entry>,
}

struct Entry {
    cluster: Arc<Cluster>,
    /// Joined nodes only.
    nodes: BTreeMap<NodeId, Arc<Node>>,
    control_plane_changed: Arc<Notify>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Summary {
    pub revision: Revision,
    /// Whoever owns them.
    pub cluster_count: u64,
    /// This replica runs the jobs that only one may.
    pub leader: bool,
}

/// What the registry holds, for the store to tell what it lacks.
#[derive(Debug, Default)]
pub struct Known {
    pub revision: Option<Revision>,
    pub clusters: HashMap<Lease, Revision>,
}

/// The difference between [`Known`] and the database, at one instant.
pub struct Delta {
    pub summary: Summary,
    pub owned: HashSet<ClusterId>,
    pub changed: Vec<ClusterDelta>,
}

pub struct ClusterDelta {
    pub cluster: Cluster,
    /// Every node under a new lease, else those that changed.
    pub nodes: Vec<Node>,
    /// The nodes that remain, if any were removed.
    pub remaining: Option<HashSet<NodeId>>,
}

/// Clusters that a delta changed, each with its nodes that changed or went.
pub type Touched = Vec<(Lease, Vec<NodeId>)>;

/// One instant of the registry. Taking it copies pointers, and holding it blocks no write.
pub struct Snapshot {
    pub summary: Summary,
    pub clusters: Vec<(Arc<Cluster>, Vec<Arc<Node>>)>,
}

impl Registry {
    pub fn summary(&self) -> Option<Summary> {
        self.0.read().summary
    }

    pub fn snapshot(&self) -> Option<Snapshot> {
        let fleet = self.0.read();
        let copy = |entry: &Entry| (entry.cluster.clone(), entry.nodes.values().cloned().collect());
        Some(Snapshot {
            summary: fleet.summary?,
            clusters: fleet.clusters.values().map(copy).collect(),
        })
    }

    pub fn leases(&self) -> Vec<Lease> {
        self.0.read().clusters.values().map(|entry| entry.cluster.lease).collect()
    }

    fn read<T>(&self, lease: Lease, read: impl FnOnce(&Entry) -> T) -> Option<T> {
        let fleet = self.0.read();
        fleet.clusters.get(&lease.cluster).filter(|entry| entry.cluster.lease == lease).map(read)
    }

    /// `None` once the lease is lost.
    pub fn cluster(&self, lease: Lease) -> Option<Arc<Cluster>> {
        self.read(lease, |entry| entry.cluster.clone())
    }

    pub fn node(&self, lease: Lease, id: NodeId) -> Option<Arc<Node>> {
        self.read(lease, |entry| entry.nodes.get(&id).cloned())?
    }

    pub fn nodes(&self, lease: Lease) -> Vec<Arc<Node>> {
        self.read(lease, |entry| entry.nodes.values().cloned().collect()).unwrap_or_default()
    }

    pub fn node_ids(&self, lease: Lease) -> Vec<NodeId> {
        self.read(lease, |entry| entry.nodes.keys().copied().collect()).unwrap_or_default()
    }

    /// In name order.
    pub fn control_plane(&self, lease: Lease) -> Vec<Arc<Node>> {
        let select = |entry: &Entry| {
            entry.nodes.values().filter(|node| node.role == Role::ControlPlane).cloned().collect()
        };
        let mut nodes: Vec<Arc<Node>> = self.read(lease, select).unwrap_or_default();
        nodes.sort_by(|left, right| left.name.cmp(&right.name));
        nodes
    }

    /// Ends once the cluster has changed or one of its control-plane nodes has been inspected,
    /// since the last call. It serves one waiter for each cluster.
    pub async fn control_plane_changed(&self, lease: Lease) {
        match self.read(lease, |entry| entry.control_plane_changed.clone()) {
            Some(changed) => changed.notified().await,
            None => std::future::pending().await,
        }
    }

    pub(crate) fn known(&self) -> Known {
        let fleet = self.0.read();
        let clusters =
            fleet.clusters.values().map(|entry| (entry.cluster.lease, entry.cluster.revision));
        Known {
            revision: fleet.summary.map(|summary| summary.revision),
            clusters: clusters.collect(),
        }
    }

    pub(crate) fn apply_delta(&self, delta: Delta) -> Touched {
        let mut fleet = self.0.write();
        fleet.summary = Some(delta.summary);
        fleet.clusters.retain(|id, _| delta.owned.contains(id));
        let mut touched = Touched::new();
        for ClusterDelta { cluster, nodes: changed, remaining } in delta.changed {
            let lease = cluster.lease;
            let kept =
                fleet.clusters.remove(&lease.cluster).filter(|entry| entry.cluster.lease == lease);
            let (mut nodes, control_plane_changed) =
                kept.map(|entry| (entry.nodes, entry.control_plane_changed)).unwrap_or_default();
            let mut ids: Vec<_> = changed.iter().map(|node| node.id).collect();
            if let Some(remaining) = remaining {
                ids.extend(nodes.extract_if(.., |id, _| !remaining.contains(id)).map(|(id, _)| id));
            }
            for node in changed {
                match node.joined {
                    true => nodes.insert(node.id, Arc::new(node)),
                    false => nodes.remove(&node.id),
                };
            }
            control_plane_changed.notify_one();
            let entry = Entry { cluster: Arc::new(cluster), nodes, control_plane_changed };
            fleet.clusters.insert(lease.cluster, entry);
            touched.push((lease, ids));
        }
        touched
    }

    pub(crate) fn apply_writes(&self, writes: impl IntoIterator<Item = Write>) {
        let mut fleet = self.0.write();
        for write in writes {
            let Some(entry) = fleet.clusters.get_mut(&write.lease().cluster) else { continue };
            match write {
                Write::Csr(_, state) => Arc::make_mut(&mut entry.cluster).csr = state,
                Write::Objects(_, state) => Arc::make_mut(&mut entry.cluster).objects = state,
                Write::Node(write) => {
                    let Some(node) = entry.nodes.get_mut(&write.node) else { continue };
                    let node = Arc::make_mut(node);
                    if write.attempt.served >= node.revision {
                        node.traceparent = None;
                    }
                    node.agent_identity_expiry =
                        write.identity_expiry_after(node.agent_identity_expiry);
                    node.attempt = Some(write.attempt);
                    node.undecodable.take_if(|part| *part == Undecodable::Report);
                    match (&mut node.observation, write.observation) {
                        // Keeping the allocation keeps a scrape's walk through memory in order.
                        (Some(old), Some(new)) if old.report == new.report => old.at = new.at,
                        (old, new @ Some(_)) => *old = new,
                        (_, None) => {}
                    }
                    if node.role == Role::ControlPlane {
                        entry.control_plane_changed.notify_one();
                    }
                }
            }
        }
    }
}
