//! `src/metrics/agreement.rs` has a case for each kind of problem. These test the verdict's shape.

use std::time::Duration;

use proptest::{prelude::*, test_runner::RngSeed};

use super::{ProblemKind::*, *};
use crate::{
    credentials::{Credential, CredentialState, Defect, Failure, FailureKind, Layout, Note},
    samples::{self, NOW, POLICY, expiring_in, inspected, report_of},
    time::{DAY, HOUR, MINUTE},
};

fn verdict_at(node: &Node, now: Timestamp) -> Verdict {
    assess(Facts::Node(&samples::cluster(), node), &POLICY, now)
}

fn kinds(verdict: &Verdict) -> Vec<ProblemKind> {
    verdict.problems.iter().map(Problem::kind).collect()
}

#[test]
fn a_node_has_every_one_of_its_problems_the_worst_first() {
    let mut missing = expiring_in(Credential::named("etcd-peer"), DAY);
    missing.state = CredentialState::Missing(Defect::NotFound);
    let findings = [
        expiring_in(Credential::APISERVER, DAY * 20),
        missing,
        expiring_in(Credential::ADMIN, DAY * 3),
    ];
    let mut node = inspected(1, report_of(findings));
    node.agent_identity_expiry = Some(NOW + DAY);
    node.attempt.as_mut().unwrap().failure = Some(Failure::new(FailureKind::Timeout, "late"));

    let verdict = verdict_at(&node, NOW);
    assert_eq!(
        kinds(&verdict),
        [Expiring, Expiring, MissingOrInvalid, NotInspected, IdentityExpiring]
    );
    assert_eq!(verdict.health, Health::Critical);
    assert_eq!(verdict.problems[0].summary(NOW), "admin expires in 3d, when last seen");
    assert_eq!(
        verdict.problems[3].next_step(),
        "check the agent and the route to it, then: notafter inspect prod/n1"
    );
}

#[test]
fn the_next_step_follows_the_layout_and_the_date() {
    use Layout::*;
    let policy = Policy { warning_days: 200, ..POLICY };
    for (layout, label, days_left, expected) in [
        (Kubeadm, "apiserver", 9, "kubeadm certs renew all"),
        (Kubeadm, "apiserver", -1, "kubeadm certs renew all"),
        (Kubeadm, "etcd-server", 9, "kubeadm certs renew etcd-server"),
        (Kubeadm, "kubelet-client", 3, "the kubelet's log"),
        (Kubeadm, "kubelet-client", -1, "--allow-kubelet-rescue"),
        (Kubeadm, "kubernetes-ca", 9, "the cluster's current CA"),
        (Etcd, "etcd-peer", 9, "whatever issued"),
        (K3s, "apiserver", 89, "restart k3s"),
        (K3s, "apiserver", 91, "k3s certificate rotate"),
        (K3s, "extra", 9, "its issuer"),
        (Rke2, "supervisor-serving", -1, "the Secret rke2-serving"),
        (Microk8s, "apiserver", 9, "refresh-certs --cert server.crt"),
        (K0s, "scheduler", 9, "restart k0s"),
        (K0s, "kubelet-serving", 3, "the kubelet's log"),
    ] {
        let finding = samples::finding(label.parse().unwrap(), NOW.seconds() + days_left * 86_400);
        let report = Report { layout: Some(layout), cross_checked: true, ..report_of([finding]) };
        let node = inspected(1, report);
        let verdict = assess(Facts::Node(&samples::cluster(), &node), &policy, NOW);
        let step = verdict.problems[0].next_step();
        assert!(step.contains(expected), "{layout} {label} {days_left}: {step}");
    }
}

#[test]
fn a_problem_names_its_file_unless_the_agent_is_too_old_to_say() {
    let findings = [Credential::KUBERNETES_CA, Credential::APISERVER];
    let mut report = report_of(findings.map(|credential| expiring_in(credential, DAY * 3)));
    report.layout = Some(Layout::Kubeadm);
    let problems = |report: &Report| assess(Facts::Report(report), &POLICY, NOW).problems;
    assert_eq!(problems(&report)[0].summary(NOW), "apiserver expires in 3d");

    report.cross_checked = true;
    report.paths = [(Credential::APISERVER, "/opt/api.crt".into())].into();
    let [apiserver, ca] = &problems(&report)[..] else { panic!() };
    assert_eq!(apiserver.summary(NOW), "apiserver expires in 3d (/opt/api.crt)");
    assert_eq!(
        (ca.path().unwrap(), ca.remedy),
        ("/etc/kubernetes/pki/ca.crt".into(), Remedy::AllowCaExtension)
    );
}

#[test]
fn kubeadm_is_no_remedy_for_an_etcd_that_it_does_not_run() {
    let remedy = |label, notes: &[Note]| {
        let mut report = report_of([expiring_in(Credential::named(label), HOUR)]);
        report.notes = notes.to_vec();
        assess(Facts::Report(&report), &POLICY, NOW).problems[0].remedy
    };
    assert_eq!(remedy("apiserver-etcd-client", &[]), Remedy::RenewControlPlane);
    assert_eq!(remedy("apiserver-etcd-client", &[Note::ExternalEtcd]), Remedy::RenewAtEtcdIssuer);
    assert_eq!(remedy("etcd-server", &[Note::HostEtcd]), Remedy::RunEtcdPlaybook);
    assert_eq!(remedy("apiserver", &[Note::ExternalEtcd]), Remedy::RenewControlPlane);
}

#[test]
fn a_node_that_is_not_joined_notes_the_date_that_it_hides_and_needs_no_attention() {
    let unjoined = |left| {
        let node = inspected(1, report_of([expiring_in(Credential::APISERVER, left)]));
        verdict_at(&Node { joined: false, ..node }, NOW)
    };
    let verdict = unjoined(DAY * 3);
    assert_eq!((kinds(&verdict), verdict.health), (vec![Hidden], Health::NotJoined));
    assert!(!verdict.needs_attention());
    assert_eq!(unjoined(DAY * 300).problems, []);
}

#[test]
fn a_problem_stays_small() {
    assert!(size_of::<Problem>() <= 64, "{}", size_of::<Problem>());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..Default::default() })]

    #[test]
    fn a_verdict_holds_for_as_long_as_it_says(
        credential in prop::sample::select(Credential::ALL),
        hours_left in 0u32..24 * 50,
        identity_hours_left in 0u32..24 * 20,
        minutes_later in 0u32..240,
    ) {
        let mut node = inspected(1, report_of([expiring_in(credential, HOUR * hours_left)]));
        node.agent_identity_expiry = Some(NOW + HOUR * identity_hours_left);
        let now = NOW - MINUTE * 10 + MINUTE * minutes_later + Duration::from_secs(1);
        let verdict = verdict_at(&node, now);
        prop_assert_eq!(&verdict_at(&node, verdict.holds_until), &verdict);
        prop_assert_eq!(verdict.has(NotInspected), !node.is_inspection_available(&POLICY, now));
    }
}
