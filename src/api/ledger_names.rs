//! Tells a name with no events in a listing from one that never existed.

use notafter_proto as pb;
use tonic::Status;

use super::{Api, decode};
use crate::store;

impl Api {
    /// The ledger outlives what it mentions, so a name that was removed is still known.
    pub(super) async fn ensure_ledger_knows(
        &self,
        filter: &pb::ListAuditEventsRequest,
    ) -> Result<(), Status> {
        let (cluster, node) = (&filter.cluster, &filter.node);
        if !cluster.is_empty() && !self.has_events(cluster, "").await? {
            return Err(Status::not_found(format!(
                "there has never been a cluster {cluster}; see `notafter cluster list`"
            )));
        }
        if node.is_empty()
            || self.has_events(cluster, node).await?
            || self.is_registered(cluster, node).await?
        {
            return Ok(());
        }
        let place = if cluster.is_empty() { "any cluster" } else { cluster };
        Err(Status::not_found(format!(
            "the ledger has never had a node {node} in {place}; see `notafter node list`"
        )))
    }

    async fn has_events(&self, cluster: &str, node: &str) -> Result<bool, Status> {
        let (cluster, node) = (cluster.into(), node.into());
        let at_any_time = pb::ListAuditEventsRequest { cluster, node, ..Default::default() };
        Ok(!self.store.ledger.events(&at_any_time, None).await?.is_empty())
    }

    /// A new worker of a cluster whose nodes come and go has no event yet.
    async fn is_registered(&self, cluster: &str, node: &str) -> Result<bool, Status> {
        let Some(cluster) = decode::optional(cluster)? else { return Ok(false) };
        match self.store.queries.node(&cluster, &decode::word(node)?).await {
            Ok(_) => Ok(true),
            Err(store::Error::NotFound(_)) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }
}
