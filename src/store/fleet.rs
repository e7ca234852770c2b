//! The changes that operators make to clusters and nodes. They go straight to the database, so
//! that any replica can take them.

mod apply;
mod inspections;
mod node_edits;

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use notafter_model::{
    fleet::{
        Cluster, ClusterId, Node, NodeId, Revision,
        labels::LabelName,
        names::{ClusterName, NodeName},
        spec::{ClusterSpec, NodeSpec},
    },
    ledger::EventKind,
};

pub use self::{
    apply::{Applied, WantedFleet},
    node_edits::NodeEdit,
};
use super::{
    change::{Author, Change, Registrar},
    database::{Call, Database},
    error::{Error, Result},
    queries,
    rows::ClusterView,
};

#[derive(Clone)]
pub struct Fleet(Arc<Database>);

/// A stored request to inspect, which is served once attempts reach its revision.
pub struct Requested {
    pub cluster: ClusterId,
    pub revision: Revision,
    pub nodes: Vec<NodeId>,
    /// It is also for what is read through the kubeconfig: the CSRs and the objects.
    pub whole_cluster: bool,
}

impl Fleet {
    pub(super) fn new(database: Arc<Database>) -> Self {
        Self(database)
    }

    async fn edit<'a, T>(
        &'a self,
        actor: &'a str,
        work: impl for<'c> Fn(&'c mut Change<'a>) -> BoxFuture<'c, Result<T>>,
    ) -> Result<T> {
        Change::make(&self.0, Author::Operator(actor), Call::Change, work).await
    }

    pub async fn add_cluster(&self, actor: &str, spec: &ClusterSpec) -> Result<ClusterView> {
        self.edit(actor, |change| add_cluster(change, spec).boxed()).await
    }

    /// The spec's labels are added to those that the cluster has.
    pub async fn set_cluster(
        &self,
        actor: &str,
        spec: &ClusterSpec,
        removed_labels: &[LabelName],
    ) -> Result<ClusterView> {
        let kind = EventKind::ClusterChanged;
        self.edit(actor, |change| configure(change, spec, removed_labels, kind).boxed()).await
    }

    /// Gives how many nodes went with it.
    pub async fn remove_cluster(&self, actor: &str, name: &ClusterName) -> Result<u64> {
        self.edit(actor, |change| remove_cluster(change, name).boxed()).await
    }

    /// A node of that name that was discovered, or registered itself, becomes the operator's.
    pub async fn add_node(
        &self,
        actor: &str,
        cluster: &ClusterName,
        spec: &NodeSpec,
    ) -> Result<(Cluster, Node)> {
        self.edit(actor, |change| add_node(change, cluster, spec).boxed()).await
    }

    pub async fn join_node(
        &self,
        actor: &str,
        cluster: &ClusterName,
        name: &NodeName,
    ) -> Result<(Cluster, Node)> {
        self.edit(actor, |change| join_node(change, cluster, name).boxed()).await
    }

    pub async fn remove_node(
        &self,
        actor: &str,
        cluster: &ClusterName,
        name: &NodeName,
    ) -> Result<()> {
        self.edit(actor, |change| remove_node(change, cluster, name).boxed()).await
    }

    pub async fn request_inspection(
        &self,
        actor: &str,
        cluster: &ClusterName,
        node: Option<&NodeName>,
    ) -> Result<Requested> {
        Change::make(&self.0, Author::Operator(actor), Call::Read, |change| {
            request_inspection(change, cluster, node).boxed()
        })
        .await
    }

    /// Makes the fleet match, all or nothing.
    pub async fn apply(&self, actor: &str, wanted: &WantedFleet) -> Result<Applied> {
        Change::make(&self.0, Author::Operator(actor), Call::Apply, |change| {
            apply::apply(change, wanted).boxed()
        })
        .await
    }
}

async fn add_cluster(change: &mut Change<'_>, spec: &ClusterSpec) -> Result<ClusterView> {
    let name = &spec.name;
    if change.insert_clusters(&[name.as_str()]).await?.is_empty() {
        return Err(Error::Exists(format!(
            "the cluster {name} exists; change it with `notafter cluster set`"
        )));
    }
    configure(change, spec, &[], EventKind::ClusterAdded).await
}

/// Like every edit, it reads its answer before it commits, where no removal can come between.
async fn configure(
    change: &mut Change<'_>,
    spec: &ClusterSpec,
    removed_labels: &[LabelName],
    kind: EventKind,
) -> Result<ClusterView> {
    let mut cluster = change.lock_cluster(&spec.name).await?;
    let labels =
        cluster.labels.without(removed_labels).with(&spec.labels.clone().unwrap_or_default());
    let labels = Some(labels.map_err(|why| Error::Refused(why.to_string()))?);
    change.configure(&mut cluster, &ClusterSpec { labels, ..spec.clone() }, kind);
    change.settle().await?;
    let mut views = queries::clusters(&mut change.session, Some(&spec.name)).await?;
    queries::count_nodes(&mut change.session, &mut views).await?;
    Ok(views.swap_remove(0))
}

async fn remove_cluster(change: &mut Change<'_>, name: &ClusterName) -> Result<u64> {
    let cluster = change.lock_cluster(name).await?;
    apply::ensure_removable(&cluster)?;
    change.delete_cluster(&cluster).await
}

async fn add_node(
    change: &mut Change<'_>,
    cluster: &ClusterName,
    spec: &NodeSpec,
) -> Result<(Cluster, Node)> {
    let cluster = change.lock_cluster(cluster).await?;
    let name = &spec.name;
    let kind = match change.registered(&cluster, Some(name)).await?.get(name) {
        None => EventKind::NodeAdded,
        Some(stored) if !stored.is_an_operators() => EventKind::NodeChanged,
        Some(_) => {
            let advice = "change it with `notafter node set` or `notafter apply`";
            return Err(Error::Exists(format!(
                "the node {}/{name} exists; {advice}",
                cluster.name
            )));
        }
    };
    change.put_nodes(&cluster, &[(spec, kind)], Registrar::Operator).await?;
    let node = change.node(&cluster, name).await?;
    Ok((cluster, node))
}

async fn join_node(
    change: &mut Change<'_>,
    cluster: &ClusterName,
    name: &NodeName,
) -> Result<(Cluster, Node)> {
    let cluster = change.lock_cluster(cluster).await?;
    let stored = change.registered_node(&cluster, name).await?;
    let undecodable =
        || Error::Refused("its stored row can't be decoded; set it with `notafter apply`".into());
    let spec = stored.spec.ok_or_else(undecodable)?;
    if !spec.joined {
        let joined = NodeSpec { joined: true, ..spec };
        let registrar = if stored.discovered { Registrar::Discovery } else { Registrar::Operator };
        change.put_nodes(&cluster, &[(&joined, EventKind::NodeChanged)], registrar).await?;
    }
    let node = change.node(&cluster, name).await?;
    Ok((cluster, node))
}

async fn remove_node(
    change: &mut Change<'_>,
    cluster: &ClusterName,
    name: &NodeName,
) -> Result<()> {
    let cluster = change.lock_cluster(cluster).await?;
    let stored = change.registered_node(&cluster, name).await?;
    change.delete_nodes(&cluster, &[stored.id]).await
}

async fn request_inspection(
    change: &mut Change<'_>,
    cluster: &ClusterName,
    node: Option<&NodeName>,
) -> Result<Requested> {
    let mut cluster = change.lock_cluster(cluster).await?;
    let whole_cluster = node.is_none();
    if whole_cluster {
        cluster.csr_requested = cluster.revision;
    }
    let nodes = change.request_inspection(&cluster, node).await?;
    if let Some(name) = node.filter(|_| nodes.is_empty()) {
        change.registered_node(&cluster, name).await?;
        let advice = format!("run `notafter node join {}/{name}`", cluster.name);
        return Err(Error::Refused(format!("it is not joined; {advice}")));
    }
    Ok(Requested {
        cluster: cluster.lease.cluster,
        revision: cluster.revision,
        nodes,
        whole_cluster,
    })
}
