//! The problems of the certificates inside a cluster, and of its kubeconfig.

use super::{Assessment, Blindness, Fault, Remedy, Severity};
use crate::fleet::{
    Cluster, MAX_CLOCK_SKEW,
    kubeconfig::Flaw,
    objects::{Condition, Object, ObjectKind, Section, State},
};

/// An object that needs attention.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Troubled {
    pub kind: ObjectKind,
    pub object: Object,
    /// False if this is only what was last known of it.
    pub confirmed: bool,
}

impl Assessment<'_> {
    pub(super) fn objects(&mut self, cluster: &Cluster) {
        for rejected in cluster.rejections.values() {
            let message = rejected.message.as_str().into();
            match rejected.flaw {
                Flaw::ForbiddenField => self.raise(
                    Severity::Critical,
                    Fault::KubeconfigRejected { message },
                    Remedy::InvestigateKubeconfig,
                ),
                Flaw::Malformed => {
                    self.warn(Fault::KubeconfigMalformed { message }, Remedy::ReplaceKubeconfig)
                }
            }
        }
        let Some(state) = cluster.watched_objects() else { return };
        let blindness = self.objects_blindness(state);
        let is_stale = matches!(blindness, Some(Blindness::LastSeen(_)));
        for (kind, section) in &state.known.sections {
            self.section(*kind, section, section.gap.is_none() && !is_stale);
        }
        if let Some(blindness) = blindness.filter(|_| self.policy.monitoring) {
            self.warn(
                Fault::ClusterCertificatesUnobserved(blindness.into()),
                Remedy::InspectCluster,
            );
        }
        let forbidden: Box<[_]> = state.known.forbidden().collect();
        if !forbidden.is_empty() {
            self.raise(
                Severity::Note,
                Fault::ClusterCertificatesForbidden(forbidden),
                Remedy::ExtendTenantRole,
            );
        }
    }

    /// `None` where [`State::is_available`], and for a cluster with no kubeconfig.
    fn objects_blindness(&mut self, state: &State) -> Option<Blindness> {
        let attempted_at = state.attempted_at?;
        let is_from_a_wrong_clock = !self.is_past(attempted_at - MAX_CLOCK_SKEW);
        if is_from_a_wrong_clock || self.is_past(attempted_at + self.policy.observation_max_age) {
            return Some(Blindness::LastSeen(attempted_at));
        }
        state.known.failure.clone().map(Blindness::ReadFailed)
    }

    fn section(&mut self, kind: ObjectKind, section: &Section, confirmed: bool) {
        let remedy = if kind.is_of_the_kubeconfig() {
            Remedy::ReplaceKubeconfig
        } else {
            Remedy::RenewObject(kind)
        };
        for object in &section.objects {
            let severity = if object.critical_from(kind).is_some_and(|from| self.is_past(from)) {
                Severity::Critical
            } else if self.is_past(object.warns_from(self.policy.warning_days)) {
                Severity::Warning
            } else {
                continue;
            };
            let troubled = Box::new(Troubled { kind, object: object.clone(), confirmed });
            let fault = match object.condition {
                Condition::Dated(_) => Fault::ClusterCertificateExpiring(troubled),
                Condition::Unreadable | Condition::Refused => {
                    Fault::ClusterCertificateBroken(troubled)
                }
            };
            self.raise(severity, fault, remedy);
        }
        if section.omitted > 0 {
            self.warn(Fault::ClusterCertificatesOmitted { kind, count: section.omitted }, remedy);
        }
    }
}
