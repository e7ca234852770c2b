//! The order in which the inventory reads the nodes, from columns that every report already has.

use futures::TryStreamExt;
use notafter_model::{
    credentials::Credential,
    fleet::{ClusterId, Node, NodeId},
};

use super::Queries;
use crate::store::{error::Result, rows::select_nodes, session::Session};

#[derive(Default)]
pub struct FirstExpiries {
    /// Of each node that may have a wanted certificate: none of those expires before this, in Unix
    /// seconds. In no order.
    pub nodes: Vec<(i64, NodeId)>,
    /// Joined nodes of which no date is known.
    pub undated: u64,
}

impl Queries {
    /// It parses no report. The credential and the start of a fingerprint only narrow the search, so
    /// the caller must still filter.
    pub async fn first_expiries(
        &self,
        clusters: &[ClusterId],
        credential: Option<Credential>,
        fingerprint: Option<&str>,
    ) -> Result<FirstExpiries> {
        let read = |mut session: Session| async move {
            let query = sqlx::query!(
                "SELECT id, COALESCE(CASE $2::boolean WHEN true THEN first_rotating_expiry WHEN false THEN first_expiry END,
                                     LEAST(first_expiry, first_rotating_expiry)) AS earliest
                 FROM nodes WHERE cluster_id = ANY($1)
                   AND CASE WHEN first_expiry IS NULL AND first_rotating_expiry IS NULL THEN joined
                            ELSE ($3::text IS NULL OR strpos(report::text, $3) > 0)
                             AND ($4::text IS NULL OR strpos(report::text, $4) > 0) END",
                clusters,
                credential.map(Credential::is_self_rotating),
                credential.map(|credential| format!("\"{credential}\"")),
                fingerprint
            );
            let mut found = FirstExpiries::default();
            let mut rows = query.fetch(session.db());
            while let Some(row) = rows.try_next().await? {
                match row.earliest {
                    Some(date) => found.nodes.push((date, row.id)),
                    None => found.undated += 1,
                }
            }
            Ok(found)
        };
        self.database.read(read).await
    }

    pub async fn nodes_in_any_order(&self, ids: &[NodeId]) -> Result<Vec<(ClusterId, Node)>> {
        let read = |mut session: Session| async move {
            Ok(select_nodes!("WHERE n.id = ANY($1)", ids).fetch_all(session.db()).await?)
        };
        let rows = self.database.read(read).await?;
        Ok(rows.into_iter().map(|row| (row.cluster_id, row.decode())).collect())
    }
}
