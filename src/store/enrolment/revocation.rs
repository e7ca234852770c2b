//! Cuts off a node, or a hand-issued identity. Doing either twice changes nothing.

use futures::FutureExt;
use notafter_model::{
    fleet::{
        Cluster, Node,
        names::{ClusterName, NodeName},
    },
    ledger::{Event, EventKind, EventReason, OWN_CHAIN},
    time::rfc3339,
};
use notafter_transport::identity::{Identity, IdentityRole};
use serde_json::json;

use super::Enrolments;
use crate::store::{
    change::{Author, Change, Written},
    database::Call,
    error::Result,
};

impl Enrolments {
    pub async fn revoke_node(
        &self,
        actor: &str,
        cluster: &ClusterName,
        name: &NodeName,
    ) -> Result<(Cluster, Node)> {
        Change::make(&self.0, Author::Operator(actor), Call::Change, |change| {
            revoke_node(change, cluster, name).boxed()
        })
        .await
    }

    /// Says whether it was not revoked before.
    pub async fn revoke_identity(&self, actor: &str, identity: &Identity) -> Result<bool> {
        let revoked = Change::make(&self.0, Author::Operator(actor), Call::Read, |change| {
            revoke_identity(change, identity).boxed()
        });
        let is_news = revoked.await?;
        // So that it holds here by the time we answer. Failing that, the next pull does it.
        let _ = self.refresh_trust().await;
        Ok(is_news)
    }
}

/// A new target ends any attempt that is under way, and makes the node unknown at once.
async fn revoke_node(
    change: &mut Change<'_>,
    cluster: &ClusterName,
    name: &NodeName,
) -> Result<(Cluster, Node)> {
    let cluster = change.lock_cluster(cluster).await?;
    let revoked = sqlx::query_scalar!(
        "UPDATE nodes SET revoked_at = now(), revision = $3, target_revision = $3, asked_revision = $3,
                          agent_identity_expiry = NULL
         WHERE cluster_id = $1 AND name = $2 AND revoked_at IS NULL RETURNING enrolment_id",
        cluster.lease.cluster,
        name.as_str(),
        cluster.revision
    );
    if let Some(enrolment) = revoked.fetch_optional(change.session.db()).await? {
        let details = json!({"enrolment": enrolment});
        let event =
            Event::new(&cluster.name, EventKind::NodeRevoked, EventReason::Requested, details);
        change.entries.push(event.on(name));
        change.save(&cluster);
    }
    let node = change.node(&cluster, name).await?;
    Ok((cluster, node))
}

async fn revoke_identity(change: &mut Change<'_>, identity: &Identity) -> Result<bool> {
    let answers_for = identity.roles().iter().filter_map(|role| match role {
        IdentityRole::Agent(cluster) => Some(cluster.as_str()),
        _ => None,
    });
    let mut chains: Vec<_> = answers_for.collect();
    let clusters = change.lock_clusters(Some(&chains)).await?;
    let added = sqlx::query!(
        "INSERT INTO revoked_identities (key_hash, revoked_at) VALUES ($1, now()) ON CONFLICT DO NOTHING",
        identity.key.to_string()
    );
    if added.execute(change.session.db()).await?.rows_affected() == 0 {
        return Ok(false);
    }
    change.wrote(Written::Fleet);
    // Only asking them tells which nodes hold it.
    for cluster in clusters.values() {
        change.request_inspection(cluster, None).await?;
    }

    if chains.is_empty() {
        chains.push(OWN_CHAIN);
    }
    let details = json!({
        "name": identity.common_name,
        "roles": identity.roles().iter().map(IdentityRole::to_string).collect::<Vec<_>>(),
        "keySha256": identity.key,
        "notAfter": rfc3339::from_seconds(identity.expiry.seconds()),
    });
    for chain in chains {
        let (kind, reason) = (EventKind::IdentityRevoked, EventReason::Requested);
        change.entries.push(Event::new(chain, kind, reason, details.clone()));
    }
    Ok(true)
}
