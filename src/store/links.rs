//! Which agents dial out, and which replica holds each one's link.
//!
//! These rows are a replica's word on its own connections, and no cluster's state. So they are
//! written directly, and need no lease.

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    sync::Arc,
};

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
    rows::column,
    session::Session,
};

const LOOKUP_ATTEMPTS: usize = 3;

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

/// What a caller that wants a link has proved and said.
pub struct Claim {
    pub key: KeyHash,
    pub relays: bool,
    pub holder: SocketAddr,
}

/// One connection of an agent's.
#[derive(Clone)]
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

    /// For each claim, `None` unless its key is that of a node which dials out, and whose identity
    /// is valid. Of one node's claims the last wins. A node that is being removed is not waited for.
    pub async fn open(&self, claims: &[Claim]) -> Result<Vec<Option<Opened>>> {
        let keys = column(claims, |claim| claim.key.to_string());
        let relays = column(claims, |claim| claim.relays);
        let holders = column(claims, |claim| claim.holder.to_string());
        let dials_out = Address::dial_out();
        let query = sqlx::query!(
            r#"WITH claimed AS (
                   SELECT n.id, n.cluster_id, n.enrolment_id, claim.relays, claim.holder, claim.place
                   FROM unnest($1::text[], $2::boolean[], $3::text[]) WITH ORDINALITY AS claim (key, relays, holder, place)
                   CROSS JOIN LATERAL (
                       SELECT id, cluster_id, enrolment_id FROM nodes
                       WHERE (key_hash = claim.key OR previous_key_hash = claim.key) AND announced_address = $4
                         AND revoked_at IS NULL AND enrolled_until > now()
                       LIMIT 1 FOR KEY SHARE SKIP LOCKED
                   ) n
               ), latest AS (
                   SELECT DISTINCT ON (id) * FROM claimed ORDER BY id, place DESC
               ), stored AS (
                   INSERT INTO links (node_id, enrolment_id, relays, holder, replica_id)
                   SELECT id, enrolment_id, relays, holder, $5 FROM latest ORDER BY id
                   ON CONFLICT (node_id) DO UPDATE SET enrolment_id = excluded.enrolment_id,
                       relays = excluded.relays, holder = excluded.holder,
                       replica_id = excluded.replica_id, version = excluded.version
                   RETURNING node_id, enrolment_id, relays, version
               )
               SELECT stored.node_id, stored.enrolment_id, stored.relays, stored.version,
                      latest.place AS "place!", c.name
               FROM stored JOIN latest ON latest.id = stored.node_id JOIN clusters c ON c.id = latest.cluster_id"#,
            &keys,
            &relays,
            &holders,
            dials_out.as_str(),
            self.0.replica
        );
        let write = |mut session: Session| async move { Ok(query.fetch_all(session.db()).await?) };
        let rows = self.0.call(Call::Change, Pool::Enrolment, write).await?;
        let by_place = rows.into_iter().filter_map(|row| {
            let opened = Opened {
                enrolment: row.enrolment_id.parse().ok()?,
                cluster: row.name.parse().ok()?,
                node: row.node_id,
                relays: row.relays,
                version: row.version,
            };
            Some((row.place, opened))
        });
        let mut by_place: HashMap<i64, Opened> = by_place.collect();
        Ok((1..).take(claims.len()).map(|place| by_place.remove(&place)).collect())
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
             WHERE n.id = l.node_id AND l.node_id IN (
                 SELECT node_id FROM links WHERE holder IS NOT NULL AND replica_id NOT IN (SELECT id FROM replicas)
                 FOR UPDATE SKIP LOCKED
             )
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
    pub async fn retry(&self, links: &[Opened], which: Retry) -> Result<()> {
        let find = || {
            let query = |session| nodes_to_retry(session, links, which);
            self.0.call(Call::Change, Pool::Enrolment, query)
        };
        // The pool is busiest when every agent links again, and then many nodes hang on this answer.
        let mut found = find().await;
        for _ in 1..LOOKUP_ATTEMPTS {
            if found.is_err() {
                found = find().await;
            }
        }
        let found = found?;
        let request = |cluster, nodes| {
            Change::make(&self.0, Author::Enrolment, Call::Change, move |change| {
                make_due(change, cluster, nodes).boxed()
            })
        };
        // One cluster that is locked or gone must not hold up the others.
        let mut postponed = Vec::new();
        for (cluster, nodes) in &found {
            if request(cluster, nodes.as_slice()).await.is_err() {
                postponed.push((cluster, nodes));
            }
        }
        let mut outcome = Ok(());
        for (cluster, nodes) in postponed {
            outcome = outcome.and(self.0.patiently(|| request(cluster, nodes)).await);
        }
        outcome
    }
}

async fn nodes_to_retry(
    mut session: Session,
    links: &[Opened],
    which: Retry,
) -> Result<BTreeMap<ClusterName, Vec<NodeId>>> {
    use FailureKind::{NoRelay, NotLinked, Timeout, Unreachable};
    let own_nodes = column(links, |link| link.node);
    let by_cluster = match which {
        Retry::Itself => {
            let query = sqlx::query_as!(
                ClusterNodes,
                r#"SELECT c.name, array_agg(n.id) AS "nodes!"
                   FROM links l JOIN nodes n ON n.id = l.node_id JOIN clusters c ON c.id = n.cluster_id
                   WHERE l.node_id = ANY($1) AND l.holder IS NULL GROUP BY c.name"#,
                &own_nodes
            );
            query.fetch_all(session.db()).await?
        }
        Retry::WhatItCanReach => {
            let unanswered = [NoRelay, NotLinked, Timeout, Unreachable].map(FailureKind::as_str);
            let relays = links.iter().filter(|link| link.relays);
            let relayed: Vec<_> = relays.map(|link| link.cluster.to_string()).collect();
            let query = sqlx::query_as!(
                ClusterNodes,
                r#"SELECT c.name, array_agg(n.id) AS "nodes!"
                   FROM nodes n JOIN clusters c ON c.id = n.cluster_id
                   WHERE (n.id = ANY($1) OR n.cluster_id = ANY(ARRAY(SELECT id FROM clusters WHERE name = ANY($2))))
                     AND n.failure_kind = ANY($3)
                   GROUP BY c.name"#,
                &own_nodes,
                &relayed,
                &unanswered as &[&str]
            );
            query.fetch_all(session.db()).await?
        }
    };
    let named = by_cluster.into_iter().filter_map(|row| Some((row.name.parse().ok()?, row.nodes)));
    Ok(named.collect())
}

struct ClusterNodes {
    name: String,
    nodes: Vec<NodeId>,
}

async fn make_due(change: &mut Change<'_>, cluster: &ClusterName, nodes: &[NodeId]) -> Result<()> {
    let cluster = change.lock_cluster(cluster).await?;
    sqlx::query!("UPDATE nodes SET revision = $2 WHERE id = ANY($1)", nodes, cluster.revision)
        .execute(change.session.db())
        .await?;
    change.save(&cluster);
    Ok(())
}
