//! Makes a cluster's tally, one node at a time.

use super::{CAUSES_PER_KIND, Digest, State, Tally, Urgency, WEEKS};
use crate::{
    credentials::{Certificate, Credential},
    fleet::{Cluster, Node, Policy},
    health::{ControlPlane, Facts, Problem, ProblemKind, Severity, Verdict, assess},
    time::Timestamp,
};

const WEEK_SECONDS: i64 = 7 * 86_400;

pub struct Census<'a> {
    cluster: &'a Cluster,
    policy: &'a Policy,
    now: Timestamp,
    tally: Tally,
    control_plane: ControlPlane,
    problems: Vec<Problem>,
}

impl<'a> Census<'a> {
    pub fn new(cluster: &'a Cluster, policy: &'a Policy, now: Timestamp) -> Self {
        Self {
            cluster,
            policy,
            now,
            tally: Tally::new(now),
            control_plane: ControlPlane::default(),
            problems: Vec::new(),
        }
    }

    pub fn add(&mut self, node: &Node) {
        let verdict = assess(Facts::Node(self.cluster, node), self.policy, self.now);
        self.tally.holds_until = self.tally.holds_until.min(verdict.holds_until);
        *self.tally.by_state.entry(State::of(&verdict)).or_default() += 1;
        if node.joined {
            *self.tally.by_health.entry(verdict.health).or_default() += 1;
            self.tally.unseen += u64::from(verdict.has(ProblemKind::NotInspected));
            self.add_dates(node, &verdict);
        }
        self.control_plane.add(node, self.policy, self.now);
        self.problems.extend(verdict.problems);
    }

    fn add_dates(&mut self, node: &Node, verdict: &Verdict) {
        let tally = &mut self.tally;
        tally.first_expiry = tally.first_expiry.into_iter().chain(node.first_expiry()).min();
        let Some((urgency, _, certificate)) = verdict.next_to_expire(node) else { return };
        let date = certificate.not_after;
        tally.next_to_expire.offer(urgency, date, node.id);
        let week = date.saturating_sub(self.now.seconds()).div_euclid(WEEK_SECONDS);
        let week = week.clamp(-1, (WEEKS - 1).into()) as i32;
        tally.weeks.entry(week).or_default().add(urgency, 1);
    }

    pub fn finish(mut self) -> Tally {
        self.problems.iter_mut().for_each(|problem| self.control_plane.advise(problem));
        Tally { digest: Digest::of(self.problems, CAUSES_PER_KIND, self.now), ..self.tally }
    }
}

impl Verdict {
    /// The node's certificate whose date is the worst problem, or else its first to expire.
    pub fn next_to_expire<'a>(
        &self,
        node: &'a Node,
    ) -> Option<(Urgency, Credential, &'a Certificate)> {
        let report = &node.observation.as_ref()?.report;
        let worst = self.problems.iter().find(|problem| problem.kind() == ProblemKind::Expiring);
        let Some(problem) = worst else {
            let (credential, certificate) = report.first_to_expire()?;
            let is_unseen = self.has(ProblemKind::NotInspected);
            let urgency = if is_unseen { Urgency::Unseen } else { Urgency::Calm };
            return Some((urgency, credential, certificate));
        };
        let credential = problem.credential()?;
        let is_critical = problem.severity == Severity::Critical;
        let urgency = if is_critical { Urgency::Critical } else { Urgency::Warning };
        Some((urgency, credential, report.finding(credential)?.state.certificate()?))
    }
}
