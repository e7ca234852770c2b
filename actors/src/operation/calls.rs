//! What an operation asks of the agents: a survey to plan from, and a step.

use std::time::Duration;

use notafter_model::{
    fleet::names::ClusterName,
    operations::{Component, EndReason, Obstacle, Peer, Request, Step, StepStatus, renewal},
    time::{MINUTE, Timestamp},
};
use tokio::time::sleep;

use crate::ports::{Agents, Clock};

const POLL: Duration = Duration::from_millis(500);
/// After a step expires, its agent has this long to say that it has stopped.
const CONFIRMATION_TIME: Duration = MINUTE.saturating_mul(2);

/// Looks at every control-plane node afresh and lists the steps of an operation, or refuses it.
pub async fn plan(
    agents: &dyn Agents,
    cluster: &ClusterName,
    nodes: &[Peer],
    request: &Request,
    renew_before: Timestamp,
) -> Result<Vec<Step>, Obstacle> {
    let mut surveyed = Vec::new();
    for node in nodes {
        let survey = agents.survey(cluster, node).await.map_err(|obstacle| obstacle.on(&node.0))?;
        surveyed.push((node.clone(), survey));
    }
    renewal::plan(&surveyed, request, renew_before)
}

/// Asks for the step until its agent says how it ended. Gives the components that it skipped.
pub async fn follow(
    agents: &dyn Agents,
    clock: &dyn Clock,
    cluster: &ClusterName,
    step: &Step,
    id: &str,
    expires_at: Timestamp,
) -> Result<Vec<Component>, Obstacle> {
    // A successor that comes late gives the agent its time too.
    let give_up = (expires_at + CONFIRMATION_TIME).max(clock.now() + MINUTE);
    loop {
        let last = match agents.operate(cluster, step, id, expires_at).await {
            Ok(StepStatus::Succeeded { skipped }) => return Ok(skipped),
            Ok(StepStatus::Failed(why)) => {
                return Err(Obstacle::new(EndReason::OperationFailed, why).on(&step.node));
            }
            Ok(StepStatus::Running) => "it is still running past its expiry".to_owned(),
            Err(why) => why,
        };
        if clock.now() >= give_up {
            let detail = format!("the agent has not confirmed that it stopped: {last}");
            return Err(Obstacle::new(EndReason::Unconfirmed, detail).on(&step.node));
        }
        sleep(POLL).await;
    }
}
