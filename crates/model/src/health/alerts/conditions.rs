//! Which alerts each problem raises, and since when.

use std::{borrow::Cow, collections::BTreeMap};

use super::{Alert, Rule};
use crate::{
    credentials::{Credential, Finding},
    fleet::{Cluster, Node, Policy, kubeconfig::Flaw, names::ClusterName},
    health::{
        Blindness, ControllerFacts, Facts, Fault, Holder, Problem, Severity, Subject, assess,
        cluster::CSR_OBSERVATION_LIMIT,
    },
    time::Timestamp,
};

/// What a rule's expression would find now, before its hold.
#[derive(Debug, Clone)]
pub struct Condition {
    pub alert: Alert,
    pub onset: Onset,
    pub cause: Cause,
}

/// When a condition began, the earliest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Onset {
    /// No later than this stored time.
    By(Timestamp),
    /// Nothing stored says, so its hold runs from when it is first seen.
    Unknown,
    /// It held when last seen. That starts no alert, and is no reason to end one.
    Unconfirmed,
}

#[derive(Debug, Clone)]
pub enum Cause {
    Problem(Problem),
    /// So many of a cluster's nodes.
    Nodes(usize),
    Always,
}

impl Condition {
    fn of(problem: &Problem, rule: Rule, detail: Option<&'static str>, onset: Onset) -> Self {
        let alert = Alert::new((*problem.subject).clone(), rule, detail.map(Cow::Borrowed));
        Self { alert, onset, cause: Cause::Problem(problem.clone()) }
    }

    pub(super) fn of_nodes(cluster: &ClusterName, rule: Rule, count: usize, onset: Onset) -> Self {
        let subject = Subject { cluster: Some(cluster.clone()), node: None };
        Self { alert: Alert::new(subject, rule, None), onset, cause: Cause::Nodes(count) }
    }
}

pub fn of_controller(facts: &ControllerFacts, policy: &Policy, now: Timestamp) -> Vec<Condition> {
    let alert = Alert::new(Subject::default(), Rule::Watchdog, None);
    let mut conditions = vec![Condition { alert, onset: Onset::Unknown, cause: Cause::Always }];
    for problem in assess(Facts::Controller(facts), policy, now).problems {
        let (rule, detail) = match problem.fault {
            Fault::IdentityExpiring { holder: Holder::Authority, .. } => {
                (Rule::IdentityExpiring, Some("ca"))
            }
            Fault::IdentityExpiring { .. } => (Rule::IdentityExpiring, Some("controller")),
            Fault::ClusterDiscoveryFailed { .. } => {
                (Rule::ManagementWatchFailing, Some("cluster_discovery"))
            }
            // A replica speaks only for itself, so this must not inhibit the others' alerts.
            Fault::DatabaseUnwritable { .. } => {
                (Rule::CredentialMetricsCollectionFailed, Some("some"))
            }
            _ => continue,
        };
        conditions.push(Condition::of(&problem, rule, detail, Onset::Unknown));
    }
    conditions
}

/// Several may be for one alert, and then the worst comes first.
pub fn of_cluster(
    cluster: &Cluster,
    joined_nodes: u64,
    policy: &Policy,
    now: Timestamp,
) -> Vec<Condition> {
    let mut conditions = Vec::new();
    let problems = assess(Facts::Cluster { cluster, joined_nodes }, policy, now).problems;
    for problem in problems.into_iter().filter(Problem::needs_attention) {
        let onset = onset_in_cluster(&problem.fault, cluster);
        let mut raise =
            |rule, detail| conditions.push(Condition::of(&problem, rule, detail, onset));
        let sources_with = |flaw| {
            let rejected = cluster.rejections.iter().filter(move |(_, why)| why.flaw == flaw);
            rejected.map(|(source, _)| Some(source.as_str()))
        };
        match &problem.fault {
            Fault::RenewalFailed { .. } => raise(Rule::CertificateRenewalFailed, Some("failed")),
            Fault::RenewalStuck { .. } => raise(Rule::CertificateRenewalStuck, None),
            Fault::RenewalOverdue { .. } => raise(Rule::CertificateRenewalOverdue, None),
            Fault::RotationFailed => raise(Rule::EtcdKeyRotationFailed, Some("failed")),
            Fault::RotationStuck { .. } => raise(Rule::EtcdKeyRotationStuck, None),
            Fault::CsrFailed { failed, denied } => {
                for (state, count) in [("failed", failed), ("denied", denied)] {
                    if *count > 0 {
                        raise(Rule::KubeletServingCSRFailed, Some(state));
                    }
                }
            }
            Fault::CsrStale { .. } => raise(Rule::KubeletServingCSRStale, None),
            // A failed read is a problem at once, and an alert only once the snapshot is old.
            Fault::CsrUnobserved(_) => {
                let age = cluster.csr.snapshot.map(|snapshot| now.since(snapshot.observed_at));
                if age.is_none_or(|age| age > CSR_OBSERVATION_LIMIT) {
                    raise(Rule::KubeletServingCSRObservationUnavailable, None);
                }
            }
            Fault::KubeconfigRejected { .. } => sources_with(Flaw::ForbiddenField)
                .for_each(|source| raise(Rule::TenantKubeconfigRejected, source)),
            Fault::KubeconfigMalformed { .. } => sources_with(Flaw::Malformed)
                .for_each(|source| raise(Rule::TenantKubeconfigMalformed, source)),
            Fault::ClusterCertificateBroken(troubled)
            | Fault::ClusterCertificateExpiring(troubled) => {
                raise(Rule::ClusterCertificateExpiring, Some(troubled.kind.as_str()));
                if problem.severity == Severity::Critical {
                    raise(Rule::ClusterCertificateExpiryImminent, Some(troubled.kind.as_str()));
                }
            }
            Fault::ClusterCertificatesOmitted { kind, .. } => {
                raise(Rule::ClusterCertificateExpiring, Some(kind.as_str()));
            }
            Fault::ClusterCertificatesUnobserved(_) => {
                raise(Rule::ClusterCertificatesUnavailable, None);
            }
            Fault::DiscoveryFailed { .. } => raise(Rule::DiscoveryFailed, None),
            Fault::NodesLeftOut { reason, .. } => {
                raise(Rule::DiscoveryNodesLeftOut, Some(reason.as_str()));
            }
            Fault::NoNodes if policy.monitoring => raise(Rule::ClusterHasNoNodes, None),
            _ => {}
        }
    }
    conditions
}

pub fn of_lost_relays(
    cluster: &Cluster,
    joined_nodes: usize,
    policy: &Policy,
    now: Timestamp,
) -> Option<Condition> {
    let is_heard = policy.monitoring && cluster.silences.on(None, now).is_none();
    let rule = Rule::ClusterRelaysDown;
    is_heard.then(|| Condition::of_nodes(&cluster.name, rule, joined_nodes, Onset::Unknown))
}

/// Only for what has ended. Anything else may have mended while no controller ran.
fn onset_in_cluster(fault: &Fault, cluster: &Cluster) -> Onset {
    let maintenance = &cluster.maintenance;
    let began = match fault {
        Fault::RenewalFailed { .. } => {
            maintenance.telling_cycle().and_then(|latest| Some(latest.end.as_ref()?.at))
        }
        Fault::RotationFailed => maintenance.rotation.as_ref().map(|rotation| rotation.progress_at),
        _ => None,
    };
    began.map_or(Onset::Unknown, Onset::By)
}

pub fn of_node(cluster: &Cluster, node: &Node, policy: &Policy, now: Timestamp) -> Vec<Condition> {
    let problems = assess(Facts::Node(cluster, node), policy, now).problems;
    let mut conditions = Vec::new();
    // While an inspection is due, as after an outage, what is stored may be about to be replaced.
    let by = |began| match node.next_attempt(policy, now) {
        Some(due) if due > now => Onset::By(began),
        _ => Onset::Unknown,
    };
    for problem in problems.iter().filter(|problem| problem.needs_attention()) {
        let credential = problem.credential().map(Credential::as_str);
        let mut raise =
            |rule, onset| conditions.push(Condition::of(problem, rule, credential, onset));
        match &problem.fault {
            Fault::Expiring { credential, not_after, .. } => {
                let Some((finding, observed_at)) = observed(node, *credential) else { continue };
                let windows = finding.windows(policy.warning_days);
                // As in the rules, a date outlasts a failed attempt for as long as it is fresh.
                let is_fresh = policy.is_fresh(observed_at, now);
                let entered = |window| match is_fresh {
                    true => by(Timestamp::from_seconds(*not_after) - window),
                    false => Onset::Unconfirmed,
                };
                let warning = match finding.rotates() {
                    true => Rule::KubeletCertificateExpiring,
                    false => Rule::CertificateExpiring,
                };
                raise(warning, entered(windows.warning));
                if let (Severity::Critical, Some(window)) = (problem.severity, windows.critical) {
                    raise(Rule::CertificateExpiryImminent, entered(window));
                    if !is_fresh && policy.monitoring {
                        raise(Rule::CertificateUnconfirmedNearExpiry, Onset::Unknown);
                    }
                }
            }
            Fault::NotInspected(blindness) if policy.monitoring => {
                let onset = match (&**blindness, &node.attempt) {
                    (Blindness::AttemptFailed(_), Some(attempt)) => by(attempt.at),
                    _ => Onset::Unknown,
                };
                raise(Rule::CertificateInspectionUnavailable, onset);
            }
            Fault::MissingOrInvalid { .. } => {
                let onset = match &node.observation {
                    Some(seen) if node.is_inspection_available(policy, now) => by(seen.at),
                    _ => Onset::Unconfirmed,
                };
                raise(Rule::CertificateMissingOrInvalid, onset);
            }
            Fault::Unusable { .. } => raise(Rule::CertificateUnusable, Onset::Unknown),
            Fault::RestartPending { .. } => raise(Rule::CertificateRestartPending, Onset::Unknown),
            // Any other already has the alert for its date.
            Fault::ExpiresBeforeWindow { is_scheduled: true, .. } => {
                raise(Rule::CertificateExpiresBeforeWindow, Onset::Unknown);
            }
            Fault::WrongRole { .. } => raise(Rule::NodeRoleWrong, Onset::Unknown),
            // One alert for all of a cluster's agents.
            Fault::IdentityExpiring { .. } => {
                let mut shared =
                    Condition::of(problem, Rule::IdentityExpiring, None, Onset::Unknown);
                shared.alert.subject.node = None;
                conditions.push(shared);
            }
            _ => {}
        }
    }
    conditions
}

fn observed(node: &Node, credential: Credential) -> Option<(&Finding, Timestamp)> {
    let observation = node.observation.as_ref()?;
    let mut findings = observation.report.findings.iter();
    Some((findings.find(|finding| finding.credential == credential)?, observation.at))
}

/// Finds what several of one cluster's nodes have in common.
#[derive(Default)]
pub(super) struct CommonCauses {
    not_inspected: Vec<Onset>,
    authorities: BTreeMap<(Rule, Credential), Vec<Onset>>,
}

impl CommonCauses {
    pub fn add(&mut self, of_node: &Condition) {
        let rule = match of_node.alert.rule {
            Rule::CertificateInspectionUnavailable => {
                return self.not_inspected.push(of_node.onset);
            }
            Rule::CertificateExpiring => Rule::CertificateAuthorityExpiring,
            Rule::CertificateExpiryImminent => Rule::CertificateAuthorityExpiryImminent,
            _ => return,
        };
        if let Cause::Problem(problem) = &of_node.cause
            && let Some(authority) = problem.credential().filter(|credential| credential.is_ca())
        {
            self.authorities.entry((rule, authority)).or_default().push(of_node.onset);
        }
    }

    pub fn conditions(self, cluster: &ClusterName, joined_nodes: usize) -> Vec<Condition> {
        let mut conditions = Vec::new();
        if joined_nodes >= 2
            && self.not_inspected.len() == joined_nodes
            && let Some(last) = self.not_inspected.into_iter().max()
        {
            conditions.push(Condition::of_nodes(cluster, Rule::ClusterSilent, joined_nodes, last));
        }
        for ((rule, authority), mut onsets) in self.authorities {
            onsets.sort_unstable();
            if let [_, second, ..] = onsets[..] {
                let mut condition = Condition::of_nodes(cluster, rule, onsets.len(), second);
                condition.alert.detail = Some(authority.as_str().into());
                conditions.push(condition);
            }
        }
        conditions
    }
}
