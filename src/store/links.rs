//! Which agents dial out, and which replica holds each one's link.
//!
//! These rows are a replica's word on its own connections, and no cluster's state. So they are
//! written directly, and need no lease.

use std::{net::SocketAddr, sync::Arc};

use futures::FutureExt;
use notafter_model::{
    credentials::FailureKind,
    enrolment::ids::{EnrolmentId, KeyHash},
    names::{Address, ClusterName, NodeId},
};

use super::{
    change::{Author, Change},
    database::{Call, Database, Pool},
    error::Result,
    session::Session,
};

#[derive(Clone)]
pub struct Links(Arc<Database>);

pub struct StoredLink {
    pub enrolment: EnrolmentId,
    pub cluster: ClusterName,
    pub relays: bool,
    pub holder: Option<SocketAddr>,
}

/// Changes whenever any link does.
#[derive(Clone, Copy, PartialEq)]
pub struct Digest {
    count: i64,
    sum_of_versions: i64,
}

/// One connection of an agent's.
pub struct Opened {
    pub enrolment: EnrolmentId,
    cluster: ClusterName,
    node: NodeId,
    relays: bool,
    version: i64,
}

/// Which nodes to inspect at once.
#[derive(Clone, Copy)]
pub enum Retry {
    /// Those that had no answer, of the agent's own node and, if it relays, of its whole cluster.
    WhatItCanReach,
    /// The agent's own node, unless it has a link again.
    Itself,
}

impl Links {
    pub(super) fn new(database: Arc<Database>) -> Self {
        Self(database)
    }

    /// `None` if they are as they were.
    pub async fn read_unless(
        &self,
        known: Option<Digest>,
    ) -> Result<Option<(Digest, Vec<StoredLink>)>> {
        let read = |mut session: Session| async move {
            let digest = sqlx::query_as!(
                Digest,
                r#"SELECT count(*) AS "count!", COALESCE(sum(version), 0)::bigint AS "sum_of_versions!"
                   FROM links_in_force"#
            );
            let digest = digest.fetch_one(session.db()).await?;
            if Some(digest) == known {
                return Ok(None);
            }
            let rows = sqlx::query!(
                r#"SELECT l.enrolment_id AS "enrolment!", c.name, l.relays AS "relays!", l.holder
                   FROM links_in_force l JOIN clusters c ON c.id = l.cluster_id"#
            );
            let links = rows.fetch_all(session.db()).await?.into_iter().filter_map(|row| {
                Some(StoredLink {
                    enrolment: row.enrolment.parse().ok()?,
                    cluster: row.name.parse().ok()?,
                    relays: row.relays,
                    holder: row.holder.and_then(|holder| holder.parse().ok()),
                })
            });
            Ok(Some((digest, links.collect())))
        };
        self.0.call(Call::Pull, Pool::Core, read).await
    }

    /// `None` unless the key is that of a node which dials out, and whose identity is valid.
    pub async fn open(
        &self,
        key: KeyHash,
        relays: bool,
        holder: SocketAddr,
    ) -> Result<Option<Opened>> {
        let (key, holder, dials_out) = (key.to_string(), holder.to_string(), Address::dial_out());
        let query = sqlx::query!(
            r#"WITH node AS (
                   SELECT n.id, n.enrolment_id, c.name AS cluster
                   FROM nodes n JOIN clusters c ON c.id = n.cluster_id
                   WHERE (n.key_hash = $1 OR n.previous_key_hash = $1) AND n.announced_address = $2
                     AND n.revoked_at IS NULL AND n.enrolled_until > now()
                   LIMIT 1
               )
               INSERT INTO links (node_id, enrolment_id, relays, holder, replica_id)
               SELECT id, enrolment_id, $3, $4, $5 FROM node
               ON CONFLICT (node_id) DO UPDATE SET enrolment_id = excluded.enrolment_id,
                   relays = excluded.relays, holder = excluded.holder,
                   replica_id = excluded.replica_id, version = excluded.version
               RETURNING node_id, enrolment_id, version, (SELECT cluster FROM node) AS "cluster!""#,
            key,
            dials_out.as_str(),
            relays,
            holder,
            self.0.replica
        );
        let write =
            |mut session: Session| async move { Ok(query.fetch_optional(session.db()).await?) };
        let row = self.0.call(Call::Change, Pool::Enrolment, write).await?;
        Ok(row.and_then(|row| {
            Some(Opened {
                enrolment: row.enrolment_id.parse().ok()?,
                cluster: row.cluster.parse().ok()?,
                node: row.node_id,
                relays,
                version: row.version,
            })
        }))
    }

    /// Says whether that was still the agent's latest connection.
    pub async fn close(&self, opened: &Opened) -> Result<bool> {
        let query = sqlx::query!(
            "UPDATE links SET holder = NULL, version = DEFAULT WHERE node_id = $1 AND version = $2",
            opened.node,
            opened.version
        );
        let write = |mut session: Session| async move { Ok(query.execute(session.db()).await?) };
        Ok(self.0.call(Call::Change, Pool::Enrolment, write).await?.rows_affected() > 0)
    }

    /// Closes the links of replicas that are gone, which could not do that themselves.
    pub async fn close_abandoned(&self) -> Result<Vec<Opened>> {
        let query = sqlx::query!(
            "UPDATE links l SET holder = NULL, version = DEFAULT
             FROM nodes n JOIN clusters c ON c.id = n.cluster_id
             WHERE n.id = l.node_id AND l.holder IS NOT NULL AND l.replica_id NOT IN (SELECT id FROM replicas)
             RETURNING l.node_id, l.enrolment_id, l.relays, l.version, c.name"
        );
        let write = |mut session: Session| async move { Ok(query.fetch_all(session.db()).await?) };
        let rows = self.0.call(Call::Change, Pool::Enrolment, write).await?;
        let closed = rows.into_iter().filter_map(|row| {
            Some(Opened {
                enrolment: row.enrolment_id.parse().ok()?,
                cluster: row.name.parse().ok()?,
                node: row.node_id,
                relays: row.relays,
                version: row.version,
            })
        });
        Ok(closed.collect())
    }

    /// It locks nothing unless there is such a node.
    pub async fn retry(&self, opened: &Opened, which: Retry) -> Result<()> {
        let find = |session| nodes_to_retry(session, opened, which);
        let nodes = self.0.call(Call::Change, Pool::Enrolment, find).await?;
        if nodes.is_empty() {
            return Ok(());
        }
        let request = || {
            Change::make(&self.0, Author::Enrolment, Call::Change, |change| {
                make_due(change, &opened.cluster, &nodes).boxed()
            })
        };
        self.0.patiently(request).await
    }
}

async fn nodes_to_retry(
    mut session: Session,
    opened: &Opened,
    which: Retry,
) -> Result<Vec<NodeId>> {
    use FailureKind::{NoRelay, NotLinked, Timeout, Unreachable};
    let nodes = match which {
        Retry::Itself => {
            sqlx::query_scalar!(
                "SELECT node_id FROM links WHERE node_id = $1 AND holder IS NULL",
                opened.node
            )
            .fetch_all(session.db())
            .await
        }
        Retry::WhatItCanReach => {
            let unanswered = [NoRelay, NotLinked, Timeout, Unreachable].map(FailureKind::as_str);
            sqlx::query_scalar!(
                "SELECT n.id FROM nodes n JOIN clusters c ON c.id = n.cluster_id
                 WHERE c.name = $1 AND (n.id = $2 OR $3) AND n.failure_kind = ANY($4)",
                opened.cluster.as_str(),
                opened.node,
                opened.relays,
                &unanswered as &[&str]
            )
            .fetch_all(session.db())
            .await
        }
    };
    Ok(nodes?)
}

async fn make_due(change: &mut Change<'_>, cluster: &ClusterName, nodes: &[NodeId]) -> Result<()> {
    let cluster = change.lock_cluster(cluster).await?;
    sqlx::query!("UPDATE nodes SET revision = $2 WHERE id = ANY($1)", nodes, cluster.revision)
        .execute(change.session.db())
        .await?;
    change.save(&cluster);
    Ok(())
}
