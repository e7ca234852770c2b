//! Problems as the alerts of the shipped rules, for a controller that sends them itself.
//!
//! [`conditions`] names them, [`survey`] applies their holds, and [`standing`] decides what one
//! Alertmanager must be told.

pub mod conditions;
pub mod standing;
pub mod survey;

#[cfg(test)]
mod tests;

use std::{borrow::Cow, collections::BTreeMap, time::Duration};

use super::{Severity, Subject};
use crate::{closed_set, fleet::labels, time::MINUTE};

const PREFIX: &str = "NVKE";

closed_set! {
    /// The rules that stored state decides, without their prefix.
    pub enum Rule {
        Watchdog,
        CredentialMetricsCollectionFailed,
        ManagementWatchFailing,
        IdentityExpiring,
        CertificateAuthorityExpiring,
        CertificateAuthorityExpiryImminent,
        ClusterSilent,
        ClusterRelaysDown,
        ClusterHasNoNodes,
        SummaryFull,
        SummaryFullOfCritical,
        CertificateRenewalFailed,
        CertificateRenewalOverdue,
        CertificateRenewalStuck,
        EtcdKeyRotationFailed,
        EtcdKeyRotationStuck,
        KubeletServingCSRStale,
        KubeletServingCSRFailed,
        KubeletServingCSRObservationUnavailable,
        TenantKubeconfigRejected,
        TenantKubeconfigMalformed,
        ClusterCertificateExpiryImminent,
        ClusterCertificateExpiring,
        ClusterCertificatesUnavailable,
        DiscoveryNodesLeftOut,
        DiscoveryFailed,
        CertificateExpiryImminent,
        CertificateUnconfirmedNearExpiry,
        CertificateExpiring,
        CertificateExpiresBeforeWindow,
        KubeletCertificateExpiring,
        CertificateInspectionUnavailable,
        CertificateMissingOrInvalid,
        CertificateUnusable,
        CertificateRestartPending,
        NodeRoleWrong,
    }
}

/// What a rule says besides its expression. A test compares this with the shipped rules.
pub struct Terms {
    /// `None` for the watchdog.
    pub severity: Option<Severity>,
    pub hold: Duration,
    /// Its one label besides the cluster and the node.
    pub detail_label: Option<&'static str>,
}

impl Rule {
    pub fn alert_name(self) -> String {
        format!("{PREFIX}{self}")
    }

    pub fn terms(self) -> Terms {
        use Rule::*;
        let (warning, critical) = (Some(Severity::Warning), Some(Severity::Critical));
        let (severity, hold_minutes, detail_label) = match self {
            Watchdog => (None, 0, None),
            CredentialMetricsCollectionFailed => (warning, 5, Some("replicas")),
            ManagementWatchFailing => (warning, 15, Some("name")),
            IdentityExpiring => (warning, 5, Some("identity")),
            CertificateAuthorityExpiring => (warning, 5, Some("credential")),
            CertificateAuthorityExpiryImminent => (critical, 5, Some("credential")),
            ClusterSilent | ClusterRelaysDown => (warning, 10, None),
            ClusterHasNoNodes => (warning, 15, None),
            SummaryFull => (warning, 15, None),
            SummaryFullOfCritical => (critical, 5, None),
            CertificateRenewalFailed => (critical, 5, Some("state")),
            CertificateRenewalOverdue => (warning, 15, None),
            CertificateRenewalStuck => (warning, 15, None),
            EtcdKeyRotationFailed => (critical, 5, Some("state")),
            EtcdKeyRotationStuck => (warning, 15, None),
            KubeletServingCSRStale => (warning, 5, None),
            KubeletServingCSRFailed => (warning, 5, Some("state")),
            KubeletServingCSRObservationUnavailable => (warning, 5, None),
            TenantKubeconfigRejected => (critical, 0, Some("source")),
            TenantKubeconfigMalformed => (warning, 5, Some("source")),
            ClusterCertificateExpiryImminent => (critical, 5, Some("kind")),
            ClusterCertificateExpiring => (warning, 5, Some("kind")),
            ClusterCertificatesUnavailable => (warning, 15, None),
            DiscoveryNodesLeftOut => (warning, 15, Some("reason")),
            DiscoveryFailed => (warning, 15, None),
            CertificateExpiryImminent => (critical, 5, Some("credential")),
            CertificateUnconfirmedNearExpiry => (critical, 5, Some("credential")),
            CertificateExpiring => (warning, 5, Some("credential")),
            KubeletCertificateExpiring => (warning, 5, Some("credential")),
            CertificateInspectionUnavailable => (warning, 15, None),
            CertificateMissingOrInvalid => (warning, 15, Some("credential")),
            CertificateUnusable => (warning, 15, Some("credential")),
            CertificateRestartPending => (warning, 60, Some("credential")),
            NodeRoleWrong => (warning, 15, None),
            CertificateExpiresBeforeWindow => (warning, 15, Some("credential")),
        };
        Terms { severity, hold: MINUTE * hold_minutes, detail_label }
    }

    /// Whether it would only repeat [`Self::ClusterRelaysDown`].
    fn follows_from_lost_relays(self) -> bool {
        use Rule::*;
        matches!(
            self,
            CertificateInspectionUnavailable
                | KubeletServingCSRObservationUnavailable
                | ClusterCertificatesUnavailable
                | DiscoveryFailed
        )
    }

    fn is_critical(self) -> bool {
        self.terms().severity == Some(Severity::Critical)
    }
}

pub type Labels = BTreeMap<String, String>;

/// One set of labels. In their order, an alert comes before those that it inhibits.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Alert {
    pub subject: Subject,
    pub rule: Rule,
    /// The value of the rule's [`Terms::detail_label`].
    pub detail: Option<Cow<'static, str>>,
    pub cluster_labels: labels::Labels,
}

impl Alert {
    fn new(subject: Subject, rule: Rule, detail: Option<Cow<'static, str>>) -> Self {
        Self { subject, rule, detail, cluster_labels: labels::Labels::default() }
    }

    pub fn labels(&self) -> Labels {
        let terms = self.rule.terms();
        let name = self.rule.alert_name();
        let pairs = [
            Some(("alertname", name.as_str())),
            Some(("severity", terms.severity.map_or("none", Severity::as_str))),
            self.subject.cluster.as_ref().map(|cluster| ("tenant_cluster", cluster.as_str())),
            self.subject.node.as_ref().map(|node| ("node", node.as_str())),
            terms.detail_label.zip(self.detail.as_deref()),
        ];
        let own = pairs.into_iter().flatten().map(|(name, value)| (name.into(), value.into()));
        own.chain(self.cluster_labels.exported()).collect()
    }

    /// `None` unless [`Self::labels`] could have given exactly these.
    pub fn from_labels(labels: &Labels) -> Option<Self> {
        let rule: Rule = labels.get("alertname")?.strip_prefix(PREFIX)?.parse().ok()?;
        let subject = Subject {
            cluster: labels.get("tenant_cluster").and_then(|name| name.parse().ok()),
            node: labels.get("node").and_then(|name| name.parse().ok()),
        };
        let detail = rule.terms().detail_label.and_then(|name| labels.get(name));
        let cluster_labels =
            labels.get(labels::EXPORTED_TOGETHER).map_or("", String::as_str).parse().ok()?;
        let alert = Self { subject, rule, detail: detail.cloned().map(Cow::Owned), cluster_labels };
        (alert.labels() == *labels).then_some(alert)
    }
}
