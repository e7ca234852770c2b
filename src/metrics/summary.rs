//! `/metrics?detail=summary`: each cluster's nodes added up, and the few that are listed in full.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, io, sync::Arc};

use notafter_actors::registry::Snapshot;
use notafter_model::{
    credentials::{Credential, Finding, Role},
    fleet::{Cluster, Node, Policy},
    health::{Facts, Health, Problem, ProblemKind, Severity, Verdict, assess},
    time::{DAY, Timestamp},
};

use super::{
    nodes::{ClusterNodes, findings},
    output::Output,
    routing,
};

/// For each replica. It is 2% of the largest fleet that one is sized for.
pub const MAX_LISTED_NODES: usize = 2000;

/// Why a node has series of its own, the most pressing reason first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Concern {
    Critical,
    Warning,
    /// Its alert must be able to fire with no help from a controller that is down by then.
    DueSoon,
    Silenced,
}

pub struct Summary<'a>(Vec<RollUp<'a>>);

struct RollUp<'a> {
    cluster: &'a Cluster,
    by_health: BTreeMap<Health, i64>,
    not_inspected: i64,
    first_expiries: BTreeMap<Credential, i64>,
    first_identity_expiry: Option<Timestamp>,
    /// In an order that only a change of concern disturbs, so that the listed stay listed.
    concerns: Vec<(Concern, &'a Arc<Node>)>,
    /// The first of `concerns`, as many as there is room for.
    listed: Vec<Arc<Node>>,
}

impl<'a> RollUp<'a> {
    fn new(cluster: &'a Cluster, nodes: &'a [Arc<Node>], policy: &Policy, now: Timestamp) -> Self {
        let mut roll_up = Self {
            cluster,
            by_health: BTreeMap::from([(Health::Ok, 0)]),
            not_inspected: 0,
            first_expiries: BTreeMap::new(),
            first_identity_expiry: routing::first_identity_expiry(cluster, nodes, now),
            concerns: Vec::new(),
            listed: Vec::new(),
        };
        for node in nodes {
            let verdict = assess(Facts::Node(cluster, node), policy, now);
            *roll_up.by_health.entry(verdict.health).or_default() += 1;
            if verdict.has(ProblemKind::NotInspected)
                && !cluster.silences.sets_apart(&node.name, now)
            {
                roll_up.not_inspected += 1;
            }
            for finding in findings(node) {
                let Some(certificate) = finding.state.certificate() else { continue };
                let first = roll_up.first_expiries.entry(finding.credential).or_insert(i64::MAX);
                *first = certificate.not_after.min(*first);
            }
            if let Some(concern) = concern(node, &verdict, policy, now) {
                roll_up.concerns.push((concern, node));
            }
        }
        roll_up
            .concerns
            .sort_unstable_by_key(|(concern, node)| (*concern, node.role == Role::Worker, node.id));
        roll_up
    }

    fn left_out(&self, wanted: Concern) -> i64 {
        let unlisted = &self.concerns[self.listed.len()..];
        unlisted.iter().filter(|(concern, _)| *concern == wanted).count() as i64
    }
}

fn concern(node: &Node, verdict: &Verdict, policy: &Policy, now: Timestamp) -> Option<Concern> {
    // An agent's identity shows in its cluster's series, and in none of the node's.
    let shows_on_the_node = |problem: &&Problem| problem.kind() != ProblemKind::IdentityExpiring;
    let worst = verdict.problems.iter().find(shows_on_the_node);
    if worst.is_some_and(|problem| problem.silence.is_some()) {
        return Some(Concern::Silenced);
    }
    match worst.map(|problem| problem.severity) {
        Some(Severity::Critical) => Some(Concern::Critical),
        Some(Severity::Warning) => Some(Concern::Warning),
        Some(Severity::Note) | None => {
            let is_due_soon = findings(node).iter().any(|finding| warns_soon(finding, policy, now));
            is_due_soon.then_some(Concern::DueSoon)
        }
    }
}

fn warns_soon(finding: &Finding, policy: &Policy, now: Timestamp) -> bool {
    // A whole day's notice would list a healthy short-lived certificate for much of its life.
    let notice = DAY.min(finding.windows(policy.warning_days).warning / 4);
    finding.warns_from(policy.warning_days).is_some_and(|start| start < now + notice)
}

impl<'a> Summary<'a> {
    pub fn new(snapshot: &'a Snapshot, policy: &Policy, now: Timestamp, room: usize) -> Self {
        let clusters = snapshot.clusters.iter();
        let mut roll_ups: Vec<_> =
            clusters.map(|(cluster, nodes)| RollUp::new(cluster, nodes, policy, now)).collect();

        // Clusters take turns, so that one in great trouble does not end another's alerts.
        let mut turns = Vec::new();
        for (index, roll_up) in roll_ups.iter().enumerate() {
            for (round, (concern, _)) in roll_up.concerns.iter().take(room).enumerate() {
                // Critical and warning share their turns. The other concerns each wait for those before.
                let tier = Concern::Warning.max(*concern);
                turns.push((tier, round, *concern, index));
            }
        }
        turns.sort_unstable();
        for (_, round, _, index) in turns.into_iter().take(room) {
            let roll_up = &mut roll_ups[index];
            let (_, node) = roll_up.concerns[round];
            roll_up.listed.push(node.clone());
        }
        Self(roll_ups)
    }

    pub fn listed(&self) -> Vec<ClusterNodes<'_>> {
        self.0.iter().map(|roll_up| (roll_up.cluster.name.as_str(), &roll_up.listed[..])).collect()
    }

    /// Over all of each cluster's nodes, listed or not.
    pub fn first_identity_expiries(&self) -> Vec<(&'a str, Timestamp)> {
        let of_cluster = |roll_up: &RollUp<'a>| {
            Some((roll_up.cluster.name.as_str(), roll_up.first_identity_expiry?))
        };
        self.0.iter().filter_map(of_cluster).collect()
    }

    pub fn render(&self, out: &mut Output) -> io::Result<()> {
        self.family(out, "summary_nodes", "state", |roll_up| {
            roll_up.by_health.iter().map(|(health, count)| (health.as_str(), *count)).collect()
        })?;
        self.family(out, "summary_nodes_not_inspected", "", |roll_up| {
            vec![("", roll_up.not_inspected)]
        })?;
        self.family(out, "summary_not_after_timestamp_seconds", "credential", |roll_up| {
            let dates = roll_up.first_expiries.iter();
            dates.map(|(credential, not_after)| (credential.as_str(), *not_after)).collect()
        })?;
        self.family(out, "summary_node_listed", "node", |roll_up| {
            roll_up.listed.iter().map(|node| (node.name.as_str(), 1)).collect()
        })?;
        self.family(out, "summary_nodes_left_out", "worst", |roll_up| {
            let counts = [
                ("critical", roll_up.left_out(Concern::Critical)),
                ("warning", roll_up.left_out(Concern::Warning)),
                ("due_soon", roll_up.left_out(Concern::DueSoon)),
                ("silenced", roll_up.left_out(Concern::Silenced)),
            ];
            counts.into_iter().filter(|(_, count)| *count > 0).collect()
        })
    }

    fn family<'s>(
        &'s self,
        out: &mut Output,
        name: &str,
        label: &str,
        samples: impl Fn(&'s RollUp) -> Vec<(&'s str, i64)>,
    ) -> io::Result<()> {
        let clusters = self.0.iter();
        let samples = clusters.map(|roll_up| (roll_up.cluster.name.as_str(), samples(roll_up)));
        out.cluster_family(name, label, samples)
    }
}
