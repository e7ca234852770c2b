//! Small reads that only the fleet page needs.

use notafter_model::{
    fleet::{ClusterId, Node, NodeId, names::ClusterName},
    ledger::EventKind,
};
use notafter_proto::AuditEvent;

use super::Queries;
use crate::store::{
    database::{Call, Pool},
    error::Result,
    rows::{column, select_nodes},
    session::Session,
};

/// How far back a cluster's recent events are looked for.
const EVENTS_SEARCHED: i64 = 5000;

/// An agent that dials out.
pub struct Link {
    pub cluster: ClusterId,
    pub node: String,
    pub relays: bool,
    pub connected: bool,
}

impl Queries {
    /// Fails within two seconds if the database does not answer.
    pub async fn probe(&self) -> Result<()> {
        let check = |mut session| async move { self.database.history.check(&mut session).await };
        self.database.call(Call::Revision, Pool::Reads, check).await.map(drop)
    }

    pub async fn nodes_by_name(
        &self,
        names: &[(ClusterId, &str)],
    ) -> Result<Vec<(ClusterId, Node)>> {
        let read = |mut session: Session| async move {
            let query = select_nodes!(
                "WHERE (n.cluster_id, n.name) IN (SELECT * FROM unnest($1::bigint[], $2::text[]))",
                &column(names, |(cluster, _)| *cluster),
                &column(names, |(_, name)| name.to_string())
            );
            Ok(query.fetch_all(session.db()).await?)
        };
        let rows = self.database.read(read).await?;
        Ok(rows.into_iter().map(|row| (row.cluster_id, row.decode())).collect())
    }

    /// These clusters' relays by name, and with them `node` if it dials out.
    pub async fn links(&self, clusters: &[ClusterId], node: Option<NodeId>) -> Result<Vec<Link>> {
        let read = |mut session: Session| async move {
            let query = sqlx::query_as!(
                Link,
                r#"SELECT n.cluster_id AS "cluster!", n.name AS "node!", l.relays AS "relays!",
                          l.holder IS NOT NULL AS "connected!"
                   FROM links_in_force l JOIN nodes n ON n.id = l.node_id
                   WHERE l.cluster_id = ANY($1) AND (l.relays OR l.node_id = $2) ORDER BY n.name"#,
                clusters,
                node
            );
            Ok(query.fetch_all(session.db()).await?)
        };
        self.database.read(read).await
    }

    /// Newest first. Inspections' events are on the nodes' pages, since they would bury the rest.
    pub async fn recent_events(
        &self,
        cluster: &ClusterName,
        limit: i64,
    ) -> Result<Vec<AuditEvent>> {
        let read = |mut session: Session| async move {
            let query = sqlx::query_as!(
                AuditEvent,
                r#"SELECT cluster, sequence, node, kind, actor, outcome, reason, details, previous_hash, hash,
                          COALESCE(to_char(time AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'), '') AS "time!"
                   FROM credential_audit_events WHERE cluster = $1 AND kind <> $2
                     AND sequence > (SELECT sequence - $3 FROM credential_audit_heads WHERE cluster = $1)
                   ORDER BY sequence DESC LIMIT $4"#,
                cluster.as_str(),
                EventKind::CredentialsChanged.as_str(),
                EVENTS_SEARCHED,
                limit
            );
            Ok(query.fetch_all(session.db()).await?)
        };
        self.database.read(read).await
    }
}
