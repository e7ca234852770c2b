//! Whether `notafter renew` would be accepted, which no single node can tell.
//!
//! A node's own verdict advises kubeadm on the node. Whoever has seen every node of the cluster
//! can improve on that.

use super::{Problem, Remedy};
use crate::{
    credentials::{Note, Role},
    fleet::{Node, Policy},
    operations::renewal,
    time::Timestamp,
};

/// What a renewal would find on a cluster's control-plane nodes.
#[derive(Debug, Default)]
pub struct ControlPlane {
    node_count: usize,
    /// A node would refuse, or we don't know that it would not.
    is_in_doubt: bool,
    restarts_etcd: bool,
    has_expired: bool,
}

impl ControlPlane {
    /// Takes any node of the cluster.
    pub fn add(&mut self, node: &Node, policy: &Policy, now: Timestamp) {
        let report = node.observation.as_ref().map(|observation| &observation.report);
        let actual_role = report.and_then(|report| report.actual_role).unwrap_or(node.role);
        if !node.joined || actual_role != Role::ControlPlane {
            return;
        }
        self.node_count += 1;
        // A renewal passes over a node that is registered as something less.
        let is_reached = node.role == actual_role && node.is_inspection_available(policy, now);
        match report.filter(|report| is_reached && report.notes.contains(&Note::RenewalAllowed)) {
            None => self.is_in_doubt = true,
            Some(report) => {
                self.restarts_etcd |= !report.has_foreign_etcd();
                self.has_expired |=
                    renewal::covered(report).any(|(_, not_after)| not_after <= now.seconds());
            }
        }
    }

    /// Gives the problem the controller's own remedy, if that would work.
    pub fn advise(&self, problem: &mut Problem) {
        if problem.remedy != Remedy::RenewControlPlane {
            return;
        }
        problem.remedy = match self {
            Self { is_in_doubt: true, .. } | Self { node_count: 0, .. } => return,
            Self { has_expired: true, .. } => Remedy::Rescue,
            // Restarting either would lose etcd's quorum.
            Self { node_count: 2, restarts_etcd: true, .. } => return,
            _ => Remedy::Renew,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        credentials::{Credential, Failure, FailureKind, Report},
        health::{Facts, assess},
        operations::RotationState,
        samples::{self, NOW, POLICY, inspected},
    };

    fn node(days_left: i64, notes: &[Note]) -> Node {
        let report = samples::report(NOW.seconds() + days_left * 86_400);
        assert_eq!(report.findings[0].credential, Credential::APISERVER);
        inspected(1, Report { notes: notes.into(), ..report })
    }

    fn willing(days_left: i64) -> Node {
        node(days_left, &[Note::RenewalAllowed])
    }

    /// For the first node's problem.
    fn step(nodes: &[Node]) -> String {
        let (cluster, mut control_plane) = (samples::cluster(), ControlPlane::default());
        nodes.iter().for_each(|node| control_plane.add(node, &POLICY, NOW));
        let mut problems = assess(Facts::Node(&cluster, &nodes[0]), &POLICY, NOW).problems;
        control_plane.advise(&mut problems[0]);
        problems[0].next_step()
    }

    #[test]
    fn renew_is_advised_only_if_every_node_would_accept_it() {
        let with = |third: Node| step(&[willing(9), willing(300), third]);
        assert_eq!(with(willing(300)), "notafter renew prod --force");
        assert_eq!(with(willing(-1)), "notafter renew prod --rescue");

        let mut silent = willing(300);
        silent.attempt.as_mut().unwrap().failure = Some(Failure::new(FailureKind::Timeout, ""));
        let mut misregistered = Node { role: Role::Worker, ..willing(300) };
        misregistered.observation.as_mut().unwrap().report.actual_role = Some(Role::ControlPlane);
        for doubtful in [node(300, &[]), silent, misregistered, samples::node(3)] {
            assert!(with(doubtful).contains("kubeadm certs renew all"));
        }
    }

    #[test]
    fn two_nodes_with_etcd_are_refused_all_but_a_rescue() {
        let worker = Node { role: Role::Worker, ..node(300, &[]) };
        assert!(step(&[willing(9), willing(9), worker.clone()]).contains("kubeadm"));
        assert!(step(&[willing(9), worker]).ends_with("--force"));
        assert!(step(&[willing(-1), willing(9)]).ends_with("--rescue"));
        let external = node(9, &[Note::ExternalEtcd, Note::RenewalAllowed]);
        assert!(step(&[external.clone(), external]).ends_with("--force"));
    }

    #[test]
    fn a_nodes_own_verdict_advises_no_renewal_by_hand_under_a_lock() {
        let mut cluster = samples::cluster();
        cluster.maintenance.report_rotation(RotationState::Running, None, "one", NOW).unwrap();
        let problems = assess(Facts::Node(&cluster, &willing(9)), &POLICY, NOW).problems;
        assert_eq!(problems[0].remedy, Remedy::AwaitLock);
    }

    #[test]
    fn kubeadm_is_not_advised_where_it_has_no_key_to_sign_with() {
        assert!(step(&[node(9, &[Note::CaKeyAbsent])]).contains("have its issuer renew it"));
    }
}
