//! Each remedy in words.

use super::objects;
use crate::{
    credentials::{Credential, FailureKind, Layout, Program},
    fleet::{
        LeftOut,
        names::{ClusterName, NodeName},
    },
    health::{Blindness, Fault, Problem, Remedy},
};

const SELF_SIGNED_BY_COMPONENTS: [Credential; 2] =
    [Credential::named("scheduler-serving"), Credential::named("controller-manager-serving")];

impl Problem {
    /// The command or the part of the runbook that comes next.
    pub fn next_step(&self) -> String {
        let cluster = self.subject.cluster.as_ref().map_or("CLUSTER", ClusterName::as_str);
        let node = self.subject.node.as_ref().map_or("NODE", NodeName::as_str);
        let holder = match &self.fault {
            Fault::LockRetained { holder } => holder,
            _ => "ID",
        };
        match self.remedy {
            // `check` has no cluster to name, and may have no controller.
            Remedy::RenewControlPlane if self.subject.cluster.is_none() => {
                renew_with_kubeadm(self.credential())
            }
            Remedy::RenewControlPlane => format!(
                "on one node at a time: kubeadm certs renew all, and restart its static pods; \
                 then: notafter inspect {cluster}. To have it done for you, see \
                 docs/renewal.md for --allow-renewal and the other conditions"
            ),
            Remedy::AwaitLock => format!(
                "see to it once other work has let go of its lock; see: notafter maintenance show {cluster}"
            ),
            Remedy::AwaitOperation => format!(
                "wait, since work is under way in this cluster; see: notafter maintenance show {cluster}"
            ),
            Remedy::Renew => format!("notafter renew {cluster} --force"),
            Remedy::Rescue => format!("notafter renew {cluster} --rescue"),
            // Rancher has these two programs sign their own, which nothing then renews.
            Remedy::RestartService(layout) | Remedy::RotateWithService(layout)
                if self
                    .credential()
                    .is_some_and(|own| SELF_SIGNED_BY_COMPONENTS.contains(&own)) =>
            {
                format!(
                    "delete it and its key, and restart {layout} and that program, which makes a new one"
                )
            }
            Remedy::RestartService(layout) => {
                format!("restart {layout} on the node, which renews it")
            }
            Remedy::RenewWithKubeadm => renew_with_kubeadm(self.credential()),
            Remedy::RotateWithService(layout) => format!(
                "stop {layout}, run `{layout} certificate rotate` and start it; a restart alone \
                 renews only within 90 days of expiry, or 120 in newer versions"
            ),
            Remedy::ResetDynamicCertificate(layout) => format!(
                "delete the Secret {layout}-serving and this file, then restart {layout}; \
                 runbook: Other distributions"
            ),
            Remedy::RefreshMicrok8s => match self.credential() {
                Some(Credential::APISERVER) => "microk8s refresh-certs --cert server.crt".into(),
                Some(Credential::FRONT_PROXY_CLIENT) => {
                    "microk8s refresh-certs --cert front-proxy-client.crt".into()
                }
                _ => "have microk8s issue it again; runbook: Other distributions".into(),
            },
            Remedy::RunEtcdPlaybook => {
                "have kubespray issue etcd's certificates again; runbook: Other distributions"
                    .into()
            }
            Remedy::RestartComponent(program) => format!(
                "restart {}; runbook: NVKECertificateRestartPending",
                program.map_or("the program that listens there", Program::as_str)
            ),
            Remedy::RestartDistribution(Layout::Microk8s) => "snap restart microk8s".into(),
            Remedy::RestartDistribution(layout) => format!("restart {layout} on the node"),
            Remedy::EnableKubeletRotation => {
                "replace it, since the kubelet will not; runbook: A kubelet that does not rotate"
                    .into()
            }
            Remedy::AllowKubeletRescue => {
                "to rescue it, start its agent and a control-plane node's with \
                 --allow-kubelet-rescue; runbook: Kubelets after a rescue"
                    .into()
            }
            Remedy::RescueKubelet => format!("notafter kubelet rescue {cluster}/{node}"),
            Remedy::AllowCaExtension => {
                "to extend the CA, start every node's agent with --allow-ca-extension; \
                 runbook: A CA is expiring"
                    .into()
            }
            Remedy::ExtendCa => format!("notafter ca extend {cluster} --days 3650"),
            Remedy::ExtendCaWithOutage => {
                format!("with a short outage: notafter ca extend {cluster} --days 3650 --rescue")
            }
            Remedy::ReplaceOldCopies => format!("notafter ca extend {cluster}"),
            Remedy::AwaitCatchUp => {
                "bring its agent back with --allow-ca-extension, and it is caught up".into()
            }
            Remedy::RejoinKubelet => {
                "give the kubelet a new kubeconfig; runbook: Kubelets after a rescue".into()
            }
            Remedy::RequestServingAgain => {
                "move the file aside, restart the kubelet and approve its CSR".into()
            }
            Remedy::CheckKubeletRotation => {
                "check the kubelet's log and CSRs; runbook: NVKEKubeletCertificateExpiring".into()
            }
            Remedy::ReplaceSelfSigned => "runbook: The kubelet's self-signed certificate".into(),
            Remedy::ReplaceEmbedded => "runbook: A certificate embedded in kubelet.conf".into(),
            Remedy::RotateCa => "plan a CA rotation; runbook: A CA is expiring".into(),
            Remedy::ReplaceCaCopy => {
                "put the cluster's current CA there; runbook: A copy of a CA".into()
            }
            Remedy::RenewByHand => {
                "have its issuer renew it; runbook: NVKECertificateExpiring".into()
            }
            Remedy::RenewAtEtcdIssuer => {
                "renew it with whatever issued etcd's certificates, which was not kubeadm".into()
            }
            Remedy::RestoreKey => {
                "restore the CA and its key from a backup or from another control-plane node".into()
            }
            Remedy::CheckClock => {
                "correct the node's clock or the issuer's; runbook: NVKECertificateUnusable".into()
            }
            Remedy::RepairFile => {
                "restore or repair the file; runbook: NVKECertificateMissingOrInvalid".into()
            }
            Remedy::GrantAccess => {
                "run as root; in the agent's chart, put DAC_READ_SEARCH in addCapabilities".into()
            }
            Remedy::MountFolder => "add its folder to hostPaths in the agent's chart".into(),
            Remedy::CorrectRole(role) if self.subject.node.is_none() => {
                format!("give --role {role}, or none")
            }
            Remedy::CorrectRole(role) => {
                format!("give it the role {role}; runbook: NVKENodeRoleWrong")
            }
            Remedy::CheckOnNode => "run `sudo notafter check` on the node".into(),

            Remedy::InspectNode => format!("notafter inspect {cluster}/{node}"),
            Remedy::FixAgent(_) if let Some(other) = self.answering_node() => format!(
                "the agent at its address answers as {other}, not {node}. If that is this machine, \
                 start its agent with --node-name {node}, then: notafter inspect {cluster}/{node}. \
                 If not: notafter node set {cluster}/{node} --address HOST"
            ),
            Remedy::FixAgent(failure) => {
                format!("{}, then: notafter inspect {cluster}/{node}", agent_fix(failure))
            }
            Remedy::EnableMonitoring => "turn credentialMonitoring.enabled on".into(),
            Remedy::UpgradeReplica => {
                format!("finish upgrading the replicas, then: notafter inspect {cluster}/{node}")
            }
            Remedy::JoinNode => format!("to watch it again: notafter node join {cluster}/{node}"),
            Remedy::CheckIdentityRenewal => {
                "its agent has failed to renew it; read the agent's log, and check its route to the fleet API".into()
            }
            Remedy::EnrolAgain => format!(
                "enrol it with a new token from `notafter token create {cluster}`, or: notafter node remove {cluster}/{node}"
            ),
            Remedy::ReissueIdentity => {
                "replace it with `notafter pki issue`; runbook: NVKEIdentityExpiring".into()
            }

            Remedy::ShowMaintenance => format!("notafter maintenance show {cluster}"),
            Remedy::ReleaseLock => format!(
                "once its work has stopped: notafter maintenance release {cluster} --cycle {holder}"
            ),
            Remedy::ResumeRotation => "runbook: NVKEEtcdKeyRotationFailed".into(),
            Remedy::RunRotation => format!(
                "correct the cause that `notafter maintenance show {cluster}` gives, then: \
                 notafter rotation run {cluster}"
            ),
            Remedy::CheckRotation => "runbook: NVKEEtcdKeyRotationStuck".into(),
            Remedy::ListCsrs => {
                "kubectl get csr --field-selector spec.signerName=kubernetes.io/kubelet-serving"
                    .into()
            }
            Remedy::ForPendingCsr(reason) => reason.next_step(cluster),
            Remedy::GiveKubeconfig => {
                format!("notafter cluster set {cluster} --kubeconfig-secret NS/NAME, or --csr off")
            }
            Remedy::InspectCluster => format!("notafter inspect {cluster}"),
            Remedy::CheckTenantAccess => {
                "check the tenant's API server and that its kubeconfig may watch Nodes".into()
            }
            Remedy::ExtendTenantRole => {
                "apply docs/examples/tenant-rbac.yaml in the cluster".into()
            }
            Remedy::InvestigateKubeconfig => {
                "find out who wrote it; runbook: NVKETenantKubeconfigRejected".into()
            }
            Remedy::ReplaceKubeconfig => {
                format!("replace it, as docs/tenants.md says, then: notafter inspect {cluster}")
            }
            Remedy::RenewObject(kind) => {
                format!("{}; runbook: NVKEClusterCertificateExpiring", objects::renewal_step(kind))
            }
            Remedy::AdmitNodes(reason) => admission_fix(reason).into(),
            Remedy::AddNode => {
                format!("notafter node add {cluster}/NODE --address HOST --role ROLE")
            }

            Remedy::CheckManagementAccess => {
                "check that we may list Secrets; runbook: NVKEManagementWatchFailing".into()
            }
            Remedy::CheckDatabase => {
                "check PostgreSQL; runbook: NVKECredentialMetricsCollectionFailed".into()
            }
        }
    }

    /// The name that the agent gave, if it answers for another node. Every release words it so.
    fn answering_node(&self) -> Option<NodeName> {
        let Fault::NotInspected(blindness) = &self.fault else { return None };
        let Blindness::AttemptFailed(failure) = &**blindness else { return None };
        let (_, names) = failure.detail().split_once("this agent answers for ")?;
        names.split(',').next()?.parse().ok().filter(|_| failure.kind == FailureKind::WrongNode)
    }
}

fn renew_with_kubeadm(credential: Option<Credential>) -> String {
    let name = credential.and_then(Credential::kubeadm_name).unwrap_or("all");
    format!("on the node: kubeadm certs renew {name}, then restart what uses it")
}

fn agent_fix(failure: FailureKind) -> &'static str {
    match failure {
        FailureKind::Unreachable | FailureKind::Timeout => "check the agent and the route to it",
        FailureKind::Identity => "check the agent's TLS directory",
        FailureKind::WrongNode => "correct the node's address, or its agent's --node-name",
        FailureKind::NotLinked => "check the agent, and its route to the controller",
        FailureKind::NoRelay => "check the cluster's relays, and their route to the controller",
        FailureKind::Unimplemented => "upgrade the agent",
        FailureKind::BadReply | FailureKind::AgentError => "read the agent's log",
    }
}

fn admission_fix(reason: LeftOut) -> &'static str {
    match reason {
        LeftOut::MaxNodes => "raise tenants.discovery.maxNodes if these nodes are real",
        LeftOut::AddressNotAllowed => {
            "widen tenants.discovery.allowedNetworks if these addresses are right"
        }
        LeftOut::NoAddress => "check why these Nodes have no InternalIP",
    }
}
