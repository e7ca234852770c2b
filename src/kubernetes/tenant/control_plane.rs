//! Lists a tenant's control-plane Nodes and looks for their mirror pods, for a renewal's gate.

use std::time::Duration;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, Client, ResourceExt, api::ListParams};
use notafter_actors::ports::ControlPlaneReader;
use notafter_model::{
    fleet::{Cluster, csr::ReadError, names::NodeName},
    operations::{ControlPlaneHealth, Listing},
};

use super::Tenants;
use crate::kubernetes::management;

const DEADLINE: Duration = Duration::from_secs(20);
/// Far more than any control plane has.
const MAX_NODES: u32 = 100;

#[async_trait]
impl ControlPlaneReader for Tenants {
    async fn list(
        &self,
        cluster: &Cluster,
        probed: &[(NodeName, ControlPlaneHealth)],
    ) -> Result<Listing, ReadError> {
        let read = async {
            let client = self.connect(cluster).await?.client;
            let listing = list(client, probed).await;
            listing.map_err(|error| ReadError::Failed(management::describe_untrusted(&error)))
        };
        let late = || ReadError::Failed(format!("the API server gave no answer in {DEADLINE:?}"));
        tokio::time::timeout(DEADLINE, read).await.unwrap_or_else(|_| Err(late()))
    }
}

async fn list(client: Client, probed: &[(NodeName, ControlPlaneHealth)]) -> kube::Result<Listing> {
    let page = || ListParams::default().limit(MAX_NODES);
    let by_role = ["control-plane", "master"]
        .map(|role| page().labels(&format!("node-role.kubernetes.io/{role}")));
    // The least role may list Nodes, but not get one.
    let by_name = probed.iter().map(|(name, _)| page().fields(&format!("metadata.name={name}")));
    let selections: Vec<_> = by_role.into_iter().chain(by_name).collect();

    let mut listing = Listing::default();
    let nodes = Api::<Node>::all(client.clone());
    for selection in &selections {
        for node in nodes.list(selection).await? {
            listing.ready.insert(node.name_any(), is_ready(&node));
        }
    }

    let pods = Api::<Pod>::namespaced(client, "kube-system");
    let wanted: Vec<_> =
        probed.iter().flat_map(|(node, health)| health.mirror_pods(node)).collect();
    for name in wanted {
        match pods.get_metadata(&name).await {
            Ok(_) => {}
            Err(error) if management::has_code(&error, 404) => listing.absent_pods.push(name),
            Err(error) if management::has_code(&error, 403) => {
                tracing::warn!(
                    "the gate goes without mirror pods, which the kubeconfig may not get"
                );
                break;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(listing)
}

fn is_ready(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}
