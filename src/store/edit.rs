//! The changes that operators make to clusters and nodes.

use notafter_actors::{
    catalog::Role,
    model::{Cluster, ClusterId, NodeId, RenewalMode, Revision},
    names::{Address, ClusterName, NodeName, SecretRef},
};
use notafter_proto::ApplyCounts;
use serde_json::json;

use super::{
    Call, Error, Result, Store,
    change::{Change, no_node},
};
use crate::ledger::Kind;

/// What is `None` stays as it is, or takes its default in a new cluster.
#[derive(Debug, Clone)]
pub struct ClusterSpec {
    pub name: ClusterName,
    pub kubeconfig_secret: Option<Option<SecretRef>>,
    pub renewal: Option<RenewalMode>,
    pub csr: Option<bool>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeSpec {
    pub name: NodeName,
    pub address: Address,
    pub role: Role,
    pub joined: bool,
}

/// A stored request to inspect, which is served once attempts reach its revision.
pub struct Requested {
    pub cluster: ClusterId,
    pub revision: Revision,
    pub nodes: Vec<NodeId>,
    pub csrs: bool,
}

impl Change<'_> {
    /// Applies the spec and records the event, if it changes anything. Says whether it did.
    pub(super) fn configure(
        &mut self,
        cluster: &mut Cluster,
        spec: &ClusterSpec,
        kind: Kind,
    ) -> bool {
        let before = cluster.clone();
        if let Some(secret) = &spec.kubeconfig_secret {
            // Once an operator says where its kubeconfig is, the cluster is no longer discovery's.
            cluster.discovered &= self.is_discovery();
            cluster.kubeconfig_secret = secret.clone();
        }
        cluster.csr_enabled = spec.csr.unwrap_or(cluster.csr_enabled);
        cluster.maintenance.set_mode(spec.renewal.unwrap_or(before.maintenance.mode()), self.now);
        if (&cluster.kubeconfig_secret, cluster.csr_enabled)
            != (&before.kubeconfig_secret, before.csr_enabled)
        {
            cluster.csr_requested = self.revision;
        }
        let changed = kind == Kind::ClusterAdded || *cluster != before;
        if changed {
            let details = json!({
                "kubeconfigSecret": cluster.kubeconfig_secret,
                "renewal": cluster.maintenance.mode(),
                "csr": cluster.csr_enabled,
            });
            self.entries.push(self.event(cluster, kind, details));
        }
        changed
    }

    /// Says whether any node changed.
    async fn apply_nodes(
        &mut self,
        cluster: &Cluster,
        wanted: &[NodeSpec],
        prune: bool,
        counts: &mut ApplyCounts,
    ) -> Result<bool> {
        let mut stored = self.nodes(cluster.lease.cluster, None).await?;
        let mut puts = Vec::new();
        for node in wanted {
            match stored.remove(&node.name) {
                None => puts.push((node, Kind::NodeAdded)),
                Some(stored) if stored.matches(node) && !stored.discovered => counts.unchanged += 1,
                Some(_) => puts.push((node, Kind::NodeChanged)),
            }
        }
        let gone: Vec<_> =
            stored.into_iter().filter(|(_, node)| prune && !node.discovered).collect();
        let added = puts.iter().filter(|(_, kind)| *kind == Kind::NodeAdded).count();
        counts.added += added as u64;
        counts.updated += (puts.len() - added) as u64;
        counts.removed += gone.len() as u64;
        self.put_nodes(cluster, &puts, false).await?;
        self.delete_nodes(cluster, &gone).await?;
        Ok(!puts.is_empty() || !gone.is_empty())
    }
}

fn ensure_removable(cluster: &Cluster) -> Result<()> {
    let unlocked = cluster.maintenance.ensure_unlocked();
    unlocked.map_err(|why| Error::Refused(format!("{} can't be removed: {why}", cluster.name)))
}

impl Store {
    pub async fn add_cluster(&self, actor: &str, spec: &ClusterSpec) -> Result<()> {
        Call::Change
            .run(async {
                let mut change = self.change(actor).await?;
                if !change.lock_clusters(Some(&[spec.name.as_str()])).await?.is_empty() {
                    return Err(Error::Exists(format!(
                        "the cluster {} exists; change it with `notafter cluster set`",
                        spec.name
                    )));
                }
                let mut cluster = change.insert_cluster(&spec.name).await?;
                change.configure(&mut cluster, spec, Kind::ClusterAdded);
                change.save(&cluster).await?;
                change.assign_owners().await?;
                change.commit().await
            })
            .await
    }

    pub async fn set_cluster(&self, actor: &str, spec: &ClusterSpec) -> Result<()> {
        Call::Change
            .run(async {
                let mut change = self.change(actor).await?;
                let mut cluster = change.lock_cluster(&spec.name).await?;
                if change.configure(&mut cluster, spec, Kind::ClusterChanged) {
                    change.save(&cluster).await?;
                }
                change.commit().await
            })
            .await
    }

    /// Gives how many nodes went with it.
    pub async fn remove_cluster(&self, actor: &str, name: &ClusterName) -> Result<u64> {
        Call::Change
            .run(async {
                let mut change = self.change(actor).await?;
                let cluster = change.lock_cluster(name).await?;
                ensure_removable(&cluster)?;
                let nodes = change.delete_cluster(&cluster).await?;
                change.commit().await.map(|()| nodes)
            })
            .await
    }

    /// A discovered node of that name becomes the operator's.
    pub async fn add_node(
        &self,
        actor: &str,
        cluster: &ClusterName,
        spec: &NodeSpec,
    ) -> Result<()> {
        Call::Change
            .run(async {
                let mut change = self.change(actor).await?;
                let cluster = change.lock_cluster(cluster).await?;
                let kind = match change
                    .nodes(cluster.lease.cluster, Some(&spec.name))
                    .await?
                    .pop_first()
                {
                    None => Kind::NodeAdded,
                    Some((_, stored)) if stored.discovered => Kind::NodeChanged,
                    Some((name, _)) => {
                        return Err(Error::Exists(format!(
                            "the node {}/{name} exists; change it with `notafter apply`",
                            cluster.name
                        )));
                    }
                };
                change.put_nodes(&cluster, &[(spec, kind)], false).await?;
                change.save(&cluster).await?;
                change.commit().await
            })
            .await
    }

    pub async fn join_node(
        &self,
        actor: &str,
        cluster: &ClusterName,
        name: &NodeName,
    ) -> Result<()> {
        Call::Change
            .run(async {
                let mut change = self.change(actor).await?;
                let cluster = change.lock_cluster(cluster).await?;
                let stored = change.nodes(cluster.lease.cluster, Some(name)).await?.pop_first();
                let (name, node) = stored.ok_or_else(|| no_node(&cluster.name, name))?;
                if !node.joined {
                    let spec =
                        NodeSpec { name, address: node.address, role: node.role, joined: true };
                    change
                        .put_nodes(&cluster, &[(&spec, Kind::NodeChanged)], node.discovered)
                        .await?;
                    change.save(&cluster).await?;
                }
                change.commit().await
            })
            .await
    }

    pub async fn remove_node(
        &self,
        actor: &str,
        cluster: &ClusterName,
        name: &NodeName,
    ) -> Result<()> {
        Call::Change
            .run(async {
                let mut change = self.change(actor).await?;
                let cluster = change.lock_cluster(cluster).await?;
                let stored = change.nodes(cluster.lease.cluster, Some(name)).await?.pop_first();
                change
                    .delete_nodes(&cluster, &[stored.ok_or_else(|| no_node(&cluster.name, name))?])
                    .await?;
                change.save(&cluster).await?;
                change.commit().await
            })
            .await
    }

    /// Makes the fleet match `wanted`, in which no name is repeated. Gives the clusters' counts and the nodes'.
    pub async fn apply(
        &self,
        actor: &str,
        wanted: &[(ClusterSpec, Vec<NodeSpec>)],
        prune: bool,
        dry_run: bool,
    ) -> Result<(ApplyCounts, ApplyCounts)> {
        Call::Apply
            .run(async {
                let mut change = self.change(actor).await?;
                let names: Vec<_> = wanted.iter().map(|(spec, _)| spec.name.as_str()).collect();
                let mut stored = change.lock_clusters((!prune).then_some(&names)).await?;
                let existing: Vec<_> =
                    wanted.iter().map(|(spec, _)| stored.remove(&spec.name)).collect();
                let (discovered, unwanted): (Vec<_>, Vec<_>) =
                    stored.into_values().partition(|it| it.discovered);
                unwanted.iter().try_for_each(ensure_removable)?;

                let (mut clusters, mut nodes) = (ApplyCounts::default(), ApplyCounts::default());
                for ((spec, wanted_nodes), existing) in wanted.iter().zip(existing) {
                    let (mut cluster, kind) = match existing {
                        Some(cluster) => (cluster, Kind::ClusterChanged),
                        None => (change.insert_cluster(&spec.name).await?, Kind::ClusterAdded),
                    };
                    // A file says all there is to say, so what it leaves out takes its default.
                    let spec = ClusterSpec {
                        name: spec.name.clone(),
                        kubeconfig_secret: spec
                            .kubeconfig_secret
                            .clone()
                            .or((!cluster.discovered).then_some(None)),
                        renewal: spec.renewal.or(Some(RenewalMode::Manual)),
                        csr: spec.csr.or(Some(true)),
                    };
                    let configured = change.configure(&mut cluster, &spec, kind);
                    *match (kind, configured) {
                        (Kind::ClusterAdded, _) => &mut clusters.added,
                        (_, true) => &mut clusters.updated,
                        (_, false) => &mut clusters.unchanged,
                    } += 1;
                    if change.apply_nodes(&cluster, wanted_nodes, prune, &mut nodes).await?
                        || configured
                    {
                        change.save(&cluster).await?;
                    }
                }
                for cluster in &discovered {
                    if change.apply_nodes(cluster, &[], prune, &mut nodes).await? {
                        change.save(cluster).await?;
                    }
                }
                for cluster in &unwanted {
                    clusters.removed += 1;
                    nodes.removed += change.delete_cluster(cluster).await?;
                }
                change.assign_owners().await?;
                if dry_run { change.roll_back().await } else { change.commit().await }
                    .map(|()| (clusters, nodes))
            })
            .await
    }

    pub async fn request_inspection(
        &self,
        actor: &str,
        cluster: &ClusterName,
        node: Option<&NodeName>,
    ) -> Result<Requested> {
        Call::Read
            .run(async {
                let mut change = self.change(actor).await?;
                let mut cluster = change.lock_cluster(cluster).await?;
                let id = cluster.lease.cluster;
                let nodes = change.request_inspection(id, node).await?;
                if let Some(name) = node.filter(|_| nodes.is_empty()) {
                    return Err(match change.nodes(id, node).await?.is_empty() {
                        true => no_node(&cluster.name, name),
                        false => Error::Refused(format!(
                            "it is not joined; run `notafter node join {}/{name}`",
                            cluster.name
                        )),
                    });
                }
                let requested = Requested {
                    cluster: id,
                    revision: change.revision,
                    nodes,
                    csrs: node.is_none() && cluster.csr_enabled,
                };
                if requested.csrs {
                    cluster.csr_requested = change.revision;
                }
                change.save(&cluster).await?;
                change.commit().await.map(|()| requested)
            })
            .await
    }
}
