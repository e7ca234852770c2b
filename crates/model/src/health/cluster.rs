//! The problems of a cluster itself: its operations, its CSRs and its discovery.

use std::time::Duration;

use super::{Assessment, Blindness, Fault, Remedy, Severity};
use crate::{
    fleet::{
        Cluster,
        csr::{self, ReadError},
    },
    operations::{Maintenance, Rotation, RotationState},
    time::{HOUR, MINUTE},
};

const CSR_PENDING_LIMIT: Duration = MINUTE.saturating_mul(15);
pub(super) const CSR_OBSERVATION_LIMIT: Duration = MINUTE.saturating_mul(5);
const STUCK_AFTER: Duration = HOUR.saturating_mul(2);
const OVERDUE_AFTER: Duration = HOUR;

impl Assessment<'_> {
    pub(super) fn cluster(&mut self, cluster: &Cluster, joined_nodes: u64) {
        self.renewal(&cluster.maintenance);
        if let Some(lock) = cluster.maintenance.lock.as_ref().filter(|lock| lock.retained) {
            let holder = lock.holder.as_str().into();
            self.warn(Fault::LockRetained { holder }, Remedy::ReleaseLock);
        }
        if let Some(rotation) = &cluster.maintenance.rotation {
            self.rotation(rotation);
        }
        if cluster.csr_enabled && self.policy.monitoring {
            self.csrs(&cluster.csr);
        }
        self.objects(cluster);
        if let Some(cause) = cluster.discovery.error.as_deref() {
            self.warn(Fault::DiscoveryFailed { cause: cause.into() }, Remedy::CheckTenantAccess);
        }
        for (&reason, &count) in &cluster.discovery.left_out {
            self.warn(Fault::NodesLeftOut { reason, count }, Remedy::AdmitNodes(reason));
        }
        if joined_nodes == 0 {
            self.warn(Fault::NoNodes, Remedy::AddNode);
        }
    }

    fn renewal(&mut self, maintenance: &Maintenance) {
        if let Some(latest) = maintenance.operations.first() {
            let since = latest.accepted_at;
            match &latest.end {
                Some(end) if !end.reason.is_success() => {
                    let fault = Fault::RenewalFailed { detail: end.detail.as_str().into() };
                    self.raise(Severity::Critical, fault, Remedy::ShowMaintenance);
                }
                None if self.is_past(since + STUCK_AFTER) => {
                    self.warn(Fault::RenewalStuck { since }, Remedy::ShowMaintenance);
                }
                _ => {}
            }
        }
        if let Some(since) = maintenance.due(self.policy)
            && self.policy.scheduled_renewal
            && self.is_past(since + OVERDUE_AFTER)
        {
            self.warn(Fault::RenewalOverdue { since }, Remedy::ShowMaintenance);
        }
    }

    fn rotation(&mut self, rotation: &Rotation) {
        let since = rotation.progress_at;
        match rotation.state {
            RotationState::Failed => {
                self.raise(Severity::Critical, Fault::RotationFailed, Remedy::ResumeRotation);
            }
            RotationState::Running if self.is_past(since + STUCK_AFTER) => {
                self.warn(Fault::RotationStuck { since }, Remedy::CheckRotation);
            }
            _ => {}
        }
    }

    fn csrs(&mut self, state: &csr::State) {
        let blindness = match (&state.error, state.snapshot) {
            (Some(error), _) => Some(Blindness::ReadFailed(error.to_string())),
            (None, None) => Some(Blindness::NeverSeen),
            (None, Some(snapshot)) => self
                .is_past(snapshot.observed_at + CSR_OBSERVATION_LIMIT)
                .then_some(Blindness::LastSeen(snapshot.observed_at)),
        };
        if let Some(blindness) = blindness {
            let remedy = match state.error {
                Some(ReadError::NoKubeconfig) => Remedy::GiveKubeconfig,
                _ => Remedy::InspectCluster,
            };
            self.warn(Fault::CsrUnobserved(blindness.into()), remedy);
        }

        let Some(snapshot) = state.snapshot else { return };
        let csr::Counts { failed, denied, oldest_pending, .. } = snapshot.counts;
        if failed + denied > 0 {
            self.warn(Fault::CsrFailed { failed, denied }, Remedy::ListCsrs);
        }
        if let Some(since) = oldest_pending
            && self.is_past(since + CSR_PENDING_LIMIT)
        {
            self.warn(Fault::CsrStale { since }, Remedy::ListCsrs);
        }
    }
}
