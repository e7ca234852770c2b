//! Operators' silences. They are part of their cluster, so its owner learns of them as of any edit.

use std::sync::Arc;

use futures::FutureExt;
use notafter_model::{
    fleet::{
        Cluster,
        names::{ClusterName, NodeName},
        silence::{Request, Silence},
    },
    ledger::{Event, EventKind, EventReason},
    time::rfc3339,
};
use serde_json::json;

use super::{
    change::{Author, Change},
    database::{Call, Database},
    error::{Error, Result},
};

#[derive(Clone)]
pub struct Silences(Arc<Database>);

/// A cluster, or one of its nodes.
pub struct Target {
    pub cluster: ClusterName,
    pub node: Option<NodeName>,
}

impl Silences {
    pub(super) fn new(database: Arc<Database>) -> Self {
        Self(database)
    }

    pub async fn add(&self, actor: &str, target: &Target, request: &Request) -> Result<Silence> {
        Change::make(&self.0, Author::Operator(actor), Call::Change, |change| {
            add(change, target, request.begin(actor, change.now)).boxed()
        })
        .await
    }

    pub async fn remove(&self, actor: &str, target: &Target) -> Result<Arc<Silence>> {
        Change::make(&self.0, Author::Operator(actor), Call::Change, |change| {
            remove(change, target).boxed()
        })
        .await
    }
}

async fn add(change: &mut Change<'_>, target: &Target, silence: Silence) -> Result<Silence> {
    let mut cluster = change.lock_cluster(&target.cluster).await?;
    if let Some(name) = &target.node {
        change.registered_node(&cluster, name).await?;
    }
    let added = cluster.silences.add(target.node.as_ref(), silence.clone());
    added.map_err(|why| Error::Refused(why.to_string()))?;
    save(change, &cluster, target, EventKind::SilenceAdded, &silence);
    Ok(silence)
}

async fn remove(change: &mut Change<'_>, target: &Target) -> Result<Arc<Silence>> {
    let mut cluster = change.lock_cluster(&target.cluster).await?;
    let removed = cluster.silences.remove(target.node.as_ref(), change.now).ok_or_else(|| {
        let node = target.node.as_ref().map(|name| format!("/{name}")).unwrap_or_default();
        let name = &cluster.name;
        Error::NotFound(format!(
            "no silence is set on {name}{node}; see `notafter silence list {name}`"
        ))
    })?;
    save(change, &cluster, target, EventKind::SilenceRemoved, &removed);
    Ok(removed)
}

fn save(
    change: &mut Change<'_>,
    cluster: &Cluster,
    target: &Target,
    kind: EventKind,
    silence: &Silence,
) {
    let until = rfc3339::from_seconds(silence.until.seconds());
    let details = json!({"until": until, "reason": silence.reason});
    let event = Event::new(&cluster.name, kind, EventReason::Requested, details);
    change.entries.push(event.on(target.node.as_ref().map_or("", NodeName::as_str)));
    change.save(cluster);
}
