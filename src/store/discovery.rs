//! Stores what discovery has found. It never changes or removes what an operator registered.

use std::collections::BTreeMap;

use notafter_actors::{
    catalog::Role,
    model::{Discovery, Lease, LeftOut},
    names::{Address, ClusterName, NodeName, SecretRef},
};

use super::{
    Call, Result, Store,
    edit::{ClusterSpec, NodeSpec},
};
use crate::ledger::{AUTOMATIC, Kind};

/// A tenant's Nodes, from a list that was read to its end.
#[derive(Default)]
pub struct NodeView {
    pub nodes: BTreeMap<NodeName, (Role, Result<Address, LeftOut>)>,
    /// Nodes that there was no room to remember. With any, the view is not complete.
    pub overflow: u64,
}

impl Store {
    /// Only a `complete` view, which has every cluster with a Secret, removes any.
    pub async fn sync_clusters(
        &self,
        found: &BTreeMap<ClusterName, SecretRef>,
        complete: bool,
    ) -> Result<()> {
        Call::Apply
            .run(async {
                let mut change = self.change(AUTOMATIC).await?;
                self.ensure_live(&mut change.session).await?;
                let mut stored = change.lock_clusters(None).await?;
                for (name, secret) in found {
                    if stored.remove(name).is_none() {
                        let mut cluster = change.insert_cluster(name).await?;
                        cluster.discovered = true;
                        let spec = ClusterSpec {
                            name: name.clone(),
                            kubeconfig_secret: Some(Some(secret.clone())),
                            renewal: None,
                            csr: None,
                        };
                        change.configure(&mut cluster, &spec, Kind::ClusterAdded);
                        change.save(&cluster).await?;
                    }
                }
                for cluster in stored
                    .values()
                    .filter(|it| complete && it.discovered && it.maintenance.lock.is_none())
                {
                    if change
                        .nodes(cluster.lease.cluster, None)
                        .await?
                        .values()
                        .all(|node| node.discovered)
                    {
                        change.delete_cluster(cluster).await?;
                    }
                }
                change.assign_owners().await?;
                change.commit().await
            })
            .await
    }

    pub async fn sync_nodes(&self, lease: Lease, view: &NodeView, max_nodes: usize) -> Result<()> {
        Call::Apply
            .run(async {
                let mut change = self.change(AUTOMATIC).await?;
                let mut cluster = change.lock_owned(lease).await?;
                let mut stored = change.nodes(lease.cluster, None).await?;
                let mut discovery = Discovery::default();
                let mut leave_out =
                    |reason, count: u64| *discovery.left_out.entry(reason).or_default() += count;

                let mut wanted = Vec::new();
                for (name, (role, address)) in &view.nodes {
                    let known = stored.get(name);
                    let address = match (address, known) {
                        (_, Some(known)) if !known.discovered => continue,
                        (Ok(address), _) => address,
                        // A Node can be without an address for a moment.
                        (Err(LeftOut::NoAddress), Some(known)) => &known.address,
                        (Err(reason), _) => {
                            leave_out(*reason, 1);
                            continue;
                        }
                    };
                    wanted.push(NodeSpec {
                        name: name.clone(),
                        address: address.clone(),
                        role: *role,
                        joined: true,
                    });
                }
                // New Nodes must not push out those that are already watched.
                wanted.sort_by_key(|node| (!stored.contains_key(&node.name), node.role));
                let unseen = stored.iter().filter(|(name, it)| {
                    view.overflow > 0 && it.discovered && !view.nodes.contains_key(name)
                });
                let excess =
                    wanted.split_off(max_nodes.saturating_sub(unseen.count()).min(wanted.len()));
                if !excess.is_empty() || view.overflow > 0 {
                    leave_out(LeftOut::MaxNodes, excess.len() as u64 + view.overflow);
                }

                let puts = wanted.iter().filter_map(|node| match stored.remove(&node.name) {
                    None => Some((node, Kind::NodeAdded)),
                    Some(known) => (!known.matches(node)).then_some((node, Kind::NodeChanged)),
                });
                let puts: Vec<_> = puts.collect();
                let gone: Vec<_> = stored
                    .into_iter()
                    .filter(|(_, it)| it.discovered && view.overflow == 0)
                    .collect();
                change.put_nodes(&cluster, &puts, true).await?;
                change.delete_nodes(&cluster, &gone).await?;
                if !puts.is_empty() || !gone.is_empty() || cluster.discovery != discovery {
                    cluster.discovery = discovery;
                    change.save(&cluster).await?;
                }
                change.commit().await
            })
            .await
    }

    pub async fn set_discovery(&self, lease: Lease, discovery: Discovery) -> Result<()> {
        Call::Change
            .run(async {
                let mut change = self.change(AUTOMATIC).await?;
                let cluster = change.lock_owned(lease).await?;
                change.save(&notafter_actors::model::Cluster { discovery, ..cluster }).await?;
                change.commit().await
            })
            .await
    }
}
