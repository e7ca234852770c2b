//! Groups problems by cause: within one cluster, those that say the same of other credentials or
//! nodes, and that the same step puts right.
//!
//! It reads problems in words, as the API gives them, so that it serves a command as well as a
//! page, and a replica of any release.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, RandomState},
};

use serde::{Deserialize, Serialize};

/// A group names this many of its nodes, and counts the rest.
const NAMED_NODES: usize = 5;

/// A problem in words. What does not apply is empty.
#[derive(Clone, Copy)]
pub struct Symptom<'a> {
    pub severity: &'a str,
    pub kind: &'a str,
    pub cluster: &'a str,
    pub node: &'a str,
    pub credential: &'a str,
    pub path: &'a str,
    pub summary: &'a str,
    pub next_step: &'a str,
    pub not_after: Option<i64>,
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    severity: String,
    kind: String,
    cluster: String,
    condition: String,
    next_step: String,
}

/// The problems that have one cause.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cause {
    pub severity: String,
    pub cluster: String,
    /// Of the first problem, which is the worst.
    pub summary: String,
    /// For all of its nodes.
    pub next_step: String,
    pub problem_count: u64,
    /// Each once, the worst's first.
    pub credentials: Vec<String>,
    /// The first few, the worst's first.
    pub named_nodes: Vec<String>,
    pub last_not_after: Option<i64>,
    node_count: usize,
}

/// The first causes among problems that come worst first. It only counts the problems of the rest.
pub struct Causes {
    limit: usize,
    positions: HashMap<Key, usize>,
    hasher: RandomState,
    /// Hashes of each cause's position with each of its nodes, which take far less room than names.
    counted_nodes: HashSet<u64>,
    pub kept: Vec<Cause>,
    pub problem_count: u64,
}

impl Causes {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            positions: HashMap::new(),
            hasher: RandomState::new(),
            counted_nodes: HashSet::new(),
            kept: Vec::new(),
            problem_count: 0,
        }
    }

    pub fn add(&mut self, symptom: Symptom<'_>) {
        self.problem_count += 1;
        let key = symptom.key();
        let position = match self.positions.get(&key) {
            Some(&position) => position,
            None if self.kept.len() == self.limit => return,
            None => {
                self.positions.insert(key, self.kept.len());
                self.kept.push(Cause::led_by(symptom));
                self.kept.len() - 1
            }
        };
        let is_a_new_node = !symptom.node.is_empty()
            && self.counted_nodes.insert(self.hasher.hash_one((position, symptom.node)));
        self.kept[position].add(symptom, is_a_new_node);
    }

    /// The problems whose cause was past the limit.
    pub fn left_out(&self) -> u64 {
        self.problem_count - self.kept.iter().map(|cause| cause.problem_count).sum::<u64>()
    }
}

impl Cause {
    fn led_by(worst: Symptom<'_>) -> Self {
        Self {
            severity: worst.severity.into(),
            cluster: worst.cluster.into(),
            summary: worst.summary.into(),
            next_step: worst.next_step.into(),
            ..Self::default()
        }
    }

    fn add(&mut self, symptom: Symptom<'_>, is_a_new_node: bool) {
        self.problem_count += 1;
        self.last_not_after = self.last_not_after.max(symptom.not_after);
        let credential = symptom.credential;
        if !credential.is_empty() && !self.credentials.iter().any(|known| known == credential) {
            self.credentials.push(credential.into());
        }
        self.node_count += usize::from(is_a_new_node);
        if is_a_new_node && self.named_nodes.len() < NAMED_NODES {
            self.named_nodes.push(symptom.node.into());
        }
        if self.next_step != symptom.next_step {
            self.next_step = match self.credentials.len() {
                0 | 1 => symptom.step_for_any_node(),
                _ => symptom.shared_step(),
            };
        }
    }

    pub fn node_count(&self) -> usize {
        self.node_count
    }
}

impl Symptom<'_> {
    fn key(&self) -> Key {
        Key {
            severity: self.severity.into(),
            kind: self.kind.into(),
            cluster: self.cluster.into(),
            condition: self.condition(),
            next_step: self.shared_step(),
        }
    }

    /// The summary, less what differs between credentials and nodes: names, times and addresses.
    fn condition(&self) -> String {
        // Each problem of a cluster itself, or of an object in it, is a cause of its own.
        if self.node.is_empty() {
            return self.summary.into();
        }
        let path = format!(" ({})", self.path);
        let cause = self.summary.strip_suffix(&path).unwrap_or(self.summary);
        let is_shared = |word: &&str| {
            *word != self.credential && !word.contains(|letter: char| letter.is_ascii_digit())
        };
        cause.split([' ', ',']).filter(is_shared).collect()
    }

    /// The step for any node and any credential. An etcd node's are renewed one by one, by name.
    fn shared_step(&self) -> String {
        let own = format!("certs renew {},", self.credential);
        self.step_for_any_node().replace(&own, "certs renew NAME for each,")
    }

    fn step_for_any_node(&self) -> String {
        let Self { cluster, node, .. } = self;
        let own_name = format!("{cluster}/{node}");
        if node.is_empty() || !self.next_step.contains(&own_name) {
            return self.next_step.into();
        }
        self.next_step
            .replace(&format!("inspect {own_name}"), &format!("inspect {cluster}"))
            .replace(&own_name, &format!("{cluster}/NODE"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        credentials::{Credential, CredentialState, Defect, Failure, FailureKind, Finding},
        fleet::{Cluster, Node},
        health::{Facts, assess, sort_worst_first},
        samples::{self, NOW, POLICY, expiring_in, inspected, report_of},
        time::{DAY, HOUR},
    };

    fn causes(limit: usize, nodes: &[(&str, Node)]) -> Causes {
        let problems = nodes.iter().flat_map(|(cluster, node)| {
            let cluster = Cluster { name: cluster.parse().unwrap(), ..samples::cluster() };
            assess(Facts::Node(&cluster, node), &POLICY, NOW).problems
        });
        let mut problems: Vec<_> = problems.collect();
        sort_worst_first(&mut problems);
        let mut causes = Causes::new(limit);
        for problem in problems {
            causes.add(Symptom {
                severity: problem.severity.as_str(),
                kind: &problem.kind().to_string(),
                cluster: problem.subject.cluster.as_ref().unwrap().as_str(),
                node: problem.subject.node.as_ref().unwrap().as_str(),
                credential: problem.credential().map_or("", Credential::as_str),
                path: &problem.path().unwrap_or_default(),
                summary: &problem.summary(NOW),
                next_step: &problem.next_step(),
                not_after: problem.deadline(),
            });
        }
        causes
    }

    fn sizes(causes: &Causes) -> Vec<(u64, usize)> {
        causes.kept.iter().map(|cause| (cause.problem_count, cause.node_count())).collect()
    }

    fn expiring(id: i64) -> Node {
        let left = DAY * 3 + HOUR * id as u32;
        let credentials = [Credential::APISERVER, Credential::ADMIN, Credential::KUBERNETES_CA];
        inspected(id, report_of(credentials.map(|credential| expiring_in(credential, left))))
    }

    #[test]
    fn a_control_plane_is_one_cause_and_its_ca_and_other_clusters_are_others() {
        let nodes = [("prod", expiring(0)), ("prod", expiring(1)), ("lab", expiring(2))];
        assert_eq!(sizes(&causes(9, &nodes)), [(4, 2), (2, 2), (2, 1), (1, 1)]);

        let first = causes(1, &nodes);
        assert_eq!((sizes(&first), first.left_out()), (vec![(4, 2)], 5));
        assert_eq!(first.kept[0].credentials, ["apiserver", "admin"]);
        assert_eq!(first.kept[0].last_not_after, Some((NOW + DAY * 3 + HOUR).seconds()));
    }

    #[test]
    fn silent_nodes_share_a_step_for_their_cluster_unless_their_failures_differ() {
        let silent = |id: i64| {
            let mut node = inspected(id, report_of([]));
            let why = if id == 9 { "no route to host" } else { "connection refused" };
            let failure = Failure::new(FailureKind::Unreachable, &format!("10.0.0.{id}:1: {why}"));
            node.attempt.as_mut().unwrap().failure = Some(failure);
            ("prod", node)
        };
        let causes = causes(9, &(1..=9).map(silent).collect::<Vec<_>>());
        assert_eq!(sizes(&causes), [(8, 8), (1, 1)]);
        assert_eq!(causes.kept[0].named_nodes.len(), NAMED_NODES);
        assert!(causes.kept[0].next_step.ends_with("notafter inspect prod"));
        assert!(causes.kept[1].next_step.ends_with("notafter inspect prod/n9"));
    }

    #[test]
    fn an_etcd_node_is_one_cause_though_each_certificate_has_its_own_command() {
        let labels = ["etcd-server", "etcd-peer"].map(Credential::named);
        let mut report = report_of(labels.map(|label| expiring_in(label, DAY)));
        report.cross_checked = true;
        let causes = causes(9, &[("prod", inspected(1, report))]);
        assert_eq!(sizes(&causes), [(2, 1)]);
        assert!(causes.kept[0].next_step.contains("kubeadm certs renew NAME for each"));
    }

    #[test]
    fn a_missing_file_does_not_hide_a_damaged_one() {
        let report = report_of([
            Finding::new(Credential::APISERVER, true, CredentialState::Missing(Defect::NotFound)),
            Finding::new(Credential::ADMIN, true, CredentialState::Invalid(Defect::NoCertificate)),
        ]);
        assert_eq!(sizes(&causes(9, &[("prod", inspected(1, report))])), [(1, 1), (1, 1)]);
    }
}
