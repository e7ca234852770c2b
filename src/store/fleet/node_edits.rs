//! Changes to a node that is already registered. It keeps its row, and so its last known dates and
//! its enrolment.

use futures::FutureExt;
use notafter_model::{
    credentials::Role,
    fleet::{
        Cluster, Node,
        names::{Address, ClusterName, NodeName},
        spec::NodeSpec,
    },
    ledger::{Event, EventKind, EventReason},
};
use serde_json::json;

use super::Fleet;
use crate::store::{
    change::{Change, Registrar},
    error::{Error, Result},
};

/// What is `None` stays as it is.
pub struct NodeEdit {
    pub address: Option<Address>,
    pub role: Option<Role>,
    pub joined: Option<bool>,
}

impl Fleet {
    /// A node that was discovered, or registered itself, becomes the operator's if this changes it.
    pub async fn set_node(
        &self,
        actor: &str,
        cluster: &ClusterName,
        name: &NodeName,
        edit: &NodeEdit,
    ) -> Result<(Cluster, Node)> {
        self.edit(actor, |change| set(change, cluster, name, edit).boxed()).await
    }

    pub async fn rename_node(
        &self,
        actor: &str,
        cluster: &ClusterName,
        old: &NodeName,
        new: &NodeName,
    ) -> Result<(Cluster, Node)> {
        self.edit(actor, |change| rename(change, cluster, old, new).boxed()).await
    }
}

async fn set(
    change: &mut Change<'_>,
    cluster: &ClusterName,
    name: &NodeName,
    edit: &NodeEdit,
) -> Result<(Cluster, Node)> {
    let cluster = change.lock_cluster(cluster).await?;
    let stored = change.registered_node(&cluster, name).await?;
    let before = stored.spec.as_ref();
    let address = edit.address.as_ref().or(before.map(|spec| &spec.address));
    let role = edit.role.or(before.map(|spec| spec.role));
    let (address, role) = address.zip(role).ok_or_else(|| {
        Error::Refused("its stored row can't be decoded; give both its address and its role".into())
    })?;
    let joined = match edit.joined {
        Some(joined) => joined,
        None => change.node(&cluster, name).await?.joined,
    };
    let spec = NodeSpec { name: name.clone(), address: address.clone(), role, joined };
    if !stored.matches(&spec) {
        change.put_nodes(&cluster, &[(&spec, EventKind::NodeChanged)], Registrar::Operator).await?;
    }
    let node = change.node(&cluster, name).await?;
    Ok((cluster, node))
}

async fn rename(
    change: &mut Change<'_>,
    cluster: &ClusterName,
    old: &NodeName,
    new: &NodeName,
) -> Result<(Cluster, Node)> {
    let mut cluster = change.lock_cluster(cluster).await?;
    let stored = change.registered_node(&cluster, old).await?;
    if !change.registered(&cluster, Some(new)).await?.is_empty() {
        return Err(Error::Exists(format!(
            "the node {}/{new} exists; choose another name, or remove that node first",
            cluster.name
        )));
    }
    if stored.discovered {
        return Err(Error::Refused(format!(
            "{old} was discovered, so it has the name of its Node in Kubernetes"
        )));
    }
    // A cycle's steps name their nodes.
    cluster.maintenance.ensure_unlocked()?;

    // Its agent has yet to answer under this name, so it is a new target.
    sqlx::query!(
        "UPDATE nodes SET name = $2, revision = $3, target_revision = $3, asked_revision = $3 WHERE id = $1",
        stored.id,
        new.as_str(),
        cluster.revision
    )
    .execute(change.session.db())
    .await?;
    cluster.silences.follow_rename(old, new);
    change.save(&cluster);
    // Each name's history leads to the other. `ledger::lineage` counts on this order.
    for (name, details) in [(old, json!({"to": new})), (new, json!({"from": old}))] {
        let event =
            Event::new(&cluster.name, EventKind::NodeRenamed, EventReason::Requested, details);
        change.entries.push(event.on(name));
    }
    let node = change.node(&cluster, new).await?;
    Ok((cluster, node))
}
