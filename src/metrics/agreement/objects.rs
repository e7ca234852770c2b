//! The table's cases for the certificates inside a cluster, and for its kubeconfig.

use std::time::Duration;

use notafter_model::{
    fleet::{
        kubeconfig::{Flaw, Rejected, Source},
        objects::{
            Condition, Gap, MAX_KEPT, Object,
            ObjectKind::{self, *},
            Outlook, Reading,
        },
    },
    health::ProblemKind::*,
    samples::{NOW, POLICY, object},
    time::{DAY, HOUR},
};

use super::{Case, World};

const YEAR: Duration = DAY.saturating_mul(365);
const OUTLOOK: Outlook = Outlook { warning_days: POLICY.warning_days, now: NOW };
const WARNING: &str = "NVKEClusterCertificateExpiring";
const CRITICAL: &str = "NVKEClusterCertificateExpiryImminent";

pub const CASES: &[Case] = &[
    Case {
        name: "a webhook outside the window",
        change: |world| world.has(ValidatingWebhook, YEAR, DAY * 46),
        problems: &[],
        alerts: &[],
    },
    Case {
        name: "a webhook inside the window",
        change: |world| world.has(ValidatingWebhook, YEAR, DAY * 44),
        problems: &[ClusterCertificateExpiring],
        alerts: &[WARNING],
    },
    Case {
        name: "a webhook that fails closed",
        change: |world| world.has(MutatingWebhook, YEAR, DAY * 6),
        problems: &[ClusterCertificateExpiring],
        alerts: &[WARNING, CRITICAL],
    },
    Case {
        name: "a webhook that fails open",
        change: |world| {
            let expired = object(MutatingWebhook, "a", YEAR, Duration::ZERO);
            world.has_all(MutatingWebhook, [Object { fails_open: true, ..expired }]);
        },
        problems: &[ClusterCertificateExpiring],
        alerts: &[WARNING],
    },
    Case {
        name: "an APIService that is refused",
        change: |world| {
            world.has_all(ApiService, [Object::new(ApiService, "a", Condition::Refused)])
        },
        problems: &[ClusterCertificateBroken],
        alerts: &[WARNING, CRITICAL],
    },
    Case {
        name: "a Secret that is renewed on time",
        change: |world| world.has(TlsSecret, DAY * 90, DAY * 15),
        problems: &[],
        alerts: &[],
    },
    Case {
        name: "a Secret that is late",
        change: |world| world.has(TlsSecret, DAY * 90, DAY * 11),
        problems: &[ClusterCertificateExpiring],
        alerts: &[WARNING],
    },
    Case {
        name: "a token that was cut down to a day",
        change: |world| world.has(KubeconfigToken, DAY, HOUR * 23),
        problems: &[ClusterCertificateExpiring],
        alerts: &[WARNING],
    },
    Case {
        name: "more than are kept",
        change: |world| {
            world.has(TlsSecret, YEAR, DAY);
            let state = std::sync::Arc::make_mut(&mut world.cluster.objects);
            state.known.section(TlsSecret).omitted = MAX_KEPT as u64;
        },
        problems: &[ClusterCertificateExpiring, ClusterCertificatesOmitted],
        alerts: &[WARNING],
    },
    Case {
        name: "a read that fails clears nothing",
        change: |world| {
            world.has(ApiEndpoint, YEAR, DAY);
            world.reads(Reading::failed("down"));
        },
        problems: &[ClusterCertificateExpiring, ClusterCertificatesUnobserved],
        alerts: &[WARNING, CRITICAL, "NVKEClusterCertificatesUnavailable"],
    },
    Case {
        name: "the role of 0.1.0",
        change: |world| {
            let mut reading = Reading::default();
            reading.section(ApiService).gap = Some(Gap::Forbidden);
            world.reads(reading);
        },
        problems: &[ClusterCertificatesForbidden],
        alerts: &[],
    },
    Case {
        name: "an unsafe kubeconfig",
        change: |world| world.rejects(Flaw::ForbiddenField),
        problems: &[KubeconfigRejected],
        alerts: &["NVKETenantKubeconfigRejected"],
    },
    Case {
        name: "a kubeconfig with a typo",
        change: |world| world.rejects(Flaw::Malformed),
        problems: &[KubeconfigMalformed],
        alerts: &["NVKETenantKubeconfigMalformed"],
    },
];

impl World {
    fn has(&mut self, kind: ObjectKind, life: Duration, left: Duration) {
        self.has_all(kind, [object(kind, "a", life, left)]);
    }

    fn has_all(&mut self, kind: ObjectKind, objects: impl IntoIterator<Item = Object>) {
        let mut reading = Reading::default();
        reading.section(kind).objects.extend(objects);
        self.reads(reading);
    }

    fn reads(&mut self, reading: Reading) {
        self.cluster.objects = self.cluster.objects.after(Some(reading), false, 1, OUTLOOK).into();
    }

    fn rejects(&mut self, flaw: Flaw) {
        self.cluster.rejections.insert(Source::Secret, Rejected { flaw, message: String::new() });
    }
}
