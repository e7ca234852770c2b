//! A row of `nodes`.

use notafter_model::{
    credentials::{Failure, FailureKind, Report, Role},
    enrolment::Standing,
    fleet::{
        Attempt, ClusterId, Node, Observation, Undecodable,
        names::{Address, NodeName},
    },
    schedule::Schedule,
    time::Timestamp,
};
use time::OffsetDateTime;

use super::stamp;
use crate::store::released;

pub struct NodeRow {
    pub id: i64,
    pub cluster_id: ClusterId,
    pub name: String,
    pub address: String,
    pub role: String,
    pub later_role: Option<String>,
    pub joined: bool,
    pub discovered: bool,
    pub revision: i64,
    pub asked_revision: i64,
    pub target_revision: i64,
    pub traceparent: Option<String>,
    pub attempted_at: Option<OffsetDateTime>,
    pub served_revision: i64,
    pub failure_kind: Option<String>,
    pub failure_detail: Option<String>,
    pub next_attempt_at: Option<OffsetDateTime>,
    pub backoff_step: i16,
    pub agent_identity_expiry: Option<OffsetDateTime>,
    pub observed_at: Option<OffsetDateTime>,
    pub report: Option<String>,
    pub enrolment_id: Option<String>,
    pub enrolled_until: Option<OffsetDateTime>,
    pub revoked_at: Option<OffsetDateTime>,
}

/// A checked query for [`NodeRow`]s from `nodes n`, given what follows its `FROM`.
macro_rules! select_nodes {
    ($rest:tt $(, $argument:expr)*) => {
        sqlx::query_as!(
            $crate::store::rows::NodeRow,
            "SELECT n.id, n.cluster_id, n.name, n.address, n.role, n.later_role, n.joined, n.discovered, n.revision,
                    n.asked_revision, n.target_revision, n.traceparent, n.attempted_at, n.served_revision, n.failure_kind,
                    n.failure_detail, n.next_attempt_at, n.backoff_step, n.agent_identity_expiry,
                    n.observed_at, n.report::text, n.enrolment_id, n.enrolled_until, n.revoked_at
             FROM nodes n " + $rest
            $(, $argument)*
        )
    };
}
pub(in crate::store) use select_nodes;

/// An enrolment that can't be decoded lets no one answer for its node.
pub fn standing(
    enrolment: Option<&str>,
    until: Option<OffsetDateTime>,
    revoked_at: Option<OffsetDateTime>,
) -> Standing {
    match (revoked_at, enrolment.map(str::parse), until) {
        (Some(at), ..) => Standing::Revoked { at: stamp(at) },
        (None, None, _) => Standing::HandIssued,
        (None, Some(Ok(id)), Some(until)) => Standing::Enrolled { id, until: stamp(until) },
        (None, Some(_), _) => Standing::Revoked { at: Timestamp::from_seconds(0) },
    }
}

impl NodeRow {
    /// Never fails: a node that we can't decode is unknown, and must not vanish or stop the rest.
    pub fn decode(self) -> Node {
        let report = self.report.as_deref().map(serde_json::from_str::<Report>).transpose();
        let name = self.name.parse();
        let address = self.address.parse();
        let role = released::stored_role(&self.role, self.later_role.as_deref()).parse();
        let undecodable = if name.is_err() || address.is_err() || role.is_err() {
            Some(Undecodable::Registration)
        } else {
            report.is_err().then_some(Undecodable::Report)
        };
        let observation = self.observed_at.zip(report.unwrap_or(None)).map(|(at, mut report)| {
            report.findings.shrink_to_fit();
            Observation { at: stamp(at), report }
        });
        Node {
            id: self.id,
            name: name.unwrap_or_else(|_| NodeName::placeholder(self.id)),
            address: address.unwrap_or_else(|_| Address::placeholder()),
            role: role.unwrap_or(Role::Worker),
            joined: self.joined,
            discovered: self.discovered,
            standing: standing(self.enrolment_id.as_deref(), self.enrolled_until, self.revoked_at),
            revision: self.revision,
            asked_revision: self.asked_revision,
            target_revision: self.target_revision,
            attempt: self.attempt().filter(|_| undecodable.is_none()),
            traceparent: self.traceparent.map(Into::into),
            observation,
            agent_identity_expiry: self.agent_identity_expiry.map(stamp),
            undecodable,
        }
    }

    fn attempt(&self) -> Option<Attempt> {
        let failure = self.failure_kind.as_ref().map(|kind| {
            let kind = kind.parse().unwrap_or(FailureKind::AgentError);
            Failure::new(kind, self.failure_detail.as_deref().unwrap_or_default())
        });
        let step = self.backoff_step.try_into().unwrap_or(0);
        Some(Attempt {
            at: stamp(self.attempted_at?),
            failure,
            served: self.served_revision,
            schedule: Schedule { due: stamp(self.next_attempt_at?), step },
        })
    }
}
