//! Hands stored facts to `assess`. No SQL here judges anything.

use std::collections::HashMap;

use futures::TryStreamExt;
use notafter_model::{
    credentials::Role,
    fleet::{Cluster, Node, labels::Selector, names::ClusterName},
    health::{ControlPlane, ControllerFacts, Facts, OwnIdentities, Problem, assess},
    time::Timestamp,
};
use notafter_transport::clock;

use super::{Queries, select};
use crate::store::{
    database::{Call, Pool},
    error::Result,
    rows::{ClusterView, select_nodes},
    session::Session,
    turns::Turn,
};

/// A caller that holds more problems than this keeps its turn, which bounds the memory of them all.
const FEW_PROBLEMS: usize = 10_000;

pub struct Findings {
    pub clusters: Vec<ClusterView>,
    /// In no order.
    pub problems: Vec<Problem>,
    /// When they were assessed.
    pub now: Timestamp,
    /// To be dropped with the problems.
    pub turn: Option<Turn>,
}

impl Queries {
    /// Every problem of one cluster or of all, and of their nodes, from the rows themselves.
    pub async fn problems(
        &self,
        name: Option<&ClusterName>,
        selector: &Selector,
    ) -> Result<Findings> {
        let turns =
            if name.is_some() { &self.cluster_assessments } else { &self.fleet_assessments };
        let turn = turns.take().await?;
        let clusters = select(self.counted_clusters(name).await?, selector)?;
        let now = clock::now();
        let policy = &self.database.policy;
        let mut problems = Vec::new();
        for view in &clusters {
            let facts = Facts::Cluster { cluster: &view.cluster, joined_nodes: view.joined_nodes };
            problems.extend(assess(facts, policy, now).problems);
        }
        let mut control_planes: HashMap<_, _> = clusters
            .iter()
            .map(|view| (view.cluster.name.clone(), ControlPlane::default()))
            .collect();
        let visit = |cluster: &Cluster, node: Node| {
            if let Some(control_plane) = control_planes.get_mut(&cluster.name) {
                control_plane.add(&node, policy, now);
            }
            problems.extend(assess(Facts::Node(cluster, &node), policy, now).problems);
        };
        self.visit_nodes(clusters.iter().map(|view| &view.cluster).collect(), visit).await?;
        for problem in &mut problems {
            let name = problem.subject.cluster.as_ref();
            if let Some(control_plane) = name.and_then(|name| control_planes.get(name)) {
                control_plane.advise(problem);
            }
        }
        Ok(Findings {
            turn: (problems.len() > FEW_PROBLEMS).then_some(turn),
            clusters,
            problems,
            now,
        })
    }

    /// Gives one node's problems the advice that [`Self::problems`] would. It keeps no other node's
    /// problems, and so needs no turn.
    pub async fn advise(
        &self,
        (cluster, node): (&Cluster, &Node),
        problems: &mut [Problem],
        now: Timestamp,
    ) -> Result<()> {
        if !problems.iter().any(|problem| problem.remedy.needs_the_lock()) {
            return Ok(());
        }
        let policy = &self.database.policy;
        let read = |mut session: Session| async move {
            // A report has `actual_role` only if the node is registered as something else.
            let query = select_nodes!(
                "WHERE n.cluster_id = $1
                   AND (n.id = $2 OR n.role <> $3 OR strpos(n.report::text, 'actual_role') > 0)",
                cluster.lease.cluster,
                node.id,
                Role::Worker.as_str()
            );
            let mut control_plane = ControlPlane::default();
            let mut rows = query.fetch(session.db());
            while let Some(row) = rows.try_next().await? {
                control_plane.add(&row.decode(), policy, now);
            }
            Ok(control_plane)
        };
        let mut control_plane = self.database.read(read).await?;
        if problems.iter().any(|problem| control_plane.needs_the_workers(problem)) {
            control_plane = ControlPlane::default();
            self.visit_nodes(vec![cluster], |_, node| control_plane.add(&node, policy, now))
                .await?;
        }
        problems.iter_mut().for_each(|problem| control_plane.advise(problem));
        Ok(())
    }

    pub async fn controller_problems(
        &self,
        identities: OwnIdentities,
        now: Timestamp,
    ) -> Result<Vec<Problem>> {
        let read = |mut session: Session| async move {
            let failure = sqlx::query_scalar!(
                "SELECT cluster_discovery_failure FROM fleet WHERE cluster_discovery_failed_on = leader"
            );
            Ok(failure.fetch_optional(session.db()).await?.flatten())
        };
        let facts = ControllerFacts {
            identities,
            cluster_discovery_failure: self.database.call(Call::Read, Pool::Reads, read).await?,
            write_failure: self.write_failure(),
        };
        Ok(assess(Facts::Controller(&facts), &self.database.policy, now).problems)
    }

    pub async fn joined_nodes(&self, cluster: &Cluster) -> Result<Vec<Node>> {
        let mut nodes = Vec::new();
        self.visit_nodes(vec![cluster], |_, node| nodes.extend(node.joined.then_some(node)))
            .await?;
        Ok(nodes)
    }

    /// Holds one node at a time.
    async fn visit_nodes(
        &self,
        clusters: Vec<&Cluster>,
        mut visit: impl FnMut(&Cluster, Node),
    ) -> Result<()> {
        if clusters.is_empty() {
            return Ok(());
        }
        let by_id: HashMap<_, _> =
            clusters.into_iter().map(|cluster| (cluster.lease.cluster, cluster)).collect();
        let ids: Vec<_> = by_id.keys().copied().collect();
        let query = select_nodes!("WHERE n.cluster_id = ANY($1)", &ids);
        let read = |mut session: Session| async move {
            let mut rows = query.fetch(session.db());
            while let Some(row) = rows.try_next().await? {
                visit(by_id[&row.cluster_id], row.decode());
            }
            Ok(())
        };
        self.database.call(Call::Read, Pool::Reads, read).await
    }
}
