//! A cluster's problems in little room: how many there are of each kind, and their first causes.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    credentials::Credential,
    fleet::silence::Silence,
    health::{
        Health, Problem, ProblemKind, Severity,
        causes::{Cause, Causes, Symptom},
        sort_worst_first,
    },
    time::Timestamp,
};

/// Each kind has places of its own, so that a common one crowds out no other.
pub const CAUSES_PER_KIND: usize = 10;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    /// The worst first.
    pub entries: Vec<Entry>,
    /// The problems that need attention, whether they have an entry or not.
    pub by_kind: BTreeMap<ProblemKind, u64>,
    pub silenced: u64,
    pub notes: u64,
}

/// One cause, as `status` groups it, with what its worst problem is like.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub severity: Severity,
    pub kind: ProblemKind,
    pub health: Health,
    pub deadline: Option<i64>,
    pub silence: Option<Arc<Silence>>,
    /// Its summary's times are counted from when the digest was made.
    pub cause: Cause,
}

impl Digest {
    /// The problems are either all of nodes, or none is. `limit` is for each kind and severity.
    pub fn of(mut problems: Vec<Problem>, limit: usize, now: Timestamp) -> Self {
        sort_worst_first(&mut problems);
        let class =
            |problem: &Problem| (problem.needs_attention(), problem.severity, problem.kind());
        let mut digest = Self::default();
        for alike in problems.chunk_by(|left, right| class(left) == class(right)) {
            let count = match &alike[0] {
                first if first.needs_attention() => digest.by_kind.entry(first.kind()).or_default(),
                first if first.is_note() => &mut digest.notes,
                _ => &mut digest.silenced,
            };
            *count += alike.len() as u64;
            digest.entries.extend(entries(alike, limit, now));
        }
        digest
    }
}

fn entries(alike: &[Problem], limit: usize, now: Timestamp) -> impl Iterator<Item = Entry> {
    // Only nodes share causes, so the others need no words once the places are taken.
    let worded = if alike[0].subject.node.is_some() { alike.len() } else { limit };
    let mut causes = Causes::new(limit);
    let mut leaders = Vec::new();
    for problem in alike.iter().take(worded) {
        // All are of one kind, so that field is free to keep two silences' problems apart.
        let silence = problem.silence.as_ref().map(|silence| format!("{silence:?}"));
        causes.add(Symptom {
            severity: problem.severity.as_str(),
            kind: &silence.unwrap_or_default(),
            cluster: problem.subject.cluster.as_ref().map_or("", |name| name.as_str()),
            node: problem.subject.node.as_ref().map_or("", |name| name.as_str()),
            credential: problem.credential().map_or("", Credential::as_str),
            path: &problem.path().unwrap_or_default(),
            summary: &problem.summary(now),
            next_step: &problem.next_step(),
            not_after: problem.deadline(),
        });
        if causes.kept.len() > leaders.len() {
            leaders.push(problem);
        }
    }
    leaders.into_iter().zip(causes.kept).map(|(leader, cause)| Entry {
        severity: leader.severity,
        kind: leader.kind(),
        health: leader.health(),
        deadline: leader.deadline(),
        silence: leader.silence.clone(),
        cause,
    })
}

impl Entry {
    pub fn needs_attention(&self) -> bool {
        self.severity != Severity::Note && self.silence.is_none()
    }

    /// In the order of [`sort_worst_first`].
    pub fn rank(&self) -> (bool, Severity, ProblemKind, Option<i64>) {
        (!self.needs_attention(), self.severity, self.kind, self.deadline)
    }

    /// Whether this is the problem that its summary was of, given that the node is the same.
    pub fn is_led_by(&self, problem: &Problem) -> bool {
        let credential = self.cause.credentials.first().map(String::as_str);
        (problem.severity, problem.kind()) == (self.severity, self.kind)
            && problem.credential().map(Credential::as_str) == credential
    }
}
