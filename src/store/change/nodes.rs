//! What a change can do to the nodes of a cluster that it has locked.

use std::collections::{BTreeMap, HashSet};

use notafter_model::{
    credentials::Report,
    fleet::{
        Cluster, Node, NodeId, churn,
        names::NodeName,
        spec::{NodeSpec, Registered},
    },
    ledger::{
        Event, EventKind,
        credentials::{self, Verdict},
    },
};
use serde_json::json;

use super::Change;
use crate::store::{
    error::{Result, no_node},
    queries, released,
    rows::{NodeRow, column, select_nodes, sql_time},
};

const NODES_PER_STATEMENT: usize = 5000;

#[derive(Clone, Copy, PartialEq)]
pub enum Registrar {
    Operator,
    Discovery,
    /// The cluster's workers come and go, so a new one stays out of the ledger for now.
    DiscoveryInChurn,
}

impl Change<'_> {
    /// The cluster's nodes, or the one with this name.
    pub async fn registered(
        &mut self,
        cluster: &Cluster,
        name: Option<&NodeName>,
    ) -> Result<BTreeMap<NodeName, Registered>> {
        queries::registered(&mut self.session, cluster.lease.cluster, name).await
    }

    pub async fn registered_node(
        &mut self,
        cluster: &Cluster,
        name: &NodeName,
    ) -> Result<Registered> {
        let mut found = self.registered(cluster, Some(name)).await?;
        found.remove(name).ok_or_else(|| no_node(&cluster.name, name))
    }

    /// As this change leaves them.
    pub async fn nodes(&mut self, cluster: &Cluster, names: &[&str]) -> Result<Vec<Node>> {
        let query = select_nodes!(
            "WHERE n.cluster_id = $1 AND n.name = ANY($2) ORDER BY n.name",
            cluster.lease.cluster,
            names as _
        );
        Ok(query.fetch_all(self.session.db()).await?.into_iter().map(NodeRow::decode).collect())
    }

    pub async fn node(&mut self, cluster: &Cluster, name: &NodeName) -> Result<Node> {
        self.nodes(cluster, &[name.as_str()])
            .await?
            .pop()
            .ok_or_else(|| no_node(&cluster.name, name))
    }

    /// Adds or changes nodes, each with its kind of event. They are due at once if they are joined.
    pub async fn put_nodes(
        &mut self,
        cluster: &Cluster,
        nodes: &[(&NodeSpec, EventKind)],
        registrar: Registrar,
    ) -> Result<()> {
        for nodes in nodes.chunks(NODES_PER_STATEMENT) {
            let (roles, later_roles): (Vec<_>, Vec<_>) =
                nodes.iter().map(|(node, _)| released::role_columns(node.role)).unzip();
            let put = sqlx::query!(
                r#"INSERT INTO nodes AS n (cluster_id, discovered, revision, target_revision, traceparent, joined_trigger,
                                         name, address, role, later_role, joined, unrecorded_since)
                 SELECT $1, $2, $3, $3, $4, CASE WHEN u.joined THEN now() END, u.*,
                        CASE WHEN $10 AND u.role = 'worker' AND u.later_role IS NULL THEN now() END
                 FROM unnest($5::text[], $6::text[], $7::text[], $8::text[], $9::boolean[])
                   AS u (name, address, role, later_role, joined)
                 ON CONFLICT (cluster_id, name) DO UPDATE SET
                     address = excluded.address, role = excluded.role, later_role = excluded.later_role,
                     joined = excluded.joined, discovered = $2, self_registered = false,
                     revision = $3, target_revision = $3, traceparent = $4,
                     joined_trigger = CASE WHEN n.joined AND excluded.joined THEN n.joined_trigger ELSE excluded.joined_trigger END,
                     requested_trigger = CASE WHEN excluded.joined THEN n.requested_trigger END,
                     unrecorded_since = CASE WHEN $2 THEN n.unrecorded_since END
                 RETURNING CASE WHEN unrecorded_since IS NOT NULL THEN name END AS unrecorded"#,
                cluster.lease.cluster,
                registrar != Registrar::Operator,
                cluster.revision,
                self.traceparent,
                column(nodes, |(node, _)| node.name.as_str()) as _,
                column(nodes, |(node, _)| node.address.as_str()) as _,
                roles as _,
                later_roles as _,
                &column(nodes, |(node, _)| node.joined),
                registrar == Registrar::DiscoveryInChurn,
            );
            let put = put.fetch_all(self.session.db()).await?;
            let unrecorded: HashSet<_> = put.into_iter().filter_map(|row| row.unrecorded).collect();
            for (node, kind) in
                nodes.iter().filter(|(node, _)| !unrecorded.contains(node.name.as_str()))
            {
                self.record_node(cluster, node, *kind);
            }
            self.entries.spill(&mut self.session).await?;
            self.save(cluster);
        }
        Ok(())
    }

    fn record_node(&mut self, cluster: &Cluster, node: &NodeSpec, kind: EventKind) {
        let details = json!({"address": node.address, "role": node.role, "joined": node.joined});
        self.entries.push(self.event(cluster, kind, details).on(&node.name));
    }

    /// Puts the nodes that were kept out of the ledger into it, if they have stayed or are workers no longer.
    pub async fn record_settled_nodes(&mut self, cluster: &Cluster) -> Result<()> {
        let settled = sqlx::query_scalar!(
            "UPDATE nodes SET unrecorded_since = NULL
             WHERE cluster_id = $1 AND unrecorded_since IS NOT NULL
               AND (unrecorded_since < $2 OR role <> 'worker' OR later_role IS NOT NULL) RETURNING name",
            cluster.lease.cluster,
            sql_time(self.now - churn::SETTLED_AFTER)
        );
        let names = settled.fetch_all(self.session.db()).await?;
        for node in self.nodes(cluster, &column(&names, String::as_str)).await? {
            let Node { name, address, role, joined, observation, .. } = node;
            let spec = NodeSpec { name, address, role, joined };
            self.record_node(cluster, &spec, EventKind::NodeAdded);
            let first_seen = observation.map(|seen| {
                credentials::State::default().observe(&Report::default(), &seen.report, seen.at)
            });
            if let Some(Verdict::Event(details)) = first_seen {
                self.entries.push(Event::credentials_changed(&cluster.name, &spec.name, details));
            }
        }
        Ok(())
    }

    pub async fn delete_nodes(&mut self, cluster: &Cluster, ids: &[NodeId]) -> Result<()> {
        for ids in ids.chunks(NODES_PER_STATEMENT) {
            for name in self.delete_node_rows(cluster, Some(ids)).await?.into_iter().flatten() {
                self.entries.push(self.event(cluster, EventKind::NodeRemoved, json!({})).on(name));
            }
            self.entries.spill(&mut self.session).await?;
            self.lost_nodes.insert(cluster.lease.cluster);
            self.save(cluster);
        }
        Ok(())
    }

    /// Deletes these of the cluster's nodes, or all, and gives the name of each, if the ledger knows it.
    /// What its rate limit held back for a node is recorded now, since no later event can carry it.
    pub(super) async fn delete_node_rows(
        &mut self,
        cluster: &Cluster,
        ids: Option<&[NodeId]>,
    ) -> Result<Vec<Option<String>>> {
        let removed = sqlx::query!(
            "DELETE FROM nodes WHERE cluster_id = $1 AND ($2::bigint[] IS NULL OR id = ANY($2))
             RETURNING name, ledger_state::text, unrecorded_since",
            cluster.lease.cluster,
            ids
        );
        let removed = removed.fetch_all(self.session.db()).await?;
        for row in &removed {
            let state =
                row.ledger_state.as_ref().and_then(|state| serde_json::from_str(state).ok());
            if let Some(details) = state.and_then(|mut state: credentials::State| state.release()) {
                self.entries.push(Event::credentials_changed(&cluster.name, &row.name, details));
            }
        }
        Ok(removed
            .into_iter()
            .map(|row| row.unrecorded_since.is_none().then_some(row.name))
            .collect())
    }

    /// Makes the cluster's joined nodes due, or the one with this name, and gives their ids.
    pub async fn request_inspection(
        &mut self,
        cluster: &Cluster,
        name: Option<&NodeName>,
    ) -> Result<Vec<NodeId>> {
        let ids = sqlx::query_scalar!(
            "UPDATE nodes SET revision = $3, traceparent = $4, requested_trigger = COALESCE(requested_trigger, now()),
                              asked_revision = CASE WHEN name = $2 THEN $3 ELSE asked_revision END
             WHERE cluster_id = $1 AND joined AND ($2::text IS NULL OR name = $2) RETURNING id",
            cluster.lease.cluster,
            name.map(NodeName::as_str),
            cluster.revision,
            self.traceparent
        );
        let ids = ids.fetch_all(self.session.db()).await?;
        self.save(cluster);
        Ok(ids)
    }
}
