//! Whether an operation would be accepted, which no single node can tell.
//!
//! A node's own verdict advises work by hand, or says what to turn on. Whoever has seen every node
//! of the cluster can improve on that.

use std::collections::BTreeSet;

use super::{Fault, Problem, Remedy};
use crate::{
    credentials::{Credential, Note, Report, Role},
    fleet::{Node, Policy},
    names::NodeName,
    operations::{kubelet_rescue, renewal},
    time::Timestamp,
};

/// What an operation would find on a cluster's nodes.
#[derive(Debug, Default)]
pub struct ControlPlane {
    node_count: usize,
    /// A node would refuse, or we don't know that it would not.
    doubts_renewal: bool,
    doubts_extension: bool,
    restarts_etcd: bool,
    has_expired: bool,
    has_stopped_a_component: bool,
    has_expired_ca: bool,
    /// Of the cluster's own CA, in Unix seconds.
    ca_ends: Option<i64>,
    has_ca_keys: bool,
    signs_kubelets: bool,
    /// Those whose kubelets need a rescue, and allow one.
    rescuable: BTreeSet<NodeName>,
}

impl ControlPlane {
    /// Takes any node of the cluster.
    pub fn add(&mut self, node: &Node, policy: &Policy, now: Timestamp) {
        let report = node.observation.as_ref().map(|observation| &observation.report);
        let actual_role = report.and_then(|report| report.actual_role).unwrap_or(node.role);
        if !node.joined || actual_role == Role::Etcd {
            return;
        }
        // An operation passes over a node that is registered as something less.
        let is_reached = node.role == actual_role && node.is_inspection_available(policy, now);
        let reached = report.filter(|_| is_reached);
        let has = |note| reached.is_some_and(|report| report.notes.contains(&note));
        if has(Note::KubeletRescueAllowed)
            && reached.is_some_and(|report| kubelet_rescue::is_needed(report, now))
        {
            self.rescuable.insert(node.name.clone());
        }
        if actual_role == Role::Worker {
            // One that is down is caught up later.
            self.doubts_extension |= is_reached && !has(Note::CaExtensionAllowed);
            return;
        }
        self.node_count += 1;
        self.doubts_renewal |= !has(Note::RenewalAllowed);
        self.doubts_extension |= !has(Note::CaExtensionAllowed) || has(Note::IntermediateCa);
        self.has_ca_keys |= is_reached && !has(Note::CaKeyAbsent);
        self.signs_kubelets |= has(Note::KubeletRescueAllowed) && !has(Note::CaKeyAbsent);
        reached.into_iter().for_each(|report| self.add_dates(report, now));
    }

    fn add_dates(&mut self, report: &Report, now: Timestamp) {
        let is_past = |not_after| not_after <= now.seconds();
        let mut cas = report.certificates().filter(|(credential, _)| credential.is_kubeadms_ca());
        self.restarts_etcd |= !report.has_foreign_etcd();
        self.has_expired |= renewal::covered(report).any(|(_, not_after)| is_past(not_after));
        self.has_stopped_a_component |= renewal::has_stopped_a_component(report, now);
        let own = report.certificates().find(|(ca, _)| *ca == Credential::KUBERNETES_CA);
        self.ca_ends = self.ca_ends.max(own.map(|(_, ca)| ca.not_after));
        self.has_expired_ca |= cas.any(|(_, ca)| is_past(ca.not_after));
    }

    /// Whether its advice depends on other workers, any of which could refuse a CA extension. Ask
    /// once the control-plane nodes have been added.
    pub fn needs_the_workers(&self, problem: &Problem) -> bool {
        match problem.remedy {
            Remedy::AllowCaExtension | Remedy::ReplaceCaCopy => {
                self.has_ca_keys && !self.doubts_extension
            }
            Remedy::RenewControlPlane | Remedy::AllowKubeletRescue => self.has_expired_ca,
            _ => false,
        }
    }

    /// Gives the problem the controller's own remedy, if that would work.
    pub fn advise(&self, problem: &mut Problem) {
        let copy_ends = match problem.fault {
            Fault::Expiring {
                credential: Credential::KUBERNETES_CA | Credential::CA_COPY,
                not_after,
                ..
            } => Some(not_after),
            _ => None,
        };
        let better = match problem.remedy {
            Remedy::AllowCaExtension => self.extension(),
            Remedy::ReplaceCaCopy if copy_ends.is_some() => match self.extension() {
                Some(Remedy::ExtendCa) if copy_ends < self.ca_ends => {
                    Some(Remedy::ReplaceOldCopies)
                }
                extension => extension,
            },
            // Nothing that an expired CA signs would work.
            Remedy::RenewControlPlane | Remedy::AllowKubeletRescue if self.has_expired_ca => {
                self.extension().or(self.has_ca_keys.then_some(Remedy::AllowCaExtension))
            }
            Remedy::RenewControlPlane => self.renewal(),
            Remedy::AllowKubeletRescue | Remedy::ReplaceEmbedded => {
                self.kubelet_rescue(problem.subject.node.as_ref())
            }
            _ => None,
        };
        problem.remedy = better.unwrap_or(problem.remedy);
    }

    /// Restarting either of two would lose etcd's quorum.
    fn restarts_in_turn(&self) -> bool {
        self.node_count != 2 || !self.restarts_etcd
    }

    fn renewal(&self) -> Option<Remedy> {
        match self {
            Self { doubts_renewal: true, .. } | Self { node_count: 0, .. } => None,
            Self { has_expired: true, .. } => Some(Remedy::Rescue),
            _ => self.restarts_in_turn().then_some(Remedy::Renew),
        }
    }

    fn extension(&self) -> Option<Remedy> {
        let needs_no_flag =
            self.restarts_in_turn() || self.has_stopped_a_component || self.has_expired_ca;
        let remedy = if needs_no_flag { Remedy::ExtendCa } else { Remedy::ExtendCaWithOutage };
        (self.has_ca_keys && !self.doubts_extension).then_some(remedy)
    }

    fn kubelet_rescue(&self, node: Option<&NodeName>) -> Option<Remedy> {
        node.filter(|node| self.signs_kubelets && self.rescuable.contains(*node))?;
        if self.has_stopped_a_component { self.renewal() } else { Some(Remedy::RescueKubelet) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        credentials::{Credential, Failure, FailureKind, Layout, Report},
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

    fn holding(credential: Credential, days_left: i64, role: Role, notes: &[Note]) -> Node {
        let mut node = Node { role, ..node(300, notes) };
        let report = &mut node.observation.as_mut().unwrap().report;
        report.findings.retain(|_| role == Role::ControlPlane);
        report.findings.push(samples::finding(credential, NOW.seconds() + days_left * 86_400));
        report.layout = Some(Layout::Kubeadm);
        node
    }

    #[test]
    fn an_extension_is_advised_where_it_would_be_accepted() {
        let allowed = [Note::CaExtensionAllowed];
        let ca = |role, notes: &[Note]| holding(Credential::KUBERNETES_CA, 20, role, notes);
        let with_worker =
            |notes| step(&[ca(Role::ControlPlane, &allowed), ca(Role::Worker, notes)]);
        assert_eq!(with_worker(&allowed), "notafter ca extend prod --days 3650");
        assert!(with_worker(&[]).contains("--allow-ca-extension"));
        assert!(step(&[(); 2].map(|()| ca(Role::ControlPlane, &allowed))).ends_with("--rescue"));
        let extended = holding(Credential::KUBERNETES_CA, 3000, Role::ControlPlane, &allowed);
        let mut old_copy = ca(Role::Worker, &allowed);
        old_copy.observation.as_mut().unwrap().report.cross_checked = true;
        assert_eq!(step(&[old_copy, extended]), "notafter ca extend prod");
        for someone_elses in [Note::CaKeyAbsent, Note::IntermediateCa] {
            let node = ca(Role::ControlPlane, &[allowed[0], someone_elses]);
            assert!(step(&[node]).starts_with("plan a CA rotation"));
        }
    }

    #[test]
    fn a_kubelet_rescue_is_advised_where_the_node_and_a_signer_allow_it() {
        let allowed: &[Note] = &[Note::KubeletRescueAllowed];
        let advice = |own, signers| {
            step(&[holding(Credential::KUBELET_CLIENT, -1, Role::Worker, own), node(300, signers)])
        };
        assert_eq!(advice(allowed, allowed), "notafter kubelet rescue prod/n1");
        assert!(advice(&[], allowed).contains("--allow-kubelet-rescue"));
        assert!(advice(allowed, &[]).contains("--allow-kubelet-rescue"));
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
