//! Gathers what a gate is judged by, until it passes or its time is up.

use std::time::Duration;

use notafter_model::{
    fleet::{Cluster, csr::ReadError, names::NodeName},
    operations::{
        ControlPlaneHealth, EndReason, Gate, Listing, Obstacle, Operation, Step, key_rotation,
    },
};
use tokio::time::{Instant, sleep};

use super::Turn;
use crate::shared::Ports;

const RETRY: Duration = Duration::from_secs(3);
const FIRST_PATIENCE: Duration = Duration::from_secs(15);
/// After our own restarts, a kubelet can take a minute to bring its mirror pods back.
const LATER_PATIENCE: Duration = Duration::from_secs(120);
const LISTING_TRIES: u32 = 3;

type Probed = Vec<(NodeName, ControlPlaneHealth)>;

impl Turn {
    pub(super) async fn pass_gate(
        &self,
        operation: &Operation,
        index: usize,
        step: &Step,
    ) -> Result<(), Obstacle> {
        let is_hurried = index == 0 || step.gate == Gate::NodeAnswers;
        let deadline = Instant::now() + if is_hurried { FIRST_PATIENCE } else { LATER_PATIENCE };
        loop {
            let outcome = match step.gate {
                Gate::Open => Ok(()),
                Gate::ControlPlaneHealthy => self.check_control_plane().await,
                Gate::NodeAnswers => self.check_node(operation, step).await,
                Gate::KeysAgree => self.check_keys(operation, step).await,
            };
            if outcome.is_ok() || Instant::now() >= deadline {
                return outcome;
            }
            sleep(RETRY).await;
        }
    }

    async fn check_control_plane(&self) -> Result<(), Obstacle> {
        let probed = self.probe(ControlPlaneHealth::gate).await?;
        match list(&self.shared.ports, &self.cluster, &probed).await {
            Some(listing) => listing.gate(&probed).map_err(closed),
            None => Ok(()),
        }
    }

    async fn check_node(&self, operation: &Operation, step: &Step) -> Result<(), Obstacle> {
        let member = step.member(&self.members).ok_or_else(|| closed("it is gone".into()))?;
        let consent = operation.request.kind.consent_for(step.action);
        self.shared.ports.agents.survey_repair(&self.cluster.name, member, consent).await.map(drop)
    }

    /// No etcd is restarted, so none need be spared.
    async fn check_keys(&self, operation: &Operation, step: &Step) -> Result<(), Obstacle> {
        self.probe(ControlPlaneHealth::components_answer).await?;
        let new_key = key_rotation::key_name(&operation.request.id);
        key_rotation::gate(&self.planning().api_servers().await, step.action, &new_key)
    }

    async fn probe(
        &self,
        judge: fn(&ControlPlaneHealth) -> Result<(), String>,
    ) -> Result<Probed, Obstacle> {
        let mut probed = Vec::new();
        for node in self.control_plane() {
            let (name, _) = node;
            let health = self.shared.ports.agents.health(&self.cluster.name, node).await;
            let health = health.map_err(|obstacle| closed(obstacle.detail).on(name))?;
            judge(&health).map_err(|why| closed(why).on(name))?;
            probed.push((name.clone(), health));
        }
        Ok(probed)
    }
}

fn closed(why: String) -> Obstacle {
    Obstacle::new(EndReason::GateFailed, why)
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
