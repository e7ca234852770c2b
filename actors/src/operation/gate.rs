//! Gathers what a gate is judged by, until it passes or its time is up.

use std::time::Duration;

use notafter_model::{
    fleet::{Cluster, csr::ReadError, names::NodeName},
    operations::{ControlPlaneHealth, EndReason, Gate, Listing, Obstacle, Peer},
};
use tokio::time::{Instant, sleep};

use crate::shared::Ports;

const RETRY: Duration = Duration::from_secs(3);
const FIRST_PATIENCE: Duration = Duration::from_secs(15);
/// After our own restarts, a kubelet can take a minute to bring its mirror pods back.
const LATER_PATIENCE: Duration = Duration::from_secs(120);
const LISTING_TRIES: u32 = 3;

/// `index` is that of the step behind the gate.
pub async fn pass(
    ports: &Ports,
    cluster: &Cluster,
    nodes: &[Peer],
    gate: Gate,
    index: usize,
) -> Result<(), Obstacle> {
    let deadline = Instant::now() + if index == 0 { FIRST_PATIENCE } else { LATER_PATIENCE };
    loop {
        let outcome = match gate {
            Gate::Open => Ok(()),
            Gate::ControlPlaneHealthy => check_control_plane(ports, cluster, nodes).await,
        };
        if outcome.is_ok() || Instant::now() >= deadline {
            return outcome;
        }
        sleep(RETRY).await;
    }
}

async fn check_control_plane(
    ports: &Ports,
    cluster: &Cluster,
    nodes: &[Peer],
) -> Result<(), Obstacle> {
    let closed = |why| Obstacle::new(EndReason::GateFailed, why);
    let mut probed = Vec::new();
    for node in nodes {
        let (name, _) = node;
        let health = ports.agents.health(&cluster.name, node).await;
        let health = health.map_err(|obstacle| closed(obstacle.detail).on(name))?;
        health.gate().map_err(|why| closed(why).on(name))?;
        probed.push((name.clone(), health));
    }
    match list(ports, cluster, &probed).await {
        Some(listing) => listing.gate(&probed).map_err(closed),
        None => Ok(()),
    }
}

/// `None` if no kubeconfig lets us look. That closes no gate: the kubeconfig may have expired
/// along with what is to be renewed, and the agents have just found every API server healthy.
async fn list(
    ports: &Ports,
    cluster: &Cluster,
    probed: &[(NodeName, ControlPlaneHealth)],
) -> Option<Listing> {
    for tries in 1..=LISTING_TRIES {
        match ports.control_planes.list(cluster, probed).await {
            Ok(listing) => return Some(listing),
            Err(ReadError::NoKubeconfig) => break,
            Err(error) if tries == LISTING_TRIES => {
                tracing::warn!(%error, "the gate goes without the cluster's Nodes and mirror pods");
            }
            Err(_) => sleep(RETRY).await,
        }
    }
    None
}
