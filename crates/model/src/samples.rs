//! Plain values for tests to start from.

#![allow(clippy::unwrap_used, reason = "only tests use this")]

use std::time::Duration;

use crate::{
    credentials::{Certificate, Credential, CredentialState, Finding, Fingerprint, Report, Role},
    enrolment::Standing,
    fleet::{
        Attempt, Cluster, Lease, Node, NodeId, Observation, Policy,
        objects::{Condition, Life, Object, ObjectKind},
    },
    schedule::Schedule,
    time::{DAY, HOUR, Timestamp},
};

pub const POLICY: Policy = Policy {
    monitoring: true,
    inspection_interval: HOUR,
    observation_max_age: HOUR.saturating_mul(3),
    warning_days: 45,
    critical_days: 7,
    scheduled_renewal: true,
    renewal_interval: HOUR.saturating_mul(12),
    renewal_threshold: DAY.saturating_mul(30),
};
pub const LEASE: Lease = Lease { cluster: 1, epoch: 1 };

/// Early enough for promtool, whose time begins at zero, to reach it quickly.
pub const NOW: Timestamp = Timestamp::from_seconds(90 * 60);

/// With the API server's certificate alone.
pub fn report(not_after: i64) -> Report {
    report_of([finding(Credential::APISERVER, not_after)])
}

pub fn report_of(findings: impl IntoIterator<Item = Finding>) -> Report {
    let mut findings: Vec<_> = findings.into_iter().collect();
    findings.sort_by_key(|finding| finding.credential);
    Report { findings, ..Report::default() }
}

pub fn finding(credential: Credential, not_after: i64) -> Finding {
    let state = CredentialState::Available(Certificate { not_after, sha256: Fingerprint([7; 32]) });
    Finding::new(credential, true, state)
}

/// Counted from [`NOW`].
pub fn expiring_in(credential: Credential, left: Duration) -> Finding {
    finding(credential, (NOW + left).seconds())
}

/// A node whose inspection succeeded just [`NOW`].
pub fn inspected(id: NodeId, report: Report) -> Node {
    let schedule = Schedule { due: NOW + HOUR, step: 0 };
    Node {
        attempt: Some(Attempt { at: NOW, failure: None, served: 1, schedule }),
        observation: Some(Observation { at: NOW, report }),
        ..node(id)
    }
}

/// The control-plane node `n<id>`, which has never been inspected.
pub fn node(id: NodeId) -> Node {
    Node {
        id,
        name: format!("n{id}").parse().unwrap(),
        address: "localhost".parse().unwrap(),
        role: Role::ControlPlane,
        joined: true,
        discovered: false,
        standing: Standing::HandIssued,
        revision: 1,
        asked_revision: 0,
        target_revision: 1,
        traceparent: None,
        attempt: None,
        observation: None,
        agent_identity_expiry: None,
        undecodable: None,
    }
}

/// `left` is counted from [`NOW`].
pub fn object(kind: ObjectKind, name: &str, life: Duration, left: Duration) -> Object {
    let not_after = (NOW + left).seconds();
    let not_before = Some(not_after - life.as_secs() as i64);
    Object::new(kind, name, Condition::Dated(Life { not_before, not_after }))
}

pub fn cluster() -> Cluster {
    Cluster {
        lease: LEASE,
        name: "prod".parse().unwrap(),
        revision: 1,
        kubeconfig_secret: None,
        discovered: false,
        labels: Default::default(),
        copied_labels: Default::default(),
        silences: Default::default(),
        csr_enabled: true,
        csr_approval: false,
        open_csr_approval: None,
        csr_requested: 1,
        csr: Default::default(),
        objects_enabled: true,
        tls_secrets: Vec::new(),
        objects: Default::default(),
        rejections: Default::default(),
        discovery: Default::default(),
        maintenance: Default::default(),
        windows: Default::default(),
        windows_changed_at: None,
        traceparent: None,
    }
}
