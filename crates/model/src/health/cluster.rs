//! The problems of a cluster itself: its operations, its CSRs and its discovery.

use std::time::Duration;

use super::{Assessment, Blindness, Fault, Remedy, Severity};
use crate::{
    fleet::{
        Cluster,
        csr::{
            self, ReadError,
            review::{Reason, Review},
        },
    },
    operations::{Maintenance, Operation, OperationKind, Rotation, RotationState},
    time::{HOUR, MINUTE},
};

const CSR_PENDING_LIMIT: Duration = MINUTE.saturating_mul(15);
pub(super) const CSR_OBSERVATION_LIMIT: Duration = MINUTE.saturating_mul(5);
const STUCK_AFTER: Duration = HOUR.saturating_mul(2);

impl Assessment<'_> {
    pub(super) fn cluster(&mut self, cluster: &Cluster, joined_nodes: u64) {
        self.renewal(&cluster.maintenance);
        self.overdue_renewal(cluster);
        if let Some(lock) = cluster.maintenance.lock.as_ref().filter(|lock| lock.retained) {
            let holder = lock.holder.as_str().into();
            self.warn(Fault::LockRetained { holder }, Remedy::ReleaseLock);
        }
        if let Some(rotation) = &cluster.maintenance.rotation {
            self.rotation(rotation, &cluster.maintenance);
        }
        if cluster.csr_enabled && self.policy.monitoring {
            self.csrs(cluster);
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
        if let Some(cycle) = maintenance.telling_cycle()
            && let Some(end) = cycle.end.as_ref().filter(|end| !end.reason.is_success())
        {
            let (kind, detail) = (cycle.request.kind, end.detail.as_str().into());
            let fault = Fault::RenewalFailed { kind, detail };
            self.raise(Severity::Critical, fault, Remedy::ShowMaintenance);
        }
        if let Some(since) = maintenance.running_cycle().map(Operation::stalled_since)
            && self.is_past(since + STUCK_AFTER)
        {
            self.warn(Fault::RenewalStuck { since }, Remedy::ShowMaintenance);
        }
    }

    fn overdue_renewal(&mut self, cluster: &Cluster) {
        if self.policy.scheduled_renewal
            && let Some(overdue_at) = cluster.renewal_overdue_at(self.policy)
            && self.is_past(overdue_at)
            && let Some(since) = cluster.renewal_due(self.policy)
        {
            self.warn(Fault::RenewalOverdue { since }, Remedy::ShowMaintenance);
        }
    }

    fn rotation(&mut self, rotation: &Rotation, maintenance: &Maintenance) {
        let since = rotation.progress_at;
        match rotation.state {
            RotationState::Failed => {
                let is_ours =
                    maintenance.operations.iter().any(|own| own.request.id == rotation.id);
                let may_run = maintenance.ensure_open_to(OperationKind::KeyRotation).is_ok();
                let remedy =
                    if is_ours && may_run { Remedy::RunRotation } else { Remedy::ResumeRotation };
                self.raise(Severity::Critical, Fault::RotationFailed, remedy);
            }
            RotationState::Running if self.is_past(since + STUCK_AFTER) => {
                self.warn(Fault::RotationStuck { since }, Remedy::CheckRotation);
            }
            _ => {}
        }
    }

    fn csrs(&mut self, cluster: &Cluster) {
        let state = &cluster.csr;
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
            let remedy = match state.review.longest_wait() {
                Some((_, reason)) => Remedy::ForPendingCsr(reason),
                None if cluster.csr_approval => Remedy::ListCsrs,
                None => Remedy::ForPendingCsr(Reason::ApprovalOff),
            };
            self.warn(Fault::CsrStale { since }, remedy);
        }
        self.csr_review(&state.review);
    }

    /// These explain. What calls for someone is a request that has waited too long.
    fn csr_review(&mut self, review: &Review) {
        if !review.missing_rights.is_empty() {
            let fault = Fault::CsrApprovalForbidden(review.missing_rights.as_slice().into());
            self.raise(Severity::Note, fault, Remedy::ForPendingCsr(Reason::RightMissing));
        }
        for (&reason, left) in &review.left {
            let fault = Fault::CsrLeftPending { reason, left: left.clone().into() };
            self.raise(Severity::Note, fault, Remedy::ForPendingCsr(reason));
        }
    }
}
