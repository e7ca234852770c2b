//! The cases of silences.

use notafter_model::{
    credentials::Credential,
    fleet::{Node, silence::Request},
    health::ProblemKind::*,
    samples::{self, NOW},
    time::{DAY, HOUR, Timestamp},
};

use super::{Case, World};

pub const CASES: &[Case] = &[
    Case {
        name: "a silenced node",
        change: |world| {
            world.holds(Credential::APISERVER, DAY);
            world.silences(Some(1), NOW + HOUR);
        },
        problems: &[Expiring],
        alerts: &[],
    },
    Case {
        name: "a silenced cluster",
        change: |world| {
            world.holds(Credential::APISERVER, DAY);
            world.cluster.discovery.error = Some("403".into());
            world.silences(None, NOW + HOUR);
        },
        problems: &[DiscoveryFailed, Expiring],
        alerts: &[],
    },
    Case {
        name: "a node's silence leaves its cluster's own problems",
        change: |world| {
            world.cluster.discovery.error = Some("403".into());
            world.silences(Some(1), NOW + HOUR);
        },
        problems: &[DiscoveryFailed],
        alerts: &["NVKEDiscoveryFailed"],
    },
    Case {
        name: "a silence that has just ended",
        change: |world| {
            world.holds(Credential::APISERVER, DAY * 44);
            world.silences(None, NOW);
        },
        problems: &[Expiring],
        alerts: &["NVKECertificateExpiring"],
    },
    Case {
        name: "a CA on two nodes, one of them silenced",
        change: |world| {
            world.holds(Credential::KUBERNETES_CA, DAY * 44);
            world.grows_to(2);
            world.silences(Some(2), NOW + HOUR);
        },
        problems: &[Expiring, Expiring],
        alerts: &["NVKECertificateExpiring"],
    },
    Case {
        name: "two lost nodes, one of them silenced",
        change: |world| {
            world.goes_stale();
            world.grows_to(2);
            world.silences(Some(2), NOW + HOUR);
        },
        problems: &[NotInspected, NotInspected],
        alerts: &["NVKECertificateInspectionUnavailable"],
    },
    Case {
        name: "a silenced lost node does not stand in for one that answers",
        change: |world| {
            let answering = world.nodes[0].clone();
            world.goes_stale();
            world.grows_to(4);
            world.nodes[0] = answering;
            world.silences(Some(2), NOW + HOUR);
        },
        problems: &[NotInspected, NotInspected, NotInspected],
        alerts: &["NVKECertificateInspectionUnavailable"],
    },
    Case {
        name: "a silenced node does not hide that the rest are lost",
        change: |world| {
            world.goes_stale();
            world.grows_to(3);
            world.silences(Some(2), NOW + HOUR);
        },
        problems: &[NotInspected, NotInspected, NotInspected],
        alerts: &["NVKECertificateInspectionUnavailable", "NVKEClusterSilent"],
    },
    Case {
        name: "a silenced node's agent identity",
        change: |world| {
            world.nodes[0].agent_identity_expiry = Some(NOW + DAY * 300);
            world.grows_to(2);
            world.nodes[1].agent_identity_expiry = Some(NOW + DAY);
            world.silences(Some(2), NOW + HOUR);
        },
        problems: &[IdentityExpiring],
        alerts: &[],
    },
];

impl World {
    /// With copies of the first node.
    fn grows_to(&mut self, count: i64) {
        for Node { id, name, .. } in (2..=count).map(samples::node) {
            self.nodes.push(Node { id, name, ..self.nodes[0].clone() });
        }
    }

    fn silences(&mut self, node: Option<i64>, until: Timestamp) {
        let silence = Request::new(HOUR, "repairs").unwrap().begin("operator:ann", until - HOUR);
        let name = node.map(|id| samples::node(id).name);
        self.cluster.silences.add(name.as_ref(), silence).unwrap();
    }
}
