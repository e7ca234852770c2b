//! Certificates that will not last until their cluster's next maintenance window.

use std::time::Duration;

use super::{Assessment, Fault, Remedy};
use crate::{
    credentials::{Credential, Finding, Report, Role},
    fleet::{Cluster, Node},
    operations::renewal,
    time::{DAY, Timestamp},
};

/// A weekly window is never further off, even if a change of the clocks swallows one.
const LONGEST_WAIT: Duration = DAY.saturating_mul(15);

impl Assessment<'_> {
    /// Comes after the node's other checks. It names the first such certificate alone.
    pub(super) fn windows(&mut self, cluster: &Cluster, node: &Node) {
        if cluster.windows.is_empty() || !node.joined {
            return;
        }
        let Some(report) = node.observation.as_ref().map(|seen| &seen.report) else { return };
        let due = cluster.maintenance.due(self.policy).filter(|_| self.policy.scheduled_renewal);
        let wanted = due.map_or(self.now, |due| due.max(self.now));
        let is_on_the_schedule = due.is_some() && node.role == Role::ControlPlane;

        let mut at_risk = Vec::new();
        for finding in &report.findings {
            let Some(certificate) = finding.state.certificate() else { continue };
            let expiry = Timestamp::from_seconds(certificate.not_after);
            let is_scheduled = is_on_the_schedule && is_covered(finding.credential, report);
            // Something else may renew the rest at any hour, so they count only once they are late.
            if (is_scheduled || self.awaits_a_person(finding))
                && (expiry < wanted || self.is_past(expiry - LONGEST_WAIT))
                && !self.is_past(expiry)
            {
                at_risk.push((is_scheduled, certificate.not_after, finding));
            }
        }
        if at_risk.is_empty() {
            return;
        }

        let Some(next) = cluster.windows.next_span(self.now) else { return };
        let changes_at = if next.start == self.now { next.end } else { next.start };
        self.is_past(changes_at - Duration::from_micros(1));
        // A window that closes before the check falls due is of no use.
        let is_put_off = !cluster.windows.is_open(wanted);
        let opens = if is_put_off { cluster.windows.next_open(wanted) } else { next.start };
        at_risk.retain(|(_, not_after, _)| *not_after < opens.seconds());
        let first =
            at_risk.into_iter().min_by_key(|(is_scheduled, date, _)| (!is_scheduled, *date));
        if let Some((is_scheduled, not_after, finding)) = first {
            let remedy = Remedy::for_expiry(finding, report, self.stage(not_after));
            let credential = finding.credential;
            let fault = Fault::ExpiresBeforeWindow { credential, not_after, opens, is_scheduled };
            self.warn(fault, remedy);
        }
    }

    fn awaits_a_person(&self, finding: &Finding) -> bool {
        let is_about_it = |fault: &Fault| match fault {
            Fault::Expiring { credential, .. } => *credential == finding.credential,
            _ => false,
        };
        !finding.rotates() && self.found.iter().any(|(_, fault, _)| is_about_it(fault))
    }
}

fn is_covered(credential: Credential, report: &Report) -> bool {
    renewal::covered(report).any(|(covered, _)| covered == credential)
}
