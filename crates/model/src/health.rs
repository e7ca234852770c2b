//! The one verdict: what needs an operator, and what to do next.
//!
//! `check`, `status`, `node show`, the page and the tallies only filter, group and print what
//! [`assess`] finds. The alert rules judge for themselves, since they must fire while the
//! controller is down; a table of cases keeps the two equal. What can't be seen is always a problem.

pub mod alerts;
pub mod causes;
mod cluster;
mod control_plane;
mod controller;
mod fault;
mod node;
mod objects;
mod remedy;
pub mod tally;
mod windows;
mod wording;

#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use crate::{
    closed_set,
    credentials::{Finding, Report},
    fleet::{Cluster, Node, Policy, silence::Silence},
    time::Timestamp,
};

pub use self::{
    control_plane::ControlPlane,
    controller::{ControllerFacts, OwnIdentities},
    fault::{Blindness, Fault, Holder, Problem, ProblemKind, Severity, Subject, sort_worst_first},
    objects::Troubled,
    remedy::Remedy,
};

/// What was read of one subject, and when.
#[derive(Clone, Copy)]
pub enum Facts<'a> {
    /// A node's files as they are now, which is all that `check` has.
    Report(&'a Report),
    Node(&'a Cluster, &'a Node),
    /// The cluster itself. Each of its nodes is assessed apart.
    Cluster {
        cluster: &'a Cluster,
        joined_nodes: u64,
    },
    Controller(&'a ControllerFacts),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Verdict {
    /// Every one, worst first, with the silenced ones and then the notes last.
    pub problems: Vec<Problem>,
    /// A silence does not change it.
    pub health: Health,
    /// Until then, only new facts can change it.
    pub holds_until: Timestamp,
}

closed_set! {
    /// A verdict in one word, the worst first.
    #[strum(serialize_all = "kebab-case")]
    pub enum Health {
        Critical,
        Unknown,
        Expiring,
        Incomplete,
        Ok,
        NotJoined,
    }
}

pub fn assess(facts: Facts<'_>, policy: &Policy, now: Timestamp) -> Verdict {
    let mut assessment = Assessment::new(policy, now);
    match facts {
        Facts::Report(report) => assessment.report(report, true),
        Facts::Node(cluster, node) => {
            assessment.node(node);
            assessment.missed_extension(cluster, node);
            assessment.windows(cluster, node);
        }
        Facts::Cluster { cluster, joined_nodes } => assessment.cluster(cluster, joined_nodes),
        Facts::Controller(controller) => assessment.controller(controller),
    }
    assessment.conclude(facts)
}

/// Whether this finding alone would make a problem, whatever else its report holds.
pub fn is_a_problem(finding: &Finding, policy: &Policy, now: Timestamp) -> bool {
    let mut assessment = Assessment::new(policy, now);
    assessment.finding(finding, &Report::default(), true);
    !assessment.found.is_empty()
}

impl Verdict {
    /// Whether it has a problem that is more than a note, and is not silenced.
    pub fn needs_attention(&self) -> bool {
        self.problems.iter().any(Problem::needs_attention)
    }

    pub fn has(&self, kind: ProblemKind) -> bool {
        self.problems.iter().any(|problem| problem.kind() == kind)
    }
}

/// A verdict in the making. Each kind of subject adds its checks in a file of its own.
struct Assessment<'a> {
    policy: &'a Policy,
    now: Timestamp,
    holds_until: Timestamp,
    found: Vec<(Severity, Fault, Remedy)>,
}

impl<'a> Assessment<'a> {
    fn new(policy: &'a Policy, now: Timestamp) -> Self {
        Self { policy, now, holds_until: Timestamp::NEVER, found: Vec::new() }
    }

    /// Every comparison with the time goes through here, so the verdict knows when it next changes.
    fn is_past(&mut self, moment: Timestamp) -> bool {
        let is_past = self.now > moment;
        if !is_past {
            self.holds_until = self.holds_until.min(moment);
        }
        is_past
    }

    fn raise(&mut self, severity: Severity, fault: Fault, remedy: Remedy) {
        self.found.push((severity, fault, remedy));
    }

    fn warn(&mut self, fault: Fault, remedy: Remedy) {
        self.raise(Severity::Warning, fault, remedy);
    }

    fn silence(&mut self, facts: Facts<'_>) -> Option<Arc<Silence>> {
        let silence = match facts {
            Facts::Node(cluster, node) => cluster.silences.covering(Some(&node.name), self.now),
            Facts::Cluster { cluster, .. } => cluster.silences.covering(None, self.now),
            Facts::Report(_) | Facts::Controller(_) => None,
        }?;
        self.holds_until = self.holds_until.min(silence.until - Duration::from_micros(1));
        Some(silence.clone())
    }

    fn conclude(mut self, facts: Facts<'_>) -> Verdict {
        let mut problems = Vec::with_capacity(self.found.len());
        if !self.found.is_empty() {
            let subject = Arc::new(facts.subject());
            let silence = self.silence(facts);
            for (severity, fault, remedy) in self.found {
                let remedy = match facts {
                    Facts::Node(cluster, _) => remedy.during(&cluster.maintenance),
                    _ => remedy,
                };
                let silence = silence.clone().filter(|_| severity != Severity::Note);
                let subject = subject.clone();
                let mut problem =
                    Problem { subject, severity, fault, remedy, location: None, silence };
                problem.location = problem
                    .credential()
                    .and_then(|credential| facts.report()?.location(credential));
                problems.push(problem);
            }
            sort_worst_first(&mut problems);
        }
        let health = match facts {
            Facts::Node(_, node) if !node.joined => Health::NotJoined,
            _ => problems.iter().map(Problem::health).min().unwrap_or(Health::Ok),
        };
        Verdict { problems, health, holds_until: self.holds_until }
    }
}

impl<'a> Facts<'a> {
    fn report(self) -> Option<&'a Report> {
        match self {
            Self::Report(report) => Some(report),
            Self::Node(_, node) => Some(&node.observation.as_ref()?.report),
            Self::Cluster { .. } | Self::Controller(_) => None,
        }
    }

    fn subject(self) -> Subject {
        match self {
            Self::Report(_) | Self::Controller(_) => Subject::default(),
            Self::Node(cluster, node) => {
                Subject { cluster: Some(cluster.name.clone()), node: Some(node.name.clone()) }
            }
            Self::Cluster { cluster, .. } => {
                Subject { cluster: Some(cluster.name.clone()), node: None }
            }
        }
    }
}
