//! Operations in words, the same for every command and page.

use super::{Action, EndReason, Operation, OperationKind};

const NODES_NAMED: usize = 10;
const OUT_OF_REACH_OF_AN_EXTENSION: [&str; 6] = [
    "Replace the CA in people's kubeconfigs, such as ~/.kube/config, and in any that you gave \
     notafter or other tools.",
    "If Cluster API manages this cluster, put the new certificates in its Secrets NAME-ca, \
     NAME-proxy and NAME-etcd, and renew NAME-kubeconfig.",
    "See kube-proxy and CoreDNS finish restarting, with `kubectl -n kube-system rollout status`.",
    "Restart other pods that read the CA only when they start, such as a network plugin's.",
    "Update the CA wherever else it was copied: node images, join files, load balancers and \
     nodes that notafter does not watch. An external etcd's CA was not extended.",
    "Approve the CSRs of kubelets whose serving certificates end at the old date.",
];

impl OperationKind {
    pub const fn title(self) -> &'static str {
        match self {
            Self::Renewal => "renewal",
            Self::Rescue => "rescue",
            Self::CaExtension => "CA extension",
            Self::KubeletRescue => "kubelet rescue",
            Self::KeyRotation => "etcd key rotation",
        }
    }
}

impl Action {
    pub const fn doing(self) -> &'static str {
        match self {
            Self::RenewAndRestart => "renew the certificates and restart the control plane",
            Self::RenewOnly => "renew the certificates",
            Self::RestartEtcd => "restart etcd",
            Self::RestartRest => "restart the rest of the control plane",
            Self::SignCas => "sign the CAs again, and replace their copies",
            Self::InstallCas => "replace the copies of the CAs",
            Self::RestartControlPlane => "restart the control plane",
            Self::PublishCa => "put the CA in cluster-info",
            Self::RestartAddons => "restart kube-proxy and CoreDNS",
            Self::RescueKubelet | Self::ReviveKubelet => {
                "give the kubelet a new certificate, and restart it"
            }
            Self::RestartKubelet => "restart the kubelet, and see it reach the API",
            Self::MakeKey => "make the new key, add it second and restart the API server",
            Self::AddKey => "add the new key second and restart the API server",
            Self::PromoteKey => "make the new key first and restart the API server",
            Self::RewriteResources => "rewrite every encrypted resource",
            Self::CheckStoredKeys => "see that nothing in etcd uses an old key",
            Self::RemoveOldKeys => "remove the old keys and restart the API server",
        }
    }
}

impl Operation {
    /// What a successful operation leaves for people to do.
    pub fn advice(&self) -> Vec<String> {
        let Some(end) = self.end.as_ref().filter(|end| end.reason.is_success()) else {
            return Vec::new();
        };
        let mut advice: Vec<_> = self.on_missed_nodes().into_iter().collect();
        if self.steps().iter().any(|step| step.action == Action::PublishCa) {
            advice.extend(OUT_OF_REACH_OF_AN_EXTENSION.map(str::to_owned));
        }
        if end.reason == EndReason::Rotated {
            let snapshots = "Take a new etcd snapshot. An older one can be read only with the old \
                             key, which each node has in its backup under /var/lib/notafter/renewal.";
            let tools = "If a tool such as Cluster API or Ansible writes the encryption configuration, \
                         give it the new key's name and secret before it next runs.";
            advice.extend([snapshots, tools].map(str::to_owned));
        }
        advice
    }

    fn on_missed_nodes(&self) -> Option<String> {
        let missed = self.steps().iter().filter(|step| step.is_missed());
        let mut names: Vec<_> = missed.map(|step| step.node.as_str()).collect();
        names.dedup();
        let mut nodes = names.get(..NODES_NAMED).unwrap_or(&names).join(", ");
        if names.len() > NODES_NAMED {
            nodes += &format!(" and {} more", names.len() - NODES_NAMED);
        }
        (!names.is_empty()).then(|| match self.request.kind {
            OperationKind::CaExtension => {
                format!("These nodes could not be reached, and get the CAs when they can: {nodes}.")
            }
            _ => format!(
                "These kubelets are still expired: {nodes}. Start their agents, and one \
                 control-plane node's, with --allow-kubelet-rescue, then run `notafter kubelet rescue`."
            ),
        })
    }
}
