//! Renewal: what a cycle needs to know of each control-plane node, and what it decides from that.

use super::{
    Action, Gate, Obstacle, OperationKind, Peer, Request, Step, kubelet_rescue,
    survey::no_control_plane,
};
use crate::{
    credentials::{Credential, Program, Report},
    time::Timestamp,
};

/// A fresh look at a node that could be renewed.
#[derive(Debug, Clone, Default)]
pub struct Survey {
    pub report: Report,
    pub restart_owed: bool,
}

/// The steps of a renewal or a rescue, from a fresh survey of every control-plane node.
pub fn plan(
    surveyed: &[(Peer, Survey)],
    request: &Request,
    renew_before: Timestamp,
) -> Result<Vec<Step>, Obstacle> {
    check_size(surveyed, request.kind)?;
    let (actions, gate): (&[Action], _) = match request.kind {
        OperationKind::Rescue => {
            (&[Action::RenewOnly, Action::RestartEtcd, Action::RestartRest], Gate::Open)
        }
        _ => (&[Action::RenewAndRestart], Gate::ControlPlaneHealthy),
    };
    let takes_every_node = request.force || request.kind == OperationKind::Rescue;
    let mut steps = Vec::new();
    for &action in actions {
        for (peer, survey) in surveyed {
            if takes_every_node || survey.is_due(renew_before) {
                steps.push(Step::new(peer, gate, action));
            }
        }
    }
    Ok(steps)
}

/// A rescue's restarts need the control plane's own kubelets, so those come before them.
pub fn with_kubelets(mut rescue: Vec<Step>, kubelets: kubelet_rescue::Steps) -> Vec<Step> {
    let renewals = rescue.iter().take_while(|step| step.action == Action::RenewOnly).count();
    rescue.splice(renewals..renewals, kubelets.before_api);
    rescue.extend(kubelets.with_api);
    rescue
}

/// The credentials that a renewal of this node replaces. An etcd that kubeadm does not run has
/// its certificates from elsewhere.
pub fn covered(report: &Report) -> impl Iterator<Item = (Credential, i64)> {
    let has_foreign_etcd = report.has_foreign_etcd();
    report
        .certificates()
        .filter(|(credential, _)| credential.is_renewable())
        .filter(move |(credential, _)| !(has_foreign_etcd && credential.is_for_etcd()))
        .map(|(credential, certificate)| (credential, certificate.not_after))
}

/// Whether a component runs on a leaf that has expired. An admin's kubeconfig stops none.
pub fn has_stopped_a_component(report: &Report, now: Timestamp) -> bool {
    covered(report).any(|(credential, not_after)| {
        not_after <= now.seconds() && credential.row().user != Some(Program::Kubectl)
    })
}

/// Refuses a control plane that this kind of operation could not renew.
fn check_size(surveyed: &[(Peer, Survey)], kind: OperationKind) -> Result<(), Obstacle> {
    let restarts_etcd = surveyed.iter().any(|(_, survey)| !survey.report.has_foreign_etcd());
    match surveyed.len() {
        0 => Err(no_control_plane()),
        2 if restarts_etcd && kind != OperationKind::Rescue => {
            Err(Obstacle::two_control_plane_nodes())
        }
        _ => Ok(()),
    }
}

impl Survey {
    fn is_due(&self, renew_before: Timestamp) -> bool {
        let is_pending = |credential| {
            self.report.finding(credential).is_some_and(|finding| finding.restart_pending)
        };
        // It has no file, and the API server makes a new one when it starts.
        let loopback = self.report.finding(Credential::APISERVER_LOOPBACK);
        let loopback = loopback.and_then(|finding| finding.state.certificate());
        self.restart_owed
            || loopback.is_some_and(|loopback| loopback.not_after <= renew_before.seconds())
            || covered(&self.report).any(|(credential, not_after)| {
                not_after <= renew_before.seconds() || is_pending(credential)
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        samples::{NOW, expiring_in, report_of},
        time::DAY,
    };

    #[test]
    fn a_node_is_due_only_for_what_a_renewal_would_put_right() {
        let is_due = |credential, days| {
            let report = report_of([expiring_in(credential, DAY * days)]);
            Survey { report, restart_owed: false }.is_due(NOW + DAY * 30)
        };
        assert!(is_due(Credential::APISERVER_LOOPBACK, 29));
        assert!(!is_due(Credential::APISERVER_LOOPBACK, 31));
        assert!(!is_due(Credential::KUBELET_CLIENT, 1));
        assert!(!is_due(Credential::APISERVER_SNI, 1));
    }
}
