//! The problems of a node and of its credentials.

use super::{
    Assessment, Blindness, Fault, Holder, Remedy, Severity,
    remedy::{RANCHER_RENEWS_WITHIN, Stage},
};
use crate::{
    credentials::{CredentialState, Finding, Report},
    enrolment::Standing,
    fleet::{Cluster, MAX_CLOCK_SKEW, Node},
    time::Timestamp,
};

impl Assessment<'_> {
    pub(super) fn node(&mut self, node: &Node) {
        let report = node.observation.as_ref().map(|observation| &observation.report);
        if !node.joined {
            return report.into_iter().for_each(|report| self.hidden(report));
        }
        let blindness = self.blindness(node);
        if let Some(report) = report {
            self.report(report, blindness.is_none());
        }
        if let Some(blindness) = blindness {
            let remedy = match node.standing {
                Standing::Revoked { .. } => Remedy::EnrolAgain,
                _ => Remedy::for_unseen_node(&blindness, self.policy),
            };
            self.warn(Fault::NotInspected(blindness.into()), remedy);
        }
        if let Some(expiry) = node.agent_identity_expiry {
            let remedy = match node.standing {
                Standing::Enrolled { .. } => Remedy::CheckIdentityRenewal,
                _ => Remedy::ReissueIdentity,
            };
            self.identity(Holder::Agent, expiry, remedy);
        }
    }

    /// Only a note: a node that is down and a CA that is near its end have alerts of their own.
    pub(super) fn missed_extension(&mut self, cluster: &Cluster, node: &Node) {
        if node.joined && cluster.maintenance.is_behind(&node.name) {
            self.raise(Severity::Note, Fault::CaBehind, Remedy::AwaitCatchUp);
        }
    }

    /// `None` where [`Node::is_inspection_available`].
    fn blindness(&mut self, node: &Node) -> Option<Blindness> {
        if node.undecodable.is_some() {
            return Some(Blindness::Undecodable);
        }
        let Some(attempt) = &node.attempt else { return Some(Blindness::NeverSeen) };
        if let Some(failure) = &attempt.failure {
            return Some(Blindness::AttemptFailed(failure.clone()));
        }
        let is_from_a_wrong_clock = !self.is_past(attempt.at - MAX_CLOCK_SKEW);
        if is_from_a_wrong_clock || self.is_past(attempt.at + self.policy.observation_max_age) {
            return Some(Blindness::LastSeen(attempt.at));
        }
        (attempt.served < node.target_revision).then_some(Blindness::Outdated)
    }

    /// `confirmed` unless the report is only the last one known.
    pub(super) fn report(&mut self, report: &Report, confirmed: bool) {
        if let Some(actual) = report.actual_role {
            self.warn(Fault::WrongRole { actual }, Remedy::CorrectRole(actual));
        }
        for finding in &report.findings {
            self.finding(finding, report, confirmed);
        }
    }

    pub(super) fn finding(&mut self, finding: &Finding, report: &Report, confirmed: bool) {
        let credential = finding.credential;
        match finding.state {
            CredentialState::Available(certificate) => {
                let not_after = certificate.not_after;
                if let Some(severity) = self.urgency(finding, not_after) {
                    let remedy = Remedy::for_expiry(finding, report, self.stage(not_after));
                    let fault = Fault::Expiring { credential, not_after, confirmed };
                    self.raise(severity, fault, remedy);
                }
            }
            CredentialState::Missing(defect) | CredentialState::Invalid(defect) => {
                if finding.required || finding.is_damaged() {
                    let is_missing = matches!(finding.state, CredentialState::Missing(_));
                    let fault = Fault::MissingOrInvalid { credential, is_missing, defect };
                    self.warn(fault, Remedy::for_defect(defect, report));
                }
            }
        }
        if let Some(conflict) = finding.conflict {
            let remedy = Remedy::for_conflict(conflict, finding, report);
            self.warn(Fault::Unusable { credential, conflict }, remedy);
        }
        if finding.restart_pending {
            let remedy = Remedy::for_restart(credential, report);
            self.warn(Fault::RestartPending { credential }, remedy);
        }
    }

    /// How urgent a certificate's date is, if at all.
    fn urgency(&mut self, finding: &Finding, not_after: i64) -> Option<Severity> {
        let windows = finding.windows_under(self.policy);
        let mut is_within = |window| self.is_past(Timestamp::from_seconds(not_after) - window);
        if windows.critical.is_some_and(&mut is_within) {
            Some(Severity::Critical)
        } else {
            is_within(windows.warning).then_some(Severity::Warning)
        }
    }

    pub(super) fn stage(&mut self, not_after: i64) -> Stage {
        let expiry = Timestamp::from_seconds(not_after);
        if self.is_past(expiry) {
            Stage::Expired
        } else if self.is_past(expiry - RANCHER_RENEWS_WITHIN) {
            Stage::Near
        } else {
            Stage::Far
        }
    }

    /// A node that is not joined pages no one, but a date that would have must not just vanish.
    fn hidden(&mut self, report: &Report) {
        let dates = report.findings.iter().filter_map(|finding| {
            let not_after = finding.state.certificate()?.not_after;
            Some((self.urgency(finding, not_after)?, not_after, finding.credential))
        });
        if let Some((_, not_after, credential)) = dates.min() {
            self.raise(Severity::Note, Fault::Hidden { credential, not_after }, Remedy::JoinNode);
        }
    }
}
