//! What to do about a problem. `wording` puts it into words.

use std::time::Duration;

use super::Blindness;
use crate::{
    credentials::{
        Conflict, Credential, Defect, FailureKind, Finding, Layout, Note, Program, Report, Role,
    },
    fleet::{LeftOut, Policy, csr::review::Reason, objects::ObjectKind},
    operations::Maintenance,
    time::DAY,
};

/// A restart of k3s or RKE2 renews what has less than this left, whatever the version. Newer ones
/// take 120 days, but a node's files don't say which it runs.
pub(super) const RANCHER_RENEWS_WITHIN: Duration = DAY.saturating_mul(90);

/// How much of a certificate's life is left, as far as that changes what to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Far,
    /// Within [`RANCHER_RENEWS_WITHIN`].
    Near,
    Expired,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Remedy {
    /// With kubeadm, on each node. [`super::ControlPlane`] may turn it into one of the next two.
    RenewControlPlane,
    Renew,
    Rescue,
    AwaitLock,
    /// One of our own operations is running.
    AwaitOperation,
    /// Where `notafter renew` does not reach, or would find nothing due.
    RenewWithKubeadm,
    /// Which renews it.
    RestartService(Layout),
    RotateWithService(Layout),
    ResetDynamicCertificate(Layout),
    RefreshMicrok8s,
    RunEtcdPlaybook,
    RestartComponent(Option<Program>),
    RestartDistribution(Layout),
    CheckKubeletRotation,
    EnableKubeletRotation,
    RejoinKubelet,
    /// [`super::ControlPlane`] turns each `Allow…` into the command itself, where that would work.
    AllowKubeletRescue,
    RescueKubelet,
    AllowCaExtension,
    ExtendCa,
    /// Its two control-plane nodes can't be restarted in turn.
    ExtendCaWithOutage,
    /// The CA itself lasts longer than this copy of it.
    ReplaceOldCopies,
    AwaitCatchUp,
    RequestServingAgain,
    ReplaceSelfSigned,
    ReplaceEmbedded,
    RotateCa,
    ReplaceCaCopy,
    RenewByHand,
    RenewAtEtcdIssuer,
    RestoreKey,
    CheckClock,
    CheckOnNode,
    RepairFile,
    GrantAccess,
    MountFolder,
    CorrectRole(Role),

    InspectNode,
    FixAgent(FailureKind),
    EnableMonitoring,
    UpgradeReplica,
    JoinNode,
    ReissueIdentity,
    CheckIdentityRenewal,
    EnrolAgain,

    ShowMaintenance,
    ReleaseLock,
    ResumeRotation,
    RunRotation,
    CheckRotation,
    ListCsrs,
    ForPendingCsr(Reason),
    GiveKubeconfig,
    InspectCluster,
    CheckTenantAccess,
    ExtendTenantRole,
    InvestigateKubeconfig,
    ReplaceKubeconfig,
    RenewObject(ObjectKind),
    AdmitNodes(LeftOut),
    AddNode,

    CheckManagementAccess,
    CheckDatabase,
}

impl Remedy {
    /// These are also the ones that [`super::ControlPlane`] may improve on.
    pub fn needs_the_lock(self) -> bool {
        use Remedy::*;
        matches!(
            self,
            RenewControlPlane
                | AllowKubeletRescue
                | AllowCaExtension
                | ReplaceCaCopy
                | ReplaceEmbedded
        )
    }

    /// Work by hand must not cross other work. An operation makes its own restarts, in turn.
    pub(super) fn during(self, maintenance: &Maintenance) -> Self {
        let is_a_restart = matches!(self, Self::RestartComponent(_) | Self::RestartDistribution(_));
        if maintenance.active_operation().is_some() && (is_a_restart || self.needs_the_lock()) {
            Self::AwaitOperation
        } else if maintenance.lock.is_some() && self.needs_the_lock() {
            Self::AwaitLock
        } else {
            self
        }
    }

    fn for_original_ca(credential: Credential, report: &Report) -> Self {
        let is_someone_elses =
            |note: &Note| matches!(note, Note::CaKeyAbsent | Note::IntermediateCa);
        let can_be_extended = report.layout == Some(Layout::Kubeadm)
            && credential.is_kubeadms_ca()
            && !(credential.is_for_etcd() && report.has_foreign_etcd())
            && !report.notes.iter().any(is_someone_elses);
        if can_be_extended { Self::AllowCaExtension } else { Self::RotateCa }
    }

    fn for_lost_kubelet(report: &Report) -> Self {
        match report.layout {
            Some(Layout::Kubeadm) => Self::AllowKubeletRescue,
            _ => Self::RejoinKubelet,
        }
    }

    pub(super) fn for_expiry(finding: &Finding, report: &Report, stage: Stage) -> Self {
        let credential = finding.credential;
        let has = |label| report.finding(label).is_some();
        if report.is_in_memory(credential) {
            return Self::for_restart(credential, report);
        }
        if credential.row().usage.is_trust() {
            let is_original = has(Credential::APISERVER)
                || has(Credential::SUPERVISOR_SERVING)
                || (credential.is_for_etcd() && has(Credential::ETCD_SERVER));
            // A 0.1.0 agent reports no copies.
            let is_copy = !credential.is_ca() || (report.cross_checked && !is_original);
            return if is_copy {
                Self::ReplaceCaCopy
            } else {
                Self::for_original_ca(credential, report)
            };
        }
        if [Credential::EXTRA, Credential::APISERVER_SNI].contains(&credential) {
            return Self::RenewByHand;
        }
        match report.layout {
            Some(layout @ (Layout::K3s | Layout::Rke2)) => match stage {
                _ if credential == Credential::SUPERVISOR_SERVING && stage != Stage::Near => {
                    Self::ResetDynamicCertificate(layout)
                }
                Stage::Far => Self::RotateWithService(layout),
                Stage::Near | Stage::Expired => Self::RestartService(layout),
            },
            Some(Layout::Microk8s) => Self::RefreshMicrok8s,
            Some(Layout::K0s) if credential.row().user != Some(Program::Kubelet) => {
                Self::RestartService(Layout::K0s)
            }
            _ => Self::for_kubeadm(finding, report, stage),
        }
    }

    fn for_kubeadm(finding: &Finding, report: &Report, stage: Stage) -> Self {
        let credential = finding.credential;
        let is_expired = stage == Stage::Expired;
        let has_note = |note| report.notes.contains(&note);
        match credential {
            Credential::KUBELET_CLIENT if is_expired => Self::for_lost_kubelet(report),
            _ if finding.rotation_off => Self::EnableKubeletRotation,
            _ if finding.rotates() => Self::CheckKubeletRotation,
            Credential::KUBELET_SELF_SIGNED => Self::ReplaceSelfSigned,
            Credential::KUBELET_KUBECONFIG => Self::ReplaceEmbedded,
            _ if credential.is_for_etcd() && has_note(Note::HostEtcd) => Self::RunEtcdPlaybook,
            _ if credential.is_for_etcd() && report.has_foreign_etcd() => Self::RenewAtEtcdIssuer,
            _ if !credential.is_renewable() || has_note(Note::CaKeyAbsent) => Self::RenewByHand,
            _ if report.cross_checked && report.finding(Credential::APISERVER).is_none() => {
                Self::RenewWithKubeadm
            }
            _ => Self::RenewControlPlane,
        }
    }

    pub(super) fn for_conflict(conflict: Conflict, finding: &Finding, report: &Report) -> Self {
        let credential = finding.credential;
        match conflict {
            Conflict::NotYetValid => Self::CheckClock,
            Conflict::StaleCa => Self::ReplaceCaCopy,
            Conflict::Other => Self::CheckOnNode,
            _ if credential.row().usage.is_trust() => Self::RestoreKey,
            // It has to be issued again, however long it has left.
            Conflict::WrongKey | Conflict::NoKey | Conflict::WrongIssuer => {
                match Self::for_expiry(finding, report, Stage::Far) {
                    Self::RenewControlPlane => Self::RenewWithKubeadm,
                    Self::CheckKubeletRotation if credential == Credential::KUBELET_CLIENT => {
                        Self::for_lost_kubelet(report)
                    }
                    Self::CheckKubeletRotation => Self::RequestServingAgain,
                    remedy => remedy,
                }
            }
        }
    }

    pub(super) fn for_defect(defect: Defect, report: &Report) -> Self {
        match defect {
            Defect::PermissionDenied => Self::GrantAccess,
            Defect::NotMounted => Self::MountFolder,
            _ if report.cross_checked => Self::RepairFile,
            _ => Self::CheckOnNode,
        }
    }

    pub(super) fn for_restart(credential: Credential, report: &Report) -> Self {
        let program = credential.row().user;
        match report.layout {
            None | Some(Layout::Kubeadm | Layout::Etcd) => Self::RestartComponent(program),
            // Its static pods outlive a restart of its service.
            Some(Layout::Rke2) if program != Some(Program::Supervisor) => {
                Self::RestartComponent(program)
            }
            Some(layout) => Self::RestartDistribution(layout),
        }
    }

    pub(super) fn for_unseen_node(blindness: &Blindness, policy: &Policy) -> Self {
        match blindness {
            // Each of the others ends in `notafter inspect`, which would be refused.
            _ if !policy.monitoring => Self::EnableMonitoring,
            Blindness::Undecodable => Self::UpgradeReplica,
            Blindness::AttemptFailed(failure) => Self::FixAgent(failure.kind),
            _ => Self::InspectNode,
        }
    }
}
