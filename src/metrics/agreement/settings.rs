//! The cases of maintenance windows and of CSR approval. It is Thursday, 01:30 UTC.

use std::time::Duration;

use notafter_model::{
    credentials::Credential,
    fleet::{
        RenewalMode,
        csr::review::{Reason, Right},
        windows::Windows,
    },
    health::ProblemKind::*,
    samples::NOW,
    time::{DAY, HOUR, MINUTE},
};

use super::{Case, World};

const NEXT_WEDNESDAY: &str = "Wed 02:00-06:00 UTC";

pub const CASES: &[Case] = &[
    Case {
        name: "a renewal that waits for its window",
        change: |world| world.is_scheduled("Sat 02:00-06:00 UTC", DAY * 4),
        problems: &[],
        alerts: &[],
    },
    Case {
        name: "a renewal whose window has just opened",
        change: |world| world.is_scheduled("Thu 01:00-06:00 UTC", DAY * 4),
        problems: &[],
        alerts: &[],
    },
    Case {
        name: "a renewal that fell due as its window closed",
        change: |world| world.is_scheduled("Wed 10:00-13:35 UTC", DAY),
        problems: &[],
        alerts: &[],
    },
    Case {
        name: "a renewal that let a window pass",
        change: |world| world.is_scheduled("Wed 02:00-06:00 UTC", DAY * 4),
        problems: &[RenewalOverdue],
        alerts: &["NVKECertificateRenewalOverdue"],
    },
    Case {
        name: "a window that was set after it last closed",
        change: |world| {
            world.is_scheduled("Wed 02:00-06:00 UTC", DAY * 4);
            world.cluster.windows_changed_at = Some(NOW - HOUR * 2);
        },
        problems: &[],
        alerts: &[],
    },
    Case {
        name: "windows that can't be read",
        change: |world| {
            world.is_scheduled("Sat 02:00-06:00 UTC", DAY * 4);
            world.cluster.windows = Windows::from_stored(vec!["damaged".into()]);
        },
        problems: &[RenewalOverdue],
        alerts: &["NVKECertificateRenewalOverdue"],
    },
    Case {
        name: "a young leaf that will not last until its renewal's window",
        change: |world| {
            world.is_scheduled(NEXT_WEDNESDAY, HOUR);
            world.holds_short(Credential::APISERVER, DAY * 5, DAY * 10);
        },
        problems: &[ExpiresBeforeWindow],
        alerts: &["NVKECertificateExpiresBeforeWindow"],
    },
    Case {
        name: "a leaf that will last until then",
        change: |world| {
            world.is_scheduled(NEXT_WEDNESDAY, HOUR);
            world.holds_short(Credential::APISERVER, DAY * 7, DAY * 10);
        },
        problems: &[],
        alerts: &[],
    },
    Case {
        name: "a window that closes before the check falls due",
        change: |world| {
            world.is_scheduled("Thu 01:00-06:00 UTC", HOUR);
            world.holds_short(Credential::APISERVER, DAY * 5, DAY * 10);
        },
        problems: &[ExpiresBeforeWindow],
        alerts: &["NVKECertificateExpiresBeforeWindow"],
    },
    Case {
        name: "a young leaf that something else renews",
        change: |world| {
            world.has_window(NEXT_WEDNESDAY);
            world.holds_short(Credential::APISERVER, DAY * 5, DAY * 10);
        },
        problems: &[],
        alerts: &[],
    },
    Case {
        name: "a CA that expires before the window",
        change: |world| {
            world.has_window(NEXT_WEDNESDAY);
            world.holds(Credential::KUBERNETES_CA, DAY * 5);
        },
        problems: &[Expiring, ExpiresBeforeWindow],
        alerts: &["NVKECertificateExpiring", "NVKECertificateExpiryImminent"],
    },
    Case {
        name: "a kubelet needs no window",
        change: |world| {
            world.is_scheduled(NEXT_WEDNESDAY, HOUR);
            world.holds(Credential::KUBELET_CLIENT, DAY * 5);
        },
        problems: &[Expiring],
        alerts: &["NVKEKubeletCertificateExpiring"],
    },
    Case {
        name: "a CSR that has just been left pending",
        change: |world| world.leaves_a_csr(MINUTE),
        problems: &[CsrLeftPending],
        alerts: &[],
    },
    Case {
        name: "a CSR that stays pending for want of a right",
        change: |world| {
            world.leaves_a_csr(MINUTE * 16);
            world.cluster.csr.review.missing_rights = vec![Right::UpdateApproval];
        },
        problems: &[CsrStale, CsrApprovalForbidden, CsrLeftPending],
        alerts: &["NVKEKubeletServingCSRStale"],
    },
];

impl World {
    fn has_window(&mut self, window: &str) {
        self.cluster.windows = Windows::parse(&[window]).unwrap();
    }

    /// A check falls due 12 hours after the last.
    fn is_scheduled(&mut self, window: &str, since_last_check: Duration) {
        self.has_window(window);
        self.cluster.maintenance.set_mode(RenewalMode::Automatic, NOW - since_last_check);
    }

    fn leaves_a_csr(&mut self, age: Duration) {
        self.cluster.csr_approval = true;
        self.cluster.csr.review.leave("csr-1", &Reason::RightMissing.into(), Some(NOW - age));
        self.csrs().counts.oldest_pending = Some(NOW - age);
    }
}
