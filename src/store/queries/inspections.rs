//! How far an inspection of many clusters has come.

use std::collections::HashSet;

use futures::TryStreamExt;
use notafter_model::fleet::{ClusterId, NodeId, Revision};

use super::Queries;
use crate::store::{error::Result, rows::column, session::Session};

impl Queries {
    /// The nodes that these requests still wait for.
    pub async fn unserved_among(
        &self,
        requests: &[(ClusterId, Revision)],
    ) -> Result<HashSet<NodeId>> {
        let read = |mut session: Session| async move {
            let query = sqlx::query_scalar!(
                "SELECT n.id FROM nodes n JOIN unnest($1::bigint[], $2::bigint[]) AS asked (cluster, revision)
                   ON n.cluster_id = asked.cluster AND n.joined AND n.served_revision < asked.revision",
                &column(requests, |(cluster, _)| *cluster),
                &column(requests, |(_, revision)| *revision)
            );
            Ok(query.fetch(session.db()).try_collect().await?)
        };
        self.database.read(read).await
    }
}
