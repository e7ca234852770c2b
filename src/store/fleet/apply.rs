//! Makes the fleet match a file.

use std::collections::BTreeMap;

use notafter_model::{
    fleet::{
        Cluster, RenewalMode,
        spec::{
            ClusterSpec, NodeSpec, Registered,
            difference::{Difference, Edit},
        },
    },
    health::{Facts, Problem, assess, sort_worst_first},
    ledger::EventKind,
};
use notafter_proto::ApplyCounts;

use crate::store::{
    change::{Change, LONG_LOCK_WAIT, Registrar, Written},
    error::{Error, Result},
};

const MAX_NOTES: usize = 100;

/// No name in it is repeated.
#[derive(Default)]
pub struct WantedFleet {
    pub clusters: Vec<(ClusterSpec, Vec<NodeSpec>)>,
    pub prune: bool,
    pub dry_run: bool,
    /// Of clusters and nodes together.
    pub max_removals: Option<u64>,
}

#[derive(Default)]
pub struct Applied {
    pub clusters: ApplyCounts,
    pub nodes: ApplyCounts,
    /// By cluster.
    pub differences: Vec<Difference>,
    /// The first of the dates that the nodes which it unjoined now hide.
    pub notes: Vec<Problem>,
}

impl Applied {
    fn note(&mut self, difference: Difference) {
        let counts = if difference.node().is_some() { &mut self.nodes } else { &mut self.clusters };
        match difference.edit {
            Edit::Added => counts.added += 1,
            Edit::Updated => counts.updated += 1,
            Edit::Removed => counts.removed += 1,
        }
        self.differences.push(difference);
    }

    fn ensure_within(&self, max_removals: Option<u64>) -> Result<()> {
        let (clusters, nodes) = (self.clusters.removed, self.nodes.removed);
        match max_removals {
            Some(limit) if clusters + nodes > limit => Err(Error::Refused(format!(
                "it would make {} removals (clusters: {clusters}, nodes: {nodes}), and \
                 --max-removals is {limit}; nothing was changed. `notafter diff --prune` names them",
                clusters + nodes
            ))),
            _ => Ok(()),
        }
    }
}

pub async fn apply(change: &mut Change<'_>, fleet: &WantedFleet) -> Result<Applied> {
    let wanted: BTreeMap<_, _> =
        fleet.clusters.iter().map(|(spec, nodes)| (&spec.name, (spec, nodes))).collect();
    let mut names: Vec<_> = wanted.keys().map(|name| name.as_str()).collect();
    let added = change.insert_clusters(&names).await?;
    let prunable = if fleet.prune { operators_clusters(change).await? } else { Vec::new() };
    names.extend(prunable.iter().map(String::as_str));
    let locked = change.lock_clusters(Some(&names)).await?;
    // Starting again would now cost more than waiting.
    change.session.wait_for_locks(LONG_LOCK_WAIT).await?;

    if let Some(gone) = wanted.keys().find(|name| !locked.contains_key(name)) {
        return Err(Error::Refused(format!("{gone} was removed just now; try again")));
    }
    let is_unwanted =
        |cluster: &&Cluster| !cluster.discovered && !wanted.contains_key(&cluster.name);
    locked.values().filter(is_unwanted).try_for_each(ensure_removable)?;

    let mut applied = Applied::default();
    // In name order, in which the ledger's heads must be locked.
    for (name, mut cluster) in locked {
        match wanted.get(&name) {
            Some((spec, nodes)) => {
                let is_new = added.contains(&name);
                let kind = if is_new { EventKind::ClusterAdded } else { EventKind::ClusterChanged };
                let spec = with_defaults(spec, &cluster);
                let before = cluster.clone();
                if change.configure(&mut cluster, &spec, kind) {
                    let edit = if is_new { Edit::Added } else { Edit::Updated };
                    applied.note(Difference::of_cluster(edit, &before, &cluster));
                } else {
                    applied.clusters.unchanged += 1;
                }
                apply_nodes(change, &cluster, nodes, fleet.prune, &mut applied).await?;
            }
            None if cluster.discovered => {
                apply_nodes(change, &cluster, &[], true, &mut applied).await?
            }
            None => {
                applied.note(Difference::removal(&name, None));
                for node in change.registered(&cluster, None).await?.into_keys() {
                    applied.note(Difference::removal(&name, Some(node)));
                }
                change.delete_cluster(&cluster).await?;
            }
        }
    }
    applied.ensure_within(fleet.max_removals)?;
    if fleet.dry_run {
        change.wrote(Written::ToBeUndone);
    }
    Ok(applied)
}

pub fn ensure_removable(cluster: &Cluster) -> Result<()> {
    let unlocked = cluster.maintenance.ensure_unlocked();
    unlocked.map_err(|why| Error::Refused(format!("{} can't be removed: {why}", cluster.name)))
}

/// Those that an operator registered, or in which one registered a node.
async fn operators_clusters(change: &mut Change<'_>) -> Result<Vec<String>> {
    let names = sqlx::query_scalar!(
        "SELECT name FROM clusters c
         WHERE NOT discovered OR EXISTS (SELECT FROM nodes WHERE cluster_id = c.id AND NOT discovered AND NOT self_registered)"
    );
    Ok(names.fetch_all(change.session.db()).await?)
}

/// A file says all there is to say, so what it leaves out takes its default. Only a discovered
/// cluster keeps its Secret. Approval and windows stay unless given, since a 0.1.0 client knows of neither.
fn with_defaults(spec: &ClusterSpec, cluster: &Cluster) -> ClusterSpec {
    let no_secret = (!cluster.discovered).then_some(None);
    ClusterSpec {
        name: spec.name.clone(),
        kubeconfig_secret: spec.kubeconfig_secret.clone().or(no_secret),
        renewal: spec.renewal.or(Some(RenewalMode::Manual)),
        csr: spec.csr.or(Some(true)),
        csr_approval: spec.csr_approval,
        windows: spec.windows.clone(),
        certificates: spec.certificates.or(Some(true)),
        tls_secrets: spec.tls_secrets.clone().or(Some(Vec::new())),
        labels: Some(spec.labels.clone().unwrap_or_default()),
    }
}

/// An address that is already stored may stay, whatever it is.
fn ensure_possible(cluster: &Cluster, node: &NodeSpec, stored: Option<&Registered>) -> Result<()> {
    let before = stored.and_then(|stored| stored.spec.as_ref());
    if before.is_some_and(|before| before.address == node.address) {
        return Ok(());
    }
    node.address.ensure_possible().map_err(|why| {
        Error::Refused(format!(
            "the node {}/{}: {why}; nothing was changed",
            cluster.name, node.name
        ))
    })
}

async fn apply_nodes(
    change: &mut Change<'_>,
    cluster: &Cluster,
    wanted: &[NodeSpec],
    prune: bool,
    applied: &mut Applied,
) -> Result<()> {
    let mut stored = change.registered(cluster, None).await?;
    let mut puts = Vec::new();
    let mut unjoined = Vec::new();
    for node in wanted {
        ensure_possible(cluster, node, stored.get(&node.name))?;
        match stored.remove(&node.name) {
            None => {
                applied.note(Difference::of_node(&cluster.name, None, node));
                puts.push((node, EventKind::NodeAdded));
            }
            Some(stored) if stored.matches(node) && stored.is_an_operators() => {
                applied.nodes.unchanged += 1
            }
            Some(stored) => {
                puts.push((node, EventKind::NodeChanged));
                if !node.joined && stored.spec.as_ref().is_some_and(|before| before.joined) {
                    unjoined.push(node.name.as_str());
                }
                applied.note(Difference::of_node(&cluster.name, Some(stored), node));
            }
        }
    }
    change.put_nodes(cluster, &puts, Registrar::Operator).await?;

    let mut pruned = Vec::new();
    for (name, node) in stored.into_iter().filter(|(_, node)| prune && node.is_an_operators()) {
        applied.note(Difference::removal(&cluster.name, Some(name)));
        pruned.push(node.id);
    }
    change.delete_nodes(cluster, &pruned).await?;

    for names in unjoined.chunks(MAX_NOTES * 10) {
        for node in change.nodes(cluster, names).await? {
            let verdict = assess(Facts::Node(cluster, &node), &change.database.policy, change.now);
            applied.notes.extend(verdict.problems);
        }
        sort_worst_first(&mut applied.notes);
        applied.notes.truncate(MAX_NOTES);
    }
    Ok(())
}
