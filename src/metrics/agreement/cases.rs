//! The table. A new kind of problem adds a case, and a healthy twin where it has one.

use std::time::Duration;

use notafter_model::{
    credentials::{
        Conflict, Credential, CredentialState, Defect, Failure, FailureKind, Finding, Report, Role,
        ShortLife,
    },
    fleet::{LeftOut, Node, RenewalMode, Undecodable, csr},
    health::ProblemKind::*,
    operations::{Action, EndReason, Gate, Progress, Request, RotationState, Step},
    samples::{self, NOW},
    time::{DAY, HOUR, MINUTE, Timestamp},
};

use super::{Case, World};

pub const CASES: &[Case] = &[
    Case { name: "healthy", change: |_| {}, problems: &[], alerts: &[] },
    Case {
        name: "just outside the window",
        change: |world| world.holds(Credential::APISERVER, DAY * 46),
        problems: &[],
        alerts: &[],
    },
    Case {
        name: "inside the window",
        change: |world| world.holds(Credential::APISERVER, DAY * 44),
        problems: &[Expiring],
        alerts: &["NVKECertificateExpiring"],
    },
    Case {
        name: "under a week left",
        change: |world| world.holds(Credential::APISERVER, DAY * 6),
        problems: &[Expiring],
        alerts: &["NVKECertificateExpiring", "NVKECertificateExpiryImminent"],
    },
    Case {
        name: "expired",
        change: |world| world.holds(Credential::KUBERNETES_CA, Duration::ZERO),
        problems: &[Expiring],
        alerts: &["NVKECertificateExpiring", "NVKECertificateExpiryImminent"],
    },
    Case {
        name: "a kubelet that will rotate",
        change: |world| world.holds(Credential::KUBELET_CLIENT, DAY * 8),
        problems: &[],
        alerts: &[],
    },
    Case {
        name: "a kubelet that is late",
        change: |world| world.holds(Credential::KUBELET_CLIENT, DAY * 6),
        problems: &[Expiring],
        alerts: &["NVKEKubeletCertificateExpiring"],
    },
    Case {
        name: "a kubelet on its last day",
        change: |world| world.holds(Credential::KUBELET_SERVING, HOUR * 20),
        problems: &[Expiring],
        alerts: &["NVKEKubeletCertificateExpiring", "NVKECertificateExpiryImminent"],
    },
    Case {
        name: "a self-signed kubelet wakes no one",
        change: |world| world.holds(Credential::KUBELET_SELF_SIGNED, HOUR),
        problems: &[Expiring],
        alerts: &["NVKECertificateExpiring"],
    },
    Case {
        name: "a three-day kubelet certificate that will rotate",
        change: |world| world.holds_short(Credential::KUBELET_CLIENT, HOUR * 8, DAY * 3),
        problems: &[],
        alerts: &[],
    },
    Case {
        name: "a three-day kubelet certificate that is late",
        change: |world| world.holds_short(Credential::KUBELET_CLIENT, HOUR * 6, DAY * 3),
        problems: &[Expiring],
        alerts: &["NVKEKubeletCertificateExpiring"],
    },
    Case {
        name: "a three-day kubelet certificate near its end",
        change: |world| world.holds_short(Credential::KUBELET_CLIENT, HOUR * 3, DAY * 3),
        problems: &[Expiring],
        alerts: &["NVKEKubeletCertificateExpiring", "NVKECertificateExpiryImminent"],
    },
    Case {
        name: "a 90-day kubelet certificate keeps the week",
        change: |world| world.holds_short(Credential::KUBELET_CLIENT, DAY * 8, DAY * 90),
        problems: &[],
        alerts: &[],
    },
    Case {
        name: "a young short-lived leaf",
        change: |world| world.holds_short(Credential::APISERVER, DAY * 6, DAY * 20),
        problems: &[],
        alerts: &[],
    },
    Case {
        name: "a short-lived leaf in its last quarter",
        change: |world| world.holds_short(Credential::APISERVER, DAY * 4, DAY * 20),
        problems: &[Expiring],
        alerts: &["NVKECertificateExpiring"],
    },
    Case {
        name: "a short-lived leaf in its last tenth",
        change: |world| world.holds_short(Credential::APISERVER, DAY, DAY * 20),
        problems: &[Expiring],
        alerts: &["NVKECertificateExpiring", "NVKECertificateExpiryImminent"],
    },
    Case {
        name: "a young short-lived leaf on a node that can't be seen",
        change: |world| {
            world.holds_short(Credential::APISERVER, DAY * 6, DAY * 20);
            world.goes_stale();
        },
        problems: &[NotInspected],
        alerts: &["NVKECertificateInspectionUnavailable"],
    },
    Case {
        name: "rotation is off, outside the ordinary window",
        change: |world| world.does_not_rotate(DAY * 46, DAY * 365),
        problems: &[],
        alerts: &[],
    },
    Case {
        name: "rotation is off, inside the ordinary window",
        change: |world| world.does_not_rotate(DAY * 44, DAY * 365),
        problems: &[Expiring],
        alerts: &["NVKECertificateExpiring"],
    },
    Case {
        name: "rotation is off, with under a week left",
        change: |world| world.does_not_rotate(DAY * 6, DAY * 365),
        problems: &[Expiring],
        alerts: &["NVKECertificateExpiring", "NVKECertificateExpiryImminent"],
    },
    Case {
        name: "rotation is off, and it is young and short-lived",
        change: |world| world.does_not_rotate(DAY * 6, DAY * 20),
        problems: &[],
        alerts: &[],
    },
    Case {
        name: "rotation is off, and it is short-lived and old",
        change: |world| world.does_not_rotate(DAY * 4, DAY * 20),
        problems: &[Expiring],
        alerts: &["NVKECertificateExpiring"],
    },
    Case {
        name: "a worker's copy of the CA is fine",
        change: |world| world.is_a_worker_whose_ca_has(DAY * 46),
        problems: &[],
        alerts: &[],
    },
    Case {
        name: "a worker's copy of the CA is expiring",
        change: |world| world.is_a_worker_whose_ca_has(DAY * 44),
        problems: &[Expiring],
        alerts: &["NVKECertificateExpiring"],
    },
    Case {
        name: "a CA that is expiring on every node",
        change: |world| {
            world.holds(Credential::KUBERNETES_CA, DAY * 44);
            world.gains_a_twin_worker();
        },
        problems: &[Expiring, Expiring],
        alerts: &["NVKECertificateExpiring", "NVKECertificateAuthorityExpiring"],
    },
    Case {
        name: "a CA with under a week left on every node",
        change: |world| {
            world.holds(Credential::KUBERNETES_CA, DAY * 6);
            world.gains_a_twin_worker();
        },
        problems: &[Expiring, Expiring],
        alerts: &[
            "NVKECertificateExpiring",
            "NVKECertificateExpiryImminent",
            "NVKECertificateAuthorityExpiring",
            "NVKECertificateAuthorityExpiryImminent",
        ],
    },
    Case {
        name: "one node of two is silent",
        change: |world| world.nodes.push(samples::node(2)),
        problems: &[NotInspected],
        alerts: &["NVKECertificateInspectionUnavailable"],
    },
    Case {
        name: "every node is silent",
        change: |world| {
            world.goes_stale();
            world.gains_a_twin_worker();
        },
        problems: &[NotInspected, NotInspected],
        alerts: &["NVKECertificateInspectionUnavailable", "NVKEClusterSilent"],
    },
    Case {
        name: "every relay is gone",
        change: |world| {
            let failure = Failure::new(FailureKind::NoRelay, "");
            world.nodes[0].attempt.as_mut().unwrap().failure = Some(failure);
            world.gains_a_twin_worker();
            world.csrs().observed_at = NOW - MINUTE * 6;
            world.cluster.discovery.error = Some("no relay".into());
        },
        problems: &[CsrUnobserved, DiscoveryFailed, NotInspected, NotInspected],
        alerts: &["NVKEClusterRelaysDown"],
    },
    Case {
        name: "a key of another certificate",
        change: |world| world.finding().conflict = Some(Conflict::WrongKey),
        problems: &[Unusable],
        alerts: &["NVKECertificateUnusable"],
    },
    Case {
        name: "a control plane registered as a worker",
        change: |world| {
            world.nodes[0].role = Role::Worker;
            world.report().actual_role = Some(Role::ControlPlane);
        },
        problems: &[WrongRole],
        alerts: &["NVKENodeRoleWrong"],
    },
    Case {
        name: "a required file is missing",
        change: |world| world.finding().state = CredentialState::Missing(Defect::NotFound),
        problems: &[MissingOrInvalid],
        alerts: &["NVKECertificateMissingOrInvalid"],
    },
    Case {
        name: "an optional file is absent",
        change: |world| world.has_optional(CredentialState::Missing(Defect::NotFound)),
        problems: &[],
        alerts: &[],
    },
    Case {
        name: "an optional file is damaged",
        change: |world| world.has_optional(CredentialState::Invalid(Defect::MalformedKubeconfig)),
        problems: &[MissingOrInvalid],
        alerts: &["NVKECertificateMissingOrInvalid"],
    },
    Case {
        name: "renewed but not restarted",
        change: |world| world.finding().restart_pending = true,
        problems: &[RestartPending],
        alerts: &["NVKECertificateRestartPending"],
    },
    Case {
        name: "never inspected",
        change: |world| world.nodes[0] = samples::node(1),
        problems: &[NotInspected],
        alerts: &["NVKECertificateInspectionUnavailable"],
    },
    Case {
        name: "unreachable",
        change: |world| {
            let failure = Failure::new(FailureKind::Unreachable, "");
            world.nodes[0].attempt.as_mut().unwrap().failure = Some(failure);
        },
        problems: &[NotInspected],
        alerts: &["NVKECertificateInspectionUnavailable"],
    },
    Case {
        name: "stale",
        change: World::goes_stale,
        problems: &[NotInspected],
        alerts: &["NVKECertificateInspectionUnavailable"],
    },
    Case {
        name: "stale, with a critical date",
        change: |world| {
            world.holds(Credential::APISERVER, DAY * 3);
            world.goes_stale();
        },
        problems: &[Expiring, NotInspected],
        alerts: &["NVKECertificateUnconfirmedNearExpiry", "NVKECertificateInspectionUnavailable"],
    },
    Case {
        name: "a row that can't be decoded",
        change: |world| {
            world.nodes[0] = Node { undecodable: Some(Undecodable::Report), ..samples::node(1) };
        },
        problems: &[NotInspected],
        alerts: &["NVKECertificateInspectionUnavailable"],
    },
    Case {
        name: "a critical date on a node that is not joined",
        change: |world| {
            let report = samples::report((NOW + DAY).seconds());
            world.nodes.push(Node { joined: false, ..samples::inspected(2, report) });
        },
        problems: &[Hidden],
        alerts: &[],
    },
    Case {
        name: "a node that a CA extension missed",
        change: |world| world.misses_an_extension(),
        problems: &[CaBehind],
        alerts: &[],
    },
    Case {
        name: "an agent's identity",
        change: |world| world.nodes[0].agent_identity_expiry = Some(NOW + DAY * 13),
        problems: &[IdentityExpiring],
        alerts: &["NVKEIdentityExpiring"],
    },
    Case {
        name: "our CA",
        change: |world| world.controller.identities.authority = Some(NOW + DAY * 13),
        problems: &[IdentityExpiring],
        alerts: &["NVKEIdentityExpiring"],
    },
    Case {
        name: "no nodes",
        change: |world| world.nodes.clear(),
        problems: &[NoNodes],
        alerts: &["NVKEClusterHasNoNodes"],
    },
    Case {
        name: "a renewal under way",
        change: |world| world.renews(NOW - HOUR),
        problems: &[],
        alerts: &[],
    },
    Case {
        name: "a renewal that is stuck",
        change: |world| world.renews(NOW - HOUR * 3),
        problems: &[RenewalStuck],
        alerts: &["NVKECertificateRenewalStuck"],
    },
    Case {
        name: "a renewal that failed",
        change: |world| world.renewal_ends(EndReason::GateFailed),
        problems: &[RenewalFailed],
        alerts: &["NVKECertificateRenewalFailed"],
    },
    Case {
        name: "a renewal that may not have stopped",
        change: |world| world.renewal_ends(EndReason::Unconfirmed),
        problems: &[RenewalFailed, LockRetained],
        alerts: &["NVKECertificateRenewalFailed"],
    },
    Case {
        name: "a renewal that is overdue",
        change: |world| world.cluster.maintenance.set_mode(RenewalMode::Automatic, NOW - HOUR * 14),
        problems: &[RenewalOverdue],
        alerts: &["NVKECertificateRenewalOverdue"],
    },
    Case {
        name: "a rotation that failed",
        change: |world| world.rotates(RotationState::Failed, NOW),
        problems: &[RotationFailed, LockRetained],
        alerts: &["NVKEEtcdKeyRotationFailed"],
    },
    Case {
        name: "a rotation that is stuck",
        change: |world| world.rotates(RotationState::Running, NOW - HOUR * 3),
        problems: &[RotationStuck],
        alerts: &["NVKEEtcdKeyRotationStuck"],
    },
    Case {
        name: "a denied CSR",
        change: |world| world.csrs().counts.denied = 1,
        problems: &[CsrFailed],
        alerts: &["NVKEKubeletServingCSRFailed"],
    },
    Case {
        name: "a CSR that has just come",
        change: |world| world.csrs().counts.oldest_pending = Some(NOW - MINUTE * 14),
        problems: &[],
        alerts: &[],
    },
    Case {
        name: "a CSR that waits",
        change: |world| world.csrs().counts.oldest_pending = Some(NOW - MINUTE * 16),
        problems: &[CsrStale],
        alerts: &["NVKEKubeletServingCSRStale"],
    },
    Case {
        name: "CSRs that are not read",
        change: |world| world.csrs().observed_at = NOW - MINUTE * 6,
        problems: &[CsrUnobserved],
        alerts: &["NVKEKubeletServingCSRObservationUnavailable"],
    },
    Case {
        name: "node discovery fails",
        change: |world| world.cluster.discovery.error = Some("403".into()),
        problems: &[DiscoveryFailed],
        alerts: &["NVKEDiscoveryFailed"],
    },
    Case {
        name: "discovery leaves nodes out",
        change: |world| world.cluster.discovery.left_out = [(LeftOut::MaxNodes, 2)].into(),
        problems: &[NodesLeftOut],
        alerts: &["NVKEDiscoveryNodesLeftOut"],
    },
    Case {
        name: "cluster discovery fails",
        change: |world| world.controller.cluster_discovery_failure = Some("403".into()),
        problems: &[ClusterDiscoveryFailed],
        alerts: &["NVKEManagementWatchFailing"],
    },
    Case {
        name: "the database takes no writes",
        change: |world| world.controller.write_failure = Some("read-only".into()),
        problems: &[DatabaseUnwritable],
        alerts: &["NVKECredentialMetricsCollectionFailed"],
    },
];

impl World {
    fn report(&mut self) -> &mut Report {
        &mut self.nodes[0].observation.as_mut().unwrap().report
    }

    /// The node's one finding.
    fn finding(&mut self) -> &mut Finding {
        &mut self.report().findings[0]
    }

    pub(super) fn holds(&mut self, credential: Credential, left: Duration) {
        *self.finding() = samples::expiring_in(credential, left);
    }

    pub(super) fn holds_short(&mut self, credential: Credential, left: Duration, life: Duration) {
        self.holds(credential, left);
        self.finding().short_life = ShortLife::from_seconds(life.as_secs() as i64);
    }

    fn does_not_rotate(&mut self, left: Duration, life: Duration) {
        self.holds_short(Credential::KUBELET_CLIENT, left, life);
        self.finding().rotation_off = true;
    }

    fn is_a_worker_whose_ca_has(&mut self, left: Duration) {
        self.nodes[0].role = Role::Worker;
        self.holds(Credential::KUBERNETES_CA, left);
    }

    fn gains_a_twin_worker(&mut self) {
        let Node { id, name, .. } = samples::node(2);
        self.nodes.push(Node { id, name, role: Role::Worker, ..self.nodes[0].clone() });
    }

    fn has_optional(&mut self, state: CredentialState) {
        self.holds(Credential::named("super-admin"), DAY);
        self.finding().required = false;
        self.finding().state = state;
    }

    pub(super) fn goes_stale(&mut self) {
        let long_ago = NOW - HOUR * 4;
        self.nodes[0].attempt.as_mut().unwrap().at = long_ago;
        self.nodes[0].observation.as_mut().unwrap().at = long_ago;
    }

    pub(super) fn csrs(&mut self) -> &mut csr::Snapshot {
        self.cluster.csr.snapshot.as_mut().unwrap()
    }

    fn renews(&mut self, since: Timestamp) {
        let request = Request { id: "one".into(), ..Request::default() };
        self.cluster.maintenance.accept(request, since).unwrap();
    }

    fn misses_an_extension(&mut self) {
        let peer = (self.nodes[0].name.clone(), self.nodes[0].address.clone());
        let missed = Step::new(&peer, Gate::NodeAnswers, Action::InstallCas).missed();
        let maintenance = &mut self.cluster.maintenance;
        maintenance.accept(Request::catch_up(), NOW).unwrap();
        maintenance.advance("", Progress::Planned(vec![missed]), NOW);
        maintenance.advance(
            "",
            Progress::Ended { reason: EndReason::Extended, detail: String::new() },
            NOW,
        );
    }

    fn renewal_ends(&mut self, reason: EndReason) {
        self.renews(NOW);
        let end = Progress::Ended { reason, detail: String::new() };
        assert!(self.cluster.maintenance.advance("one", end, NOW));
    }

    fn rotates(&mut self, state: RotationState, since: Timestamp) {
        self.cluster.maintenance.report_rotation(state, None, "one", since).unwrap();
    }
}
